"""Stores embeddings that were computed elsewhere. Row n of an array belongs to row n of a table of paths."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray

from medalike.arrays import Ints, in_chunks, norms
from medalike.encoders import Descriptor, Embeddings, imported
from medalike.errors import MethodError, TableError
from medalike.labels import LabelTable, TableLike, TableOptions, read_table
from medalike.labels.joining import images_of_rows
from medalike.labels.labelling import Problem
from medalike.labels.table import table_of_paths
from medalike.store import Database
from medalike.store.ingest.labelling import StoredCatalogue
from medalike.store.spaces import Space, embedded_images, store_embedding, stored_embeddings

_LISTED_PROBLEMS = 3
_ALL_NAN = "This row's vector is all NaN: compute it, and import it under the same name."

Paths = TableLike | Sequence[str | os.PathLike[str]]


@dataclass(frozen=True)
class Import:
    """Vectors, the table that says whose they are, and the name of the encoder that they will have."""

    vectors: NDArray[Any]
    table: LabelTable
    encoder: str

    @classmethod
    def read(
        cls,
        embeddings: imported.VectorsLike | None,
        paths: Paths | None,
        labels: TableLike | None,
        options: TableOptions | None,
        encoder: object,
    ) -> Self | None:
        """Reads and checks the arguments of `Archive.index`. Returns None if they ask for no import."""
        if embeddings is None:
            if paths is not None:
                raise TableError("--paths says whose the rows of --embeddings are; give that too.")
            return None
        encoder = imported.default_name(embeddings) if encoder is None else encoder
        if not (isinstance(encoder, str) and encoder.startswith(imported.PREFIX)):
            raise MethodError(
                f"Imported embeddings have their own name; give --encoder {imported.PREFIX}NAME, or none."
            )
        if isinstance(paths, list | tuple) or getattr(paths, "ndim", 0) == 1:  # an array, or a pandas Series
            table = table_of_paths(cast("Sequence[str]", paths))
        elif (given := labels if paths is None else paths) is not None:
            are_its_options = paths is None or labels is None
            table = read_table(given, options if are_its_options else None, needs_values=False)  # type: ignore[arg-type]
        else:
            raise TableError(
                "Nothing says whose the embeddings are; give --paths a table with a row for each."
            )
        vectors = imported.read_vectors(embeddings, may_lack_some=True)
        if len(vectors) != len(table.keys):
            raise TableError(
                f"There are {len(vectors):,} embeddings, but {len(table.keys):,} rows under the header of "
                f"{table.path.name}; give one row for each embedding, in the same order."
            )
        return cls(vectors, table, encoder)

    def store(self, database: Database, descriptor: Descriptor, space: Space) -> list[str]:
        """Stores the vectors of the images that lack one, and returns a summary. Call it while writing."""
        matched, problems = images_of_rows(self.table, StoredCatalogue(database))
        for row in np.flatnonzero(np.isnan(self.vectors[:, 0])).tolist():
            if matched.pop(row, None) is not None:
                problems.append(Problem(self.table.lines[row], "damaged", _ALL_NAN))
        # Identical files are one image, whose first row counts.
        images, firsts = np.unique(np.fromiter(matched.values(), int), return_index=True)
        rows = np.fromiter(matched, int)[firsts]
        is_stored = np.isin(images, held := embedded_images(database, space))
        if len(held):
            self._check_same_model(database, descriptor, space, held, images[is_stored], rows[is_stored])
        for image, row in zip(images[~is_stored].tolist(), rows[~is_stored].tolist(), strict=True):
            vector = self.vectors[row].astype(descriptor.precision)
            store_embedding(database, image, space.id, Embeddings(vector[None]))
        database.record_changes(images[~is_stored].tolist())

        lines = [f"New vectors of {self.encoder}: {np.count_nonzero(~is_stored):,}."]
        if repeats := len(matched) - len(images):
            lines.append(f"Rows that repeat an earlier row's image, and were left out: {repeats:,}.")
        if problems:
            lines.append(f"Rows of {self.table.path.name} whose vector was left out: {len(problems):,}.")
        return lines + [f"  {problem}" for problem in problems[:_LISTED_PROBLEMS]]

    def _check_same_model(
        self, database: Database, descriptor: Descriptor, space: Space, held: Ints, images: Ints, rows: Ints
    ) -> None:
        """Refuses vectors that contradict those of the same name, which must then be another model's."""
        first = stored_embeddings(database, descriptor, space, held).vectors[np.arange(1)]
        stored = stored_embeddings(database, descriptor, space, images).vectors

        def agree(chunk: Ints) -> bool:
            known = stored[chunk]
            return bool((norms(known - self.vectors[rows[chunk]]) <= imported.TOLERANCE * norms(known)).all())

        if first.shape[1] != self.vectors.shape[1] or not all(map(agree, in_chunks(np.arange(len(images))))):
            raise MethodError(
                f"The archive holds other vectors under the name {self.encoder}, and two models' vectors "
                f"cannot be compared; name these with --encoder {imported.PREFIX}NAME."
            )
