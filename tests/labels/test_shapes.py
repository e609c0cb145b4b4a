"""The shapes of data sets' tables load with no option, and tables that only resemble them are not misread."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from label_catalogue import field_of, joined, of_files, of_identifiers, patients_of, problems_of

from medalike.errors import TableError
from medalike.labels import Match, Target


@pytest.fixture
def files(tmp_path):
    return of_files(tmp_path / "scans", "scan_a.png", "scan_b.png", "scan_c.png")


@pytest.mark.parametrize(
    ("yes", "no", "maybe"),
    [
        ("1.0", "0.0", "-1.0"),
        ("1", "0", "-1"),
        ("1,0", "0,0", "\N{MINUS SIGN}1"),
        ("TRUE", "No", "uncertain"),
    ],
)
def test_a_column_for_each_finding(tmp_path, files, yes, no, maybe):
    rows = [
        "Path;Sex;Age;Frontal/Lateral;Follow-up #;lesion_count;No Finding;Edema;Lateral Fracture;any",
        f"scan_a.png;1;41;Frontal;0;1;{yes};;{no};0",
        f"scan_b.png;0;48;Lateral;1;1;;{yes};{yes};1",
        f"scan_c.png;1;55;Frontal;1;0;N/A;{maybe};{maybe};1",
        f"absent.png;1;55;Frontal;1;0;;{maybe}",
    ]
    labelling = joined(tmp_path, "\n".join(rows), files)
    assert field_of(labelling) == {1: "No Finding", 2: "Edema|Lateral Fracture", 3: ""}
    assert (labelling.report.uncertain, labelling.report.blank_labels) == (2, 1)
    assert "uncertain, which give no label: 2." in labelling.report.summary()[2]


@given(st.lists(st.lists(st.sampled_from(["1", "0", "-1"]), min_size=3, max_size=3), min_size=2, max_size=4))
def test_every_shape_gives_the_same_labels(tmp_path_factory, marks):
    folder, findings = tmp_path_factory.mktemp("shapes"), ["cyst", "mass", "pleural_effusion"]
    marks = [*marks, ["1", "0", "1"], ["0", "0", "0"]]
    names = [f"ID_{'x_' * row}7f{row}" for row in range(len(marks))]
    cells = [
        (name, *pair)
        for name, row in zip(names, marks, strict=True)
        for pair in zip(findings, row, strict=True)
    ]
    present = {name: [cell[1] for cell in cells if cell[::2] == (name, "1")] for name in names}
    tables = [
        [
            "image," + ",".join(findings),
            *(",".join([name, *row]) for name, row in zip(names, marks, strict=True)),
        ],
        ["ID,Label", *("{}_{},{}".format(*cell) for cell in cells)],
        ["image,label", *("{}-{},{}".format(*cell) for cell in reversed(cells))],
        ["image_id,finding,present", *map(",".join, cells)],
        ["file,class_name,label", *map(",".join, cells)],
        ["image_id,class_name", *(f"{name},{finding}" for name in names for finding in present[name])],
        ["Image Index,Finding Labels", *(f"{name},{'|'.join(present[name])}" for name in names)],
        ["image_id,finding_categories", *(f'{name},"{present[name]}"' for name in names)],
    ]
    expected = {row: "|".join(present[name]) for row, name in enumerate(names, 1) if present[name]}
    for rows in tables:
        labelling = joined(folder, "\n".join(rows), of_files(folder, *(f"{name}.dcm" for name in names)))
        assert {row: text for row, text in field_of(labelling).items() if text} == expected, rows[0]
        assert not labelling.report.problems


@pytest.mark.parametrize(
    ("text", "problems"),
    [
        ("path,cyst,mass\nscan_a,1,0\nscan_b,0,1\nscan_c,0,1?", [(4, "damaged")]),
        ("path,cyst,mass\nscan_a,1.0e+00,(1.0)\nscan_b,1-,1\nscan_c,0E0,0\nTotal,1,0", [(5, "unmatched")]),
        ("path,cyst,mass,grade\nscan_a,1,0,1\nscan_b,0,1,2\nscan_c,0,0,1\nscan_c,0,0,3", [(3, "damaged")]),
        ("ID,Label\nscan_a_cyst,1\nscan_b_mass,1\nscan_c_cyst,0\nscan_c_mass,one", [(5, "damaged")]),
    ],
)
def test_a_stray_cell_among_marks_is_reported_and_the_rest_is_read(tmp_path, files, text, problems):
    labelling = joined(tmp_path, text, files)
    assert (field_of(labelling), problems_of(labelling)) == ({1: "cyst", 2: "mass", 3: ""}, problems)


def test_findings_can_be_chosen_kept_and_respelled(tmp_path, files):
    text = "path,cyst,TB,tube,age\nscan_a,1,1,1,40"
    (tmp_path / "synonyms.csv").write_text("TB,tuberculosis")
    kept = joined(tmp_path, text, files, keep=["tube"], synonyms=tmp_path / "synonyms.csv")
    assert (field_of(kept), field_of(kept, "tube")) == ({1: "cyst|tuberculosis"}, {1: "1"})
    assert field_of(joined(tmp_path, text, files, label_column="cyst, tube")) == {1: "cyst|tube"}
    assert field_of(joined(tmp_path, text, files, label_column="cyst")) == {1: "1"}
    with pytest.raises(TableError, match="'age' does not mark"):
        joined(tmp_path, text, files, label_column="cyst,age")


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("path,patient_id,diabetic\nscan_a,P,1", {}),
        ("path,label,cyst,mass\nscan_a,scar,1,1", {1: "scar"}),
        ("path,x,y,Target\nscan_a,,,0\nscan_b,1,1,1", {1: "0", 2: "1"}),
        ("path,class_name,label\nscan_a,cyst,0\nscan_b,mass,1", {1: "0", 2: "1"}),
        ("image,label\nscan_a,0\nscan_b,1", {1: "0", 2: "1"}),
    ],
)
def test_other_columns_of_ones_and_zeros_are_no_findings(tmp_path, files, text, labels):
    assert field_of(joined(tmp_path, text, files)) == labels


def test_a_name_that_ends_with_a_word_is_a_file_first(tmp_path):
    catalogue = of_files(tmp_path, "10_left.jpeg", "10_right.jpeg", "10.jpeg")
    assert field_of(joined(tmp_path, "image,label\n10_left,0\n10_right,1", catalogue)) == {1: "0", 2: "1"}


def test_readers_rows_add_up_and_no_finding_yields(tmp_path, files):
    rows = ["scan_a,No finding,R1", "scan_b,Nodule/Mass,R1", "scan_a,no finding,R2", "scan_b,No finding,R2"]
    labelling = joined(tmp_path, "\n".join(["image_id,label,rad_id", *rows, "scan_b,Edema,R3"]), files)
    assert (field_of(labelling), problems_of(labelling)) == ({1: "No finding", 2: "Edema|Nodule/Mass"}, [])
    wide = "image_id,rad_id,cyst,mass\nscan_a,R1,1,0\nscan_a,R2,0,0\nscan_a,R3,0,1"
    assert field_of(joined(tmp_path, wide, files)) == {1: "cyst|mass"}


def test_a_patients_visits_do_not_add_up(tmp_path):
    labelling = joined(tmp_path, "mrn,finding\nA,cyst\nA,mass", of_identifiers("patient", "patient", "A"))
    assert (field_of(labelling), problems_of(labelling)) == ({}, [(2, "conflicting"), (3, "conflicting")])


def test_an_image_id_names_a_file_but_no_folder_or_sidecar(tmp_path):
    catalogue = of_files(tmp_path, "x/00001.png", "00002/a.png")
    catalogue.skipped = [tmp_path / "x/00001.xml"]
    labelling = joined(tmp_path, "image_id,dx\n00001,cyst\n00002,mass", catalogue)
    assert (field_of(labelling), problems_of(labelling)) == ({1: "cyst"}, [(3, "unmatched")])


def test_a_long_patient_id_may_name_a_file(tmp_path, files):
    assert field_of(joined(tmp_path, "patientId,x,y,Target\nscan_b,3,4,1", files)) == {2: "1"}
    with pytest.raises(TableError, match="this patient id"):
        joined(tmp_path, "patientId,label\n1,x", of_files(tmp_path, "1.png"))


def test_row_numbers_are_not_taken_for_file_names(tmp_path):
    catalogue = of_files(tmp_path, "1.png", "2.png")
    catalogue.identifiers = {("accession", "A"): [Match(Target("study", 7), 1)]}
    assert field_of(joined(tmp_path, "id,accession,label\n1,A,cyst\n2,B,mass", catalogue)) == {7: "cyst"}
    with pytest.raises(TableError, match="path=id"):
        joined(tmp_path, "id,label\n" + "".join(f"{row},x\n" for row in range(9)), catalogue)


@pytest.mark.parametrize("folder", ["p10/p{p}/s{s}", "{p}/{s}", "Patient_{p}/Study-{s}/series1", "S{s}"])
def test_a_study_is_found_by_its_folder(tmp_path, folder):
    studies = [(10001, 50001), (10001, 50001), (10001, 50002), (10002, 50003)]
    catalogue = of_files(
        tmp_path, *(f"{folder.format(p=p, s=s)}/{n}.jpg" for n, (p, s) in enumerate(studies))
    )
    catalogue.skipped = [tmp_path / f"{folder.format(p=10001, s=50001)}.txt"]
    catalogue.identifiers = {("patient", "10001"): [Match(Target("patient", 9), 9)]}
    text = "subject_id,study_id,cyst,mass\n10001,50001,1,\n10001,50002,1,1\n10002,50003,,1\n10002,50004,1,"
    labelling = joined(tmp_path, text, catalogue)
    assert field_of(labelling) == {1: "cyst", 2: "cyst", 3: "cyst|mass", 4: "mass"}
    assert [min(each)[1] for each in patients_of(labelling).values()] == ["10001"] * 3 + ["10002"]
    assert problems_of(labelling) == [(5, "unmatched")]


@pytest.mark.parametrize("source", ["scans", "export-11/scans", "1/scans", "batch1", "patient11"])
@pytest.mark.parametrize(
    "folder", ["p{p}/s{s}", "{p:03}/{s}", "p1/p{p}/s{s}", "Sub-{p}/visit1/ses-{s}", "case{p}/2021-01-11/s{s}"]
)
def test_a_short_study_id_counts_only_under_its_patient(tmp_path, source, folder):
    names = (f"{folder.format(p=p, s=s)}/a.png" for p, s in [(1, 1), (11, 1), (11, 2)])
    catalogue = of_files(tmp_path / source, *names)
    labelling = joined(tmp_path, "patient,study_id,label\n1,1,x\n11,1,y\n1,2,z", catalogue)
    assert (field_of(labelling), problems_of(labelling)) == ({1: "x", 2: "y"}, [(4, "unmatched")])


@pytest.mark.parametrize("source", ["7/scans", "disk7", "p7/old/scans"])
def test_where_the_images_are_kept_names_no_patient(tmp_path, source):
    catalogue = of_files(tmp_path / source, "s1/a.png")
    with pytest.raises(TableError, match="No row"):
        joined(tmp_path, "patient,study_id,label\n7,1,x", catalogue)


@pytest.mark.parametrize(("source", "name"), [("p7/s1", "a.png"), ("p7", "s1/a.png")])
def test_the_folder_of_a_patient_or_a_study_may_itself_be_the_source(tmp_path, source, name):
    catalogue = of_files(tmp_path / source, name)
    assert field_of(joined(tmp_path, "patient,study_id,label\n7,1,x\n8,1,y", catalogue)) == {1: "x"}


@pytest.mark.parametrize(
    ("folder", "header_id"),
    [("patient_2/followup", ""), ("70002/followup", ""), ("p9/followup", ""), ("x/followup", "70009")],
)
def test_a_long_study_id_never_names_another_patients_folder(tmp_path, folder, header_id):
    catalogue = of_files(tmp_path, "70001/first/a.dcm", f"{folder}/a.dcm")
    if header_id:
        catalogue.header_ids = {
            tmp_path / "70001/first/a.dcm": "70001",
            tmp_path / folder / "a.dcm": header_id,
        }
    rows = "patient,study_id,label\n70001,first,x\n70001,followup,y\n70002,other,z"
    labelling = joined(tmp_path, rows, catalogue)
    assert (field_of(labelling), problems_of(labelling)) == ({1: "x"}, [(3, "unmatched"), (4, "unmatched")])


def test_neither_a_year_nor_a_pseudonym_makes_a_folder_another_patients(tmp_path):
    catalogue = of_files(tmp_path, "2021/500001/a.dcm")
    catalogue.header_ids = {tmp_path / "2021/500001/a.dcm": "subject-1"}
    assert field_of(joined(tmp_path, "mrn,accession,label\n70001,500001,x", catalogue)) == {1: "x"}


def test_a_study_id_that_names_nothing_leaves_the_patient_as_the_key(tmp_path):
    labelling = joined(tmp_path, "study_id,mrn,label\n1,A,x", of_identifiers("patient", "patient", "A"))
    assert (labelling.level, field_of(labelling), labelling.patients) == ("patient", {1: "x"}, {})


def test_a_table_of_files_and_splits(tmp_path, files):
    labelling = joined(
        tmp_path, "dicom_id,study_id,subject_id,split\nscan_a,5,1,train\nscan_b,5,1,validate", files
    )
    assert field_of(labelling, "split") == {1: "train", 2: "val"}
    assert "split" not in joined(tmp_path, "path,label,split\nscan_a,x,Smith", files).fields


def test_folders_of_patients_and_their_studies_give_the_patient(tmp_path):
    names = ["a/patient1/study1/x.jpg", "a/patient1/study2/x.jpg", "b/patient1/study1/x.jpg"]
    labelling = joined(tmp_path, "path,label\n" + ",x\n".join(names), of_files(tmp_path, *names))
    first, second, third = patients_of(labelling).values()
    assert first == second != third


@pytest.mark.parametrize("prefix", ["Set-v1.0/", "Set\\small\\", "../input/set/", "./a/b/c/"])
@pytest.mark.parametrize("source", ["scans", "scans/train", "."])
def test_shared_leading_folders_are_passed_over(tmp_path, prefix, source):
    catalogue = of_files(tmp_path / "scans", "train/p1/x.jpg", "train/p2/x.jpg", "valid/p1/x.jpg")
    catalogue.folders = [tmp_path / source]
    rows = [f"{prefix}train/p{n}/x.jpg,{n}" for n in (1, 2, 3)]
    labelling = joined(tmp_path, "\n".join(["path,label", *rows]), catalogue)
    assert (field_of(labelling), problems_of(labelling)) == ({1: "1", 2: "2"}, [(4, "unmatched")])


def test_a_path_that_then_fits_several_files_is_ambiguous(tmp_path):
    catalogue = of_files(tmp_path / "scans", "a/x/1.png", "b/x/1.png", "a/x/2.png")
    labelling = joined(tmp_path, "path,label\nSet/x/1.png,x\nSet/x/2.png,y", catalogue)
    assert (field_of(labelling), problems_of(labelling)) == ({3: "y"}, [(2, "ambiguous")])


@pytest.mark.parametrize(
    ("stored", "written"),
    [
        ("train/1.png", "Set/test/1.png"),
        ("train/images/1.png", "Set/valid/images/1.png"),
        ("patient2/study1/1.png", "Set/patient1/study1/1.png"),
        ("malignant/1.png", "Set/benign/1.png"),
    ],
)
def test_a_sibling_folder_is_not_passed_over(tmp_path, stored, written):
    (tmp_path / "scans/benign").mkdir(parents=True)
    with pytest.raises(TableError, match="No row"):
        joined(tmp_path, f"path,label\n{written},x", of_files(tmp_path / "scans", stored))


@pytest.mark.parametrize(
    "written", ["A\uff11\uff12", "\uff21\uff11\uff12", "A\u0661\u0662", "\u200eA1\u200b2"]
)
def test_keys_match_in_other_digits_and_with_invisible_characters(tmp_path, written):
    text = f"accession,label,patient_id,age\n{written},x,{written},\uff16\uff10"
    labelling = joined(tmp_path, text, of_identifiers("accession", "study", "A12"), keep=["age"])
    assert (field_of(labelling, "age"), labelling.patients) == ({1: "60"}, {1: (("", "A12"),)})
    for key, name in (written, "A12"), ("A12", written):
        assert field_of(joined(tmp_path, f"path,label\n{key},x", of_files(tmp_path, f"{name}.png"))) == {
            1: "x"
        }


def test_an_identifier_that_is_stored_in_full_width_is_found(tmp_path):
    catalogue = of_identifiers("patient", "patient", "\uff11\uff12")
    assert field_of(joined(tmp_path, "mrn,label\n12,x", catalogue)) == {1: "x"}
