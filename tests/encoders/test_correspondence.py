import numpy as np
import pytest
from synthetic_pictures import blobs

from medalike.encoders import open_encoder
from medalike.encoders.correspondence import find_matches, matching_stages, mutual_nearest


def centres(boxes):
    return np.array([(box.x + box.width / 2, box.y + box.height / 2) for box in boxes])


def test_only_pairs_that_choose_each_other_match():
    similarity = np.array([[0.1, 0.9, 0.0], [0.2, 0.8, 0.1], [0.7, 0.3, 0.6]])
    assert mutual_nearest(similarity).tolist() == [[0, 1], [2, 0]]


def test_matches_lie_in_each_pictures_own_pixels():
    query = blobs(168) | 32
    enlarged = np.pad(query.repeat(2, axis=0).repeat(3, axis=1), [(50, 0), (20, 70), (0, 0)])
    matches = find_matches(open_encoder(), query, enlarged)
    expected = centres(match.query for match in matches) * [3, 2] + [20, 50]
    assert len(matches) > 100
    assert (centres(match.hit for match in matches) == expected).all(axis=1).mean() > 0.95


def test_matches_follow_the_content_when_it_moves():
    scene = blobs(210) | 32
    matches = find_matches(open_encoder(), scene[:168, :168], scene[28:196, 42:210])
    moves = centres(match.query for match in matches) - centres(match.hit for match in matches)
    assert np.median(moves, axis=0).tolist() == [42, 28]


@pytest.mark.parametrize("shape", [(100, 100), (1, 1), (5, 300, 3)])
def test_a_blank_picture_matches_nothing(shape):
    stages = matching_stages(open_encoder(), np.full(shape, 80, np.uint8), blobs(64))
    assert stages[0].title == "No patches match"
