import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from medalike.search.ranking import best_of_each_group


@given(st.integers(0, 400), st.integers(1, 50), st.integers(1, 20), st.integers(0, 1000))
def test_one_hit_a_group_is_what_a_full_sort_gives(size, group_count, k, seed):
    random = np.random.default_rng(seed)
    groups = random.integers(group_count, size=size) ** 2 // group_count
    scores = random.random(size) - groups  # the best rows crowd into a few groups
    rows = np.flatnonzero(random.random(size) < 0.8)
    firsts = {}
    for row in sorted(rows, key=lambda row: -scores[row]):
        firsts.setdefault(groups[row], row)
    assert best_of_each_group(scores, rows, groups, k).tolist() == list(firsts.values())[:k]
