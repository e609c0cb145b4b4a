import random
from contextlib import closing, suppress
from functools import partial

import numpy as np
import pytest
from archives import write_table
from made_entries import store
from tiny_method import Thumbnail

from medalike import TableOptions
from medalike.errors import TableError
from medalike.indexing import run
from medalike.indexing.labelling import apply_table
from medalike.labels import read_table
from medalike.store import Database, kinds
from medalike.store.cache import columns, derived
from medalike.store.entries import Location
from medalike.store.fields import field_values
from medalike.store.ingest import files, scans
from medalike.store.ingest.edits import set_values
from medalike.store.read import text
from medalike.store.read.linkage import patient_groups
from medalike.store.spaces import add_space

VECTOR = np.ones(4, np.float32)
FIELDS = "label", "notes", "modality", "age"


@pytest.fixture
def database(tmp_path):
    with closing(Database(tmp_path / "archive", create=True)) as opened:
        with opened.writing():
            add_space(opened, Thumbnail(), "tiny", None)
        yield opened


def all_columns(database):
    with database.reading():
        read = columns.hierarchy, columns.slice_positions, columns.linkage_keys, columns.image_patients
        images = columns.images_in_space(database, 1)
        return {
            "columns": [[column.tolist() for column in each(database)] for each in read],
            "embedded": images.tolist(),
            "groups": patient_groups(database)[images].tolist(),
            "words": text.TextSearch(database, "cyst left", is_ranking=True)
            .matches(images)
            .relevance.tolist(),
        } | {field: pairs(columns.field_column(database, field)) for field in FIELDS}


def pairs(values):
    assert values.categories == sorted({values.categories[number] for number in values.codes})
    return sorted(
        (int(image), values.categories[n]) for image, n in zip(values.images, values.codes, strict=True)
    )


def change_something(database, rng, folder):
    def number():
        return rng.randrange(1, 12)

    paths = [path.decode() for path in database.column("SELECT path FROM locations")]
    match rng.choice(["store"] * 4 + ["table"] * 3 + ["edit", "prune"]) if paths else "store":
        case "store":
            content, study = 3 * number() + rng.randrange(3), number()
            header = {"patient_id": f"P{study // 2}", "study_uid": f"1.{study}", "series_uid": f"2.{study}"}
            header |= {"modality": "CT", "series_description": rng.choice(["", "left"])}
            path, header = f"/gone/{rng.randrange(30)}", header if content % 2 else {}
            store(database, 1, path, VECTOR, content=content, pixels=1 + content % 9, **header)
            files.drop_overwritten(database)
        case "table":
            key, name = rng.choice(
                [
                    ("path", rng.choice(paths)),
                    ("patient_id", f"P{number() // 2}"),
                    ("series_uid", f"2.{number()}"),
                ]
            )
            row = {"patient_id": rng.choice(["", f"P{number()}"]), key: name, "age": number()}
            row |= {
                "label": rng.choice(["cyst", "mass", "cyst|mass"]),
                "notes": rng.choice(["", "left lobe"]),
            }
            table = read_table(
                write_table(folder / "t.csv", row, row.values()), TableOptions(keep=["age"], separator="|")
            )
            with suppress(TableError):  # it may name nobody
                apply_table(database, table, dry_run=False)
        case "edit":
            image = rng.choice(database.column("SELECT image FROM hierarchy"))
            set_values(database, image, "label", rng.choice([[], ["cyst"], ["scar"]]), "test")
        case "prune":
            scan = scans.Scan(database, [1], retry_skipped=False)
            for path in rng.sample(paths, len(paths) - 1):
                scan.add(Location(path, 1, 1))
            scan.note_missing(["/gone"])
            run.prune(database, scan)


@pytest.mark.parametrize(("seed", "journal_rows"), [(0, 1000), (1, 1000), (2, 1000), (3, 3)])
def test_incrementally_updated_columns_equal_rebuilt_ones(
    database, tmp_path, monkeypatch, seed, journal_rows
):
    monkeypatch.setattr(columns, "_MAX_SHARE_TO_UPDATE", 2)
    monkeypatch.setattr("medalike.store.database._MAX_JOURNAL_ROWS", journal_rows)
    monkeypatch.setattr("medalike.store.database._MAX_JOURNAL_SPANS", 3)
    rng = random.Random(seed)
    for _ in range(30):
        for _ in range(rng.randint(1, 4)):
            with database.writing():
                change_something(database, rng, tmp_path)
        updated = all_columns(database)
        derived.clear(database.folder)
        assert updated == all_columns(database)
        assert all(updated[field] == sorted(field_values(database, field)) for field in FIELDS)
    assert all(updated[field] for field in FIELDS)


def test_the_reading_after_a_change_does_not_grow_with_the_archive(database):
    def steps_after_one_more(count):
        with database.writing():
            for number in range(count):
                store(database, 1, f"/{count}/{number}", VECTOR, patient_id=f"P{number}", modality="CT")
            database.execute(
                "INSERT OR IGNORE INTO labels SELECT 'image', id, 'label', 'cyst', '' FROM images"
            )
        all_columns(database)
        with database.writing():
            store(database, 1, f"/{count}/new", VECTOR, patient_id="P1", modality="CT")
            set_values(database, 7, "label", [f"mass {count}"], "test")
        return steps_to_read(database)

    assert steps_after_one_more(50) > steps_after_one_more(1000) / 1.5


def steps_to_read(database, read=all_columns):
    """In hundreds, of SQLite's virtual machine."""
    steps = []
    database.execute("SELECT 1").connection.set_progress_handler(lambda: steps.append(0), 100)
    read(database)
    return len(steps)


def add_labelled(database, count):
    with database.writing():
        for number in range(count):
            store(database, 1, f"/{count}/{number}", VECTOR, patient_id=f"P{number}", modality="CT")
        database.execute("INSERT OR IGNORE INTO labels SELECT 'image', id, 'label', 'cyst', '' FROM images")
        database.execute("INSERT OR IGNORE INTO stated_patients SELECT id, 1 FROM images")


def test_the_reading_after_many_new_images_is_in_step_with_their_number(database, monkeypatch):
    monkeypatch.setattr(columns, "_MAX_SHARE_TO_UPDATE", 2)

    def steps_after(count):
        add_labelled(database, count)
        return steps_to_read(database)

    _, few, many = map(steps_after, (1, 60, 600))
    assert many < 12 * few


def test_a_change_to_one_field_has_no_other_read_again(database):
    add_labelled(database, 200)
    all_columns(database)
    with database.writing():
        database.execute("INSERT INTO labels SELECT 'image', id, 'notes', 'clear', '' FROM images")
        database.record_changes(range(1, 201), ["notes"])
    labels, notes = (
        steps_to_read(database, partial(columns.field_column, field=field)) for field in ("label", "notes")
    )
    assert labels < notes / 10
    assert len(columns.field_column(database, "notes").images) == 200


def test_a_corrected_kind_follows_the_name_that_a_found_kind_inherits(database, monkeypatch):
    monkeypatch.setattr(columns, "_MAX_SHARE_TO_UPDATE", 2)
    add_labelled(database, 2)
    with database.writing():
        set_values(database, 1, "kind", ["CT head"], "test")
        kinds.store_found(database, [(2, "CT head")], {})
    assert columns.field_column(database, "kind").categories == ["CT head"]
    with database.writing():
        kinds.store_found(database, [(2, "CT head")], {})
        kinds.inherit_name(database, "CT head", "brains")
    assert columns.field_column(database, "kind").categories == ["brains"]


def test_a_change_that_names_no_field_counts_for_all(database):
    """The journal of format 2 holds such changes."""
    add_labelled(database, 3)
    before = database.revision
    with database.writing():
        database.record_changes([2], [])
    assert [database.changes_since(before, fields) for fields in (["age"], [])] == [[(2, 2)], []]
