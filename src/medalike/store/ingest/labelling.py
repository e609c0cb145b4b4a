"""The store's side of labelling: it looks up what a table's rows name, and stores what they say.

A target is the image, series, study or patient that a row labels. Targets are written in batches, and the
work grows with the table, not with the archive.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from itertools import chain, groupby

from medalike.imaging.demographics import is_placeholder
from medalike.labels import IdentifierKind, Labelling, LabelReport, LabelTable, Level, Match, Target
from medalike.labels.labelling import NOTES, PATIENT, Values
from medalike.store import locations
from medalike.store.database import IN_IDS, Database, in_list
from medalike.store.erasure import tombstones
from medalike.store.ingest import history
from medalike.store.ingest.history import Change
from medalike.store.ingest.patients import stated_candidates
from medalike.store.ingest.statements import (
    DEFAULT_RANK,
    OLD_EDIT_RANK,
    Key,
    Place,
    Statement,
    Statements,
    in_batches,
    reference,
)
from medalike.store.locations import prefix_range
from medalike.store.read.patients import is_from

_MAX_DISAGREEING = 100
_MAX_TABLES_COMPARED = 50
_SAMPLED_TARGETS = 1000

_Fields = Mapping[str, Mapping[int, Values]]


def store_labelling(
    database: Database, labelling: Labelling, table: LabelTable | None, *, dry_run: bool = False
) -> LabelReport:
    """Stores what a table, or else the folders, say anew. Returns the report, with the disagreements."""
    level, fields = labelling.level, labelling.fields
    change, is_known = _change_for(database, labelling, table)
    run = _Run(change, history.runs_up_to(database, change.follows))
    relabelled: list[int] = []
    changed_fields: set[str] = set()
    relinked: list[int] = []
    disagreeing: set[int] = set()
    if not dry_run:
        history.record(database, change)
    for batch in _batches(labelling):
        if labelling.patients and not dry_run:
            stated = _stated_patients(database, level, batch, labelling.patients)
            statements = Statements(database, "stated", list(stated), [PATIENT])
            yields = labelling.patients_are_default
            disagreeing.update(run.state(statements, "stated", stated, {PATIENT: stated}, yields))
            relinked += statements.save()
        statements = Statements(database, level, batch, fields)
        disagreeing.update(run.state(statements, level, batch, fields, labelling.is_default))
        if not dry_run:
            relabelled += statements.save()
            changed_fields |= statements.changed_fields
            if level == "image":
                _record_disputes(database, batch, labelling, statements)
    if not dry_run:
        history.record(database, change)
        if is_known and not run.has_added:
            database.execute("DELETE FROM label_changes WHERE id = ?", change.id)
        database.record_changes(relabelled, changed_fields)
        database.record_changes(relinked)
    first = sorted(disagreeing)[:_MAX_DISAGREEING]
    ids = database.values_for(f"SELECT public_id FROM images WHERE id {IN_IDS}", first)
    return replace(labelling.report, disagreements=len(disagreeing), disagreeing=tuple(sorted(ids)))


class _Run:
    """One run of a table. It states only what is new: a row that it said before leaves corrections alone."""

    def __init__(self, change: Change, earlier_runs: set[int]) -> None:
        self._change = change
        self._earlier_runs = earlier_runs
        self.has_added = False

    def state(
        self, statements: Statements, level: Place, batch: Iterable[int], fields: _Fields, is_default: bool
    ) -> Iterator[int]:
        """Adds and settles a batch's statements. Yields the images that end up with other values."""
        change, origin = self._change, reference(self._change.id)
        added, uncertain = [], []
        for key, values in _given(level, batch, fields):
            if (
                not values
                and level != "stated"
                and not _last_said(statements.standing(key), self._earlier_runs)
            ):
                continue
            rank = self._rank(statements, key, values) if key in statements.made else change.rank
            if rank is not None:
                rank = DEFAULT_RANK if is_default else rank
                statements.add(key, Statement(rank, change.id, origin, values))
                added.append(key)
                change.made += rank >= change.rank or rank == OLD_EDIT_RANK - 1
            if not is_default and (rank != change.id or level == "patient"):
                uncertain.append((key, values))
        self.has_added |= bool(added)
        statements.settle(added)
        for key, values in uncertain:
            if values or key in statements.in_effect:
                yield from statements.disagreeing(key, values)

    def _rank(self, statements: Statements, key: Key, values: Values) -> int | None:
        """Returns the rank of a row's statement, or None if the table's last run already made it."""
        standing = [each for each in statements.standing(key) if not each.is_derived]
        if (said := _last_said(standing, self._earlier_runs)) is not None:
            return None if said == values else self._change.id
        last = max((each for each in standing if not statements.origin(each.origin).is_edit), default=None)
        if last is None:
            # Such an edit erased the value that it corrected, which may well be this one.
            has_old_edit = any(not each.change for each in standing)
            return OLD_EDIT_RANK - 1 if has_old_edit else self._change.rank
        # To repeat another table is no news to someone who has corrected that one by hand.
        since = (each for below in statements.below(key) for each in statements.standing(below))
        if last.values == values and (
            not last.change
            or any(each.rank > last.rank and statements.origin(each.origin).is_edit for each in since)
        ):
            return last.rank
        return self._change.rank


def _given(level: Place, targets: Iterable[int], fields: _Fields) -> Iterator[tuple[Key, Values]]:
    for target in targets:
        for field, given in fields.items():
            if (values := given.get(target)) is not None:
                yield (level, target, field), values


def _last_said(statements: Iterable[Statement], runs: set[int]) -> Values | None:
    said = [(each.change, each.values) for each in statements if each.change in runs]
    return max(said)[1] if said else None


def _change_for(database: Database, labelling: Labelling, table: LabelTable | None) -> tuple[Change, bool]:
    """Starts a run, and finds the one that it follows. Also returns whether that was of the very same file.

    A table is known by its path, or else by its content, or else by repeating most of an earlier table.
    """
    change = history.new_change(database, "table" if table else "folders")
    change.size = sum(bool(values) for given in labelling.fields.values() for values in given.values())
    if labelling.is_default:
        change.rank = DEFAULT_RANK
    kind = "defaults" if labelling.is_default else "table"
    change.path = database.keyed_hash(kind, os.path.realpath(table.path) if table else "")
    if table:
        change.name = table.path.name.encode(errors="replace").decode()
        change.digest = database.keyed_hash("table content", table.digest) if table.digest else None
    query = "SELECT id, rank, path, digest, undone FROM label_changes WHERE path IS NOT NULL AND"
    for column, value in (("path", change.path), ("digest", change.digest)):
        if row := database.execute(f"{query} {column} = ? ORDER BY id DESC LIMIT 1", value).fetchone():
            change.follows, rank, path, digest, undone = row
            if digest and digest == change.digest and not undone:
                change.rank = rank
            return change, (path, digest) == (change.path, change.digest)
    change.follows = _copied_run(database, labelling) if table else None
    return change, False


def _copied_run(database: Database, labelling: Labelling) -> int | None:
    """Returns the run of the table that this one repeats most of, judging by a sample of its targets."""
    sizes = database.execute(
        "SELECT max(id), size FROM label_changes WHERE path IS NOT NULL AND origin = 'table' "
        "GROUP BY path ORDER BY 1 DESC LIMIT ?",
        _MAX_TABLES_COMPARED,
    ).fetchall()
    if not sizes or not (targets := sorted(set(chain(*labelling.fields.values())))):
        return None
    sample = targets[:: 1 + len(targets) // _SAMPLED_TARGETS]
    statements = Statements(database, labelling.level, sample, labelling.fields)
    given = _given(labelling.level, sample, labelling.fields)
    said = [(statements.standing(key), values) for key, values in given]
    shares = {}
    for run, size in sizes:
        runs = history.runs_up_to(database, run)
        repeated = sum(_last_said(standing, runs) == values for standing, values in said)
        if repeated * len(targets) / len(sample) > size / 2:
            shares[run] = repeated
    return max(shares, key=shares.__getitem__, default=None)


def _batches(labelling: Labelling) -> Iterator[list[int]]:
    """Yields all the targets in batches, in the order of their row ids."""
    mentions = chain(*labelling.fields.values(), *labelling.disputes.values(), labelling.patients)
    return in_batches(set(mentions))


def _record_disputes(
    database: Database, images: list[int], labelling: Labelling, statements: Statements
) -> None:
    """Records conflicting values for `audit`. They stay until a table or an edit sets the same field."""

    def is_edited(image: int, field: str) -> bool:
        own = statements.in_effect.get(("image", image, field))
        return own is not None and statements.origin(own.origin).is_edit

    fields, disputes = labelling.fields, labelling.disputes
    earlier = database.execute(f"SELECT image, field FROM disputes WHERE image {in_list(images)}", *images)
    outdated = [row for row in earlier if any(row[0] in each.get(row[1], ()) for each in (fields, disputes))]
    database.execute_many("DELETE FROM disputes WHERE image = ? AND field = ?", outdated)
    database.execute_many(
        "INSERT OR IGNORE INTO disputes VALUES (?, ?, ?)",
        (
            (image, field, "; ".join(values))
            for field, conflicts in disputes.items()
            if conflicts and field != NOTES
            for image in images
            for values in conflicts.get(image, ())
            if not is_edited(image, field)
        ),
    )


def _stated_patients(
    database: Database, level: Level, batch: list[int], patients: Mapping[int, tuple[Values, ...]]
) -> dict[int, Values]:
    """Returns the row ids of the patients that a table gives to each image of a batch of targets."""
    is_missing = cache(is_placeholder)
    targets = [each for each in batch if not all(is_missing(pair[1]) for pair in patients.get(each, ()))]

    @cache
    def candidates(named: tuple[Values, ...], header_key: bytes | None) -> list[list[int]]:
        # A table that repeats the header's id without its issuer names the same person, not a second one.
        return [
            stated_candidates(database, issuer, patient)
            for issuer, patient in named
            if issuer or not header_key or database.keyed_hash("patient", patient) != header_key
        ]

    found = database.execute(
        f"SELECT hierarchy.image, hierarchy.{level}, key, stated.patient, hierarchy.patient FROM hierarchy "
        "LEFT JOIN patients ON id = hierarchy.patient "
        "LEFT JOIN stated_patients stated ON stated.image = hierarchy.image "
        f"WHERE hierarchy.{level} {in_list(targets)} ORDER BY hierarchy.image",
        *targets,
    ).fetchall()
    stated = {}
    for (image, target, header_key), group in groupby(found, lambda row: row[:3]):
        stored = list(group)
        known = {patient for row in stored for patient in row[3:]}
        # Of several people with the id, the one who has the image already keeps it.
        rows = {
            next(filter(known.__contains__, each), each[0])
            for each in candidates(patients[target], header_key)
            if each
        }
        stated[image] = tuple(sorted(map(str, rows)))
    return stated


_IDENTIFIER_QUERIES: dict[IdentifierKind, tuple[Level, str]] = {
    "id": ("image", "SELECT image, patient FROM images JOIN hierarchy ON image = id WHERE public_id = ?"),
    "series": (
        "series",
        "SELECT series.id, patient FROM series JOIN studies ON studies.id = study WHERE series.uid = ?",
    ),
    "study": ("study", "SELECT id, patient FROM studies WHERE uid = ?"),
    "accession": ("study", "SELECT id, patient FROM studies WHERE accession = ?"),
    "patient": (
        "patient",
        "SELECT id, id FROM patients WHERE key = ? "
        "AND (EXISTS (SELECT 1 FROM studies WHERE patient = patients.id) "
        "OR EXISTS (SELECT 1 FROM stated_patients WHERE patient = patients.id))",
    ),
}
_BETWEEN = "path >= ? AND path < ?"
# A loose index scan: it seeks in `labels_findings` from each distinct value to the next.
_FINDINGS = """
    WITH RECURSIVE findings (finding) AS (
        SELECT ''
        UNION ALL
        SELECT (
            SELECT min(value) FROM labels INDEXED BY labels_findings
            WHERE field IS 'label' AND value > finding)
        FROM findings WHERE finding IS NOT NULL)
    SELECT finding FROM findings WHERE finding != ''"""


class StoredCatalogue:
    """The archive's implementation of `medalike.labels.Catalogue`, which documents these methods."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def sources(self) -> list[str]:
        return locations.sources(self._database)

    def frames(self, path: str) -> dict[int, int] | None:
        query = "SELECT frame, id FROM locations LEFT JOIN images USING (file) WHERE path = ?"
        try:
            rows = self._database.execute(query, os.fsencode(path)).fetchall()
        except UnicodeEncodeError:  # no file on this system can have such a name
            return None
        return {frame: image for frame, image in rows if image is not None} if rows else None

    def paths(self, start: str) -> Iterator[str]:
        rows = self._database.execute(f"SELECT path FROM locations WHERE {_BETWEEN}", *prefix_range(start))
        return (os.fsdecode(path) for (path,) in rows)

    def located_images(self, start: str) -> Iterator[tuple[str, int, int]]:
        query = f"SELECT path, frame, id FROM locations CROSS JOIN images USING (file) WHERE {_BETWEEN}"
        rows = self._database.execute(f"{query} ORDER BY path", *prefix_range(start))
        return ((os.fsdecode(path), frame, image) for path, frame, image in rows)

    def next_characters(self, start: str) -> set[str]:
        """Seeks in the index from each character to the next, however many paths lie between them."""
        query = "SELECT min(path) FROM locations WHERE path > ? AND path < ?"
        low, high = prefix_range(start)
        characters: set[str] = set()
        while path := self._database.value(query, low, high):
            character = os.fsdecode(path)[len(start) : len(start) + 1]
            characters.add(character)
            # A byte that is not text may also be the first of a character that is.
            low = path if "\udc80" <= character <= "\udcff" else max(path, prefix_range(start + character)[1])
        return characters - {""}

    def find(self, kind: IdentifierKind, text: str) -> list[Match]:
        level, query = _IDENTIFIER_QUERIES[kind]
        key = self._database.keyed_hash(kind, text) if kind in ("patient", "accession") else text
        rows = self._database.execute(query, key).fetchall() if text else []
        if kind != "patient" or not rows:
            return [Match(Target(level, row), patient) for row, patient in rows]
        matches = [
            Match(Target(level, row), row, partial(is_from, self._database, row, text)) for row, _ in rows
        ]
        # A row about someone who was forgotten must not pass to the namesake who stays.
        if tombstones.has_forgotten_namesake(self._database, text):
            matches.append(Match(Target(level, 0), None))
        return matches

    def has_header_id(self, path: str) -> bool:
        query = (
            "SELECT 1 FROM locations CROSS JOIN hierarchy USING (file) "
            f"WHERE {locations.in_subtree()} AND patient IS NOT NULL LIMIT 1"
        )
        return bool(self._database.value(query, *locations.subtree(os.path.normpath(path))))

    def is_header_id(self, patient_id: str, path: str | None = None) -> bool:
        query = (
            "SELECT 1 FROM patients CROSS JOIN studies ON patient = patients.id "
            "CROSS JOIN series ON study = studies.id CROSS JOIN files ON series = series.id "
            "CROSS JOIN locations INDEXED BY locations_by_file ON file = files.id "
            f"WHERE {locations.in_subtree() if path else 'true'} AND key = ? LIMIT 1"
        )
        bounds = locations.subtree(os.path.normpath(path)) if path else ()
        return bool(self._database.value(query, *bounds, self._database.keyed_hash("patient", patient_id)))

    def findings(self) -> list[str]:
        if not self._database.value("SELECT 1 FROM sqlite_schema WHERE name = 'labels_findings'"):
            # An archive of format 1, in a dry run.
            return self._database.column("SELECT DISTINCT value FROM labels WHERE field = 'label'")
        return self._database.column(_FINDINGS)
