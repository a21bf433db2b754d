"""The real nodes that each real node reads, directly or through supernodes. No block is listed."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from unimask.masks import REAL, Mask, Tile, TooLarge, sparse
from unimask.masks.mask import multiply, unite

MOST_LISTED = 50_000_000  # where overlapping supernodes would list more members than this, a sample of nodes serves


@dataclass(frozen=True, eq=False)
class Reach:
    """What some real nodes read. The methods give a value for each of those `rows`."""

    tile: Tile
    """[`rows`, real nodes]."""
    rows: np.ndarray
    """All real nodes, or a seeded sample of them."""

    @classmethod
    def of(cls, mask: Mask, members: Callable[[str], csr_array]) -> "Reach":
        nodes = mask.sizes[REAL]
        stand_for = {(read, REAL): Tile.of(members(read)) for reader, read in mask.tiles if reader == REAL != read}
        rows = np.arange(nodes)
        while True:
            read = {pair: tile.take(rows, slice(None)) for pair, tile in mask.tiles.items() if pair[0] == REAL}
            try:
                with sparse.limited_to(max(MOST_LISTED, 2 * nodes)):
                    tile = unite(read, multiply(read, stand_for)).get((REAL, REAL))
                return cls(tile or Tile.of(sparse.empty((nodes, nodes))), rows)
            except TooLarge as refusal:
                if len(rows) == 1:
                    raise
                count = max(1, len(rows) * min(MOST_LISTED, refusal.entries) // (2 * refusal.entries))
                rows = np.sort(np.random.default_rng(0).choice(rows, count, replace=False))

    @property
    def nodes(self) -> int:
        return self.tile.shape[1]

    @cached_property
    def reads_itself(self) -> np.ndarray:
        return sparse.row_counts(self.tile.select(sparse.indicator(self.rows, self.nodes)))

    def ratio(self, part: np.ndarray, whole: np.ndarray) -> np.ndarray:
        """[real nodes], from two values for each row. NaN for other nodes, and where the whole is nothing."""
        defined = whole > 0
        ratios = np.full(self.nodes, np.nan)
        ratios[self.rows[defined]] = part[defined] / whole[defined]
        return ratios

    def sum_of_others(self, values: np.ndarray) -> np.ndarray:
        """The sum of a value for each real node, over the nodes that a row reads besides itself."""
        values = values.astype(np.float64)
        sums = self.tile.listed @ values - self.tile.holes @ values
        if groups := self.tile.groups:
            inside = groups.col >= 0
            by_group = np.bincount(groups.col[inside], values[inside], groups.count)
            sums += np.append(by_group, 0)[groups.row]
        return sums - self.reads_itself * values[self.rows]

    def others_alike(self, keys: np.ndarray) -> np.ndarray:
        """How many of the other nodes that a row reads have its own key. A row whose key is -1 gets no true answer."""
        own = keys[self.rows]

        def among(entries: csr_array) -> np.ndarray:
            same = np.repeat(own, np.diff(entries.indptr)) == keys[entries.indices]
            return np.diff(sparse.offsets(same)[entries.indptr])

        counts = among(self.tile.listed) - among(self.tile.holes)
        if groups := self.tile.groups:
            by_key = sparse.path_counts(groups.right(), sparse.indicator(keys, max(1, keys.max() + 1)))
            inside = np.flatnonzero((groups.row >= 0) & (own >= 0))
            counts[inside] += sparse.values_at(by_key, groups.row[inside], own[inside])
        return counts - self.reads_itself

    def class_counts(self, nodes: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
        """[nodes, classes]: how many nodes of each class some labelled `rows` read, themselves included.

        The unlabelled ones are taken to be like the labelled others, or like the whole graph if there are none.
        """
        at = self.rows.searchsorted(nodes)
        one_hot = sparse.indicator(labels, classes).astype(np.float64)
        tile = self.tile.take(at, slice(None))
        itself = self.reads_itself[at, None]
        counts = (tile.listed @ one_hot - tile.holes @ one_hot).toarray()
        if tile.groups:
            counts += (tile.groups.left() @ (tile.groups.right() @ one_hot)).toarray()
        own = itself * one_hot[nodes].toarray()
        others = np.where((counts - own).any(1, keepdims=True), counts - own, one_hot.sum(0))
        return own + others / others.sum(1, keepdims=True) * (tile.row_counts()[:, None] - itself)
