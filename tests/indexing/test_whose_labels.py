"""A number that fits a name by chance does not take a label to another patient, as real headers show."""

from pathlib import Path

import pytest
from archives import index, write_png, write_table
from dicom_files import phantom, write_dicom

from medalike.errors import TableError


@pytest.fixture
def scans(archive, tmp_path):
    files = {"7000001/20240310/a": "7000001", "7000002/20240311/b": "7000002", "cd/00000012": "004711"}
    for seed, (name, patient) in enumerate(files.items()):
        write_dicom(tmp_path / "scans" / name, phantom(seed), PatientID=patient)
    write_png(tmp_path / "scans/film.png", 9)
    index(archive, tmp_path / "scans")
    return archive


def labels(archive):
    return {Path(each.case.path).stem: each.labels for each in archive.cohort().entries if each.labels}


def test_a_study_id_that_names_another_patients_folder_leaves_the_patient_as_the_key(scans, tmp_path):
    rows = [("7000001", "20240311", "carcinoma"), ("7000002", "20240312", "normal")]
    report = scans.label(write_table(tmp_path / "t.csv", ("patient_id", "study_id", "diagnosis"), *rows))
    assert (report.key_kind, labels(scans)) == ("patient", {"a": ["carcinoma"], "b": ["normal"]})


@pytest.mark.parametrize(
    "rows",
    [
        [("accession", "MRN", "diagnosis"), ("7000002", "555555", "carcinoma")],
        [("MRN", "diagnosis"), ("00000012", "carcinoma")],
    ],
)
def test_a_name_does_not_overrule_a_header(scans, tmp_path, rows):
    with pytest.raises(TableError, match="No row"):
        scans.label(write_table(tmp_path / "t.csv", *rows))


@pytest.mark.parametrize(("patient", "problems"), [("4711", ["damaged"]), ("004711", []), ("4712", [])])
def test_a_patient_id_that_lacks_a_headers_zeros_is_reported_each_time(scans, tmp_path, patient, problems):
    table = write_table(tmp_path / "t.csv", ("file", "MRN", "label"), ("film.png", patient, "cyst"))
    for _ in range(2):
        assert [each.kind for each in scans.label(table).problems] == problems


def test_an_id_that_joins_two_stored_patients_is_reported_until_it_is_corrected(scans, tmp_path):
    def apply(patient):
        table = write_table(tmp_path / "t.csv", ("file", "MRN", "label"), ("20240310/a", patient, "cyst"))
        return [each.kind for each in scans.label(table).problems], len(scans.cohort(by="patient").entries)

    assert apply("7000002") == (["conflicting"], 3)
    assert apply("7000001") == apply("pseudonym-1") == ([], 4)
