"""The kinds of an archive's images: reads the evidence, finds them with `medalike.kinds`, and stores them."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from medalike.arrays import Ints, Mask, runs
from medalike.encoders import DEFAULT_ENCODER, Embeddings
from medalike.kinds.finding import Evidence, Names, find_kinds
from medalike.kinds.headers import HeaderKind, header_kind
from medalike.kinds.naming import Earlier, Naming, name_kinds
from medalike.models.findings import findings_of
from medalike.models.staleness import MIN_IMAGES
from medalike.search import Gallery
from medalike.sources.addresses import is_url
from medalike.store import Database, kinds
from medalike.store.cache import columns
from medalike.store.fields import KIND, renamed_kinds
from medalike.store.read.linkage import patient_groups
from medalike.store.spaces import all_spaces, embedded_images, lazy_vectors

_CHANGED_SHARE = 0.1
"""In a large archive, images keep their kinds until this share has come or changed."""
_EVIDENCE = [KIND, "modality", "body_part"]


class KindEvidence(NamedTuple):
    """What `evaluate` needs to find kinds as an archive does, under the names that users see."""

    stored: Evidence
    in_file: Callable[[int], HeaderKind]
    """What a row would bring as a query: only its own header."""


def update_kinds(database: Database) -> None:
    """Find and store the kinds of the images that are new or changed, or else of all."""
    with database.writing():
        state = kinds.state(database)
        if state.revision == database.revision:
            return
        images, embeddings, by_pixels = _images_to_sort(database)
        # Labels bear on which clusters merge, and not on where one image goes.
        is_changed = _changed_since(database, state.revision, images, _EVIDENCE)
        changed = state.changed + int(
            _changed_since(database, state.revision, images, [*_EVIDENCE, "label"]).sum()
        )
        if len(images) < MIN_IMAGES or changed > _CHANGED_SHARE * len(images):
            is_changed, changed = np.ones(len(images), bool), 0
        if is_changed.any():
            before, evidence = _column(images, kinds.found(database)), _evidence(database, images)
            evidence = evidence._replace(
                given=evidence.given.or_else(before.only(~is_changed)), corrected=None
            )
            gallery = Gallery(
                embeddings,
                patient_groups(database)[images],
                findings_of(database, images),
                columns.series_of(database, images),
            )
            naming = _find_and_name(database, gallery, images, evidence, before, by_pixels=by_pixels)
            _store(database, images, before, naming)
        kinds.mark_current(database, changed)


def kinds_for_fit(database: Database, gallery: Gallery, images: Ints, *, by_pixels: bool) -> Names:
    """Return the stored kinds of a gallery's rows. Those that an archive lacks are found, but not stored.

    A method that is not `by_pixels` does without the kinds that only pixels tell apart.
    """
    stored, renamed = _field(database, KIND, images), renamed_kinds(database)
    if not by_pixels:
        unnamed = kinds.name_sources(database).keys() - renamed.keys() - set(renamed.values())
        stored = stored.renamed(lambda name: "" if name in unnamed else name)
    if (stored.codes >= 0).all():
        return stored
    header, modality = _header_columns(database, images)
    evidence = Evidence(stored, header.renamed(_shown(database)), modality)
    return _find_and_name(database, gallery, images, evidence, None, by_pixels=by_pixels).names


def evidence_for_evaluation(database: Database, images: Ints) -> KindEvidence:
    shown, stored = _shown(database), _evidence(database, images)
    own = {image: values for image, *values in kinds.headers(database)}

    def in_file(row: int) -> HeaderKind:
        said = header_kind(*own.get(int(images[row]), ("", "")))
        return said._replace(name=shown(said.name))

    return KindEvidence(
        Evidence(
            stored.given.renamed(shown),
            stored.header.renamed(shown),
            stored.modality,
            stored.corrected and stored.corrected.renamed(shown),
        ),
        in_file,
    )


def _shown(database: Database) -> Callable[[str], str]:
    renamed = renamed_kinds(database)
    return lambda name: renamed.get(name, name)


def _images_to_sort(database: Database) -> tuple[Ints, Embeddings, bool]:
    """Return the images of the encoder that has most, with their embeddings, or else all images.

    The default encoder wins a tie, and then the oldest, so that trying another leaves the kinds alone.
    """
    spaces = [space for space in all_spaces(database) if space.encoder]
    images = {each: embedded_images(database, each) for each in spaces}
    space = max(spaces, key=lambda each: (len(images[each]), each.encoder == DEFAULT_ENCODER), default=None)
    if space and len(images[space]):
        return images[space], Embeddings(lazy_vectors(database, space, images[space])), True
    every_image = columns.hierarchy(database).image
    return every_image, Embeddings(np.empty((len(every_image), 0))), False


def _changed_since(database: Database, revision: str, images: Ints, fields: list[str]) -> Mask:
    if (spans := database.changes_since(revision, fields)) is None:
        return np.ones(len(images), bool)
    firsts, lasts = np.array(spans, np.int32).reshape(-1, 2).T
    is_changed = np.zeros(len(images), bool)
    is_changed[runs(np.searchsorted(images, firsts), np.searchsorted(images, lasts + 1))] = True
    return is_changed


def _evidence(database: Database, images: Ints) -> Evidence:
    from_tables, corrected = (_column(images, each.items()) for each in kinds.stated(database))
    return Evidence(from_tables, *_header_columns(database, images), corrected)


def _header_columns(database: Database, images: Ints) -> tuple[Names, Names]:
    """Return the kinds and the modalities that headers give, or the tables that stand in for them."""
    modality, body_part = (_field(database, field, images) for field in ("modality", "body_part"))
    pairs = modality.codes.astype(np.int64) << 32 | body_part.codes + 1
    _, firsts, codes = np.unique(pairs, return_index=True, return_inverse=True)
    said = [header_kind(modality.name_of(row), body_part.name_of(row)) for row in firsts.tolist()]
    return Names.of(codes, (each.name for each in said)), Names.of(codes, (each.modality for each in said))


def _field(database: Database, field: str, images: Ints) -> Names:
    return _of_images(images, *columns.field_column(database, field))


def _column(images: Ints, pairs: Iterable[tuple[int, str]]) -> Names:
    numbers: dict[str, int] = {}
    table = np.fromiter(((image, numbers.setdefault(name, len(numbers))) for image, name in pairs), "2i4")
    return _of_images(images, table[:, 0], table[:, 1], list(numbers))


def _of_images(images: Ints, having: Ints, codes: Ints, names: list[str]) -> Names:
    by_id = np.full(max(images.max(initial=0), having.max(initial=0)) + 1, -1, np.int32)
    by_id[having] = codes
    return Names.of(by_id[images], names)


def _find_and_name(
    database: Database,
    gallery: Gallery,
    images: Ints,
    evidence: Evidence,
    before: Names | None,
    *,
    by_pixels: bool,
) -> Naming:
    def path_of(row: int) -> str:
        return "" if is_url(path := kinds.first_path(database, int(images[row]))) else path

    sources = kinds.name_sources(database) if before else {}
    names = before.renamed(lambda name: name if name in sources else "") if before else _column(images, ())
    renamed = renamed_kinds(database)
    earlier = Earlier(names, sources, {*renamed, *renamed.values()})
    found = find_kinds(gallery, evidence, by_pixels=by_pixels)
    return name_kinds(gallery, found, evidence.modality, earlier, path_of)


def _store(database: Database, images: Ints, before: Names, now: Naming) -> None:
    numbers = {name: number for number, name in enumerate(now.names.names)}
    recoded = np.array([*(numbers.get(name, -2) for name in before.names), -1])[before.codes]
    changed = np.flatnonzero(recoded != now.names.codes).tolist()
    carried = list(_names_to_carry_over(database, before, now.names))
    kinds.store_found(database, ((int(images[row]), now.names.name_of(row)) for row in changed), now.sources)
    for kind, name in carried:
        kinds.inherit_name(database, kind, name)


def _names_to_carry_over(database: Database, before: Names, now: Names) -> Iterator[tuple[str, str]]:
    """Yield each new kind that takes the place of one that a user named, with that name."""
    for name, shown in renamed_kinds(database).items():
        if name in before.names and name not in now.names:
            codes = now.codes[before.codes == before.names.index(name)]
            successor = int(np.bincount(codes + 1).argmax()) - 1
            if successor >= 0 and now.names[successor] not in before.names:
                yield now.names[successor], shown
