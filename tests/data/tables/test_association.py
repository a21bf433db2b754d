from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import spearmanr

from unimask.data.tables.association import Lookup, rank_correlation
from unimask.data.tables.values import canonical


@settings(derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=30))
def test_a_lookup_errs_where_a_value_is_not_its_groups_commonest(pairs):
    pairs = pairs * 2
    groups = [Counter(guess for key, guess in pairs if key == value) for value in {key for key, _ in pairs}]
    assert Lookup.of(*np.array(pairs).T).errors == sum(group.total() - max(group.values()) for group in groups)


def test_rank_correlation_is_spearmans_less_the_worst_row():
    random = np.random.default_rng(0)
    first = random.integers(20, size=100)
    second = random.integers(20, size=100)
    assert rank_correlation(first, second) == pytest.approx(abs(spearmanr(first, second).statistic))
    assert rank_correlation(first, np.append(-first[:-1], 99)) == pytest.approx(1)


@settings(derandomize=True)
@given(st.integers(-(10**25), 10**25))
def test_equal_numbers_have_one_spelling_and_keep_every_digit(number):
    assert {canonical(f"{number}{ending}") for ending in ("", ".0", ".000", "e+00")} == {str(number)}
