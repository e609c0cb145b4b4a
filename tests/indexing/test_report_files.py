import shutil
from pathlib import Path

import pytest
from archives import index, write_png, write_table
from dicom_files import item, phantom, write_dicom
from pydicom import uid
from structured_reports import coded, content, write_report

from medalike import Archive
from medalike.errors import ImageError
from medalike.imaging.dicom.structured_report import read_structured_report


def notes(archive):
    return {Path(entry.case.path).stem: entry.case.notes for entry in archive.cohort().entries}


def found(archive, text):
    return {Path(entry.case.path).stem for entry in archive.cohort(text=text).entries}


def write_study(folder, name, number, slices=2):
    for place in range(slices):
        write_dicom(
            folder / f"{name}{place}.dcm",
            phantom(10 * number + place),
            StudyInstanceUID=f"1.2.{number}",
            AccessionNumber=f"ACC{number}",
            PatientID=f"P{number}",
        )


@pytest.fixture(scope="module")
def indexed(tmp_path_factory):
    root = tmp_path_factory.mktemp("hospital")
    top = root / "top"
    for number, name in enumerate(["acc", "sr", "cd", "none"], 1):
        write_study(top / "dicom" / name, name, number)
    for seed, name in enumerate(["a", "a2", "boxed", "twice", "case/x", "case/y", "named/z"], 70):
        write_png(top / "png" / f"{name}.png", seed)
    (top / "texts").mkdir()
    texts = {
        "texts/ACC1.txt": "Wombat abscess.".encode("utf-16"),
        "dicom/cd/REPORT.TXT": "Œdème, no cyst.\r\nScar.".encode("cp1252"),
        "dicom/cd/README.txt": b"Put the disc in the drive.",
        "dicom/report.txt": b"Several patients lie below.",
        "png/a.txt": b"A cyst.",
        "png/boxed.txt": b"0 0.5 0.5 0.1 0.1",
        "png/twice.png.txt": b"First.",
        "png/twice_report.txt": b"Second.",
        "png/case/report.txt": b"One case.",
        "png/named.txt": b"Named folder.",
    }
    for name, text in texts.items():
        (top / name).write_bytes(text)
    write_report(top / "sr" / "1", "Quokka glioma. No oedema.", StudyInstanceUID="1.2.2", PatientID="P2")
    write_report(top / "sr" / "2", "Another's.", StudyInstanceUID="1.2.4", PatientID="P99")
    write_report(
        top / "sr" / "3", "Dose.", StudyInstanceUID="1.2.4", SOPClassUID=uid.XRayRadiationDoseSRStorage
    )
    with Archive.open(root / "archive", create=True) as archive:
        report = index(archive, top)
    return root, report


@pytest.fixture
def hospital(indexed, tmp_path):
    shutil.copytree(indexed[0], tmp_path, dirs_exist_ok=True)
    with Archive.open(tmp_path / "archive") as archive:
        archive.relocate(indexed[0] / "top", tmp_path / "top")
        yield archive


def test_each_report_goes_to_its_own_images(indexed, hospital):
    structured = "History:\nLymphoma.\n\n\nFindings:\nQuokka glioma. No oedema."
    assert {name: text for name, text in notes(hospital).items() if text} == {
        **dict.fromkeys(["acc0", "acc1"], "Wombat abscess."),
        **dict.fromkeys(["sr0", "sr1"], structured),
        **dict.fromkeys(["cd0", "cd1"], "Œdème, no cyst.\nScar."),
        **dict.fromkeys(["x", "y"], "One case."),
        "a": "A cyst.",
        "twice": "First.\n\nSecond.",
        "z": "Named folder.",
    }
    assert [found(hospital, each) for each in ("cyst", "glioma", "lymphoma")] == [
        {"a"},
        {"sr0", "sr1"},
        set(),
    ]
    skipped = {Path(each.path).name for each in hospital.skipped()}
    assert skipped == {"README.txt", "report.txt", "boxed.txt", "2", "3"}
    report = indexed[1]
    assert (report.reports, report.skipped, hospital.status().skipped) == (8, 5, 5)
    assert "were left out: 2." in report.messages[0]


def test_reports_follow_their_files(hospital, tmp_path):
    top = tmp_path / "top"
    (top / "png/a.txt").write_text("A larger abscess.")
    (top / "png/named.txt").unlink()
    (top / "texts/ACC5.txt").write_text("Early fracture.")
    write_png(top / "png/case/w.png", 90)
    write_study(top / "dicom/acc", "acc", 1, slices=3)
    index(hospital)
    assert found(hospital, "abscess") == {"a", "acc0", "acc1", "acc2"}
    assert (notes(hospital)["w"], notes(hospital)["z"]) == ("One case.", "Named folder.")
    write_study(top / "dicom/late", "late", 5, slices=1)
    report = index(hospital, prune=True)
    assert (report.reports, report.pruned) == (1, 1)
    assert (found(hospital, "fracture"), notes(hospital)["z"]) == ({"late0"}, "")


def test_forget_erases_a_patients_reports_and_no_others(hospital, tmp_path):
    def traces():
        stored = b"".join(each.read_bytes() for each in (tmp_path / "archive").rglob("*") if each.is_file())
        return [word for word in (b"wombat", b"quokka", b"acc1.txt", b"canary") if word in stored.lower()]

    hospital.derive_labels("abscess")
    assert traces() == [b"wombat", b"quokka", b"acc1.txt"]
    hospital.forget(patient="P1")
    hospital.forget(patient="P2")
    assert traces() == []
    (tmp_path / "top/texts/ACC4.txt").write_text("Fracture.")
    index(hospital)
    assert traces() == []
    assert found(hospital, "fracture") == {"none0", "none1"}
    (tmp_path / "top/texts").rename(tmp_path / "top/moved")
    index(hospital)
    assert traces() == []
    index(hospital, include_forgotten=True)
    assert found(hospital, "abscess") == {"acc0", "acc1"}


def stored_words(folder, *words):
    stored = b"".join(each.read_bytes() for each in folder.rglob("*") if each.is_file())
    return [word for word in words if word.encode() in stored]


def test_a_patients_folder_keeps_its_report_from_an_equal_accession_number(archive, tmp_path):
    write_study(tmp_path / "top/ACC3/one", "one", 1)
    write_study(tmp_path / "top/ACC3/two", "two", 2)
    write_study(tmp_path / "top/other", "other", 3)
    (tmp_path / "top/ACC3.txt").write_text("Carcinoma.")
    index(archive, tmp_path / "top")
    assert found(archive, "carcinoma") == set()


@pytest.mark.parametrize("at_once", [True, False])
@pytest.mark.parametrize(("patients", "having"), [("77", {"a", "b"}), ("78", set())])
def test_a_table_can_show_that_a_folder_is_no_one_case(archive, tmp_path, at_once, patients, having):
    pictures = [write_png(tmp_path / "top/march" / f"{name}.png", seed) for seed, name in enumerate("ab")]
    (tmp_path / "top/march/report.txt").write_text("Carcinoma.")
    table = write_table(tmp_path / "t.csv", ("path", "patient_id"), *zip(pictures, patients, strict=True))
    index(archive, tmp_path / "top", labels=table if at_once else None)
    archive.label(table)
    assert found(archive, "carcinoma") == having
    index(archive)
    assert found(archive, "carcinoma") == having


@pytest.mark.parametrize("name", ["cd/a0.txt", "cd/report.txt", "cd.txt"])
@pytest.mark.parametrize(
    ("seed", "patient", "having"), [(50, "P2", set()), (50, "P1", {"a0"}), (10, "P2", {"a0"})]
)
def test_a_report_stays_only_with_the_same_picture_or_patient(archive, tmp_path, name, seed, patient, having):
    write_study(tmp_path / "top/cd", "a", 1, slices=1)
    (tmp_path / "top" / name).write_text("Carcinoma.")
    index(archive, tmp_path / "top")
    write_dicom(tmp_path / "top/cd/a0.dcm", phantom(seed), StudyInstanceUID="1.2.9", PatientID=patient)
    for number in range(2):
        write_png(tmp_path / f"top/{number}.png", number)
        index(archive)
        assert found(archive, "carcinoma") == having
    index(archive, retry_skipped=True)
    assert found(archive, "carcinoma") == {"a0"}


def test_a_word_between_dots_is_part_of_a_name(archive, tmp_path):
    for seed, name in enumerate(["Doe", "Doe.John", "Doe.Mary"]):
        write_png(tmp_path / "top" / f"{name}.png", seed)
        (tmp_path / "top" / f"{name}.txt").write_text(f"Of {name}.")
    index(archive, tmp_path / "top")
    assert notes(archive) == {name: f"Of {name}." for name in ["Doe", "Doe.John", "Doe.Mary"]}
    for entry in archive.cohort().entries:
        if "Mary" not in entry.case.path:
            archive.forget(image=entry.case.id)
    index(archive, prune=True)
    assert notes(archive) == {"Doe.Mary": "Of Doe.Mary."}


def test_forget_leaves_no_skipped_file_that_is_named_by_an_identifier(archive, tmp_path):
    for seed, number in enumerate(["7000123", "7000124"]):
        identifiers = {"PatientID": number, "AccessionNumber": f"A-{number[::-1]}"}
        write_dicom(tmp_path / f"top/{seed}/image", phantom(seed), **identifiers)
        (tmp_path / f"top/{seed}/report.txt").write_text("Cyst.")
        (tmp_path / "top/ris" / number).mkdir(parents=True)
        for name in f"{number}.txt", f"{number}/letter.pdf", f"A-{number[::-1]}_addendum.pdf":
            (tmp_path / "top/ris" / name).write_text("Some words.")
    index(archive, tmp_path / "top")
    archive.forget(patient="7000123")
    numbers = "7000123", "3210007", "7000124", "4210007"
    assert stored_words(tmp_path / "archive", *numbers) == ["7000124", "4210007"]
    (tmp_path / "top").rename(tmp_path / "moved")
    archive.relocate(tmp_path / "top", tmp_path / "moved")
    assert not [each for each in index(archive).messages if "fit no stored image" in each]
    assert stored_words(tmp_path / "archive", *numbers) == ["7000124", "4210007"]


@pytest.mark.parametrize("by", ["image", "study"])
def test_what_came_from_reports_follows_them_after_an_export_is_read_back(hospital, tmp_path, by):
    hospital.derive_labels(["abscess", "cyst"])
    before = notes(hospital)
    hospital.export(tmp_path / "out.csv", by=by)
    edited = (tmp_path / "out.csv").read_text("utf-8-sig").replace("no listed finding", "checked")
    (tmp_path / "out.csv").write_text(edited, "utf-8")
    hospital.label(tmp_path / "out.csv")
    assert notes(hospital) == before
    (tmp_path / "top/texts/ACC1.txt").write_text("No abscess. A cyst.")
    index(hospital)
    hospital.derive_labels(["abscess", "cyst"])
    cases = {Path(each.case.path).stem: each.case for each in hospital.cohort().entries}
    assert [(cases[name].labels, cases[name].labels_derived) for name in ("acc0", "sr0")] == [
        (["cyst"], True),
        (["checked"], False),
    ]
    assert found(hospital, "abscess") == set()


@pytest.mark.parametrize(
    "syntax", [uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian, uid.ExplicitVRBigEndian]
)
def test_a_structured_report_gives_its_text_codes_and_numbers(tmp_path, syntax):
    size = item(NumericValue="12", MeasurementUnitsCodeSequence=coded("mm"))
    more = [
        content("CODE", "Pneumothorax", ConceptCodeSequence=coded("Absent")),
        content("NUM", "Diameter", MeasuredValueSequence=[size]),
    ]
    with write_report(tmp_path / "sr", "Sjögren.", syntax=syntax, more=more).open("rb") as file:
        assert read_structured_report(file).text.endswith("Sjögren.\n\nPneumothorax: Absent\nDiameter: 12 mm")


def test_a_report_without_text_is_refused(tmp_path):
    path = write_report(tmp_path / "sr", "Text.")
    path.write_bytes(path.read_bytes()[:450])
    with path.open("rb") as file, pytest.raises(ImageError, match=r"written report|cut short"):
        read_structured_report(file)
