"""Makes a `Query` from an embedding that was computed elsewhere, given as an array or a .npy file."""

import math

import numpy as np

from medalike.encoders import Embeddings
from medalike.encoders.imported import TOLERANCE, read_vectors, shape_in
from medalike.errors import QueryError
from medalike.models.fitted import Fitted
from medalike.queries import linking
from medalike.queries.given import InMemory
from medalike.queries.request import Request
from medalike.search import Query
from medalike.store import Database
from medalike.store.read import linkage

_NEAREST = 20


def is_vector(name: str) -> bool:
    """Whether a query is an array of one row, in memory or in a .npy file. Any other array is an image."""
    if isinstance(name, InMemory):
        shape = tuple(getattr(name.value, "shape", ()))
    else:
        shape = shape_in(name) if name.lower().endswith(".npy") else ()
    return bool(shape) and math.prod(shape[:-1]) == 1


def of_vector(database: Database, fitted: Fitted, name: str, request: Request) -> Query:
    """Return the query. If the vector is a stored one, its patient is known, and is left out."""
    vectors = read_vectors(name.value if isinstance(name, InMemory) else name)  # type: ignore[arg-type]
    retriever = fitted.retriever
    stored = retriever.gallery.stored
    if stored.patches is not None:
        raise QueryError("This encoder compares more of an image than its vector; search with the image.")
    if vectors.shape != (wanted := stored.vectors[np.arange(1)].shape):
        raise QueryError(
            f"The query is {len(vectors):,} x {vectors.shape[1]:,} values; give one vector of {wanted[1]:,}, "
            "from the model that made the stored ones."
        )
    if request.concerns_an_image:
        raise QueryError("A vector has no frames, window or box; leave those options out.")
    embeddings = Embeddings(np.array(vectors, np.float32))
    _, rows, _ = retriever.nearest(Query(embeddings), _NEAREST)
    distances = np.linalg.norm(stored.vectors[rows] - vectors, axis=1)
    copies = fitted.images[rows[distances <= TOLERANCE * np.linalg.norm(embeddings.vectors[np.arange(1)])]]
    own = linkage.images_of_patient(database, request.patient) if request.patient else []
    for image in copies.tolist():
        own += linkage.link_image(database, image).same_patient
    return linking.linked(database, fitted, linkage.Linkage(own, copies.tolist()), embeddings, None)
