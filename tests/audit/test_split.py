import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from archives import TINY, index, write_table
from audited import audit, ids_by_name, save
from hypothesis import given
from hypothesis import strategies as st
from synthetic_pictures import speckled

from medalike import Archive, MedalikeError, TableOptions
from medalike.audit.drawing import draw

SHARES = {"train": 60, "val": 20, "test": 20}
HEADINGS = "path", "label", "patient_id"


def rows_for(patients):
    """Two images a patient. A third of the patients have a mass."""
    return [(f"p{n}-{k}.png", "cyst" if n % 3 else "mass", f"P{n}") for n in patients for k in "ab"]


def write_patients(folder, patients):
    return save(folder, **{f"p{n}-{k}": speckled(2 * n + (k == "b")) for n in patients for k in "ab"})


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Thirty patients. A resized copy ties P1 to P2, a cropped one P2 to P4, and P5 has one file twice."""
    root = tmp_path_factory.mktemp("split")
    images = write_patients(root / "in", range(30))
    save(images, **{"p2-a": speckled(2).resize((150, 150)), "p4-a": speckled(5).crop((12, 4, 186, 180))})
    shutil.copy(images / "p5-a.png", images / "twin.png")
    with Archive.open(root / "archive", create=True) as archive:
        index(archive, images, labels=write_table(root / "t.csv", HEADINGS, *rows_for(range(30))))
        audit(archive)  # for the tests to share its search for copies
    return root / "archive"


@pytest.fixture
def ward(built, tmp_path):
    with Archive.open(shutil.copytree(built, tmp_path / "archive")) as archive:
        yield archive


def split(archive, shares=SHARES, output=None, **options):
    return archive.split(shares, output, method=TINY, **options)


def stored(archive, field="split"):
    return {Path(each.case.path).stem: each.case.fields.get(field) for each in archive.cohort().entries}


def written(path):
    with path.open(newline="", encoding="utf-8") as file:
        return {Path(row["path"]).stem: row["split"] for row in csv.DictReader(file)}


@pytest.mark.parametrize("seed", range(3))
def test_shares_are_stratified_and_nothing_leaks(ward, tmp_path, seed):
    report = split(ward, output=tmp_path / "s.csv", seed=seed)
    sides = written(tmp_path / "s.csv")
    assert sides == stored(ward) | {"twin": sides["p5-a"]}
    assert all(sides[f"p{n}-a"] == sides[f"p{n}-b"] for n in range(30))
    assert sides["p1-a"] == sides["p2-a"] == sides["p4-a"]
    assert [side.labels["mass"] for side in report.sides] == [12, 4, 4]
    assert [side.labels["cyst"] for side in report.sides] == pytest.approx([24, 8, 8], abs=4)
    assert audit(ward, split_column="split").leaks == []


def test_the_seed_and_the_images_decide_whatever_the_order_of_indexing(ward, built, tmp_path):
    split(ward, seed=1)
    first = stored(ward)
    assert "replaces the earlier" in split(ward, seed=2).messages[-1]
    assert stored(ward) != first
    with Archive.open(tmp_path / "other", create=True) as other:
        index(other, *sorted((built.parent / "in").iterdir(), reverse=True), labels=built.parent / "t.csv")
        split(other, "test=0.2, val=0.2, train=0.6", seed=1)
        assert stored(other) == first


def test_new_images_are_placed_and_old_ones_stay_unless_a_copy_ties_them(ward, tmp_path):
    split(ward)
    before = stored(ward)
    assert split(ward).change is None
    tested, trained = (
        next(n for n in range(6, 30) if before[f"p{n}-a"] == side) for side in ("test", "train")
    )
    new = save(write_patients(tmp_path / "new", range(30, 45)), later=speckled(500))
    rows = [*rows_for(range(30, 45)), ("later.png", "cyst", f"P{tested}")]
    index(ward, new, labels=write_table(tmp_path / "t.csv", HEADINGS, *rows))
    report = split(ward)
    assert (report.kept, report.moved, stored(ward)["later"]) == (60, 0, "test")
    assert before.items() <= stored(ward).items()
    assert [side.images for side in report.sides] == pytest.approx([55, 18, 18], abs=2)

    save(new, bridge=speckled(2 * trained).resize((150, 150)))
    index(ward, new, labels=write_table(tmp_path / "u.csv", HEADINGS, ("bridge.png", "cyst", f"P{tested}")))
    assert (split(ward).moved, stored(ward)["later"]) == (3, "train")


@pytest.mark.parametrize("key", ["path", "patient_id"])
def test_a_users_split_is_changed_only_when_asked(ward, tmp_path, key):
    given = [("p7-a.png", "Test"), ("p7-b.png", "Test")] if key == "path" else [("P7", "Test")]
    ward.label(write_table(tmp_path / "own.csv", (key, "split"), *given), TableOptions(keep=["split"]))
    own = stored(ward)
    with pytest.raises(MedalikeError, match="values that you gave"):
        split(ward)
    report = split(ward, output=tmp_path / "s.csv")
    assert (report.field, "is not stored" in report.messages[-1], stored(ward)) == (None, True, own)
    split(ward, field="My split")
    assert (stored(ward), stored(ward, "my_split").items() <= written(tmp_path / "s.csv").items()) == (
        own,
        True,
    )

    assert split(ward, existing="keep").kept == 2
    assert (stored(ward)["p7-a"], all(stored(ward).values())) == (own["p7-a"], True)
    ward.undo(method=TINY)
    split(ward, {"a": 50, "b": 50}, existing="replace", where="label=mass")
    assert set(stored(ward).values()) == {"a", "b", None}
    ward.undo(method=TINY)
    assert stored(ward) == own


def test_replacing_the_folders_split_lasts_and_ends_their_leak(archive, tmp_path):
    for side, seeds in ("train", range(4)), ("test", range(3, 6)):
        save(tmp_path / "in" / side, **{f"{side}{seed}": speckled(seed) for seed in seeds})
    index(archive, tmp_path / "in")
    with pytest.raises(MedalikeError, match="values that you gave"):
        split(archive)
    split(archive, {"a": 50, "b": 50}, existing="replace")
    index(archive)
    assert (set(stored(archive).values()), audit(archive, split_column="split").leaks) == ({"a", "b"}, [])


def test_a_duplicate_that_is_left_out_has_no_side_but_still_ties_its_patient(ward, tmp_path):
    split(ward)
    ids = ids_by_name(ward)
    ward.settle("keep", [ids["p1-a"], ids["p2-a"]])
    assert split(ward, output=tmp_path / "s.csv").left_out == 1
    sides = written(tmp_path / "s.csv")
    assert (sides["p2-a"], stored(ward)["p2-a"], sides["p2-b"]) == ("", None, sides["p1-a"])
    assert audit(ward, split_column="split").notes == audit(ward).notes
    assert [split(ward, duplicates=each).left_out for each in ("one", "all")] == [2, 0]


def test_a_split_says_that_later_labels_will_not_be_shared_out(ward):
    assert not any("without a label" in each for each in split(ward).messages)
    ward.label_images(ids_by_name(ward)["p9-a"], [], method=TINY)
    assert any("without a label: 1." in each for each in split(ward).messages)


def test_a_patients_images_outside_the_filter_bind(ward):
    ids = ids_by_name(ward)
    ward.label_images([ids[f"p{n}-b"] for n in range(30)], "later", method=TINY)
    split(ward, where="label!=later")
    split(ward, where="label=later", existing="keep", seed=5)
    sides = stored(ward)
    assert all(sides.values())
    assert all(sides[f"p{n}-a"] == sides[f"p{n}-b"] for n in range(5, 30))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shares": "train=70,test=20"}, "add up to 90"),
        ({"shares": "train=100"}, "from 2 to"),
        ({"shares": "train=110,test=-10"}, "above 0"),
        ({"shares": "train=nan,test=1"}, "above 0"),
        ({"shares": "70,30"}, "name and a number"),
        ({"shares": "train=70,Train=30"}, "of its own"),
        ({"shares": "a\udcff=70,test=30"}, "of its own"),
        ({"shares": "=70,test=30"}, "of its own"),
        ({"shares": {str(n): 2 for n in range(50)}}, "only 28"),
        ({"stratify": "colour"}, "no field 'colour'"),
        ({"field": "Label"}, "cannot be stored"),
        ({"existing": "merge"}, "keep or replace"),
        ({"duplicates": "none"}, "choose from settled"),
        ({"where": "label=nothing"}, "No stored image"),
        ({"output": "mine.csv"}, "exists"),
        ({"output": "s.xlsx"}, "ends in .csv"),
        ({"output": "no/folder.csv"}, "cannot be written"),
    ],
)
def test_a_refused_split_changes_nothing(ward, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    Path("mine.csv").write_text("mine")
    with pytest.raises(MedalikeError, match=message):
        split(ward, **options)
    assert (any(stored(ward).values()), Path("mine.csv").read_text()) == (False, "mine")


def test_the_command(medalike, ward, tmp_path):
    command = "split", "-a", "archive", "--method", TINY, "--shares", "train=80,test=20"
    tried = medalike(*command, "--dry-run", "--json", "-o", "a.csv")
    assert (json.loads(tried.out)["field"], any(stored(ward).values())) == (None, False)
    done = medalike(*command, "-o", "b.csv")
    assert (done.code, done.out.split()[:5]) == (0, ["train", "test", "images", "48", "12"])
    assert written(tmp_path / "a.csv") == written(tmp_path / "b.csv")
    assert medalike("label", "b.csv", "-a", "archive", "--dry-run").code == 0


@given(st.integers(0, 10**6), st.integers(3, 300), st.integers(1, 60), st.integers(1, 9))
def test_a_draw_meets_the_shares_to_within_a_group_and_fills_every_side(seed, count, labels, largest):
    random, shares = np.random.default_rng(seed), np.array([0.15, 0.7, 0.15])
    sizes, strata = random.integers(1, largest + 1, count), random.integers(labels, size=count)
    sides = draw(shares, [*map(str, range(count))], sizes, strata, np.full(count, -1), seed)
    assert set(sides) == {0, 1, 2}
    assert np.bincount(sides, sizes) == pytest.approx(shares * sizes.sum(), abs=2 * largest)
    for own in (strata == each for each in set(strata)):
        assert np.bincount(sides[own], sizes[own], 3) == pytest.approx(
            shares * sizes[own].sum(), abs=3 * largest
        )


def test_what_whole_scans_cannot_divide_does_not_skew_a_label_of_single_images():
    sizes, strata = np.array([30, 30, *[1] * 130]), np.repeat([0, 1, 2], [2, 62, 68])
    shares = np.array([0.15, 0.7, 0.15])
    sides = draw(shares, [*map(str, range(132))], sizes, strata, np.full(132, -1), seed=0)
    for label in 1, 2:
        assert np.bincount(sides[strata == label]) == pytest.approx(shares * (strata == label).sum(), abs=2)


def test_a_patients_own_cropped_copy_is_left_out_when_one_of_each_is_wanted(archive, tmp_path):
    images = save(write_patients(tmp_path / "in", range(6)), **{"p1-b": speckled(2).crop((12, 4, 186, 180))})
    index(archive, images, labels=write_table(tmp_path / "t.csv", HEADINGS, *rows_for(range(6))))
    left_out = [split(archive, duplicates=each, dry_run=True).left_out for each in ("all", "one")]
    assert left_out == [0, 1]
