import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from archives import TINY, index, write_png

from medalike import Archive
from medalike.errors import ArchiveError
from medalike.store import database

FIRST = "1f18a51b2d40911b"


@pytest.fixture
def released(tmp_path):
    (folder := tmp_path / "released").mkdir()
    with closing(sqlite3.connect(folder / "archive.sqlite")) as connection:
        connection.executescript(Path(__file__).with_name("format_1.sql").read_text())
    return folder


def ask(folder, sql):
    with closing(sqlite3.connect(folder / "archive.sqlite")) as connection:
        return connection.execute(sql).fetchall()


def assert_answers_as_it_did(archive):
    hits = archive.search(FIRST, method=TINY, where="age>=50").hits
    assert [(hit.path, hit.score, hit.labels, hit.notes) for hit in hits] == [
        ("/scans/2.dcm", 0.06829, ["mass"], ""),
        ("/scans/photo.png", -0.01851, ["mass"], "irregular"),
    ]
    status = archive.status()
    assert (status.patients, status.labelled, status.skipped, status.modalities) == (3, 3, 1, {"MR": 3})
    assert archive.cohort(text="round").entries[0].case.id == FIRST
    assert archive.forget(patient="P8", dry_run=True).already_forgotten


@pytest.mark.parametrize("is_writable", [True, False])
def test_format_1_is_read_as_it_is(released, monkeypatch, is_writable):
    before = (released / "archive.sqlite").read_bytes()
    monkeypatch.setattr(os, "access", lambda path, mode: is_writable or mode != os.W_OK)
    with Archive.open(released) as archive:
        assert_answers_as_it_did(archive)
    assert (released / "archive.sqlite").read_bytes() == before


def test_the_first_write_upgrades_it_under_a_reader(released, tmp_path, archive):
    with Archive.open(released) as reader, Archive.open(released) as writer:
        assert_answers_as_it_did(reader)
        index(writer, write_png(tmp_path / "new.png"))
        assert_answers_as_it_did(reader)
        assert reader.status().images == 5
        assert not writer.check(method=TINY).problems
    for sql in "SELECT name, sql FROM sqlite_schema ORDER BY name", "PRAGMA user_version":
        assert ask(released, sql) == ask(tmp_path / "archive", sql)


def test_a_reader_sees_the_tables_that_an_upgrade_adds(released):
    with Archive.open(released) as reader, Archive.open(released) as writer:
        assert reader.changes() == []
        assert_answers_as_it_did(reader)
        writer.set_kind(FIRST, "head MR", method=TINY)
        writer.rename_kind("head MR", "brain", method=TINY)
        assert reader.case(FIRST).kind == "brain"
        assert reader.changes() == writer.changes() != []
        assert reader.kinds() == writer.kinds()


def test_an_upgrade_that_fails_changes_nothing(released):
    ask(released, "CREATE INDEX locations_skipped ON locations (size)")
    with Archive.open(released) as archive:
        with pytest.raises(sqlite3.OperationalError):
            archive.set_labels(FIRST, "mass", method=TINY)
        assert_answers_as_it_did(archive)
    assert ask(released, "PRAGMA user_version") == [(1,)] != [(database.FORMAT,)]
    assert not ask(released, "SELECT 1 FROM sqlite_schema WHERE name = 'changes'")


def test_an_older_sqlite_is_refused_in_a_sentence(released, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 26, 0))
    with pytest.raises(ArchiveError, match=r"needs 3\.34 or later"):
        Archive.open(released)
