"""Carries out an erasure: one transaction deletes the rows, and then `scrubbing` removes their traces."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, starmap

from medalike.errors import ArchiveError, QueryError
from medalike.records import Case, Erasure
from medalike.sources.addresses import is_url
from medalike.store import (
    adaptations,
    checkpoints,
    identity,
    locations,
    perceptual_hashes,
    reports,
    scrubbing,
)
from medalike.store.database import IN_IDS, Database
from medalike.store.erasure import copies, kind_names, label_history, scope, tombstones
from medalike.store.erasure.scope import ErasureRequest, ErasureScope
from medalike.store.erasure.tombstones import Tombstone
from medalike.store.read import lookup
from medalike.store.read import patients as stored_patients
from medalike.store.read.identifiers import identifiers_in

_MAX_LISTED_COPIES = 50
_STEPS_UP_TO_STUDY = 4
"""From an instance's URL, .../studies/UID/series/UID/instances/UID, up to its study's."""
_SUFFIXES = re.compile(r"(\.[A-Za-z]\w*)+")
_HAS_KEY = "SELECT 1 FROM patients WHERE key = ?"
_SKIPPED = f"SELECT path FROM locations WHERE skipped IS NOT NULL AND +file IS NULL AND {reports.NOT_STORED}"


def preview(database: Database, request: ErasureRequest) -> Erasure:
    """Reports what `forget` would erase, and changes nothing."""
    with database.reading():
        return _report(database, request, scope.find(database, request))


def forget(database: Database, request: ErasureRequest) -> Erasure:
    """Erases everything that a request covers, and reports what that was."""
    if database.in_transaction:
        raise ArchiveError("Nothing can be erased while a cohort is being scanned; collect the ids first.")
    with database.write_lock():
        with database.writing():
            found = scope.find(database, request)
            report = _report(database, request, found)
            if found:
                tombstones.add(database, [request.tombstone])
                report = replace(report, messages=report.messages + _delete(database, found))
        scrubbing.scrub(database)
    return report


def erase_locations(database: Database, paths: list[str]) -> list[str]:
    """Erases what `index` recorded of the paths where it met forgotten files. Returns messages."""
    sources, written = locations.sources(database), database.value("SELECT total_changes()")
    database.execute_many("DELETE FROM locations WHERE path = ?", [(os.fsencode(path),) for path in paths])
    erased = _delete_locations(database, paths, sources)
    if database.value("SELECT total_changes()") != written:
        tombstones.add(database, map(tombstones.location, erased))
        scrubbing.require(database)
    return _dropped_source_messages(database, sources, paths)


def erase_slide_label(database: Database, path: str) -> bool:
    """Erases the slide's label that an earlier release stored from a path. Returns whether there was one."""
    query = (
        "SELECT file FROM locations JOIN unchecked_files USING (file) JOIN files ON files.id = file "
        "JOIN series ON series.id = series WHERE path = ? AND modality IN ('SM', 'GM')"
    )
    if files := set(database.column(query, os.fsencode(path))):
        _delete_rows(database, ErasureScope(requested=files, copies=set()))
        scrubbing.require(database)
    return bool(files)


def erase_returned_patients(database: Database, *, include_forgotten: bool) -> list[str]:
    """Erases the files that a label table has just given to a forgotten patient. Returns messages."""
    messages = []
    with database.writing():
        returned = tombstones.returned_patients(database)
        if include_forgotten:
            tombstones.remove(database, chain.from_iterable(returned.values()))
        elif returned:
            found = scope.of_patients(database, set(returned))
            messages = [
                f"Files that were erased, since a label table gives them to a forgotten patient: "
                f"{len(found.files):,}. --include-forgotten brings them back.",
                *_delete(database, found),
            ]
        tombstones.mark_patients_checked(database)
    scrubbing.scrub(database)
    return messages


def _report(database: Database, request: ErasureRequest, found: ErasureScope) -> Erasure:
    if not found and not tombstones.contains_any(database, [request.tombstone]):
        issuer = " from that issuer" if request.issuer is not None else ""
        if request.patient and not identity.header_id(request.patient):
            raise QueryError("That id is a placeholder, which names no one; use --study UID or --image ID.")
        raise QueryError(f"No stored {request.noun} has that id{issuer}; check its spelling, case and zeros.")
    count = f"SELECT count(*) FROM images WHERE file {IN_IDS}"
    alike = copies.likely_copies(database, found.files) + copies.settled_duplicates(database, found.files)
    staying = list(lookup.cases(database, sorted(set(alike))).values())
    return Erasure(
        images=database.value(count, json.dumps(list(found.files))),
        files=_paths(database, found.files),
        likely_copies=staying,
        messages=[*_messages(database, request, found), *_copy_messages(staying)],
        already_forgotten=not found,
    )


def _copy_messages(staying: list[Case]) -> Iterator[str]:
    by_path = {case.path: case.id for case in staying}
    if by_path:
        yield (
            f"Files that stay, though they look like altered copies of these images: {len(by_path):,}. "
            "If they are, forget each with --image ID."
        )
    for path, image in sorted(by_path.items())[:_MAX_LISTED_COPIES]:
        yield f"  {image}  {path}"
    if len(by_path) > _MAX_LISTED_COPIES:
        yield "  --json lists them all."


def _messages(database: Database, request: ErasureRequest, found: ErasureScope) -> Iterator[str]:
    """Yields what the user should know about files that go unasked, and about related files that stay."""
    if found and not found.files:
        yield "No image of theirs is stored any more, but their ids, labels and notes were kept, and now go."
    if found.copies:
        yield f"Files that go as well, since they hold the same pixels: {len(found.copies):,}."
    if adaptations.is_shaped_by(database, found.files):
        yield "The adapted weights go too, since these images shaped them; 'medalike adapt' trains new ones."
    images = f"SELECT id FROM images WHERE file {IN_IDS}"
    if request.image and len(database.values_for(images, found.requested)) > 1:
        yield "A file is forgotten whole, with all its frames and earlier versions."
    linked = database.values_for(
        "SELECT other.file FROM images own JOIN images other USING (pixel_hash) "
        f"WHERE own.file {IN_IDS} AND NOT own.is_generic",
        found.files,
    )
    if found.patients:
        identifying = scope.identifying_files(database, found.files)
        linked |= scope.files_of(database, scope.patients_of(database, identifying))
        query = f"SELECT id FROM patients WHERE key IN (SELECT key FROM patients WHERE id {IN_IDS})"
        if scope.files_of(database, database.values_for(query, found.patients)) - found.files:
            yield "Files with the same id from another issuer, or of another person, stay."
    if staying := _paths(database, linked - found.files):
        yield (
            f"Files under other patient ids that are tied to these, and stay: {len(staying):,}, such as "
            f"{staying[0]}. Forget them too if they are the same person's."
        )
    hidden = (
        f"SELECT min(public_id) FROM images WHERE file {IN_IDS} "
        "AND NOT EXISTS (SELECT 1 FROM locations WHERE file = images.file) GROUP BY file"
    )
    if staying := sorted(database.values_for(hidden, linked - found.files)):
        yield (
            f"Overwritten files that are tied to these, and stay for their labels: {len(staying):,}. If they "
            f"are the same person's, forget them with --image: {', '.join(staying[:10])}."
        )


def _paths(database: Database, files: set[int]) -> list[str]:
    paths = database.values_for(f"SELECT path FROM locations WHERE file {IN_IDS}", files)
    return sorted(map(os.fsdecode, paths))


def _delete(database: Database, found: ErasureScope) -> list[str]:
    """Deletes a scope's rows, adds its tombstones, and returns messages for the user."""
    paths = _paths(database, found.files)
    to_add = list(_content_tombstones(database, found.files))
    patients = database.execute(
        f"SELECT id, key, issuer FROM patients WHERE id {IN_IDS}", json.dumps(list(found.patients))
    ).fetchall()
    patients = [(key, issuer, _remember_person(database, row, key, issuer)) for row, key, issuer in patients]
    studies = database.execute(
        "SELECT DISTINCT iif(studies.uid != '', studies.uid, series.uid), key FROM studies "
        "LEFT JOIN series ON study = studies.id LEFT JOIN patients ON patients.id = patient "
        f"WHERE studies.id {IN_IDS}",
        json.dumps(list(found.studies)),
    ).fetchall()
    report_paths = reports.paths_about(database, found.files, found.studies)
    numbers = database.values_for(f"SELECT accession FROM studies WHERE id {IN_IDS}", found.studies) - {None}
    numbers |= {database.keyed_hash("accession", uid) for uid, _ in studies if uid}
    _delete_rows(database, found)
    numbers |= {key for key, _, _ in patients if not database.value(_HAS_KEY, key)}
    to_add += map(tombstones.report_name, numbers)
    to_add += map(tombstones.report, reports.erase_traces(database, report_paths))
    _delete_named(database, numbers)
    sources = locations.sources(database)
    to_add += [*_patient_tombstones(database, patients), *_study_tombstones(database, studies)]
    to_add += map(tombstones.location, _delete_locations(database, paths, sources))
    tombstones.add(database, to_add)
    kind_names.erase(database)
    scrubbing.require(database)
    return _dropped_source_messages(database, sources, paths)


def _dropped_source_messages(database: Database, sources: list[str], paths: list[str]) -> list[str]:
    dropped = set(sources) - set(locations.sources(database)) - set(paths)
    return [f"{root} held no other images, and is no longer a source." for root in sorted(dropped)]


def _content_tombstones(database: Database, files: set[int]) -> Iterator[Tombstone]:
    """Yields tombstones for the files' pixels, or for its digest if a file has only stock pictures."""
    pictures = scope.identifying_pixels(database, files, by_copies_alone=True)
    yield from map(tombstones.pixels, pictures)
    yield from starmap(tombstones.perceptual, perceptual_hashes.keys_to_forget(database, pictures))
    blank = files.difference(*pictures.values())
    digests = database.values_for(f"SELECT digest FROM files WHERE id {IN_IDS}", blank)
    yield from map(tombstones.content, digests)


def _remember_person(database: Database, patient: int, key: bytes, issuer: bytes) -> bool:
    """Adds tombstones for what a patient's headers say of them. Returns False if none was ever read."""
    if not (own := stored_patients.identities_of(database, patient)):
        return False
    namesakes = stored_patients.identities_under(database, key, issuer, identity.MAX_IDENTITIES + 1)
    # Whoever forgets all that is left under an id of letters takes it for a person's.
    is_pseudonym = len(own) == len(namesakes) and identity.may_be_pseudonym(own)
    is_placeholder, traits = identity.is_shared(namesakes) and not is_pseudonym, identity.pooled(own)
    if not is_placeholder or identity.is_distinctive(traits):
        tombstones.add_person(database, key, issuer, traits, is_placeholder=is_placeholder)
    return True


def _patient_tombstones(database: Database, patients: list[tuple[bytes, bytes, bool]]) -> Iterator[Tombstone]:
    """Yields tombstones for ids that no one has any more. They also match a missing issuer, if that is safe.

    Where the person is remembered, the id is barred only in label tables, which say nothing else of them.
    """
    no_issuer = database.keyed_hash("issuer", "")
    remembered = {key for key, _, is_remembered in patients if is_remembered}
    for key, issuer, _ in patients:
        kind = tombstones.stated_patient if key in remembered else tombstones.patient
        in_use = database.column("SELECT DISTINCT issuer FROM patients WHERE key = ?", key)
        if issuer not in in_use:
            yield kind(key, issuer)
        if not in_use:
            yield kind(key, None if issuer == no_issuer else no_issuer)


def _study_tombstones(database: Database, studies: list[tuple[str, bytes | None]]) -> Iterator[Tombstone]:
    """Yields tombstones for studies. Real UIDs repeat, so none may match a study that stays."""
    staying = (
        "SELECT key FROM studies LEFT JOIN patients ON patients.id = patient WHERE studies.id IN "
        "(SELECT id FROM studies WHERE uid = ?1 UNION SELECT study FROM series WHERE uid = ?1)"
    )
    for uid, key in studies:
        if not uid:
            continue
        if not (keys := database.column(staying, uid)):
            yield tombstones.study(uid, None)
        elif key and key not in keys:
            yield tombstones.study(uid, key)


def _delete_rows(database: Database, found: ErasureScope) -> None:
    """Deletes the files, and then each series, study and patient that is left without a file."""

    def drop(table: str, level: str | None, rows: set[int]) -> None:
        ids = json.dumps(list(rows))
        database.execute(f"DELETE FROM labels WHERE target {IN_IDS} AND level = ?2", ids, level)
        database.execute(f"DELETE FROM {table} WHERE id {IN_IDS}", ids)

    series = database.values_for(f"SELECT series FROM files WHERE id {IN_IDS}", found.files)
    studies = found.studies | database.values_for(f"SELECT study FROM series WHERE id {IN_IDS}", series)
    patients = found.patients | scope.patients_of(database, found.files)
    patients |= database.values_for(f"SELECT patient FROM studies WHERE id {IN_IDS}", studies) - {None}
    database.execute(f"DELETE FROM locations WHERE file {IN_IDS}", json.dumps(list(found.files)))
    drop("images", "image", database.values_for(f"SELECT id FROM images WHERE file {IN_IDS}", found.files))
    identities = database.values_for(f"SELECT identity FROM file_identities WHERE file {IN_IDS}", found.files)
    drop("files", None, found.files)
    checkpoints.clear_all(database)
    in_use = f"SELECT identity FROM file_identities WHERE identity {IN_IDS}"
    drop("identities", None, identities - database.values_for(in_use, identities))
    patients = {row for row in patients if not scope.files_of(database, {row})}
    studies |= database.values_for(f"SELECT id FROM studies WHERE patient {IN_IDS}", patients)
    in_use = f"SELECT study FROM series JOIN files ON series = series.id WHERE study {IN_IDS}"
    studies -= database.values_for(in_use, studies)
    series |= database.values_for(f"SELECT id FROM series WHERE study {IN_IDS}", studies)
    series -= database.values_for(f"SELECT series FROM files WHERE series {IN_IDS}", series)
    drop("series", "series", series)
    drop("studies", "study", studies)
    drop("patients", "patient", patients)
    label_history.erase(database, patients)


def _delete_named(database: Database, identifiers: set[bytes]) -> None:
    """Deletes the skipped files that are named by any of these hashed identifiers."""
    skipped = database.column(_SKIPPED) if identifiers else []
    named = [(path,) for path in skipped if identifiers & identifiers_in(database, os.fsdecode(path))]
    database.execute_many("DELETE FROM locations WHERE path = ?", named)


def _delete_locations(database: Database, paths: list[str], sources: list[str]) -> set[str]:
    """Deletes the skipped files and the sources whose paths may hold the patient's name.

    Those are in a folder that held only the erased images, or beside one with the same stem, as a report is.
    Returns these paths and folders, and those of the erased files.
    """
    roots = {source.rstrip(os.sep) for source in sources}  # the top of a drive or share ends with one
    erased: set[str] = set()
    for path in paths:
        erased.add(location := _highest_empty_folder(database, path, roots))
        if location == path and (stem := locations.EXTENSIONS.sub("", path)) != path:
            query = f"{_SKIPPED} AND path >= ? AND path < ?"
            beside = map(os.fsdecode, database.column(query, *locations.prefix_range(f"{stem}.")))
            erased.update(each for each in beside if _SUFFIXES.fullmatch(each, len(stem)))
    for bounds in map(locations.subtree, erased):
        database.execute(f"DELETE FROM locations WHERE {locations.in_subtree()} AND +file IS NULL", *bounds)
        database.execute(f"DELETE FROM sources WHERE {locations.in_subtree('root')}", *bounds)
    return erased


def _highest_empty_folder(database: Database, path: str, roots: set[str]) -> str:
    """Returns the highest folder above a path that now holds no image, up to its source or PACS study."""
    above = list(locations.path_and_parents(path))
    to_source = max((steps for steps, folder in enumerate(above) if folder in roots), default=0)
    top = _STEPS_UP_TO_STUDY if is_url(path) else to_source
    for folder in above[1 : top + 1]:
        if locations.holds_images(database, folder):
            break
        path = folder
    return path
