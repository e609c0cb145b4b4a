from pathlib import Path

import pytest
from archives import index, write_table
from dicom_files import ct_phantom, write_ct

from medalike import Archive
from medalike.errors import QueryError


@pytest.fixture(scope="module")
def opened(clinic):
    with Archive.open(clinic.folder) as archive:
        yield archive


def stems(cohort):
    return [Path(entry.case.path).stem for entry in cohort.entries]


@pytest.mark.parametrize(("by", "total"), [("image", 26), ("series", 14), ("study", 14), ("patient", 14)])
def test_pages_cover_the_cohort_once(opened, by, total):
    pages = [opened.cohort(by=by, offset=offset, limit=5) for offset in range(0, 35, 5)]
    entries = [entry for page in pages for entry in page.entries]
    assert {(page.total, page.images) for page in pages} == {(total, 26)}
    assert entries == opened.cohort(by=by).entries
    assert len({entry.case.id for entry in entries}) == total
    assert sum(entry.images for entry in entries) == 26


def test_every_condition_and_every_word_must_hold(opened):
    cohort = opened.cohort(where=["modality=CT", "age>=70"], text="cysts", by="patient")
    assert {stem.split("-")[0] for stem in stems(cohort)} == {"p8", "p10"}
    assert [(entry.images, entry.labels) for entry in cohort.entries] == [(2, ["cyst"])] * 2
    assert opened.cohort(text="cyst mass").total == 0


def test_an_empty_archive_has_an_empty_cohort(archive):
    assert (archive.cohort(by="patient").total, archive.cohort().entries) == (0, [])


def test_a_patient_is_shown_by_the_middle_of_their_largest_series(archive, tmp_path):
    for n, (name, z, study) in enumerate([("a", 0, 1), ("b", 5, 2), ("c", 9, 2), ("d", 1, 2)]):
        uids = {"StudyInstanceUID": f"1.{study}", "SeriesInstanceUID": f"1.{study}.1"}
        write_ct(tmp_path / f"in/{name}.dcm", ct_phantom(n), z=z, PatientID="P", **uids)
    index(archive, tmp_path / "in")
    assert archive.cohort(by="patient").entries[0].labels == []
    archive.label(write_table(tmp_path / "t.csv", ("path", "label"), ("in/a.dcm", "x"), ("in/d.dcm", "y")))
    [entry] = (cohort := archive.cohort(by="patient")).entries
    assert (stems(cohort), entry.series_uid, entry.labels) == (["b"], "1.2.1", ["x", "y"])
    assert (entry.images, entry.series, entry.studies) == (4, 2, 2)
    assert stems(archive.cohort()) == ["a", "d", "b", "c"]


@pytest.mark.parametrize("wrong", [{"by": "ward"}, {"offset": -1}, {"limit": -1}, {"where": "ward=3"}])
def test_refusals(opened, wrong):
    with pytest.raises(QueryError):
        opened.cohort(**wrong)


def test_a_table_that_joins_patients_shows_at_once(clinic_copy, tmp_path):
    rows = ("path", "patient_id"), ("p0-0.dcm", "same"), ("p1-0.dcm", "same")
    with Archive.open(clinic_copy) as archive:
        assert archive.cohort(by="patient").total == 14
        archive.label(write_table(tmp_path / "t.csv", *rows))
        assert archive.cohort(by="patient").total == 13
