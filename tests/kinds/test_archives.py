"""Kinds as a field of an archive. The encoder is an ONNX model whose embedding is a 10 x 10 thumbnail."""

import json
import shutil
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import onnx.parser
import pytest
from archives import TINY, index, write_table
from dicom_files import write_dicom
from PIL import Image

from medalike import Archive, TableOptions
from medalike.errors import QueryError
from medalike.kinds import finding

LOOKS = dict(
    zip(["knees", "lungs", "eyes"], np.random.default_rng(0).integers(70, 185, (3, 10, 10)), strict=True)
)
THUMBNAIL = """<ir_version: 8, opset_import: ["" : 17]>
    thumbnail (float[1, 1, 10, 10] picture) => (float[1, 100] vector) { vector = Flatten(picture) }"""


def picture(look, seed):
    """Fine noise, which the thumbnail averages out, keeps two pictures from being taken for copies."""
    noise = np.random.default_rng([seed, *look.encode()]).integers(-70, 70, (40, 40))
    return (np.kron(LOOKS[look], np.ones((4, 4))) + noise).astype(np.uint8)


def write(path, look, seed):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(picture(look, seed)).save(path)
    return path


def counts(archive):
    return {kind.name: kind.images for kind in archive.kinds()}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The folders `knees` and `lungs`, each with 20 patients, "normal" and two diagnoses of its own."""
    root = tmp_path_factory.mktemp("kinds")
    onnx.save(onnx.parser.parse_model(THUMBNAIL), root / "thumbnail.onnx")
    (root / "thumbnail.json").write_text('{"size": 10, "mean": [0.5], "std": [0.25]}')
    rows = [
        (write(root / "scans" / look / f"{n}.png", look, n), labels[n % 3], f"{look}{n}")
        for look, labels in {"knees": ["tear", "wear", "normal"], "lungs": ["flu", "tb", "normal"]}.items()
        for n in range(20)
    ]
    table = write_table(root / "labels.csv", ("path", "label", "patient_id"), *rows)
    with Archive.open(root / "archive", create=True) as archive:
        archive.index(root / "scans", labels=table, encoder=root / "thumbnail.onnx", workers=1)
    return SimpleNamespace(root=root, knee=write(root / "query.png", "knees", 99))


@pytest.fixture
def mixed(built, tmp_path):
    with Archive.open(shutil.copytree(built.root / "archive", tmp_path / "archive")) as archive:
        yield archive


def first(archive, kind):
    return archive.cohort(where={"kind": kind}).entries[0].case


def test_trying_another_encoder_leaves_the_kinds_alone(mixed):
    paths = [each.case.path for each in mixed.cohort().entries]
    mixed.index(embeddings=np.random.default_rng(0).normal(size=(40, 8)), paths=paths, workers=1)
    assert (mixed.status().encoder, counts(mixed)) == ("imported:embeddings", {"knees": 20, "lungs": 20})


def test_kinds_are_named_after_their_folders_and_confine_the_answer(mixed, built):
    assert mixed.status().kinds == counts(mixed) == {"knees": 20, "lungs": 20}
    answer = mixed.search(built.knee)
    assert {answer.kind, *(hit.kind for hit in answer.hits)} == {"knees"}
    assert {each.label: each.patients for each in answer.differential} == {"tear": 7, "wear": 7, "normal": 6}
    assert {hit.kind for hit in mixed.search(built.knee, where="kind=Lungs").hits} == {"lungs"}


def test_two_kinds_never_differ_by_case_alone(mixed, tmp_path):
    for n in range(20):
        write(tmp_path / "Knees" / f"{n}.png", "eyes", n)
    mixed.index(tmp_path / "Knees", workers=1)
    assert [mixed.cohort(where={"kind": name}).images for name in counts(mixed)] == [20, 20, 20]


@pytest.mark.parametrize("is_large", [False, True])
def test_names_last_as_the_archive_grows(mixed, tmp_path, monkeypatch, is_large):
    if is_large:
        monkeypatch.setattr("medalike.models.kinds.MIN_IMAGES", 0)
        monkeypatch.setattr("medalike.models.kinds._CHANGED_SHARE", 0.5)
    mixed.rename_kind("lungs", "chest film")
    for look in LOOKS:
        for n in range(50, 56):
            write(tmp_path / "new" / ("eyes" if look == "eyes" else "") / f"{look}{n}.png", look, n)
    mixed.index(tmp_path / "new", workers=1)
    assert counts(mixed) == {"knees": 26, "chest film": 26, "eyes": 6}


def test_a_large_archive_is_sorted_again_for_many_labels_but_not_for_reports(mixed, tmp_path, monkeypatch):
    monkeypatch.setattr("medalike.models.kinds.MIN_IMAGES", 0)
    paths, sortings, find = [each.case.path for each in mixed.cohort().entries], [], finding.find_kinds
    monkeypatch.setattr(
        "medalike.models.kinds.find_kinds", lambda *a, **k: sortings.append(1) or find(*a, **k)
    )

    def is_sorted_after(column, count):
        sortings.clear()
        rows = ((path, f"text {count}") for path in paths[:count])
        mixed.label(write_table(tmp_path / f"{column}{count}.csv", ("path", column), *rows))
        return bool(sortings)

    assert not is_sorted_after("notes", 40)
    assert not is_sorted_after("label", 2)
    assert is_sorted_after("label", 3)


def test_a_correction_is_for_one_case_and_refits(mixed, built):
    case = first(mixed, "lungs")
    assert mixed.set_kind(case.id, " KNEES ").kind == "knees"
    mixed.label(built.root / "labels.csv")
    assert counts(mixed) == {"knees": 21, "lungs": 19}
    assert mixed.search(case.id).kind == mixed.search(case.path).kind == "knees"
    assert mixed.set_kind(case.id, None).kind == mixed.search(case.id).kind == "lungs"
    mixed.undo()
    assert mixed.case(case.id).kind == "knees"


def test_merged_kinds_stay_merged(mixed, built, tmp_path):
    mixed.rename_kind("lungs", "knees")
    mixed.index(write(tmp_path / "new.png", "lungs", 50), workers=1)
    assert counts(mixed) == {"knees": 41}
    assert len(mixed.search(built.knee).differential) == 5


def test_a_name_can_pass_to_another_kind(mixed):
    mixed.rename_kind("lungs", "chests")
    mixed.rename_kind("knees", "lungs")
    assert mixed.set_kind(first(mixed, "chests").id, "lungs").kind == "lungs"
    assert counts(mixed) == {"lungs": 21, "chests": 19}


def test_bad_names_are_refused(mixed):
    with pytest.raises(QueryError, match="no kind 'hips'"):
        mixed.rename_kind("hips", "knees")
    for name in " ", "x" * 301, "\udcff":
        with pytest.raises(QueryError, match="needs a name"):
            mixed.set_kind(first(mixed, "knees").id, name)


def test_a_tables_column_names_the_kind_until_it_is_undone(mixed, built, tmp_path):
    rows = [(built.root / "scans" / "knees" / f"{n}.png", "knee film") for n in range(3)]
    mixed.label(write_table(tmp_path / "kinds.csv", ("path", "kind"), *rows), TableOptions(keep=["kind"]))
    assert counts(mixed) == {"knee film": 20, "lungs": 20}
    mixed.undo()
    assert counts(mixed) == {"knees": 20, "lungs": 20}


def test_headers_name_the_images_that_look_alike_and_a_wrong_one_is_overruled(mixed, tmp_path):
    mixed.rename_kind("knees", "my knees")
    for look, part in ("knees", "KNEE"), ("lungs", "THORAX"):
        write_dicom(tmp_path / "new" / f"{look}.dcm", picture(look, 50), Modality="DX", BodyPartExamined=part)
    mixed.index(tmp_path / "new", workers=1)
    assert counts(mixed) == {"my knees": 21, "chest radiograph": 21}
    query = write_dicom(tmp_path / "query.dcm", picture("knees", 51), Modality="CR", BodyPartExamined="CHEST")
    assert mixed.search(query).kind == "my knees"


def test_another_method_has_kinds_only_from_headers_and_users(mixed, built):
    index(mixed, built.root / "scans")
    assert len(mixed.search(built.knee, method=TINY).differential) == 5
    mixed.rename_kind("knees", "left knees")
    mixed.rename_kind("lungs", "chests")
    assert len(mixed.search(built.knee, method=TINY).differential) == 3


def test_headers_decide_among_kinds_that_look_alike_in_a_search_and_in_evaluate(archive, tmp_path):
    headers = [("CT", "HEAD"), ("MR", "HEAD"), ("CT", "SKULL"), ("MR", "BRAIN"), ("CT", ""), ("MR", "")] * 3
    for n, (modality, part) in enumerate(headers):
        path = tmp_path / "in" / {"CT": "bleed", "MR": "plaque"}[modality] / f"{n}.dcm"
        write_dicom(path, picture("eyes", n), Modality=modality, BodyPartExamined=part, PatientID=f"P{n}")
    index(archive, tmp_path / "in", labels_from_folders=True)
    assert counts(archive) == {"CT": 9, "MR": 9}
    for part in "HEAD", "":
        query = write_dicom(tmp_path / "query.dcm", picture("eyes", 99), Modality="MR", BodyPartExamined=part)
        assert archive.search(query, method=TINY).kind == "MR"

    def accuracy(column):
        [scores] = archive.evaluate(method=TINY, k=3, label_column=column).experiments[0].methods
        return scores.metrics["accuracy"].value

    assert accuracy("label") == 1
    assert accuracy("modality") < 0.9  # the header must not give the answer away


def test_an_archive_without_stored_kinds_is_searched_by_kind_and_left_as_it_is(mixed, built, tmp_path):
    with closing(sqlite3.connect(tmp_path / "archive" / "archive.sqlite")) as connection:
        connection.executescript("DELETE FROM image_kinds; DELETE FROM settings WHERE name = 'kinds'")
    shutil.rmtree(tmp_path / "archive" / "derived")
    answer = mixed.search(built.knee)
    assert {answer.kind, *(hit.kind for hit in answer.hits)} == {"knees"}
    assert mixed.kinds() == []
    assert {kind.name for kind in mixed.find_kinds()} == {"knees", "lungs"}


def test_forget_takes_a_folders_name_out_of_the_kinds(mixed, tmp_path):
    for folder, seeds in ("CANARY", range(4)), ("later", [9]):
        for n in seeds:
            write(tmp_path / folder / f"{n}.png", "eyes", n)
        mixed.index(tmp_path / folder, workers=1)
    assert counts(mixed)["CANARY"] == 5
    for entry in mixed.cohort(where="kind=CANARY").entries[:4]:
        mixed.forget(image=entry.case.id)
    assert counts(mixed) == {"knees": 20, "lungs": 20, "kind 1": 1}
    files = [path for path in (tmp_path / "archive").rglob("*") if path.is_file()]
    assert not any(b"CANARY" in path.read_bytes() for path in files)


def test_the_command(mixed, medalike, tmp_path):
    assert medalike("kinds", "-a", "archive", "--rename", "lungs", "chests").out.count("chests") == 1
    case = first(mixed, "knees")
    listed = medalike("kinds", "-a", "archive", "--set", case.id, "hips", "--json").out.splitlines()
    assert [(each["name"], each["images"]) for each in map(json.loads, listed)] == [
        ("chests", 20),
        ("knees", 19),
        ("hips", 1),
    ]
    assert "Kinds of image: chests (20), knees (19), hips (1)" in medalike("status", "-a", "archive").out


def test_pruning_takes_a_folders_name_out_of_the_kinds(mixed, tmp_path):
    write(tmp_path / "more" / "knee.png", "knees", 50)
    for n in range(4):
        write(tmp_path / "more" / "CANARY" / f"{n}.png", "eyes", n)
    write(tmp_path / "more" / "eye.png", "eyes", 9)
    mixed.index(tmp_path / "more", workers=1)
    assert counts(mixed)["CANARY"] == 5
    shutil.rmtree(tmp_path / "more" / "CANARY")
    mixed.index(tmp_path / "more", prune=True, workers=1)
    assert counts(mixed) == {"knees": 21, "lungs": 20, "kind 1": 1}


def test_hits_of_another_kind_are_flagged_and_do_not_dispute_the_differential(mixed, built, medalike):
    flu = [each.case for each in mixed.cohort(where={"label": "flu"}).entries]
    mixed.set_kind(first(mixed, "knees").id, "hips")
    for entry in mixed.cohort(where={"kind": "knees", "label": "tear"}).entries[:2]:
        mixed.set_kind(entry.case.id, "hips")
    answer = mixed.search(first(mixed, "hips").id, where={"kind": ["hips", "lungs"]})
    assert [answer.is_of_another_kind(hit) for hit in answer.hits] == [False] * 2 + [True] * 8
    assert (bool(answer.differential), answer.hits_agree) == (True, None)
    assert not set(answer.caveats) - set(answer.messages)
    printed = medalike("search", built.knee, "-a", built.root / "archive", "--where", "label=flu").out
    assert printed.count(" another kind  ") == len(flu)


@pytest.mark.parametrize(
    ("modality", "part", "has_differential"), [("CT", "KNEE", False), ("CT", "", False), ("MR", "", True)]
)
def test_a_query_of_an_absent_modality_gets_no_differential(
    mixed, tmp_path, modality, part, has_differential
):
    mixed.rename_kind("knees", "knee MR")
    window = {"WindowCenter": 128, "WindowWidth": 256}
    query = write_dicom(
        tmp_path / "q.dcm", picture("knees", 99), Modality=modality, BodyPartExamined=part, **window
    )
    answer = mixed.search(query)
    assert (bool(answer.differential), answer.familiar) == (has_differential, has_differential)
    assert (
        any("CT, and the archive knows no such kind" in each for each in answer.caveats) != has_differential
    )
