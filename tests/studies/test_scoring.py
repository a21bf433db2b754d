import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tests.studies.tiny import ONE, graph, numbers
from unimask.studies import formats
from unimask.studies.cells import Outcome
from unimask.studies.entries import entries
from unimask.studies.scoring import mean_ranks, paired, scored
from unimask.studies.tables import tables


@given(st.lists(st.lists(st.sampled_from([0.1, 0.5, 0.9]), min_size=3, max_size=3), min_size=1, max_size=5))
def test_ranks_are_scipys(scores):
    assert mean_ranks(scores) == pytest.approx(stats.rankdata(-np.array(scores), axis=0).mean(1))


@given(st.integers(0, 99), st.integers(2, 12))
def test_the_interval_is_that_of_the_paired_t_test(seed, count):
    ours, theirs = np.random.default_rng(seed).random((2, count)).tolist()
    found = paired(ours, theirs)
    assert (found["low"], found["high"]) == pytest.approx(stats.ttest_rel(ours, theirs).confidence_interval())


def outcome(test):
    run = {"val": 0.5, "test": test, "split": "halves", "metrics": {}, "baselines": {}, "parameters": 1}
    run |= {"seed": 0, "best_epoch": 1, "epochs": 1, "epoch_seconds": 0.01}
    return Outcome(result={"device": "cpu", "runs": [run]}, curves=[(1, 1, 1, 0.5, 0.1, 0.01)])


def results(*scores, second=None):
    models = [{**ONE, "name": name} for name in "abc"]
    rows = entries(models, [graph(name="first"), second or graph(name="second")])
    outcomes = {entry: dict(enumerate(map(outcome, tests))) for entry, tests in zip(rows, scores, strict=True)}
    return [row | {"trials": 0} for row in scored(outcomes)]


def test_pairing_tells_a_small_steady_loss_from_a_tie():
    best, steady, noisy = [0.6, 0.7, 0.8], [0.59, 0.689, 0.791], [0.7, 0.5, 0.75]
    rows = results(best, steady, noisy, noisy, steady, best)
    assert [row["verdict"] for row in rows] == ["best", "worse", "tie", "tie", "worse", "best"]
    assert [row["mean_rank"] for row in rows[:3]] == pytest.approx([11 / 6, 7 / 3, 11 / 6])
    first, _, overview = tables(rows)
    assert [row[4][:6] for row in first.rows] == ["best", "-1.00 ", "tie: -"]
    assert overview.rows[0] == ["a", "70.00 ± 10.00", "65.00 ± 13.23", "1.83"]


def test_one_seed_or_an_undefined_score_decides_nothing():
    rows = results([0.9], [0.1], [0.5], [None], [None], [None])
    assert [row["verdict"] for row in rows] == ["best", None, None, None, None, None]
    assert "One seed" in tables(rows)[0].notes[0]


def test_with_an_error_the_lowest_is_best_in_the_labels_own_units():
    shares = [0.6, 0.7, 0.8]
    best, steady, noisy = [1200.0, 1500.0, 1800.0], [2201.0, 2500.0, 2799.0], [1100.0, 1900.0, 1800.0]
    rows = results(shares, shares, shares, steady, best, noisy, second=numbers(name="second"))
    assert [row["verdict"] for row in rows[3:]] == ["worse", "best", "tie"]
    assert [row["rank"] for row in rows[3:]] == pytest.approx([3, 1.5, 1.5])
    _, second, overview = tables(rows)
    assert second.rows[0][2:5] == ["2,500 ± 299.0", "3.00", "+1,000 (+997.5, +1,002)"]
    assert overview.rows[1] == ["b", "70.00 ± 10.00", "1,500 ± 300.0", "1.75"]
    assert "tie: +100.0 ($-$557.2, +757.2)" in formats.latex([second])
