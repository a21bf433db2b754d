"""Theorem 3.1 of Xing et al. (2025) under uniform attention. Classes are Gaussians around orthonormal means."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr

from unimask.masks import sparse

QUIETEST, LOUDEST = 0.1, 100.0
_FEATURE_CELLS = 20_000_000  # the most that are looked at to measure the noise
_STEPS = np.linspace(-6, 6, 41)  # the trapezoid rule converges exponentially under a Gaussian


def moments(counts: np.ndarray, noise: float | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The new state of nodes that read `counts` [nodes, classes]: its mean along each class's mean, and its variance.

    With k r_c = counts and a_c = 1 / k, they are k r_c a_c and the sum of k r_c a_c^2 noise_c^2.
    """
    k = counts.sum(1, keepdims=True).clip(1)
    return counts / k, (counts * np.square(noise) / k**2).sum(1)


def chance(counts: np.ndarray, own: np.ndarray, noise: float) -> np.ndarray:
    """How likely each new state is to lie nearest to the mean of the class `own`. Reading nothing is a blind guess."""
    mean, variance = moments(counts, noise)
    at = np.arange(len(own)), own
    # Given the noise z along its own class, the node is right if each other class's noise is below z plus its lead.
    lead = (mean[at][:, None] - mean) / np.sqrt(np.where(variance > 0, variance, 1))[:, None]
    lead[at] = np.inf
    weights = np.exp(-(_STEPS**2) / 2)
    return weights @ np.stack([ndtr(lead + z).prod(1) for z in _STEPS]) / weights.sum()


def noise_of(x: np.ndarray, labels: np.ndarray, classes: int) -> float:
    """The noise at which a node that reads only itself is right as often as the features alone let it be."""
    recall, alone = nearest_mean_recall(x, labels, classes), np.eye(1, classes)

    def surplus(noise: float) -> float:
        return float(chance(alone, np.zeros(1, int), noise)[0]) - recall

    if surplus(QUIETEST) <= 0:
        return QUIETEST
    return LOUDEST if surplus(LOUDEST) >= 0 else brentq(surplus, QUIETEST, LOUDEST)


def nearest_mean_recall(x: np.ndarray, labels: np.ndarray, classes: int) -> float:
    """The mean recall, over classes, of giving each labelled node the nearest class mean of the other nodes."""
    known = np.flatnonzero(labels >= 0)
    known = np.random.default_rng(0).permutation(known)[: max(1000, _FEATURE_CELLS // max(x.shape[1], classes))]
    x, y = x[known].astype(np.float64), labels[known]
    sizes = np.bincount(y, minlength=classes)
    means = sparse.indicator(y, classes).T @ x / sizes.clip(1)[:, None]
    distance = np.where(sizes > 0, np.square(x).sum(1)[:, None] - 2 * x @ means.T + np.square(means).sum(1), np.inf)
    at, size = (np.arange(len(y)), y), sizes[y]
    # Leaving a node out moves its class's mean away from it by this factor.
    distance[at] = np.where(size > 1, distance[at] * (size / (size - 1).clip(1)) ** 2, np.inf)
    return float((np.bincount(y, distance.argmin(1) == y, classes)[sizes > 0] / sizes[sizes > 0]).mean())


def best_shares(chances: np.ndarray) -> np.ndarray:
    """From [masks, nodes], the share of nodes for which each mask is best. Masks that tie share the node."""
    best = chances >= chances.max(0) - 1e-9
    return (best / best.sum(0)).mean(1)
