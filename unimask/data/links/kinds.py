"""Two kinds of node, such as users and items, where every edge joins one of each."""

from typing import NamedTuple

import numpy as np

from unimask.data.graph import Graph
from unimask.errors import InputError


class Kinds(NamedTuple):
    """The nodes that links start from, and those that they end at."""

    sources: np.ndarray
    targets: np.ndarray
    reason: str

    @property
    def note(self) -> str:
        return f"from {len(self.sources):,} nodes of one kind to {len(self.targets):,} of another, as {self.reason}"

    def oriented(self, pairs: np.ndarray) -> np.ndarray:
        """[..., 2], each with its source first."""
        is_reversed = np.isin(pairs[..., :1], self.targets) & np.isin(pairs[..., 1:], self.sources)
        return np.where(is_reversed, pairs[..., ::-1], pairs)


def find_kinds(graph: Graph, wanted: bool | None) -> Kinds | None:
    """`wanted` is `data.two_kinds`."""
    if wanted is False or not graph.edge_index.numel():
        return None
    kinds = _by_column(graph) or _by_ends(graph)
    if wanted and kinds is None:
        node = np.intersect1d(*graph.edge_index.numpy())[0]
        raise InputError(
            f"data.two_kinds: in {graph.name}, the node {graph.ids[node][:80]!r} is both a source and a target. List "
            "each edge from the first kind to the second, or give the nodes a column that says their kind."
        )
    return kinds


def _by_column(graph: Graph) -> Kinds | None:
    """A column knows the kind of a node that has no edge yet, and of edges that are listed either way round."""
    sources, targets = graph.edge_index.numpy()
    for name, values in graph.columns.items():
        is_first = values == values[sources[0]]
        is_second = values == values[targets[0]]
        joins_both = (is_first[sources] & is_second[targets]) | (is_second[sources] & is_first[targets])
        if joins_both.all() and not (is_first & is_second).any():
            if 2 * is_first[sources].sum() < len(sources):
                is_first, is_second = is_second, is_first
            return Kinds(np.flatnonzero(is_first), np.flatnonzero(is_second), f"'{name}' says")
    return None


def _by_ends(graph: Graph) -> Kinds | None:
    sources, targets = map(np.unique, graph.edge_index.numpy())
    if np.isin(sources, targets).any():
        return None
    reason = "no node is both a source and a target. If they are one kind, set data.two_kinds=false"
    if unknown := graph.nodes - len(sources) - len(targets):
        reason += f". {unknown:,} nodes have no edge and so no kind, unless a column of the nodes gives it"
    return Kinds(sources, targets, reason)
