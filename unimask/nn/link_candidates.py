"""Candidate links on a structure, and the nodes that both ends of each one read."""

from collections.abc import Iterator
from functools import cached_property, partial

import numpy as np
from scipy.sparse import csr_array
from torch import Tensor

from unimask.engine.patterns import Listed
from unimask.engine.rows import Rows
from unimask.masks import REAL, sparse
from unimask.masks.topology import place_in_graph
from unimask.nn.structure import Structure

LINKS = "link"
"""What rows are called that each stand for a candidate."""


class Candidates(Structure):
    """Pairs of nodes to score, on the structure of a graph or of a cut."""

    def __init__(self, of_nodes: Structure, pairs: np.ndarray) -> None:
        """`pairs` is [candidates, 2], as rows of the real nodes in `of_nodes`."""
        super().__init__(of_nodes.builder, of_nodes.device, of_nodes.dtype)
        self.of_nodes = of_nodes
        self.pairs = pairs

    def wanted(self, nodes: Tensor | None = None, sets: tuple[str, ...] = ()) -> Rows:
        """Every candidate."""
        return Rows.whole({LINKS: len(self.pairs)})

    def read_by_both(self, source_mask: str, target_mask: str) -> Listed:
        """[candidates, real nodes]: those that the source reads in one mask, and the target in the other."""

        def build() -> Listed:
            return Listed(self._listed(source_mask).overlap(self._listed(target_mask), self.pairs), self.device)

        return self.keep((source_mask, target_mask), build)

    @cached_property
    def degrees(self) -> np.ndarray:
        """[real nodes]: their neighbours in the whole graph."""
        return self.of_nodes.keep(
            "degrees", lambda: sparse.row_counts(self.topology.adjacency)[self.of_nodes.ids(REAL)] - 1
        )

    def pieces(self, size: int) -> Iterator["Candidates"]:
        """The same candidates in order, so many at a time."""
        for start in range(0, max(len(self.pairs), 1), size):
            yield self.keep((start, size), partial(Candidates, self.of_nodes, self.pairs[start : start + size]))

    def _listed(self, expression: str) -> "Neighbourhoods":
        def build() -> Neighbourhoods:
            tile = self.of_nodes.mask(expression).tiles[REAL, REAL]
            sparse.check_size(tile.nnz)
            return Neighbourhoods(tile.to_csr())

        return self.of_nodes.keep(("listed", expression), build)


class Neighbourhoods:
    """The nodes that each node reads, in a form in which any entry is found quickly."""

    def __init__(self, matrix: csr_array) -> None:
        self.matrix = matrix
        self.nodes = matrix.shape[1]
        self.sizes = np.diff(matrix.indptr)
        keys = sparse.entry_rows(matrix).astype(np.int64) * self.nodes + matrix.indices
        self._keys = np.append(keys, self.nodes**2)  # closed by a key that no entry has

    def overlap(self, other: "Neighbourhoods", pairs: np.ndarray) -> csr_array:
        """[pairs, nodes]: for each pair (u, v), the nodes that u reads here and v reads in the other.

        It walks the smaller of the two, so that a hub costs no more than the node that it is paired with.
        """
        is_smaller = self.sizes[pairs[:, 0]] <= other.sizes[pairs[:, 1]]
        by_source = self._also_in(other, pairs, np.flatnonzero(is_smaller))
        by_target = other._also_in(self, pairs[:, ::-1], np.flatnonzero(~is_smaller))
        rows, columns = np.hstack([by_source, by_target])
        return sparse.from_pairs(rows, columns, (len(pairs), self.nodes))

    def _also_in(self, other: "Neighbourhoods", pairs: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """[2, entries] of `overlap`, for the chosen pairs."""
        own = pairs[chosen, 0]
        sizes = self.sizes[own]
        rows = np.repeat(chosen, sizes)
        columns = self.matrix.indices[np.repeat(self.matrix.indptr[own], sizes) + place_in_graph(sizes)]
        keys = pairs[rows, 1] * self.nodes + columns
        is_shared = other._keys[other._keys.searchsorted(keys)] == keys
        return np.stack([rows[is_shared], columns[is_shared]])


def overlap_counts(shared: csr_array, degrees: np.ndarray) -> np.ndarray:
    """[pairs, 3]: how many nodes each pair shares, and their sums of 1 / log(degree) and of 1 / degree.

    For common neighbours, the second is the Adamic-Adar index and the third is resource allocation.
    """
    degree = np.maximum(degrees[shared.indices], 2)
    rows = sparse.entry_rows(shared)
    weights = [None, 1 / np.log(degree), 1 / degree]
    return np.column_stack([np.bincount(rows, weight, shared.shape[0]) for weight in weights]).astype(float)
