"""Tombstones: the least that `index` needs to recognise erased data when it meets it again.

Only a keyed hash of each tombstone is stored, so none of the bytes that the archive held for the patient
remain. The strings in the tuples below are part of those hashes, and must not change.

A person is remembered by one tombstone for each of their traits, so that a later header can be compared with
them as with a stored patient, and someone else with their id is let in.
"""

import hmac
import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count, product, starmap, takewhile

from medalike.store import identity, locations
from medalike.store.database import Database
from medalike.store.entries import FileEntry, SkippedEntry
from medalike.store.read import patients

Tombstone = tuple[str | bytes, ...]
"""The kind of thing that was erased, followed by the values that identify it."""

_LAST_CHECKED_PATIENT = "patients vetted"
"""The setting that holds the row id up to which no patient has a tombstone."""


def patient(key: bytes, issuer: bytes | None) -> Tombstone:
    """Returns the tombstone that bars an id whoever has it. Without an issuer, it matches any issuer."""
    return "patient", key, issuer or b""


def stated_patient(key: bytes, issuer: bytes | None) -> Tombstone:
    """Returns the tombstone that bars an id only where a label table gives it, and no header."""
    return "stated patient", key, issuer or b""


@dataclass(frozen=True)
class ForgottenPerson:
    """The `number`-th person with a hashed id who was forgotten. It is a container of their traits."""

    database: Database
    key: bytes
    number: int

    def __contains__(self, trait: object) -> bool:
        return contains_any(self.database, [self.tombstone(str(trait))])

    def tombstone(self, trait: str) -> Tombstone:
        return "person", self.key, str(self.number), trait


def add_person(
    database: Database, key: bytes, issuer: bytes, traits: Iterable[str], *, is_placeholder: bool
) -> None:
    """Remembers a person. Under a placeholder id, only a header that confirms them is barred."""
    person = ForgottenPerson(database, key, len(_forgotten_persons(database, key)))
    marks = ["exists", "barred", f"issuer {issuer.hex()}", *(["placeholder"] if is_placeholder else [])]
    add(database, map(person.tombstone, [*marks, *traits]))


def has_forgotten_namesake(database: Database, patient_id: str) -> bool:
    persons = _forgotten_persons(database, database.keyed_hash("patient", patient_id))
    return any("barred" in person for person in persons)


def study(uid: str, patient_key: bytes | None) -> Tombstone:
    """Returns a study's tombstone, for one patient or for any. A series UID stands in for a missing one."""
    return "study", uid, patient_key or b""


def pixels(pixel_hash: bytes) -> Tombstone:
    return "pixels", pixel_hash


def perceptual(key: bytes, is_exact: bool) -> Tombstone:
    """Returns the tombstone of a large image. `perceptual_hashes` explains the arguments."""
    return "perceptual hash", key, "exact" if is_exact else ""


def content(digest: bytes) -> Tombstone:
    return "content", digest


def location(path: str) -> Tombstone:
    return "place", path


def report(path: str) -> Tombstone:
    """Returns the tombstone of a report file. Unlike a location's, it says nothing of the folder."""
    return "report", path


def report_name(identifier_hash: bytes) -> Tombstone:
    """Returns the tombstone of files named by a patient id, accession number or UID, wherever they lie."""
    return "report name", identifier_hash


def add(database: Database, tombstones: Iterable[Tombstone]) -> None:
    # Every patient is checked again: a tombstone may match a stored one, and erased row ids are reused.
    database.set_setting(_LAST_CHECKED_PATIENT, "0")
    database.execute_many("INSERT OR IGNORE INTO forgotten VALUES (?)", _rows(database, tombstones))


def remove(database: Database, tombstones: Iterable[Tombstone]) -> None:
    database.execute_many("DELETE FROM forgotten WHERE token = ?", _rows(database, tombstones))


def contains_any(database: Database, tombstones: Iterable[Tombstone]) -> bool:
    """Returns whether any of these tombstones is stored."""
    query = "SELECT 1 FROM forgotten WHERE token = ?"
    return any(database.value(query, _token(database, tombstone)) for tombstone in tombstones)


def may_index(database: Database, entry: FileEntry | SkippedEntry, *, include_forgotten: bool) -> bool:
    """Returns whether `index` may store an entry. `include_forgotten` removes the entry's tombstones."""
    if is_empty(database):
        return True
    path = entry.location.path
    if include_forgotten:
        remove(database, map(location, locations.path_and_parents(path)))
    if isinstance(entry, SkippedEntry):
        return not _is_forgotten_path(database, path)
    if include_forgotten:
        remove(database, _tombstones_of_file(database, entry))
        for person in _persons_of_file(database, entry):
            issuers = None, *(database.keyed_hash("issuer", each) for each in ("", entry.header.issuer))
            remove(
                database,
                [person.tombstone("barred"), *(stated_patient(person.key, each) for each in issuers)],
            )
    elif contains_any(database, _tombstones_of_file(database, entry)) or _persons_of_file(database, entry):
        return bool(database.value("SELECT 1 FROM files WHERE digest = ?", entry.digest))
    return True


def _forgotten_persons(database: Database, key: bytes) -> list[ForgottenPerson]:
    return list(
        takewhile(lambda each: "exists" in each, (ForgottenPerson(database, key, n) for n in count()))
    )


def _persons_of_file(database: Database, entry: FileEntry) -> list[ForgottenPerson]:
    """Returns the forgotten people whose file this may be, unless it fits a stored patient better."""
    header = entry.header
    key = database.keyed_hash("patient", header.patient_id)
    if not (persons := _forgotten_persons(database, key)):
        return []
    own = identity.of_header(database, header, entry.digest)
    issuer, no_issuer = (database.keyed_hash("issuer", each) for each in (header.issuer, ""))
    staying = [
        patients.identities_of(database, row)
        for row in set(patients.identities_under(database, key, issuer, identity.MAX_VARIANTS).values())
    ]
    if any(own.traits == each.traits for person in staying for each in person):
        return []
    rivals = [identity.score(own.traits, identity.pooled(person)) for person in staying]
    return [
        person
        for person in persons
        if "barred" in person
        and (issuer == no_issuer or any(f"issuer {each.hex()}" in person for each in (issuer, no_issuer)))
        and identity.score(own.traits, person)
        >= max([identity.CONFIRMED if "placeholder" in person else identity.COMPATIBLE, *rivals])
    ]


def _is_forgotten_path(database: Database, path: str) -> bool:
    """Returns whether a path may hold a forgotten name, until someone else's image is indexed there."""
    return any(
        contains_any(database, [location(each)]) and not locations.holds_images(database, each)
        for each in locations.path_and_parents(path)
    )


def returned_patients(database: Database) -> dict[int, list[Tombstone]]:
    """Returns the forgotten patients to whom a label table has given images, with their tombstones."""
    query = f"SELECT id, key, issuer, {patients.WITHOUT_IDENTITY} FROM patients WHERE id > ?"
    checked = int(database.setting(_LAST_CHECKED_PATIENT) or 0)
    rows = [] if is_empty(database) else database.execute(query, checked)
    tombstones = (
        (
            row,
            [
                kind(key, each)
                for kind in (patient, stated_patient)[: 1 + is_stated]
                for each in (issuer, None)
            ],
        )
        for row, key, issuer, is_stated in rows
    )
    return {row: own for row, own in tombstones if contains_any(database, own)}


def mark_patients_checked(database: Database) -> None:
    """Notes that no stored patient has a tombstone, so that `returned_patients` can skip them."""
    database.set_setting(_LAST_CHECKED_PATIENT, str(database.value("SELECT max(id) FROM patients") or 0))


def _tombstones_of_file(database: Database, entry: FileEntry) -> Iterator[Tombstone]:
    """Yields every tombstone that would keep this file out."""
    header = entry.header
    key = database.keyed_hash("patient", header.patient_id)
    yield patient(key, database.keyed_hash("issuer", header.issuer))
    yield patient(key, None)
    for uid in (header.study_uid, header.series_uid):
        yield study(uid, None)
        yield study(uid, key)
    yield content(entry.digest)
    for image in entry.images:
        yield pixels(image.pixel_hash)
        if own := image.perceptual_hash:
            yield from starmap(perceptual, product(own.probes(), {False, not own.is_exact}))


def is_empty(database: Database) -> bool:
    return not database.value("SELECT 1 FROM forgotten LIMIT 1")


def _rows(database: Database, tombstones: Iterable[Tombstone]) -> list[tuple[bytes]]:
    # Sorted, since the order in which rows came can be read from a page of the file.
    return sorted((_token(database, tombstone),) for tombstone in tombstones)


def _token(database: Database, tombstone: Tombstone) -> bytes:
    message = json.dumps(["forgotten", *(os.fsencode(part).hex() for part in tombstone)])
    return hmac.digest(database.secret, message.encode(), "sha256")[:16]
