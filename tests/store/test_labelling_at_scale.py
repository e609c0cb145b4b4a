"""Labelling does work in step with the table and not with the archive, and records what it changes."""

import os
import random
from contextlib import closing

import pytest
from archives import write_table

from medalike.indexing.labelling import apply_table
from medalike.labels import TableOptions, from_folders, join, read_table
from medalike.store import Database
from medalike.store.fields import fields_of
from medalike.store.ingest import edits, history, labelling
from medalike.store.ingest.labelling import StoredCatalogue
from medalike.store.ingest.patients import stated_candidates

IMAGES_PER_FOLDER = 10


def filled_database(folder, paths):
    """Each ten images are one patient's series. Every image has a label, and a carried age."""
    database = Database(folder / "archive", create=True)
    with database.writing():
        database.execute("INSERT INTO sources VALUES (?)", os.fsencode(folder / "scans"))
        for image, path in enumerate(paths):
            series = image // IMAGES_PER_FOLDER
            if image % IMAGES_PER_FOLDER == 0:
                [patient] = stated_candidates(database, "", f"P{series}")
                database.execute("INSERT INTO studies VALUES (?1, ?2, '1.' || ?1, NULL, '')", series, patient)
                database.execute("INSERT INTO series VALUES (?1, ?1, '2.' || ?1, '', '', '')", series)
            database.execute("INSERT INTO files VALUES (?1, ?1, ?2, 1, NULL, 0)", image, series)
            database.execute("INSERT INTO images VALUES (?1, 'i' || ?1, ?1, 0, 1, 1, NULL, ?1, 0, 0)", image)
            location = os.fsencode(folder / "scans" / path)
            database.execute("INSERT INTO locations VALUES (?, 1, 1, ?, NULL)", location, image)
            database.execute(
                "INSERT INTO labels VALUES ('image', ?1, 'label', ?2, 'table'), "
                "('image', ?1, 'age', '1', 'carried')",
                *(image, f"finding {image % 3}"),
            )
    return closing(database)


def numbered(count):
    return [f"case{image // IMAGES_PER_FOLDER:04}/{image % IMAGES_PER_FOLDER}.jpg" for image in range(count)]


def apply(database, *rows, keep=()):
    table = read_table(write_table(database.folder.parent / "t.csv", *rows), TableOptions(keep=keep))
    with database.writing():
        joined = join(table, StoredCatalogue(database))
        labelling.store_labelling(database, joined, table)
    return joined.report


def targets_with(database, label):
    return database.column("SELECT target FROM labels WHERE value = ? ORDER BY target", label)


@pytest.fixture(scope="module")
def small_and_large(tmp_path_factory):
    with (
        filled_database(tmp_path_factory.mktemp("a"), numbered(200)) as small,
        filled_database(tmp_path_factory.mktemp("b"), numbered(10_000)) as large,
    ):
        yield small, large


def steps(database, work):
    """Of SQLite's virtual machine. The work is undone afterwards."""
    counted = []
    with database.writing():
        connection = database.execute("SELECT 1").connection
        connection.set_progress_handler(lambda: counted.append(1), 1)
        work(database)
        connection.set_progress_handler(None, 1)
        assert targets_with(database, "new")
        connection.rollback()
    return len(counted)


@pytest.mark.parametrize(
    ("heading", "keys"),
    [
        ("path", ["{scans}/case0007/3.jpg"]),
        ("path", ["scans/case0007/3.jpg"]),
        ("path", ["case0007/3.jpg"]),
        ("path", ["CASE0007\\3"]),
        ("path", ["case0007"]),
        ("path", ["D:\\export\\case0007\\3.jpg"]),
        ("path", ["case0007/3.jpg", "{scans}/case0007/absent.jpg"]),
        ("id", ["i73", "absent"]),
        ("series", ["2.7"]),
        ("study", ["1.7"]),
        ("patient", ["P7"]),
    ],
)
def test_a_small_table_does_not_walk_the_archive(small_and_large, heading, keys):
    def work(database):
        rows = [(key.format(scans=database.folder.parent / "scans"), "new", "Q", "5") for key in keys]
        apply(database, (heading, "label", "mrn", "age"), *rows, keep=["age"])

    small, large = (steps(database, work) for database in small_and_large)
    assert large < 1.5 * small


def test_nor_does_one_edit_or_one_folder(small_and_large):
    def edit(database):
        edits.set_values(database, 73, "label", ["new"], "page")

    def by_folders(database):
        scans = database.folder.parent / "scans"
        database.execute(
            "INSERT INTO locations VALUES (?, 1, 1, 73, NULL)", os.fsencode(scans / "more/new/1")
        )
        labelling.store_labelling(database, from_folders(StoredCatalogue(database), [scans / "more"]), None)

    for work in edit, by_folders:
        small, large = (steps(database, work) for database in small_and_large)
        assert large < 1.5 * small


def test_every_batch_is_stored_and_only_changes_are_recorded(tmp_path, monkeypatch):
    monkeypatch.setattr("medalike.store.ingest.statements._BATCH_SIZE", 7)
    paths = numbered(30)
    with filled_database(tmp_path, paths) as database:

        def changed_by(*rows):
            """The spans whose labels or patients changed, and those whose patients did."""
            before = database.revision
            apply(database, *rows)
            return [database.changes_since(before, fields) for fields in (["label"], [])]

        rows = [
            ("path", "label", "mrn"),
            *((path, "new", "Q" if n >= 25 else "") for n, path in enumerate(paths)),
        ]
        assert changed_by(*rows) == [[(0, 29)], [(25, 29)]]
        assert targets_with(database, "new") == list(range(30))
        assert changed_by(*rows) == [None, None]
        assert changed_by(*rows[:3], (paths[8], "other", ""), (paths[26], "new", "R")) == [
            [(8, 8), (26, 26)],
            [(26, 26)],
        ]
        assert changed_by(("patient", "label"), ("R", "mass"), ("P1", "mass")) == [[(10, 19), (26, 26)], []]


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such names")
def test_names_with_backslashes_or_bytes_that_are_not_text_are_found(tmp_path):
    with filled_database(
        tmp_path, ["zip\\one\\1.png", "zip\\two\\2.png", "\udcc3\udcc3.png", "é.png", "\udcff.png"]
    ) as database:
        apply(
            database,
            ("path", "label"),
            ("zip/one/1.png", "a"),
            ("zip/two", "b"),
            (f"{tmp_path}/scans/É", "c"),
        )
        assert [targets_with(database, label) for label in "abc"] == [[0], [1], [3]]


def test_findings_are_the_same_without_their_index(tmp_path):
    with filled_database(tmp_path, numbered(10)) as database:
        expected = ["finding 0", "finding 1", "finding 2"]
        assert StoredCatalogue(database).findings() == expected
        database.execute("DROP INDEX labels_findings")
        assert sorted(StoredCatalogue(database).findings()) == expected


@pytest.mark.parametrize("seed", range(8))
def test_any_sequence_of_tables_edits_and_undoing_leaves_the_newest_statement(tmp_path, seed):
    rng, count = random.Random(seed), 20
    reach = {"id": [(f"i{n}", [n]) for n in (1, 2, 11)]} | {
        kind: [(f"{prefix}{n}", range(10 * n, 10 * n + 10)) for n in range(2)]
        for kind, prefix in (("series", "2."), ("study", "1."), ("patient", "P"))
    }
    with filled_database(tmp_path, numbered(count)) as database:
        said, tables = {}, {}
        for step in range(30):
            action = rng.choice(["table", "table", "again", "edit", "undo"])
            if action == "table":
                key, images = rng.choice(reach[kind := rng.choice(list(reach))])
                path = write_table(tmp_path / f"{step}.csv", (kind, "notes"), (key, f"v{step}"))
                apply_table(database, table := read_table(path), dry_run=False)
                said[number := history.changes(database, 1)[0].id] = images, f"v{step}"
                tables[number] = table
            elif action == "again" and tables:
                apply_table(database, rng.choice(list(tables.values())), dry_run=False)
            elif action == "edit":
                with database.writing():
                    edits.set_values(database, image := rng.choice([1, 2, 11]), "notes", [f"v{step}"], "page")
                said[history.changes(database, 1)[0].id] = [image], f"v{step}"
            elif action == "undo" and said:
                with database.writing():
                    history.undo(database, number := rng.choice(list(said)))
                del said[number]
                tables.pop(number, None)
            expected = {image: [value] for images, value in said.values() for image in images}
            found = fields_of(database, range(count))
            assert {image: each["notes"] for image, each in found.items() if "notes" in each} == expected
