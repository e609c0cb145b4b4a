"""Files each header under its patient, and regroups the files of an id when a new header calls for it.

The patients of one id are always the clusters that `store.identity` makes of its stored identities. Files
that an earlier release indexed have no identity until `mend` gives them one.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from medalike.imaging import Header
from medalike.imaging.demographics import COMMON_PLACEHOLDERS, is_placeholder
from medalike.store import identity
from medalike.store.database import FILE_TREE, IN_IDS, Database, in_list
from medalike.store.erasure.tombstones import has_forgotten_namesake
from medalike.store.identity import Identity
from medalike.store.read import patients

_UNREAD = "patient = ? AND files.id NOT IN (SELECT file FROM file_identities)"
_ONCE_STATED = "WHERE level = 'stated' AND value = ?"
_CHILDREN = {"studies": ("study", "series"), "series": ("series", "files")}


class DroppedLabels(NamedTuple):
    """What a table said of a patient who turned out to be several people, and an image of theirs."""

    image: str
    labels: list[str]
    other_fields: list[str]


class Filing(NamedTuple):
    """The row ids of a header's identity and patient, and any labels that its arrival left without owner."""

    identity: int | None
    patient: int | None
    dropped: list[DroppedLabels]


def file_under_patient(database: Database, header: Header, digest: bytes) -> Filing:
    """Returns the patient of a file that is about to be stored, and adds them if they are new."""
    if not identity.names_a_patient(header):
        return Filing(None, None, [])
    key, issuer = (
        database.keyed_hash("patient", header.patient_id),
        database.keyed_hash("issuer", header.issuer),
    )
    own, dropped = identity.of_header(database, header, digest), []
    if not (found := _find(database, own, issuer)):
        if _is_crowded(database, key, issuer):
            alike = patients.in_block(database, own.block, issuer)
            _add_identity(database, own, alike[0] if alike else _add_patient(database, key, issuer))
        else:
            dropped = _regroup(database, key, issuer, own)
        found = _find(database, own, issuer)
    assert found
    return Filing(*found, dropped)


def set_identity(database: Database, file: int, row: int | None) -> None:
    if row is not None:
        database.execute("INSERT OR REPLACE INTO file_identities VALUES (?, ?)", file, row)


def stated_candidates(database: Database, issuer: str, patient_id: str) -> list[int]:
    """Returns the patients that an id in a label table may mean. Adds one if it is new, and no placeholder.

    If it fits several people, counting those who were forgotten, the first is a patient of its own, for the
    images that are none of theirs yet.
    """
    if is_placeholder(patient_id):
        return []
    rows = patients.from_issuer(database, patient_id, issuer)
    if len(rows) == 1 and (issuer or not has_forgotten_namesake(database, patient_id)):
        return rows
    query = f"SELECT min(id) FROM patients WHERE id {IN_IDS} AND {patients.WITHOUT_IDENTITY}"
    first = rows and database.value(query, json.dumps(rows))
    key = database.keyed_hash("patient", patient_id), database.keyed_hash("issuer", issuer)
    return [first or _add_patient(database, *key), *rows]


def count_undecided(database: Database, patient_ids: Collection[tuple[str, ...]]) -> int:
    """Returns how many images a table gave to one of these (issuer, id) pairs that several people have."""
    if not database.value("SELECT 1 FROM identities LIMIT 1"):
        return 0
    query = (
        "SELECT count(*) FROM patients JOIN stated_patients ON patient = id WHERE key = ?1 AND issuer = ?2 "
        f"AND {patients.WITHOUT_IDENTITY} "
        "AND (SELECT count(*) FROM patients WHERE key = ?1 AND issuer = ?2) + ?3 > 2"
    )
    keyed = database.keyed_hash
    return sum(
        database.value(
            query, keyed("patient", each), keyed("issuer", issuer), has_forgotten_namesake(database, each)
        )
        for issuer, each in patient_ids
    )


def count_contradicted(database: Database, patient_ids: Collection[tuple[str, ...]]) -> int:
    """Returns how many images a table gave to one of these ids, which only other people's headers have."""
    if not database.value("SELECT 1 FROM studies WHERE patient IS NOT NULL LIMIT 1"):
        return 0
    query = (
        "SELECT count(*) FROM patients named CROSS JOIN stated_patients stated ON stated.patient = named.id "
        "CROSS JOIN hierarchy USING (image) CROSS JOIN patients own ON own.id = hierarchy.patient "
        "WHERE named.key = ?1 AND own.key != ?1 AND EXISTS (SELECT 1 FROM studies WHERE patient = named.id)"
    )
    keys = {database.keyed_hash("patient", each) for _, each in patient_ids}
    return sum(database.value(query, key) for key in keys)


def unread_patients(database: Database) -> list[int]:
    """Returns the patients with files from an earlier release, whose headers are yet to be read."""
    return database.column(
        f"SELECT DISTINCT patient FROM unread_headers CROSS JOIN {FILE_TREE} WHERE files.id = file"
    )


def with_id(database: Database, patient_id: str) -> list[int]:
    return database.column(
        "SELECT id FROM patients WHERE key = ?", database.keyed_hash("patient", patient_id)
    )


def unread_series(database: Database, patient: int) -> dict[int, list[bytes]]:
    """Returns those of a patient's series that have files without an identity, with the paths of these."""
    query = f"SELECT series.id, path FROM {FILE_TREE} JOIN locations ON file = files.id WHERE {_UNREAD}"
    paths = defaultdict(list)
    for series, path in database.execute(query, patient):
        paths[series].append(path)
    return paths


def unconfirmed_studies(database: Database, patient: int, read: Collection[int]) -> list[tuple[str, str]]:
    """Returns the UID and an image of each study of which no header is known, if the patient has several.

    `read` are the series whose headers have just been read.
    """
    rows = database.execute(
        f"SELECT studies.uid, min(public_id), max(identity NOT NULL OR series.id {IN_IDS}) FROM {FILE_TREE} "
        "JOIN images ON images.file = files.id LEFT JOIN file_identities USING (file) WHERE patient = ?2 "
        "GROUP BY iif(studies.uid != '', studies.uid, studies.id)",
        *(json.dumps(list(read)), patient),
    ).fetchall()
    return [(uid, image) for uid, image, is_known in rows if len(rows) > 1 and not is_known]


def is_id_of(database: Database, patient: int, header: Header) -> bool:
    key = database.keyed_hash("patient", header.patient_id)
    return bool(database.value("SELECT 1 FROM patients WHERE id = ? AND key = ?", patient, key))


def is_several(database: Database, patient: int, headers: Mapping[int, Header]) -> bool:
    """Returns whether `mend` would find several people, and changes nothing."""
    found = {identity.of_header(database, header, b"%d" % series) for series, header in headers.items()}
    return len(identity.persons(found.union(patients.identities_of(database, patient)))) > 1


def mend(database: Database, patient: int, headers: Mapping[int, Header]) -> tuple[bool, list[DroppedLabels]]:
    """Gives identities to a patient's unread files, from a header of each series that could be read.

    Returns whether the patient was several people, and the labels that were dropped for that reason.
    """
    named = database.execute("SELECT key, issuer FROM patients WHERE id = ?", patient).fetchone()
    if not named:
        return False, []
    key, issuer = named
    unread = database.execute(f"SELECT files.id, series.id, digest FROM {FILE_TREE} WHERE {_UNREAD}", patient)
    of_series: dict[int, int | None] = {}
    rows: dict[int, int | None] = {}
    for file, series, digest in unread.fetchall():
        if not (header := headers.get(series)):
            continue
        if series not in of_series and identity.names_a_patient(header):
            own = identity.of_header(database, header, digest)
            found = _find(database, own, issuer)
            of_series[series] = found[0] if found else _add_identity(database, own, patient)
        rows[file] = of_series.get(series)
        set_identity(database, file, rows[file])
    database.execute_many("DELETE FROM unread_headers WHERE file = ?", zip(rows))
    _keep_labels_of_pseudonym(database, patient)
    labels = _describe_labels(database, patient)
    dropped = _regroup(database, key, issuer, None)
    moving = defaultdict(list)
    for file, row in rows.items():
        moving[database.value("SELECT patient FROM identities WHERE id = ?", row)].append(file)
    for owner, files in moving.items():
        _move_files(database, files, owner)
    if not (is_split := bool(moving.keys() - {patient})):
        return False, dropped
    _delete_labels(database, "patient", patient)
    _delete_if_unused(database, patient)
    return is_split, dropped + [each for each in labels if each not in dropped]


def _keep_labels_of_pseudonym(database: Database, patient: int) -> None:
    """Hands a patient's labels down to their studies, if these are about to be parted by doubt alone."""
    own = patients.identities_of(database, patient)
    if identity.may_be_pseudonym(own) and len(identity.persons(own)) > 1:
        for study in database.column("SELECT id FROM studies WHERE patient = ?", patient):
            copy_labels(database, "patient", patient, study, to_level="study")
        _delete_labels(database, "patient", patient)


def unlink_placeholders(database: Database) -> dict[int, list[DroppedLabels]]:
    """Parts the images that an earlier release gave to one patient since a table said, say, "UNK" for each.

    Only hashes of ids are stored, so the usual spellings are tried. Returns the labels that each one lost.
    """
    keys = {
        database.keyed_hash("patient", case(words.replace(" ", separator)))
        for words in COMMON_PLACEHOLDERS
        for case in (str.lower, str.upper, str.title, str.capitalize)
        for separator in " _"
    }
    query = (
        f"SELECT id FROM patients WHERE key {in_list(list(keys))} AND {patients.WITHOUT_IDENTITY} "
        "AND NOT EXISTS (SELECT 1 FROM studies WHERE patient = patients.id)"
    )
    dropped = {}
    for patient in database.column(query, *keys):
        dropped[patient] = _describe_labels(database, patient)
        _delete_labels(database, "patient", patient)
        database.record_changes(
            database.column("SELECT image FROM stated_patients WHERE patient = ?", patient)
        )
        database.execute("DELETE FROM stated_patients WHERE patient = ?", patient)
        _delete_if_unused(database, patient)
    return dropped


def _find(database: Database, own: Identity, issuer: bytes) -> tuple[int, int] | None:
    """Returns the row ids of a stored identity and its patient."""
    query = (
        "SELECT identities.id, patient FROM identities CROSS JOIN patients ON patients.id = patient "
        "WHERE block = ? AND traits = ? AND form = ? AND issuer = ?"
    )
    found: tuple[int, int] | None = database.execute(query, *_columns(own), issuer).fetchone()
    return found


def _columns(own: Identity) -> tuple[bytes, str, int]:
    return own.block, " ".join(sorted(own.traits)), int(own.form)


def _add_identity(database: Database, own: Identity, patient: int) -> int:
    query = "INSERT INTO identities (block, traits, form, patient) VALUES (?, ?, ?, ?)"
    return database.insert(query, *_columns(own), patient)


def _add_patient(database: Database, key: bytes, issuer: bytes) -> int:
    return database.insert("INSERT INTO patients (key, issuer) VALUES (?, ?)", key, issuer)


def _is_crowded(database: Database, key: bytes, issuer: bytes) -> bool:
    """Does what `identity.is_crowded` does, without loading the identities."""
    count, variants = database.execute(
        "SELECT count(*), count(DISTINCT traits) FROM (SELECT traits FROM patients "
        "JOIN identities ON patient = patients.id WHERE key = ? AND issuer = ? LIMIT ?)",
        *(key, issuer, identity.MAX_IDENTITIES + 1),
    ).fetchone()
    return bool(count > identity.MAX_IDENTITIES or variants > identity.MAX_VARIANTS)


def _regroup(database: Database, key: bytes, issuer: bytes, new: Identity | None) -> list[DroppedLabels]:
    """Clusters the identities of an id again, with any new one, and moves the files to match."""
    stored = patients.identities_under(database, key, issuer)
    persons = identity.persons([*stored, *filter(None, [new])])
    owners = _owners(stored, persons, is_mending=new is None)
    rows, dropped = defaultdict(list), []
    for row, owner in sorted(owners.items()):
        rows[owner].append(row)
    for row in rows[None]:
        dropped += _describe_labels(database, row)
        _delete_labels(database, "patient", row)
    if not stored:  # a label table or an earlier release may have named this patient already
        rows[0] = database.column("SELECT id FROM patients WHERE key = ? AND issuer = ? LIMIT 1", key, issuer)
    vacated = rows[None]
    for number, person in enumerate(persons):
        patient, *merged = rows[number] or [_add_patient(database, key, issuer)]
        for row in merged:
            dropped += _merge(database, row, patient)
        for each in person:
            if each == new:
                _add_identity(database, each, patient)
            elif stored[each] != patient:
                _move_identity(database, each, issuer, patient)
        vacated += merged
    for row in vacated:
        _delete_if_unused(database, row)
    return dropped


def _owners(
    stored: Mapping[Identity, int], persons: list[list[Identity]], *, is_mending: bool
) -> dict[int, int | None]:
    """Returns, for each patient's row, the index of the person who keeps it and its labels, or None.

    A row stays with its files. If those are parted, it stays only with a person who was known by name or
    birth date when the labels were given, and from whom vague files are now taken.
    """
    claims: dict[int, set[int]] = defaultdict(set)
    strong_claims: dict[int, set[int]] = defaultdict(set)
    for number, person in enumerate(persons):
        for each in filter(stored.__contains__, person):
            claims[stored[each]].add(number)
            if not is_mending and identity.is_distinctive(each.traits):
                strong_claims[stored[each]].add(number)
    best = {row: strong_claims[row] or claims[row] for row in claims}
    return {row: min(numbers) if len(numbers) == 1 else None for row, numbers in best.items()}


def _move_identity(database: Database, own: Identity, issuer: bytes, patient: int) -> None:
    row, _ = _find(database, own, issuer) or (None, None)
    database.execute("UPDATE identities SET patient = ? WHERE id = ?", patient, row)
    _move_files(
        database, database.column("SELECT file FROM file_identities WHERE identity = ?", row), patient
    )


def _merge(database: Database, row: int, patient: int) -> list[DroppedLabels]:
    """Gives a patient another row's labels and stated images. Returns those labels if they clash."""
    values = "SELECT field, value FROM labels WHERE level = 'patient' AND target = ?"
    images = "SELECT image FROM image_patients WHERE patient = ?"
    database.record_changes(database.column(images, row) + database.column(images, patient))
    copy_labels(database, "patient", row, patient)
    clashes = database.value(f"{values} EXCEPT {values}", row, patient)
    dropped = _describe_labels(database, row) if clashes else []
    _delete_labels(database, "patient", row)
    database.execute("UPDATE OR REPLACE stated_patients SET patient = ? WHERE patient = ?", patient, row)
    database.execute(f"UPDATE OR REPLACE label_history SET value = ? {_ONCE_STATED}", str(patient), str(row))
    return dropped


def _move_files(database: Database, files: Collection[int], patient: int | None) -> None:
    """Puts files under a patient. A series or study goes along, or is copied if it holds others too."""
    moving = defaultdict(list)
    query = (
        f"SELECT files.id, series.id, study FROM {FILE_TREE} WHERE files.id {IN_IDS} AND patient IS NOT ?2"
    )
    by_study: dict[int, set[int]] = defaultdict(set)
    for file, series, study in database.execute(query, json.dumps(list(files)), patient).fetchall():
        moving[series].append(file)
        by_study[study].add(series)
    for study, its_series in by_study.items():
        its_files = [file for series in its_series for file in moving[series]]
        count = database.value(f"SELECT count(*) FROM {FILE_TREE} WHERE study = ?", study)
        target = _place(database, "studies", study, "patient", patient, is_whole=count == len(its_files))
        for series in its_series if target != study else ():
            count = database.value("SELECT count(*) FROM files WHERE series = ?", series)
            twin = _place(database, "series", series, "study", target, is_whole=count == len(moving[series]))
            database.execute(
                f"UPDATE files SET series = ?2 WHERE id {IN_IDS}", json.dumps(moving[series]), twin
            )
            delete_if_empty(database, "series", series)
        delete_if_empty(database, "studies", study)
        database.record_changes(database.values_for(f"SELECT id FROM images WHERE file {IN_IDS}", its_files))


def _place(
    database: Database, table: str, row: int, column: str, parent: int | None, *, is_whole: bool
) -> int:
    """Returns the row that stands for a study or a series under another parent: itself, or a twin."""
    columns = "uid, accession, date" if table == "studies" else "uid, modality, body_part, description"
    twin = database.value(
        f"SELECT id FROM {table} WHERE {column} IS ?2 AND uid != '' "
        f"AND ({columns}) IS (SELECT {columns} FROM {table} WHERE id = ?1)",
        *(row, parent),
    )
    if is_whole and not twin:
        database.execute(f"UPDATE {table} SET {column} = ? WHERE id = ?", parent, row)
        return row
    insert = f"INSERT INTO {table} ({column}, {columns}) SELECT ?, {columns} FROM {table} WHERE id = ?"
    twin = twin or database.insert(insert, parent, row)
    copy_labels(database, _CHILDREN[table][0], row, twin)
    return int(twin)


def delete_if_empty(database: Database, table: str, row: int) -> None:
    """Deletes a series without files, or a study without series, and its labels."""
    level, children = _CHILDREN[table]
    if not database.value(f"SELECT 1 FROM {children} WHERE {level} = ? LIMIT 1", row):
        _delete_labels(database, level, row)
        database.execute(f"DELETE FROM {table} WHERE id = ?", row)


def _delete_if_unused(database: Database, patient: int) -> None:
    users = (
        f"SELECT 1 FROM {table} WHERE patient = ?1" for table in ("studies", "stated_patients", "identities")
    )
    query = f"DELETE FROM patients WHERE id = ?1 AND NOT EXISTS ({' UNION ALL '.join(users)})"
    if database.execute(query, patient).rowcount:
        # SQLite may give the row id to someone else, whom an undo must not link to these images.
        database.execute(f"DELETE FROM label_history {_ONCE_STATED}", str(patient))


def copy_labels(database: Database, level: str, source: int, target: int, to_level: str = "") -> None:
    """Copies the fields of which nothing was said for the target, with their history."""
    said, to_level = "WHERE level = ?1 AND target = ?2", to_level or level
    taken = database.column(
        f"SELECT field FROM labels {said} UNION SELECT field FROM label_history {said}", to_level, target
    )
    for table, columns in (("labels", "value, origin"), ("label_history", "origin, value, rank")):
        database.execute(
            f"INSERT INTO {table} SELECT ?5, ?3, field, {columns} FROM {table} {said} "
            "AND field NOT IN (SELECT value FROM json_each(?4))",
            *(level, source, target, json.dumps(taken), to_level),
        )


def _delete_labels(database: Database, level: str, target: int) -> None:
    """Deletes a target's labels, and their history, from which an undo could bring them back."""
    database.execute("DELETE FROM label_history WHERE level = ? AND target = ?", level, target)
    rows = "FROM labels WHERE level = ? AND target = ?"
    if level == "patient" and (fields := database.column(f"SELECT DISTINCT field {rows}", level, target)):
        images = database.column("SELECT image FROM image_patients WHERE patient = ?", target)
        database.record_changes(images, fields)
    database.execute(f"DELETE {rows}", level, target)


def _describe_labels(database: Database, patient: int) -> list[DroppedLabels]:
    query = "SELECT field, value FROM labels WHERE level = 'patient' AND target = ? ORDER BY value"
    if not (rows := database.execute(query, patient).fetchall()):
        return []
    query = "SELECT min(public_id) FROM image_patients JOIN images ON id = image WHERE patient = ?"
    labels = [value for field, value in rows if field == "label"]
    others = sorted({field for field, _ in rows} - {"label"})
    return [DroppedLabels(database.value(query, patient) or "", labels, others)]
