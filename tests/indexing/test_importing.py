"""Embeddings that were computed elsewhere are imported, and then serve like any others."""

import json

import numpy as np
import pytest
from archives import names, write_png, write_table
from dicom_files import phantom, write_dicom
from PIL import Image

from medalike import Archive
from medalike.errors import ArchiveError, MedalikeError, MethodError, QueryError

COUNT = 16
VECTORS = np.eye(2, 8)[np.arange(COUNT) % 2] * 9 + np.random.default_rng(0).normal(size=(COUNT, 8))
"""They tell even from odd, which the pictures do not."""
PATHS = [f"{number}.dcm" for number in range(COUNT)]


@pytest.fixture
def images(tmp_path):
    """Images n and n + 8 are one patient's."""
    for number, name in enumerate(PATHS):
        write_dicom(tmp_path / "images" / name, phantom(number), PatientID=f"P{number % 8}")
    return tmp_path / "images"


@pytest.fixture
def imported(archive, images):
    archive.index(images, embeddings=VECTORS, paths=PATHS, workers=1)
    return archive


def test_one_command_imports_and_the_others_use_them(medalike, images, tmp_path):
    order = np.random.default_rng(1).permutation(COUNT)
    np.save("my model.npy", VECTORS[order].astype(">f8"))
    write_table(
        tmp_path / "t.csv", ("path", "label"), *((PATHS[n], "odd" if n % 2 else "even") for n in order)
    )
    result = medalike("index", images, "--embeddings", "my model.npy", "--labels", "t.csv", "--workers", 1)
    assert (result.code, "New vectors of imported:my-model: 16." in result.err) == (0, True)

    def run(*arguments):
        return json.loads(medalike(*arguments, "--json").out)

    assert (run("status")["encoder"], run("status")["methods"]) == ("imported:my-model", {"encoder": 16})
    assert run("search", images / "3.dcm", "-k", 1)["hits"][0]["labels"] == ["odd"]
    np.save("query.npy", VECTORS[2] + 0.2)
    assert run("search", "query.npy", "-k", 1, "-o", "hits.png")["hits"][0]["labels"] == ["even"]
    assert (
        run("evaluate", "-k", 1, "--folds", 2)["experiments"][0]["methods"][0]["metrics"]["map"]["value"]
        > 0.9
    )
    assert (medalike("audit").code, run("check")["rebuilt"]) == (0, ["encoder"])

    medalike("export", "-o", "out", "--vectors")
    assert sorted(np.load("out/vectors.npy").tolist()) == sorted(VECTORS.astype(np.float32).tolist())
    again = medalike("index", "--embeddings", "out/vectors.npy", "--paths", "out/manifest.csv")
    assert "imported:vectors: 16" in again.err
    assert run("search", images / "3.dcm", "-k", 1)["hits"][0]["labels"] == ["odd"]


def test_a_stored_image_is_known_by_its_file_its_id_or_its_vector(imported, images):
    by_file = imported.search(images / "3.dcm")
    stored = imported.search(images / "3.dcm", same_patient=True).hits[0]
    assert (stored.path, by_file.left_out) == (str(images / "3.dcm"), 2)
    for query in (stored.id, VECTORS[3], VECTORS[3:4].astype(np.float16), VECTORS[3] * 1.004):
        assert names(imported.search(query)) == names(by_file)
    assert not {"3", "11"} & set(names(imported.search(VECTORS[3] + 0.2, patient="P3")))


def test_what_it_cannot_answer_says_why(imported, images, clinic):
    for query, options, cause in [
        (clinic.stranger, {}, "own vector, in a .npy file"),
        (images / "3.dcm", {"window": "40,400"}, "cannot embed a picture"),
        (np.ones(7), {}, "one vector of 8"),
        (np.full(8, np.nan), {}, "NaN"),
        (VECTORS[0], {"box": (0, 0, 4, 4)}, "no frames, window or box"),
        ("absent.npy", {}, "does not exist"),
        (VECTORS[0], {"patient": np.int64(7)}, "give it as a string"),
    ]:
        with pytest.raises(QueryError, match=cause):
            imported.search(query, **options)


def test_more_can_be_added_but_never_another_models(imported, images):
    write_png(images / "new.png", 70)
    assert "no vector of imported:embeddings: 1." in imported.index(workers=1).messages[0]
    for vectors, paths in [(VECTORS[1:2], PATHS[:1]), (np.ones((1, 9)), ["new.png"])]:
        with pytest.raises(MethodError, match="two models' vectors cannot be compared"):
            imported.index(embeddings=vectors, paths=paths)
    report = imported.index(embeddings=[VECTORS[0], VECTORS[5] + 0.1], paths=[PATHS[0], "new.png"])
    assert report.messages == ["New vectors of imported:embeddings: 1."]
    assert names(imported.search(images / "5.dcm"))[0] == "new"

    imported.forget(patient="P0")
    imported.index(embeddings=VECTORS, paths=PATHS, workers=1)
    assert imported.status().methods == {"encoder": 15}


def test_images_without_a_vector_are_named_as_the_cause_and_survive_an_export(imported, images, tmp_path):
    write_png(images / "new.png", 70)
    imported.index(labels=write_table(tmp_path / "t.csv", ("path", "label"), *((n, "x") for n in PATHS)))
    for call in imported.suggest, imported.evaluate:
        with pytest.raises(MedalikeError, match=r"\b1\b.* with 'medalike index --embeddings"):
            call()
    assert any("--embeddings" in each for each in imported.audit().notes)
    imported.export(tmp_path / "out", vectors=True)
    report = imported.index(embeddings=tmp_path / "out/vectors.npy", paths=tmp_path / "out/manifest.csv")
    assert all(each in " ".join(report.messages) for each in ["imported:vectors: 16.", "all NaN"])


def test_paths_may_be_saved_with_a_column_of_row_numbers(archive, images, tmp_path):
    table = write_table(tmp_path / "t.csv", ("", "path"), *enumerate(PATHS))
    assert "embeddings: 16." in archive.index(images, embeddings=VECTORS, paths=table, workers=1).messages[0]


def test_a_picture_in_a_npy_file_is_no_vector(clinic_copy, tmp_path):
    np.save(tmp_path / "query.npy", pixels := (phantom(99) // 16).astype(np.uint8))
    with Archive.open(clinic_copy) as archive:
        assert names(archive.search(tmp_path / "query.npy")) == names(archive.search(pixels))
        with pytest.raises(QueryError, match="give it as a string"):
            archive.forget(patient=7, dry_run=True)


def test_a_row_must_name_one_image(archive, tmp_path):
    pages = [Image.open(write_png(tmp_path / f"{n}.png", n)) for n in range(3)]
    pages[0].save(tmp_path / "stack.tiff", append_images=pages[1:])
    rows = [("stack.tiff", 2), ("stack.tiff", ""), ("absent.png", ""), ("stack.tiff", 2), ("stack.tiff", 0)]
    table = write_table(tmp_path / "t.csv", ("path", "frame"), *rows)
    report = archive.index(tmp_path / "stack.tiff", embeddings=VECTORS[:5], paths=table)
    said = " ".join(report.messages)
    assert all(
        each in said for each in ["embeddings: 2.", "left out: 1.", "several images", "No indexed file"]
    )
    assert archive.search(VECTORS[0], same_patient=True).hits[0].frame == 2


def test_part_of_an_archive_does_not_displace_its_encoder(clinic_copy):
    with Archive.open(clinic_copy) as archive:
        paths = [f"p{n}-0.dcm" for n in range(8)]
        report = archive.index(embeddings=VECTORS[:8], paths=paths, encoder="imported:mine")
        assert "unless they are given --encoder imported:mine." in report.messages[-1]
        assert archive.status().encoder == "dinov2-small"
        assert len(archive.search(VECTORS[0], encoder="imported:mine").hits) == 7
        with pytest.raises(QueryError, match="search with the image"):
            archive.search(np.ones(1920))
        with pytest.raises(ArchiveError, match=r"--embeddings FILE\.npy"):
            archive.evaluate(encoder="imported:other")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"embeddings": VECTORS[:3]}, "3 embeddings, but 16 rows"),
        ({"embeddings": np.where(np.arange(COUNT)[:, None] == 5, np.inf, VECTORS)}, "in row 5"),
        ({"embeddings": np.ones((COUNT, 3, 4))}, r"shape \(16, 3, 4\)"),
        ({"embeddings": np.ones((COUNT, 20_000))}, "at most 16,384"),
        ({"embeddings": "pickled.npy"}, "not a whole array"),
        ({"embeddings": "cut.npy"}, "not a whole array"),
        ({"embeddings": "several.npz"}, "not a whole array"),
        ({"embeddings": None}, "give that too"),
        ({"embeddings": None, "paths": None, "encoder": "imported:x"}, "give them with --embeddings"),
        ({"paths": None}, "give --paths"),
        ({"encoder": "dinov2-base"}, "imported:NAME"),
        ({"encoder": "imported:"}, "is no name"),
        ({"method": "gamma"}, "leave out --method"),
    ],
)
def test_a_faulty_import_is_refused_before_any_file_is_read(archive, tmp_path, monkeypatch, options, cause):
    monkeypatch.chdir(tmp_path)
    np.save("pickled.npy", np.array([{}]))
    np.savez("several.npz", VECTORS)
    np.save("cut.npy", VECTORS)
    (tmp_path / "cut.npy").write_bytes((tmp_path / "cut.npy").read_bytes()[:-9])
    with pytest.raises(MedalikeError, match=cause):
        archive.index(write_png(tmp_path / "a.png"), **{"embeddings": VECTORS, "paths": PATHS} | options)
    assert archive.status().images == 0
