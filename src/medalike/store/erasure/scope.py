"""The scope of an erasure: everything that a request to forget covers.

Overwritten files count too. The views hide those, so the queries here read the tables.
"""

import json
import os
from dataclasses import dataclass, field

from medalike.errors import QueryError
from medalike.store.database import FILE_TREE, IN_IDS, Database
from medalike.store.erasure.tombstones import Tombstone, contains_any
from medalike.store.read import linkage
from medalike.store.read.patients import WITHOUT_IDENTITY, from_issuer

_MAX_CHOICES_SHOWN = 5
_STATED = "images JOIN stated_patients ON image = images.id"
_STUDIES_OF_FILES = f"SELECT study FROM {FILE_TREE} WHERE files.id {IN_IDS}"
_HEADER_PATIENTS = f"SELECT patient FROM {FILE_TREE} WHERE files.id {IN_IDS}"


@dataclass(frozen=True, kw_only=True)
class ErasureRequest:
    """The patient, study or image to forget. Its repr omits the identifiers, to keep them out of logs."""

    patient: str | None = field(default=None, repr=False)
    issuer: str | None = field(default=None, repr=False)
    with_image: str | None = field(default=None, repr=False)
    study: str | None = field(default=None, repr=False)
    image: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if (self.image is None) == (self.patient is None and self.study is None):
            raise QueryError("Say what to forget with one of --patient ID, --study UID and --image ID.")
        if self.issuer is not None and self.patient is None:
            raise QueryError("--issuer says whose patient id is meant; give --patient too.")
        if self.with_image is not None and self.patient is None:
            raise QueryError("--with-image says which of the people with an id is meant; give --patient too.")
        if not all(isinstance(each, str | None) for each in vars(self).values()):
            raise QueryError("An id is text; give it as a string, with any leading zeros.")
        if any(text is not None and not text.strip() for text in (self.patient, self.study, self.image)):
            raise QueryError("The id to forget is blank; give one.")

    @property
    def noun(self) -> str:
        return "image" if self.image else "study" if self.study else "patient"

    @property
    def tombstone(self) -> Tombstone:
        """The tombstone that shows that this same request was already carried out."""
        parts = self.patient, self.issuer, self.study, self.image and self.image.lower()
        if self.with_image:
            return "request", *((part or "").strip() for part in parts), self.with_image.strip().lower()
        return "request", *((part or "").strip() for part in parts)


@dataclass(frozen=True, kw_only=True)
class ErasureScope:
    """The row ids to erase. The patients and studies go whole, and their future files are kept out too."""

    patients: set[int] = field(default_factory=set)
    studies: set[int] = field(default_factory=set)
    requested: set[int]
    """The files that were asked for, with their overwritten earlier versions."""
    copies: set[int]
    """Other files that hold some of the same pixels."""

    @property
    def files(self) -> set[int]:
        return self.requested | self.copies

    def __bool__(self) -> bool:
        return bool(self.requested or self.studies or self.patients)


def find(database: Database, request: ErasureRequest) -> ErasureScope:
    """Returns the scope of a request. Raises `QueryError` if it could mean more than one patient."""
    if request.image:
        query = "SELECT file FROM images WHERE public_id = ?"
        return _with_copies(database, set(database.column(query, request.image.strip().lower())))
    patients = _patients(database, request.patient, request) if request.patient else None
    if request.study:
        return _of_study(database, request.study.strip(), patients)
    return of_patients(database, patients or set())


def of_patients(database: Database, patients: set[int]) -> ErasureScope:
    """Returns the scope of some patients: their files, and the rest of their series and studies.

    The rest of a series or study stays if another patient also has a file in it.
    """
    files = files_of(database, patients)
    studies = database.values_for(f"SELECT id FROM studies WHERE patient {IN_IDS}", patients)
    identifying = identifying_files(database, files)
    aliases = patients | patients_of(database, identifying)
    for table in ("series", "studies"):
        query = f"SELECT {table}.uid FROM {FILE_TREE} WHERE files.id {IN_IDS}"
        for uid in database.values_for(query, identifying) - {""}:
            relatives = set(database.column(f"SELECT files.id FROM {FILE_TREE} WHERE {table}.uid = ?", uid))
            if patients_of(database, relatives) <= aliases:
                files |= relatives
    of_others = (
        f"SELECT study FROM {FILE_TREE} WHERE files.id NOT {IN_IDS} AND study IN ({_STUDIES_OF_FILES})"
    )
    studies |= database.values_for(f"{_STUDIES_OF_FILES} EXCEPT {of_others}", files)
    # An id in their headers is theirs as well, unless it is also on a file that is not.
    in_headers = database.values_for(_HEADER_PATIENTS, identifying) - {None}
    others = {row for row in in_headers if files_of(database, {row}) <= files}
    return _with_copies(database, files, studies=studies, patients=patients | others)


def files_of(database: Database, patients: set[int]) -> set[int]:
    """Returns the files of these patients, by their headers or by a label table."""
    query = (
        f"SELECT files.id FROM {FILE_TREE} WHERE patient {IN_IDS} "
        f"UNION SELECT file FROM {_STATED} WHERE patient {IN_IDS}"
    )
    return database.values_for(query, patients)


def patients_of(database: Database, files: set[int]) -> set[int]:
    """Returns the patients of these files, by their headers or by a label table."""
    query = f"{_HEADER_PATIENTS} UNION SELECT patient FROM {_STATED} WHERE file {IN_IDS}"
    return database.values_for(query, files) - {None}


def identifying_pixels(
    database: Database, files: set[int], *, by_copies_alone: bool = False
) -> dict[bytes, set[int]]:
    """Returns the pixel hashes in these files, except stock pictures, each with all files that hold it."""
    hashes = database.values_for(f"SELECT pixel_hash FROM images WHERE file {IN_IDS}", files)
    query = "SELECT file FROM images WHERE pixel_hash = ?"
    return {
        key: set(database.column(query, key))
        for key in hashes
        if not linkage.is_stock(database, key, by_copies_alone=by_copies_alone)
    }


def identifying_files(database: Database, files: set[int]) -> set[int]:
    """Leaves out the stock pictures without UIDs, since several patients may have the very same file."""
    query = f"SELECT files.id FROM {FILE_TREE} WHERE files.id {IN_IDS} AND series.uid || studies.uid != ''"
    with_identifying_pixels = files & set().union(*identifying_pixels(database, files).values())
    return database.values_for(query, files) | with_identifying_pixels


def _patients(database: Database, patient_id: str, request: ErasureRequest) -> set[int]:
    """Returns the rows of the one person whom the request means."""
    key = database.keyed_hash("patient", patient_id)
    if request.issuer is None:
        rows = set(database.column("SELECT id FROM patients WHERE key = ?", key))
    else:
        rows = set(from_issuer(database, patient_id, request.issuer))
    if request.with_image is not None:
        query = "SELECT file FROM images WHERE public_id = ?"
        rows &= patients_of(database, set(database.column(query, request.with_image.strip().lower())))
        if not rows and not contains_any(database, [request.tombstone]):
            raise QueryError("No one with that id has the image given with --with-image; check both.")
    if request.study:
        query = f"SELECT files.id FROM {FILE_TREE} WHERE studies.uid = ?"
        rows = rows & patients_of(database, set(database.column(query, request.study.strip()))) or rows
    people = dict.fromkeys(frozenset(files_of(database, {row})) for row in sorted(rows))
    if len(choices := [files for files in people if files]) > 1:
        raise QueryError(_how_to_choose(database, rows, choices))
    # What is left of an id that was parted, such as a pruned study, may be any of its people's.
    unowned = (
        database.column(f"SELECT id FROM patients WHERE key = ? AND {WITHOUT_IDENTITY}", key) if rows else []
    )
    return rows | {row for row in unowned if not files_of(database, {row})}


def _how_to_choose(database: Database, rows: set[int], choices: list[frozenset[int]]) -> str:
    issuers = len(database.values_for(f"SELECT issuer FROM patients WHERE id {IN_IDS}", rows))
    query = (
        f"SELECT public_id, path FROM images LEFT JOIN locations USING (file) WHERE file {IN_IDS} "
        "ORDER BY path IS NULL, path LIMIT 1"
    )
    examples = []
    for files in choices[:_MAX_CHOICES_SHOWN]:
        own = files.difference(*(other for other in choices if other != files)) or files
        image, path = database.execute(query, json.dumps(list(own))).fetchone()
        examples.append(f"{image} ({os.fsdecode(path or 'overwritten')})")
    more = " or another that 'medalike list' shows" if len(choices) > len(examples) else ""
    origins = f", from {issuers} issuers" if issuers > 1 else ""
    return (
        f"That id is ambiguous, since {len(choices):,} people have it{origins}; say who is meant with "
        "--issuer and the id's issuer or the InstitutionName, or with --with-image and one of their images: "
        f"{', '.join(examples)}{more}."
    )


def _of_study(database: Database, uid: str, patients: set[int] | None) -> ErasureScope:
    studies = set(database.column("SELECT id FROM studies WHERE uid = ?", uid))
    files = database.values_for(f"SELECT files.id FROM {FILE_TREE} WHERE study {IN_IDS}", studies)
    stated = f"SELECT min(patient) FROM {_STATED} WHERE file {IN_IDS} GROUP BY file"
    if patients is not None:
        files, others = files & (theirs := files_of(database, patients)), files - theirs
        studies &= database.values_for(_STUDIES_OF_FILES, files)
        studies -= database.values_for(_STUDIES_OF_FILES, others)
    elif any(len(database.values_for(query, files) - {None}) > 1 for query in (_HEADER_PATIENTS, stated)):
        raise QueryError("Several patients have a study of that UID; say whose is meant with --patient ID.")
    return _with_copies(database, files, studies=studies)


def _with_copies(database: Database, files: set[int], **whole: set[int]) -> ErasureScope:
    """Returns the scope of some files, extended by copies and earlier versions until no more are found."""
    requested = files | _earlier_versions(database, files)
    found, new = set(requested), requested
    while new:
        # A file goes from all the patients whom tables give it to, so its copies must not stay behind.
        copies = set().union(*identifying_pixels(database, new, by_copies_alone=True).values())
        new = (copies | _earlier_versions(database, copies)) - found
        found |= new
    return ErasureScope(requested=requested, copies=found - requested, **whole)


def _earlier_versions(database: Database, files: set[int]) -> set[int]:
    """Returns the files that these overwrote, unless they lie elsewhere too or are another patient's."""
    query = (
        f"SELECT earlier FROM overwrites WHERE later {IN_IDS} "
        "AND NOT EXISTS (SELECT 1 FROM locations WHERE file = earlier)"
    )
    theirs = patients_of(database, files)
    return {file for file in database.values_for(query, files) if patients_of(database, {file}) <= theirs}
