"""Pairs of nodes that are no known edge."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from unimask.errors import InputError

CROWDED = 8  # pairs for each known edge, under which listing the free ones costs less than guessing


def pair_keys(pairs: np.ndarray, nodes: int, is_ordered: bool) -> np.ndarray:
    """One number for each of [pairs, 2]. Unless the ends are ordered, a pair and its reverse have the same."""
    first, second = pairs.T if is_ordered else (pairs.min(axis=1), pairs.max(axis=1))
    return first.astype(np.int64) * nodes + second


@dataclass(frozen=True, eq=False)
class FreePairs:
    """The pairs of a source and another node among the targets, less the known ones."""

    sources: np.ndarray
    targets: np.ndarray
    known: np.ndarray
    """Ascending `pair_keys`, closed by one that no pair has, for searches that pass the end."""
    nodes: int
    is_ordered: bool

    def among(self, nodes: np.ndarray) -> Self:
        return replace(self, sources=np.intersect1d(self.sources, nodes), targets=np.intersect1d(self.targets, nodes))

    def holds(self, pairs: np.ndarray) -> np.ndarray:
        """[pairs], Boolean: which of these pairs of a source and a target are free."""
        keys = pair_keys(pairs, self.nodes, self.is_ordered)
        return (self.known[self.known.searchsorted(keys)] != keys) & (pairs[:, 0] != pairs[:, 1])

    @property
    def is_empty(self) -> bool:
        return self._listed is not None and not len(self._listed)

    def required(self, place: str) -> Self:
        if self.is_empty:
            raise InputError(
                f"{place}: every pair of nodes that could be linked is, so there is no link to predict. "
                "List only the pairs that are linked."
            )
        return self

    def draw(self, count: int, random: np.random.Generator) -> np.ndarray:
        """[count, 2], each uniform and independent of the others. Empty if no pair is free."""
        if self._listed is not None:
            return self._listed if self.is_empty else random.choice(self._listed, count)
        pairs = np.empty((count, 2), np.int64)
        pending = np.arange(count)
        while len(pending):
            pairs[pending, 0] = random.choice(self.sources, len(pending))
            pairs[pending, 1] = random.choice(self.targets, len(pending))
            pending = pending[~self.holds(pairs[pending])]
        return pairs

    @cached_property
    def _listed(self) -> np.ndarray | None:
        if len(self.sources) * len(self.targets) > CROWDED * len(self.known):
            return None
        pairs = every_pair(self.sources, self.targets)
        return pairs[self.holds(pairs)]


def every_pair(sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """[sources x targets, 2]."""
    return np.column_stack([np.repeat(sources, len(targets)), np.tile(targets, len(sources))])
