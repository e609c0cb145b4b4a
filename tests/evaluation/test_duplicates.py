import csv

import numpy as np
import pytest
from PIL import Image

from medalike.evaluation import duplicates


def grouped(folder):
    with (folder / "labels.csv").open(encoding="utf-8") as table:
        rows = list(csv.DictReader(table))
    signatures = np.array([duplicates.signature(Image.open(folder / row["path"])) for row in rows])
    return rows, duplicates.with_near_duplicates(np.arange(len(rows)), signatures, np.arange(len(rows)))


def pairs(groups):
    return np.triu(np.equal.outer(groups, groups), 1)


def test_known_near_duplicates_are_found(data):
    rows, groups = grouped(data / "breast-us-busi")
    known = pairs(np.array([row["near_dup_group"] or row["path"] for row in rows]))
    assert pairs(groups)[known].mean() > 0.85
    assert known[pairs(groups)].mean() > 0.8


@pytest.mark.parametrize("name", ["fundus-dr", "knee-xray-oa"])
def test_a_shared_outline_chains_no_strangers(data, name):
    assert np.bincount(grouped(data / name)[1]).max() <= 3


def test_only_loose_rows_make_joins_and_blanks_make_none(monkeypatch):
    monkeypatch.setattr(duplicates, "_MOST_CELLS", 1)
    blank = duplicates.signature(Image.new("L", (9, 9), 200))
    one, other = np.eye(2, len(blank))
    signatures = np.array([one, one, other, blank, other, blank])
    groups = duplicates.with_near_duplicates(np.arange(6), signatures, np.array([3, 4, 5]))
    assert np.argwhere(pairs(groups)).tolist() == [[2, 4]]
