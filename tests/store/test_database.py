import shutil
import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from medalike import Archive
from medalike.errors import ArchiveError, MethodError


def change(folder, sql):
    with closing(sqlite3.connect(folder / "archive.sqlite")) as connection:
        connection.executescript(sql)


def search(folder, query):
    with Archive.open(folder) as archive:
        return archive.search(query)


def test_an_archive_is_made_only_when_asked_and_for_its_owner_alone(tmp_path):
    with pytest.raises(ArchiveError, match="no archive"):
        Archive.open(tmp_path / "a?#% b")
    assert not list(tmp_path.iterdir())
    Archive.open(tmp_path / "a?#% b", create=True).close()
    assert stat.S_IMODE((tmp_path / "a?#% b" / "archive.sqlite").stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("sql", "message"),
    [("PRAGMA user_version = 999", "upgrade medalike"), ("PRAGMA application_id = 1", "not a medalike")],
)
def test_a_newer_or_foreign_database_is_refused_and_untouched(clinic_copy, sql, message):
    change(clinic_copy, sql)
    before = (clinic_copy / "archive.sqlite").read_bytes()
    with pytest.raises(ArchiveError, match=message):
        Archive.open(clinic_copy, create=True)
    assert (clinic_copy / "archive.sqlite").read_bytes() == before


@pytest.mark.parametrize(
    "damage",
    [lambda b: b"x" * len(b), lambda b: b[: len(b) // 2], lambda b: b[:20_000].ljust(len(b), b"\xff")],
    ids=["overwritten", "cut short", "bad pages"],
)
def test_a_damaged_database_is_explained(clinic, clinic_copy, damage):
    file = clinic_copy / "archive.sqlite"
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(ArchiveError, match="is damaged"):
        search(clinic_copy, clinic.stranger)


@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b.replace(b"'shape': (", b"'shape':((")],
    ids=["empty", "cut short", "bad header"],
)
def test_damaged_derived_files_are_made_again(clinic, clinic_copy, damage):
    with Archive.open(clinic_copy) as archive:
        archive.check()  # leaves only what a search needs

    def sizes():
        return {path.name.split("-")[0]: path.stat().st_size for path in clinic_copy.glob("derived/*/*-*")}

    before = sizes()
    assert {"fit", "features", "lineage", "groups"} < set(before)
    for path in clinic_copy.glob("derived/*/*-*"):
        path.write_bytes(damage(path.read_bytes()))
    assert search(clinic_copy, clinic.stranger) == search(clinic.folder, clinic.stranger)
    assert sizes() == before


def test_search_works_where_derived_files_cannot_be_written(clinic, clinic_copy):
    shutil.rmtree(clinic_copy / "derived")
    (clinic_copy / "derived").touch()
    assert search(clinic_copy, clinic.stranger) == search(clinic.folder, clinic.stranger)


def test_an_archive_that_names_foreign_code_never_loads_it(clinic, clinic_copy, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("open('ran', 'w').close()")
    monkeypatch.chdir(tmp_path)
    for name in "planted:method", "encoder:descriptor=planted:method", "encoder:classifier=planted":
        change(clinic_copy, f"UPDATE spaces SET method = '{name}'")
        with Archive.open(clinic_copy) as archive:
            assert archive.status().images == 26
            with pytest.raises(MethodError):
                archive.search(clinic.stranger)
            with pytest.raises(MethodError):
                archive.index()
    assert not (tmp_path / "ran").exists()


def test_a_pickle_among_the_derived_files_is_not_opened(clinic, clinic_copy, tmp_path):
    class Planted:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    for path in clinic_copy.glob("derived/*/*.npz"):
        np.savez(path, groups=np.array([Planted()]))
    assert search(clinic_copy, clinic.stranger).hits
    assert not (tmp_path / "ran").exists()


def test_threads_may_share_an_archive(clinic):
    with Archive.open(clinic.folder) as archive, ThreadPoolExecutor(3) as threads:
        answers = list(threads.map(archive.search, [clinic.stranger] * 4))
    assert answers == [search(clinic.folder, clinic.stranger)] * 4
