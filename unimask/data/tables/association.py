"""How well one array predicts another."""

from dataclasses import dataclass

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Lookup:
    """How well a table from each value of `given` to its commonest value of `guessed` does, where values repeat."""

    errors: int
    blind_errors: float
    """The errors to expect from always guessing the commonest value."""
    bits: float
    """What the right guesses amount to: chance would match them once in 2 ** bits."""

    @classmethod
    def of(cls, given: np.ndarray, guessed: np.ndarray) -> "Lookup":
        """Both arrays hold codes from 0."""
        repeated = np.bincount(given)[given] > 1  # a value that is seen once would predict anything
        if repeated.sum() < max(2, 0.8 * len(given)):
            return cls(errors=len(given), blind_errors=0, bits=0)
        given = given[repeated]
        guessed = guessed[repeated]
        pairs, _ = pd.factorize(given * (guessed.max() + 1) + guessed)
        commonest = np.zeros(given.max() + 1, np.int64)
        np.maximum.at(commonest, given, np.bincount(pairs)[pairs])
        tested = len(given) - np.count_nonzero(commonest)
        counts = np.bincount(guessed)
        shares = counts[counts > 0] / len(guessed)
        entropy = -(shares * np.log2(shares)).sum()
        return cls(len(given) - int(commonest.sum()), float(tested * (1 - shares.max())), float(tested * entropy))

    def is_certain(self, tolerance: float) -> bool:
        """Whether it makes at most one error, or this share of the blind ones, on too many rows for that to be luck."""
        if not self.errors:
            return self.bits >= 20
        return self.errors <= max(1, tolerance * self.blind_errors) and self.blind_errors >= 4 and self.bits >= 28


def is_function(given: np.ndarray, guessed: np.ndarray) -> bool:
    """Whether each code in `given` always has the same code in `guessed`."""
    return len(pd.unique(given * (guessed.max() + 1) + guessed)) == len(pd.unique(given))


def rank_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Spearman's correlation without its sign, and without the hundredth of the rows that agree least."""
    ranks = _standard_ranks(first, second)
    sign = np.sign(ranks[0] @ ranks[1])
    if abs(ranks[0] @ ranks[1]) < 0.5:
        return float(abs(ranks[0] @ ranks[1]))
    kept = np.argsort(np.abs(ranks[0] - sign * ranks[1]))[: -max(1, len(first) // 100)]
    ranks = _standard_ranks(first[kept], second[kept])
    return float(abs(ranks[0] @ ranks[1]))


def _standard_ranks(*arrays: np.ndarray) -> list[np.ndarray]:
    """The ranks in each array, centred and of length 1. All zeros where nearly all are equal."""
    standard = []
    for array in arrays:
        _, codes, counts = np.unique(array, return_inverse=True, return_counts=True)
        ranks = (np.cumsum(counts) - counts / 2)[codes] - len(array) / 2
        varies = len(array) - counts.max() >= min(5, len(array) // 2) > 0
        standard.append(ranks / np.linalg.norm(ranks) if varies else np.zeros(len(array)))
    return standard


def spread_within(numbers: np.ndarray, classes: np.ndarray) -> float:
    """The share of the numbers' variance that their classes leave unexplained."""
    counts = np.bincount(classes)
    if not np.ptp(numbers) or 2 * np.count_nonzero(counts) > len(numbers):
        return 1.0
    means = np.bincount(classes, numbers) / counts.clip(1)
    return float(np.mean((numbers - means[classes]) ** 2) / numbers.var())


def separates(numbers: np.ndarray, classes: np.ndarray) -> bool:
    """Whether a range for each class tells nearly all classes apart."""
    _, codes = np.unique(numbers, return_inverse=True)
    if 2 * codes.max() < len(numbers):
        return False
    changes = np.count_nonzero(np.diff(classes[np.argsort(codes)]))
    return bool(
        changes <= len(np.unique(classes)) + 1 and len(numbers) - np.bincount(classes).max() >= 10 * changes > 0
    )
