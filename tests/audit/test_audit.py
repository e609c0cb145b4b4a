import csv
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from archives import CANARIES, TINY, index, write_table
from audited import audit, lit_from, save, stems, ties_by_names
from dicom_files import write_dicom
from PIL import Image, ImageOps
from synthetic_pictures import speckled

from medalike import Archive, TableOptions
from medalike.audit import inventory, outliers, registering
from medalike.errors import ArchiveError, AuditError

SPLIT = TableOptions(keep=["split"])
HEADINGS = ("path", "label", "split", "patient_id")


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    """The folder of an archive with one fault of each kind, whose images have since gone."""
    root = tmp_path_factory.mktemp("faulty")
    images = save(
        root / "images",
        **{name: speckled(seed) for seed, name in enumerate("abcdefg")},
        c2=ImageOps.mirror(speckled(2)).resize((140, 140)),
        d2=speckled(3, grain=50),
        e2=speckled(4, grain=51),
        blank=Image.new("L", (50, 50)),
        blank2=Image.new("L", (50, 50)),
    )
    shutil.copy(images / "a.png", images / "a2.png")
    speckled(1).save(images / "b2.png", compress_level=0)
    write_dicom(images / "canary.dcm", **CANARIES)
    rows = [
        ("a", "=cyst()", "train", "CANARY1"),
        ("a2", "<script>mass", "test", "CANARY1"),
        ("b", "cyst", "train", "CANARY2"),
        ("b2", "cyst", "Train", "CANARY2"),
        ("c", "cyst", "train", "CANARY3"),
        ("c2", "", "test", "CANARY4"),
        ("d", "cyst", "train", "CANARY5"),
        ("d2", "mass", "test", "CANARY6"),
        ("e", "cyst", "test", "CANARY7"),
        ("e2", "mass", "test", "CANARY7"),
        ("f", "cyst", "train", "CANARY8"),
        ("g", "mass", "test", "CANARY8"),
    ]
    table = write_table(root / "t.csv", HEADINGS, *((f"{name}.png", *rest) for name, *rest in rows))
    with Archive.open(root / "archive", create=True) as archive:
        index(archive, images, labels=table, table=SPLIT)
    shutil.rmtree(images)
    return root / "archive"


@pytest.fixture(scope="module")
def found(faulty):
    with Archive.open(faulty) as archive:
        return audit(archive, split_column="Split")


def test_copies_are_classified_by_kind_and_blank_images_are_ignored(found):
    assert list(ties_by_names(found.duplicates).items()) == [
        ("a a2", "identical files"),
        ("b b2", "identical pixels"),
        ("c c2", "near-duplicates"),
    ]


def test_one_patients_images_are_not_reported_as_look_alikes(found):
    assert ties_by_names(found.look_alikes) == {"d d2": "look-alikes"}


def test_each_leak_is_reported_once(found):
    assert len(found.leaks) == 4
    assert ties_by_names(found.leaks) == {
        "a a2": "identical files",
        "c c2": "near-duplicates",
        "d d2": "look-alikes",
        "f g": "one patient",
    }
    assert found.leaks[0].images[0].splits == ["test", "train"]


def test_a_missing_label_is_no_conflict(found):
    assert ties_by_names(found.conflicts) == {"a a2": "identical files", "d d2": "look-alikes"}
    assert found.conflicts[0].images[0].labels == ["<script>mass", "=cyst()"]


def test_checks_that_could_not_be_made_do_not_pass_as_clean(found):
    assert (found.doubts, found.outliers, found.agreement) == (None, None, None)
    assert sum("were not" in note for note in found.notes) == 2


def test_where_narrows_the_audit(faulty):
    with Archive.open(faulty) as archive:
        narrowed = audit(archive, where=["label=cyst"])
    assert (narrowed.images, narrowed.leaks) == (6, None)
    assert ties_by_names(narrowed.duplicates) == {"b b2": "identical pixels"}


@pytest.mark.parametrize("fix", ["table", "by hand", "delete"])
def test_a_label_conflict_between_folders_ends_when_it_is_fixed(archive, tmp_path, fix):
    save(tmp_path / "in/cyst", a=speckled(0))
    save(tmp_path / "in/mass", b=speckled(0))
    index(archive, tmp_path / "in", labels_from_folders=True)
    [conflict] = audit(archive).conflicts
    assert conflict.images[0].labels == ["cyst", "mass"]
    if fix == "by hand":
        archive.set_labels(conflict.images[0].id, "cyst", method=TINY)
    elif fix == "table":
        archive.label(write_table(tmp_path / "t.csv", ("path", "label"), ("in/cyst/a.png", "cyst")))
    else:
        (tmp_path / "in/mass/b.png").unlink()
        index(archive, tmp_path / "in")
    after = audit(archive)
    assert (after.conflicts, len(after.duplicates)) == ([], fix != "delete")


def test_a_copied_volume_is_one_finding_and_its_repeated_frames_are_ignored(archive, tmp_path):
    frames = [np.asarray(speckled(seed)) for seed in (0, 0, 1, 2)]
    write_dicom(tmp_path / "in/one.dcm", frames)
    index(archive, tmp_path / "in")
    assert audit(archive).duplicates == []
    write_dicom(tmp_path / "in/other.dcm", np.asarray(speckled(9)))
    shutil.copy(tmp_path / "in/one.dcm", tmp_path / "in/two.dcm")
    index(archive, tmp_path / "in")
    [group] = audit(archive).duplicates
    assert ties_by_names([group]) == {"one two": "identical files"}


def test_real_series_hold_no_duplicates(archive, data):
    index(archive, data / "dicom-series/images")
    clean = audit(archive)
    assert clean.images > 70
    assert (clean.duplicates, clean.look_alikes) == ([], [])


@pytest.fixture(scope="module")
def mislabelled(tmp_path_factory):
    """The folder of an archive whose labels give the lit side, except for the images named `wrong`."""
    root = tmp_path_factory.mktemp("taught")
    cases = [(f"n{n}", side, side, f"P{n}") for n, side in enumerate(["left", "right"] * 30)]
    cases += [(f"wrong{n}", "left", "right", "W") for n in range(12)]
    cases += [("rare", "left", "rare", "R"), ("odd0", "top", "", "O"), ("odd1", "top", "", "O")]
    save(root / "in", **{name: lit_from(seed, side) for seed, (name, side, *_) in enumerate(cases)})
    rows = [(f"in/{name}.png", label, "", patient) for name, _, label, patient in cases]
    with Archive.open(root / "archive", create=True) as archive:
        index(archive, root / "in", labels=write_table(root / "t.csv", HEADINGS, *rows))
    return root / "archive"


def test_a_patients_own_labels_do_not_confirm_each_other(mislabelled):
    with Archive.open(mislabelled) as archive:
        checked = audit(archive)
    assert {stems(issue.image)[0] for issue in checked.doubts} == {f"wrong{n}" for n in range(12)}
    assert {(issue.suggested, *issue.closest.labels) for issue in checked.doubts} == {("left", "left")}
    assert (checked.labels_checked, checked.agreement) == (72, pytest.approx(60 / 72))
    assert "Images whose label is too rare to check: 1." in checked.notes


def test_without_ids_copies_do_not_confirm_each_other(archive, tmp_path):
    for seed in range(20):
        side = ["left", "right"][seed % 2]
        save(tmp_path / "in" / side, **{f"n{seed}": lit_from(seed, side)})
    save(
        tmp_path / "in/right", **{f"copy{n}": lit_from(99, "left").resize((150 + n, 150)) for n in range(20)}
    )
    index(archive, tmp_path / "in", labels_from_folders=True)
    flagged = {stems(issue.image)[0] for issue in audit(archive).doubts}
    assert flagged >= {f"copy{n}" for n in range(20)}


@pytest.mark.parametrize("candidates", [2000, 5])
def test_unusual_images_are_outliers_though_they_resemble_each_other(mislabelled, monkeypatch, candidates):
    monkeypatch.setattr(outliers, "_MIN_CANDIDATES", candidates)
    monkeypatch.setattr(outliers, "_CALIBRATION_IMAGES", 400 if candidates > 5 else 25)
    with Archive.open(mislabelled) as archive:
        first, second, *others = audit(archive).outliers
    assert {*stems(first.image), *stems(second.image)} == {"odd0", "odd1"}
    assert len(others) <= 2


def test_what_cannot_be_audited_is_refused(faulty, archive, monkeypatch):
    with pytest.raises(ArchiveError, match="holds no images"):
        audit(archive)
    with Archive.open(faulty) as opened:
        with pytest.raises(AuditError, match=r"field 'fold'; choose from .*split"):
            audit(opened, split_column="fold")
        with pytest.raises(AuditError, match="No stored image meets"):
            audit(opened, where=["label=mass", "label!=mass"])
        monkeypatch.setattr(inventory, "MAX_IMAGES", 5)
        with pytest.raises(AuditError, match="at most 5 images"):
            audit(opened)


def test_all_outputs_agree_and_name_no_patient(medalike, faulty, tmp_path):
    command = "audit", "-a", faulty, "--method", TINY, "--split-column", "split"
    shown = medalike(*command, "-o", "a.html", "--csv", "a.csv")
    printed = medalike(*command, "--json", "-o", "a.html")
    page, table = (tmp_path / "a.html").read_text("utf-8"), (tmp_path / "a.csv").read_text("utf-8-sig")
    assert (shown.code, printed.code) == (0, 0)
    assert "CANARY" not in shown.out + shown.err + printed.out + page + table
    assert re.search(r"Leaks +4 ", shown.out)
    assert len(json.loads(printed.out)["leaks"]) == 4
    rows = list(csv.DictReader(table.splitlines()))
    leaks = [(row["number"], Path(row["path"]).stem) for row in rows if row["finding"] == "leak"]
    assert (len(leaks), leaks[:2]) == (8, [("1", "a"), ("1", "a2")])
    assert "<script" not in page
    assert ".png" not in page
    assert "&lt;script&gt;mass" in page
    assert page.count("<img") == page.count('src="data:image/jpeg') == 17


def test_formulas_are_escaped_and_undecodable_names_are_written(medalike, archive, tmp_path):
    save(tmp_path / "in", **{"a\udcff": speckled(0), "b": speckled(0).resize((150, 150))})
    table = write_table(tmp_path / "t.csv", ("path", "label"), ("in/b.png", "=1+1"))
    index(archive, tmp_path / "in", labels=table)
    done = medalike("audit", "-a", "archive", "--method", TINY, "-o", "a.html", "--csv", "a.csv")
    assert done.code == 0
    assert b",'=1+1," in (tmp_path / "a.csv").read_bytes()


def test_the_page_shows_label_issues_and_outliers(medalike, mislabelled, tmp_path):
    assert medalike("audit", "-a", mislabelled, "--method", TINY, "-o", "a.html", "--csv", "a.csv").code == 0
    doubts, outliers = (tmp_path / "a.html").read_text("utf-8").split('id="doubts"')[1].split('id="outliers"')
    assert (doubts.count("left?"), doubts.count("<img")) == (12, 24)
    assert outliers.count("no label") == 2
    assert (tmp_path / "a.csv").read_text("utf-8").count("doubtful label") == 12


@pytest.mark.parametrize("edit", [(b"finding,", b"checked,finding,"), (b"cyst", b"abscess")])
def test_an_earlier_table_may_hold_corrections_and_is_not_replaced(medalike, faulty, tmp_path, edit):
    table = tmp_path / "a.csv"
    command = "audit", "-a", faulty, "--method", TINY, "--csv", table
    assert medalike(*command).code == 0
    table.write_bytes(edited := table.read_bytes().replace(*edit))
    assert (medalike(*command).code, table.read_bytes()) == (1, edited)


def test_a_users_table_is_not_replaced(medalike, faulty, tmp_path):
    table = write_table(tmp_path / "mine.csv", HEADINGS)
    done = medalike("audit", "-a", faulty, "--method", TINY, "--csv", table)
    assert (done.code, table.read_text().strip()) == (1, ",".join(HEADINGS))


def test_cropped_padded_inverted_and_turned_copies_are_found(archive, tmp_path):
    images = save(
        tmp_path / "images",
        **{name: speckled(seed) for seed, name in enumerate("abcdef")},
        a2=speckled(0).crop((15, 4, 186, 180)),
        b2=ImageOps.expand(speckled(1), (20, 8, 5, 12)),
        c2=ImageOps.invert(speckled(2)),
        d2=speckled(3).rotate(5, Image.Resampling.BICUBIC),
        e2=speckled(4, grain=50).crop((15, 4, 186, 180)),
    )
    index(archive, images)
    expected = {f"{name} {name}2": "near-duplicates" for name in "abcd"}
    assert ties_by_names(audit(archive).duplicates) == expected


def test_workers_register_the_same_copies_and_a_later_audit_only_new_pairs(archive, tmp_path, monkeypatch):
    pictures = {name: speckled(seed) for seed, name in enumerate("abcdef")}
    index(archive, save(tmp_path / "images", **pictures, a2=speckled(0).crop((15, 4, 186, 180))))
    with monkeypatch.context() as patch:
        patch.setattr(registering, "_PAIRS_PER_TASK", 1)
        patch.setattr(registering, "_PAIRS_PER_WORKER", 1)
        patch.setattr(registering, "default_worker_count", lambda: 2)
        patch.delattr(registering, "_register")  # from this process alone
        assert ties_by_names(audit(archive).duplicates) == {"a a2": "near-duplicates"}

    registered, register = [], registering._register
    monkeypatch.setattr(registering, "_register", lambda *pair: registered.append(pair) or register(*pair))
    index(archive, save(tmp_path / "more", b2=speckled(1).crop((4, 15, 180, 189))))
    assert set(ties_by_names(audit(archive).duplicates)) == {"a a2", "b b2"}
    assert sum((176, 174) not in (one.size, other.size) for one, other in registered) < 5
