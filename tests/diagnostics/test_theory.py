import numpy as np
import pytest

from unimask.diagnostics import theory

DRAWS = 40_000


def simulated(counts, noise):
    """Uniform attention over Gaussians around orthonormal means, in the coordinates of those means."""
    random, classes = np.random.default_rng(0), np.repeat(np.arange(len(counts)), counts)
    spread = np.broadcast_to(noise, len(counts))[classes, None]
    return (np.eye(len(counts))[classes] + spread * random.normal(size=(DRAWS, len(classes), len(counts)))).mean(1)


def test_mean_and_variance_match_a_simulation():
    counts, noise = np.array([5, 2, 0, 1]), np.array([0.5, 2.0, 3.0, 1.0])
    (mean,), (variance,) = theory.moments(counts[None], noise)
    states = simulated(counts, noise)
    np.testing.assert_allclose(states.mean(0), mean, atol=0.01)
    np.testing.assert_allclose(states.var(0), variance, rtol=0.03)


@pytest.mark.parametrize("counts", [[1, 0], [5, 2, 0, 1], [1, 3, 3], [2] + [0] * 29])
def test_the_chance_matches_a_simulation(counts):
    (chance,) = theory.chance(np.array([counts], float), np.zeros(1, int), 1.2)
    assert chance == pytest.approx((simulated(counts, 1.2).argmax(1) == 0).mean(), abs=0.008)


def test_the_chance_rises_with_the_field_and_with_consistency():
    blind, few, more, purer = theory.chance(np.array([[0, 0, 0], [2, 1, 1], [8, 4, 4], [12, 2, 2.0]]), [0] * 4, 1.0)
    assert blind == pytest.approx(1 / 3) and blind < few < more < purer


@pytest.mark.parametrize("noise", [0.4, 1.5])
def test_the_noise_of_gaussian_features_is_recovered(noise):
    labels = np.arange(20_000) % 4
    x = 7 * (np.eye(6)[labels] + noise * np.random.default_rng(0).normal(size=(len(labels), 6)))
    assert theory.noise_of(x, labels, 4) == pytest.approx(noise, rel=0.08)


def test_a_node_is_left_out_of_its_own_class_mean():
    x, labels = np.random.default_rng(0).normal(size=(30, 50)), np.arange(30) % 3
    means = [[x[(labels == c) & (np.arange(30) != u)].mean(0) for c in range(3)] for u in range(30)]
    right = np.linalg.norm(x[:, None] - np.array(means), axis=2).argmin(1) == labels
    assert theory.nearest_mean_recall(x, labels, 3) == pytest.approx(right.mean())


def test_ties_share_a_node():
    assert theory.best_shares(np.array([[0.9, 0.5], [0.1, 0.5]])).tolist() == [0.75, 0.25]
