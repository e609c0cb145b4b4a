"""A method fitted to an archive as it is now, from derived files where they are current."""

import hashlib
import re
from dataclasses import dataclass

import numpy as np

from medalike.answering.choice import Choice
from medalike.arrays import Arrays, Ints
from medalike.errors import ArchiveError
from medalike.search import Findings, Gallery, Retriever
from medalike.search.features import fit_projection, project
from medalike.search.fitting import fit_judgement
from medalike.store import Database, facts
from medalike.store.derived import Derived
from medalike.store.groups import group_of_each_image
from medalike.store.spaces import Space, described_images, find_space, stored_descriptions

_FITTING_VERSION = 1
"""Raise it when the same archive would be fitted otherwise, so that derived files are made again."""


@dataclass(frozen=True)
class Fitted:
    name: str
    revision: str
    retriever: Retriever
    images: Ints
    """The image id of each of the gallery's rows, ascending."""
    group_of_image: Ints
    undescribed: int
    """Stored images that this method has no vector for."""

    def rows_of(self, images: list[int]) -> Ints:
        return rows_of(self.images, np.array(images, np.int64))


def rows_of(images: Ints, wanted: Ints) -> Ints:
    """The places in `images` of those of `wanted` that are there."""
    rows = np.searchsorted(images, wanted).clip(max=len(images) - 1)
    return np.unique(rows[images[rows] == wanted])


def described(database: Database, choice: Choice) -> Space:
    """The space of the chosen method, which must hold something."""
    space = find_space(database, choice.method.descriptor)
    if not database.value("SELECT 1 FROM lineage LIMIT 1"):
        raise ArchiveError("The archive holds no images; add some with 'medalike index DIR'.")
    if not space or not database.value(
        "SELECT 1 FROM vectors JOIN lineage USING (image) WHERE space = ? LIMIT 1", space.id
    ):
        encoder = f" --encoder {choice.encoder}" if choice.encoder else ""
        raise ArchiveError(
            "The archive has no vectors of this method; "
            f"add them with 'medalike index --method {choice.name}{encoder}'."
        )
    return space


def findings_of(database: Database, images: Ints, field: str = "label") -> Findings:
    row_of = {image: row for row, image in enumerate(images.tolist())}
    return Findings.of(
        (row_of[image], value) for image, value in facts.values_of(database, field) if image in row_of
    )


def fit_to_archive(database: Database, choice: Choice) -> Fitted:
    """To be called inside a transaction, as is all use of the result."""
    method, space = choice.method, described(database, choice)
    derived = Derived(database.folder, method_key(choice))

    def make_projection() -> Arrays:
        images = described_images(database, space)
        stored = stored_descriptions(database, method.descriptor, space, images)
        return fit_projection(method, stored) | {
            "images": images,
            "series": facts.series_of(database, images),
        }

    projection = derived.arrays("projection", database.ties_revision, make_projection)
    images = projection["images"]
    stored = stored_descriptions(database, method.descriptor, space, images)
    features = derived.matrix(
        "features", database.ties_revision, len(images), lambda: project(method, projection, stored)
    )

    def make_judgement() -> Arrays:
        groups, findings = group_of_each_image(database), findings_of(database, images)
        return fit_judgement(method, Gallery(stored, groups[images], findings), features) | {
            "groups": groups,
            "names": np.array(findings.names, str),
            "rows": findings.rows,
            "classes": findings.classes,
            "undescribed": np.array(database.value("SELECT count(*) FROM lineage") - len(images)),
        }

    judgement = derived.arrays("judgement", database.revision, make_judgement)
    findings = Findings(judgement["names"].tolist(), judgement["rows"], judgement["classes"])
    gallery = Gallery(
        stored,
        judgement["groups"][images],
        findings,
        projection["series"],
        lambda row: facts.preview(database, int(images[row])),
        lambda row: _slices_in_order(database, images, row),
    )
    retriever = Retriever(method, gallery, projection, features, judgement)
    return Fitted(
        choice.name, database.revision, retriever, images, judgement["groups"], int(judgement["undescribed"])
    )


def _slices_in_order(database: Database, images: Ints, row: int) -> Ints:
    numbers = facts.slice_numbers(database, int(images[row]))
    rows = rows_of(images, np.array([*numbers]))
    return np.asarray(rows[np.argsort([numbers[image] for image in images[rows].tolist()])])


def method_key(choice: Choice) -> str:
    """The same for methods whose every stage and option is."""
    stages = vars(choice.method) | {"descriptor": choice.method.descriptor.fingerprint}
    text = re.sub(r" at 0x\w+", "", f"{_FITTING_VERSION} {stages}")
    return hashlib.sha256(text.encode()).hexdigest()[:16]
