"""A copy of each node for each supernode that it belongs to, so that a network can run inside overlapping patches."""

from collections.abc import Hashable, Mapping
from typing import Self

import numpy as np
from pydantic import PrivateAttr
from scipy.sparse import csr_array

from unimask.errors import InputError, suggest
from unimask.masks import sparse
from unimask.masks.attributed import AttributedGraph
from unimask.masks.dependencies import FromEdges
from unimask.masks.functions import MaskFunction, Scope, SetName
from unimask.masks.nodesets import Metis, NodeSet, Rings, membership
from unimask.masks.tiles import Pair, Tile
from unimask.masks.topology import graph_of_rows


class Copies(FromEdges, NodeSet, by="copies"):
    """One supernode per member of each supernode of another set, in that set's order. Its member is that node."""

    of: str = "cluster"
    """A set of `metis` parts or of `rings`."""

    _original: NodeSet = PrivateAttr()

    def among(self, sets: Mapping[str, NodeSet]) -> Self:
        suitable = [name for name, nodes in sets.items() if type(nodes) in (Metis, Rings)]
        if self.of not in suitable:
            raise InputError(f"copies: '{self.of}' is no set of metis parts or rings. {suggest(self.of, suitable)}")
        copies = self.model_copy()
        copies._original = sets[self.of]
        return copies

    @property
    def identity(self) -> Hashable:
        return super().identity, self._original.identity

    def sizes(self, graph: AttributedGraph) -> np.ndarray:
        topology = graph.topology
        return np.bincount(topology.batch[self._nodes(graph)], minlength=topology.graphs)

    def members(self, graph: AttributedGraph) -> csr_array:
        return sparse.indicator(self._nodes(graph), graph.nodes)

    def _nodes(self, graph: AttributedGraph) -> np.ndarray:
        return membership(self._original, graph).indices


class Inside(FromEdges, MaskFunction, by="inside"):
    """Each supernode of a `copies` set reads the supernode that it was made for."""

    copies: SetName
    of: SetName

    def pairs(self) -> list[Pair]:
        return [(self.copies, self.of)]

    def build(self, scope: Scope) -> Tile:
        members = scope.members(self.of)
        if not np.array_equal(members.indices, scope.members(self.copies).indices):
            raise InputError(f"inside({self.copies}, {self.of}): declare {self.copies}: {{by: copies, of: {self.of}}}.")
        return Tile.of(sparse.indicator(graph_of_rows(np.diff(members.indptr)), members.shape[0]))
