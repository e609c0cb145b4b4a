"""`adapt` on an archive, with networks that memorise perfectly. None of this needs PyTorch."""

import json
import shutil
import time
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from archives import TINY, write_table
from memorising_encoder import Memorising, write_picture

from medalike import Archive, TableOptions
from medalike.encoders import registry
from medalike.errors import ArchiveError, MethodError
from medalike.models.adapting import networks

DIAGNOSES = ("cyst", "mass")
PATIENTS = 48


@pytest.fixture(scope="module", autouse=True)
def encoder():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(registry.ENCODERS, "memorising", Memorising)
        yield


def add_patients(archive, folder, numbers, *, shown=True, kind="head", labels=None):
    """Patient n has one picture, and a cyst if n is even. `labels` gives other labels for each diagnosis."""
    rows = [("path", "label", "patient_id", "kind")]
    for n in numbers:
        path = write_picture(folder / f"{n}.png", n, n % 2, shown=shown)
        rows.append((path, (labels or DIAGNOSES)[n % 2], f"P{n}", kind))
    table = write_table(folder.with_suffix(".csv"), *rows)
    return archive.index(
        folder, labels=table, table=TableOptions(keep=["kind"]), encoder="memorising", workers=1
    )


def ids(archive):
    return {int(Path(entry.case.path).stem): entry.case.id for entry in archive.cohort().entries}


def accuracy(archive, queries):
    """`queries` maps numbers to files or ids."""
    answers = zip(queries, archive.search_many(list(queries.values())), strict=True)
    return np.mean([[each.label for each in a.differential[:1]] == [DIAGNOSES[n % 2]] for n, a in answers])


def holds_weights(folder):
    return any(b"MEMORISED" in path.read_bytes() for path in folder.rglob("*") if path.is_file())


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Holds the archive `plain`, and `adapted`, which is the same after adapting."""
    root = tmp_path_factory.mktemp("adapt")
    with Archive.open(root / "plain", create=True) as archive:
        add_patients(archive, root / "images", range(PATIENTS))
        archive.backup(root / "adapted")
    with Archive.open(root / "adapted") as archive:
        assert archive.adapt().switched
    return root


@pytest.fixture
def plain(root, tmp_path):
    with Archive.open(shutil.copytree(root / "plain", tmp_path / "plain")) as archive:
        yield archive


@pytest.fixture
def adapted(root, tmp_path):
    with Archive.open(shutil.copytree(root / "adapted", tmp_path / "adapted")) as archive:
        yield archive


@pytest.fixture(scope="module")
def strangers(root):
    return {n: write_picture(root / "new" / f"{n}.png", n, n % 2) for n in range(1000, 1030)}


def test_new_patients_get_a_better_differential_and_better_hits(plain, adapted, strangers):
    def precision(archive):
        answers = zip(strangers, archive.search_many(list(strangers.values())), strict=True)
        return np.mean([hit.labels == [DIAGNOSES[n % 2]] for n, answer in answers for hit in answer.hits])

    assert accuracy(plain, strangers) < 0.8
    assert accuracy(adapted, strangers) > 0.9
    assert precision(adapted) > precision(plain) + 0.15


def test_the_map_is_not_stale_since_adapting_moves_no_point(plain, adapted):
    assert np.array_equal(plain.map().points, adapted.map().points)


def test_the_command_prints_before_and_after_and_one_command_goes_back(medalike, plain, tmp_path, strangers):
    before = plain.search(strangers[1000])
    printed = medalike("adapt", "-a", tmp_path / "plain").out
    assert "head" in printed
    assert printed.count(" -> ") == 3
    assert plain.search(strangers[1000]) != before
    assert "Adapted: " in medalike("status", "-a", tmp_path / "plain").out
    assert json.loads(medalike("adapt", "--revert", "--json", "-a", tmp_path / "plain").out) == {
        "reverted": True
    }
    assert not holds_weights(tmp_path / "plain" / "derived")
    assert plain.search(strangers[1000]) == before
    assert plain.status().adapted is None


def test_labels_that_pictures_do_not_show_are_not_switched_to(archive, tmp_path):
    add_patients(archive, tmp_path / "images", range(PATIENTS), shown=False)
    result = archive.adapt()
    assert not result.switched
    assert result.kinds[0].after.balanced_accuracy < 0.7
    assert archive.status().adapted is None


def test_a_memorised_label_reaches_no_answer(archive, tmp_path, monkeypatch):
    monkeypatch.setattr("medalike.models.adapting.comparing.Answers.beat", lambda *_: True)
    add_patients(archive, tmp_path / "images", range(PATIENTS), shown=False)
    assert archive.adapt().switched
    files = {n: tmp_path / "images" / f"{n}.png" for n in range(PATIENTS)}
    assert accuracy(archive, ids(archive)) < 0.7
    assert accuracy(archive, files) < 0.7
    evaluation = archive.evaluate(folds=2, adapt=True)
    assert [each.metrics["balanced_accuracy"].value < 0.7 for each in evaluation.experiments[0].methods] == [
        True
    ] * 2


def test_a_wrong_label_does_not_confirm_itself(plain):
    mislabelled = ids(plain)[0]
    plain.set_labels(mislabelled, ["mass"])
    assert plain.adapt().switched
    assert plain.search(mislabelled).differential[0].label == "cyst"


def test_a_patient_whom_every_network_saw_is_answered_without_them(plain, adapted, root, tmp_path):
    rows = [(root / "images" / f"{n}.png", "P0") for n in range(8)]
    table = write_table(tmp_path / "same.csv", ("path", "patient_id"), *rows)
    for archive in (plain, adapted):
        archive.label(table)
    assert adapted.search(root / "images" / "0.png") == plain.search(root / "images" / "0.png")
    assert adapted.search(root / "images" / "20.png") != plain.search(root / "images" / "20.png")


def test_evaluate_and_audit_use_no_network_that_saw_their_patients(plain, adapted):
    without, again = (
        adapted.evaluate(folds=2, max_queries=30),
        adapted.evaluate(folds=2, max_queries=30, adapt=True),
    )
    assert without.experiments == plain.evaluate(folds=2, max_queries=30).experiments
    assert "--adapt" in without.notes[0]
    frozen, tuned = (each.metrics["balanced_accuracy"].value for each in again.experiments[0].methods)
    assert tuned > frozen + 0.15
    assert adapted.audit() == plain.audit()


def test_kinds_that_do_not_gain_and_visual_searches_stay_as_they_were(plain, tmp_path):
    add_patients(
        plain, tmp_path / "knees", range(100, 130), shown=False, kind="knee", labels=("tear", "sprain")
    )
    add_patients(plain, tmp_path / "eyes", range(200, 210), kind="eye", labels=("", ""))
    stored = ids(plain)

    def unaffected():
        return [
            plain.search(stored[100]),
            plain.search(stored[200]),
            plain.search(stored[0], visual=True).hits,
        ]

    before = unaffected()
    assert {each.kind: each.switched for each in plain.adapt().kinds} == {"head": True, "knee": False}
    assert unaffected() == before


def test_several_findings_on_one_image_are_learned(archive, tmp_path):
    add_patients(archive, tmp_path / "images", range(PATIENTS), labels=("cyst|scar", "mass"))
    [kind] = archive.adapt().kinds
    assert kind.switched
    assert kind.after.brier_score < kind.before.brier_score / 2


def test_labels_that_change_afterwards_outweigh_the_networks(adapted, root, tmp_path, strangers):
    rows = [(root / "images" / f"{n}.png", DIAGNOSES[1 - n % 2]) for n in range(PATIENTS)]
    adapted.label(write_table(tmp_path / "swapped.csv", ("path", "label"), *rows))
    assert accuracy(adapted, strangers) < 0.7


def test_the_archive_grows_and_is_backed_up_with_its_weights(adapted, tmp_path, strangers):
    add_patients(adapted, tmp_path / "more", range(100, 110), labels=("", ""))
    again = adapted.adapt()
    assert (again.switched, again.kinds) == (False, [])
    assert "scored too: 10." in again.messages[0]
    adapted.backup(tmp_path / "backup")
    with Archive.open(tmp_path / "backup") as backup:
        assert backup.search(strangers[1000]) == adapted.search(strangers[1000])
        assert backup.check().problems == []
        assert accuracy(backup, strangers) > 0.85


def test_networks_that_are_no_better_do_not_replace_those_in_use(adapted):
    before = adapted.status().adapted
    [kind] = adapted.adapt(steps=1).kinds
    assert (kind.switched, kind.after) == (False, kind.before)
    assert adapted.status().adapted == before


def test_forget_erases_the_weights_that_a_patient_shaped(adapted, tmp_path, strangers):
    add_patients(adapted, tmp_path / "more", [100])
    adapted.forget(patient="P100")
    assert accuracy(adapted, strangers) > 0.85
    assert holds_weights(tmp_path / "adapted" / "derived")
    assert "adapted weights" in adapted.forget(patient="P3", dry_run=True).messages[0]
    adapted.forget(patient="P3")
    assert not holds_weights(tmp_path / "adapted")
    assert (adapted.status().adapted, adapted.status().adaptation_lost) == (None, True)
    adapted.revert_adaptation()
    assert not adapted.status().adaptation_lost


@pytest.mark.parametrize("how", ["prune", "overwrite"])
def test_weights_go_with_a_training_image_that_index_drops(archive, tmp_path, how):
    add_patients(archive, tmp_path / "images", range(PATIENTS))
    archive.adapt()
    (tmp_path / "images" / "0.png").unlink()
    if how == "overwrite":
        write_picture(tmp_path / "images" / "0.png", 500, 0)
    assert any("adapted weights" in message for message in archive.index(prune=True, workers=1).messages)
    assert archive.status().adapted is None


def stop_halfway(archive):
    def stop(progress):
        if progress.step == "Fine-tuning" and progress.done >= 500:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        archive.adapt(steps=4, on_progress=stop)


def test_a_stopped_run_goes_on_while_searches_work(plain, tmp_path, strangers, monkeypatch):
    monkeypatch.setattr(networks, "CHECKPOINT_SECONDS", 0)
    before, seen = plain.search(strangers[1000]), []
    stop_halfway(plain)

    def search(progress):
        if progress.step == "Fine-tuning":
            with Archive.open(tmp_path / "plain") as other:
                seen.append((progress.done, other.search(strangers[1000]) == before))

    result = plain.adapt(steps=4, on_progress=search)
    assert seen == [(done, True) for done in (500, 583, 667, 750, 833, 917)]
    assert result.switched
    assert "50%" in result.messages[0]


def test_forget_erases_half_trained_weights_too(plain, tmp_path):
    stop_halfway(plain)
    assert holds_weights(tmp_path / "plain")
    plain.forget(patient="P3")
    assert not holds_weights(tmp_path / "plain")


def test_a_time_budget_ends_the_training(plain):
    assert plain.adapt(steps=10**12, minutes=0.002).switched


def test_a_slow_machine_takes_fewer_steps_by_default_and_says_how_to_take_all(plain, monkeypatch):
    def steps_and_messages(**limits):
        steps = []
        messages = plain.adapt(**limits, on_progress=lambda each: steps.append(each.step)).messages
        plain.revert_adaptation()
        return steps.count("Fine-tuning"), messages

    assert steps_and_messages() == (300, [])
    monkeypatch.setattr(networks, "time", SimpleNamespace(monotonic=count(time.monotonic(), 4).__next__))
    monkeypatch.setattr(networks, "CHECKPOINT_SECONDS", 1000)
    steps, [message] = steps_and_messages()
    assert 7 * 60 < 4 * steps <= 8 * 60
    assert f"{steps / 300:.0%} of the training steps; 'medalike adapt --steps 100'" in message
    assert steps_and_messages(steps=100) == (300, [])


def test_what_cannot_be_adapted_is_refused_with_the_cure(archive, root, tmp_path, medalike):
    add_patients(archive, tmp_path / "images", range(10))
    with pytest.raises(ArchiveError, match="20 labelled patients"):
        archive.adapt()
    for minutes in (0, -1, float("nan"), float("inf")):
        with pytest.raises(MethodError, match="above 0"):
            archive.adapt(minutes=minutes)
    archive.index(method=TINY, workers=1)
    with pytest.raises(MethodError, match="Only DINOv2"):
        archive.evaluate(method=TINY, adapt=True, folds=2)
    assert medalike("adapt", "--revert", "--steps", 3, "-a", root / "plain").code == 2
