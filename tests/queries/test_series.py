import zlib
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import nibabel
import numpy as np
import pytest
from archives import TINY, index, write_png
from dicom_files import ct_phantom, phantom, write_ct, write_dicom
from PIL import Image

from medalike import Archive, MedalikeError
from medalike.encoders import Descriptor
from medalike.imaging import Window, open_image, slice_order
from medalike.queries import images
from medalike.queries.request import Request

SLICES = 20


def volume(seed):
    """Hounsfield units that pass smoothly through three pictures."""
    keys = np.array([ct_phantom(3 * seed + n) for n in range(3)])
    shares = np.maximum(0, 1 - np.abs(np.linspace(0, 2, SLICES)[:, None] - np.arange(3)))
    return np.tensordot(shares, keys, 1).round()


def write_series(folder, slices, uid, patient, **attributes):
    """File names and instance numbers say nothing of the order, as on many CDs."""
    for name, z in enumerate(np.random.default_rng(0).permutation(len(slices))):
        tags = {"SeriesInstanceUID": uid, "StudyInstanceUID": uid[:-2], "PatientID": patient} | attributes
        write_ct(folder / f"{uid}-{name}", slices[z], z=float(z), InstanceNumber=name, **tags)
    return folder


@pytest.fixture(scope="module")
def search(tmp_path_factory):
    root = tmp_path_factory.mktemp("series")
    for n in range(3):
        write_series(root / f"images/s{n}", volume(n), f"1.2.{n}.1", f"P{n}")
    with Archive.open(root / "archive", create=True) as archive:
        index(archive, root / "images")
        # The queries are copies of stored slices, so that the right matches are known.
        yield partial(archive.search, method=TINY, same_patient=True)


@pytest.fixture(scope="module")
def cd(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cd")
    write_series(folder / "DICOM", volume(0)[2:18:3] + 1, "1.3.1", "NEW", SeriesDescription="Head")
    write_series(folder / "DICOM", volume(2)[::-4] + 1, "1.3.2", "NEW", SeriesDescription="Chest")
    write_ct(folder / "DICOM/scout", ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"], PatientID="NEW")
    (folder / "AUTORUN.INF").write_text("[autorun]")
    return folder


def folders(answer):
    return [Path(hit.path).parent.name for hit in answer.hits]


def pairs(hit):
    return {match.query_slice: match.slice for match in hit.matches}


def test_a_slow_descriptor_gets_one_slice_at_a_time_and_few_wait_for_it(tmp_path, monkeypatch):
    decoded, running, waiting, draw = [], [], [], images.picture
    monkeypatch.setattr(images, "picture", lambda *given: decoded.append(1) or draw(*given))

    @dataclass(frozen=True)
    class Slow(Descriptor):
        def describe(self, picture):
            running.append(1)
            zlib.compress(np.random.default_rng(0).bytes(500_000))  # other threads run meanwhile
            waiting.append(len(decoded) - len(waiting))
            together = len(running)
            running.pop()
            return np.array([together])

    read = images.read_query_image(str(write_series(tmp_path, volume(0), "1.2.3.1", "P")), Request(), Slow())
    assert read.embeddings.vectors.ravel().tolist() == [1] * SLICES
    assert max(waiting) <= SLICES // 2


def test_a_cd_lists_its_series_without_the_scout_if_one_must_be_chosen(search, cd):
    with pytest.raises(
        MedalikeError, match=r"2 series; .* 1 \(CT, Head, 6 slices\), 2 \(CT, Chest, 5 slices\)"
    ):
        search(cd, frame=1)


@pytest.mark.parametrize("series", [1, "1", "head", "1.3.1"])
def test_a_series_is_chosen_by_number_description_or_uid(search, cd, series):
    answer = search(cd, series=series)
    assert folders(answer)[0] == "s0"
    assert pairs(answer.hits[0]) == dict(enumerate(range(2, 18, 3)))
    assert any("Scouts" in message for message in answer.messages)


def test_a_reversed_series_is_paired_and_shown_by_its_middle(search, cd):
    answer = search(cd, series=2)
    assert sorted(folders(answer)) == ["s0", "s1", "s2"]
    assert pairs(answer.hits[0]) == dict(enumerate([19, 15, 11, 7, 3]))
    assert [hit.id for hit in answer.hits] == [hit.matches[2].id for hit in answer.hits]
    assert [hit.score for hit in answer.hits] == sorted((hit.score for hit in answer.hits), reverse=True)


def test_a_range_or_a_frame_asks_about_those_slices_alone(search, cd):
    assert pairs(search(cd, series=1, slices="1-3").hits[0]) == {1: 5, 2: 8, 3: 11}
    assert search(cd, series=1, frame=2).hits[0].matches == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"series": 3}, "'3' names none"),
        ({"series": 1, "frame": 6}, "no slice 6; choose one from 0 to 5"),
        ({"series": 1, "slices": "4-6"}, "no slices 4 to 6; choose from 0 to 5"),
        ({"series": 1, "slices": "3-1"}, "no range"),
        ({"series": 1, "slices": "1-3", "frame": 2}, "give one of them"),
        ({"series": 1, "box": "1,1,9,9"}, "add --frame, from 0 to 5"),
        ({"series": 1, "window": "liver"}, "not a window"),
    ],
)
def test_a_bad_choice_is_explained(search, cd, options, message):
    with pytest.raises(MedalikeError, match=message):
        search(cd, **options)


def test_pictures_are_ordered_by_the_numbers_in_their_names(search, tmp_path):
    for z in 2, 6, 10, 14:
        greys = 255 * Window.parse("soft")(volume(1)[z])
        Image.fromarray(greys.astype(np.uint8)).save(tmp_path / f"slice{z}.png")
    hit = next(hit for hit in search(tmp_path).hits if "s1" in Path(hit.path).parts)
    assert [Path(match.query_path).stem for match in hit.matches] == [f"slice{z}" for z in (2, 6, 10, 14)]


def test_a_volume_is_one_query_and_leaves_out_its_own_series(search, tmp_path):
    nibabel.save(nibabel.Nifti1Image((volume(1) + 1).T[::-1, ::-1], np.eye(4)), tmp_path / "v.nii.gz")
    hit = search(tmp_path / "v.nii.gz").hits[0]
    assert pairs(hit) == {z: z for z in range(SLICES)}
    own = search(Path(hit.path).parent, same_patient=False)
    assert (sorted(folders(own)), own.left_out) == (["s0", "s2"], SLICES)


def test_a_damaged_slice_is_left_out_and_counted(search, tmp_path):
    folder = write_series(tmp_path / "q", volume(0)[:8] + 1, "1.4.1", "NEW")
    write_ct(
        folder / "bad",
        z=99.0,
        SeriesInstanceUID="1.4.1",
        StudyInstanceUID="1.4",
        PatientID="NEW",
        syntax="1.2.840.10008.1.2.4.80",
    )
    whole = (folder / "bad").read_bytes()
    (folder / "bad").write_bytes(whole.replace(b"\xff\xd8\xff", b"\0\0\0"))
    answer = search(folder)
    assert len(answer.hits[0].matches) == 8
    assert any(message.endswith(": 1.") for message in answer.messages)


def test_blank_slices_make_no_stranger_a_copy(archive, tmp_path):
    blank = np.full((1, 64, 64), -1000)
    write_series(tmp_path / "images/source", volume(0), "1.2.0.1", "P0")
    write_series(tmp_path / "images/stranger", np.r_[blank, volume(1)], "1.2.1.1", "P1")
    index(archive, tmp_path / "images")
    query = write_series(tmp_path / "q", np.r_[blank, volume(0)[:5] + 1], "1.4.1", "NEW")
    assert folders(archive.search(query, same_patient=True, method=TINY)) == ["source", "stranger"]
    assert folders(archive.search(query, method=TINY)) == ["stranger"]


def test_a_range_reaches_every_frame_of_a_loop(search, tmp_path):
    loop = write_dicom(tmp_path / "loop", [phantom(n) for n in range(40)], Modality="US", FrameTime=33)
    assert list(pairs(search(loop, slices=(36, 39)).hits[0])) == [36, 37, 38, 39]


def test_a_window_changes_what_is_compared_and_warns_outside_ct(search, cd, tmp_path):
    plain, lung = (search(cd, series=1, window=window).hits[0].similarity for window in (None, "lung"))
    assert lung < plain
    assert "Hounsfield" in search(write_png(tmp_path / "a.png"), window="lung").messages[0]


def test_a_real_run_in_the_lung_window_finds_its_slices(data, archive, tmp_path):
    source, frames = data / "dicom-series/images/ct_head_tilt", []
    archive.index(source, workers=1)
    for path in source.iterdir():
        with open_image(path) as file:
            frames.append(file.frame(0))
    order, truth = slice_order((frame.position, None) for frame in frames), range(3, 25, 3)
    (tmp_path / "run").mkdir()
    for z in truth:
        Image.fromarray(frames[order[z]].display(Window.parse("lung"))).save(tmp_path / f"run/{z}.jpg")
    assert archive.search(tmp_path / "run").hits == []
    [hit] = archive.search(tmp_path / "run", same_patient=True).hits
    assert np.abs(np.subtract([match.slice for match in hit.matches], truth)).max() <= 2
