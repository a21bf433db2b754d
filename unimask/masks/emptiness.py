"""Whether a mask is empty by its own logic, as `A - M_g1` is, or only on the graph at hand."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.sparse import csr_array

from unimask.masks import sparse
from unimask.masks.algebra import Algebra
from unimask.masks.attributed import AttributedGraph
from unimask.masks.builder import Builder
from unimask.masks.nodesets import NodeSet
from unimask.masks.topology import Topology

_CHAIN = 150  # nodes: longer than any power reaches
_CROWD = 100
_GROUPS = 12


class _Overlapping(NodeSet):
    """Stands in for any node set: some nodes have no supernode, and some have several."""

    name: str

    def members(self, graph: AttributedGraph) -> csr_array:
        random = np.random.default_rng(list(self.name.encode()))
        return sparse.pattern(random.random((_GROUPS, graph.nodes)) < 1 / _GROUPS)


def always_empty(algebra: Algebra, kinds: Sequence[str]) -> bool:
    """Whether the last kind has no entry of its own on a graph that has some of everything.

    Nothing is known of a plug-in's function, so a mask that has one counts as filled.
    """
    if not all(function.built_in() for kind in kinds for function in algebra.term(kind).functions):
        return False
    if any(name in algebra.pair_terms for name in algebra.sets(*kinds)):
        return False
    sets = {name: _Overlapping(name=name) for name in algebra.nodes}
    builder = Builder(Algebra(sets, algebra.masks), _varied_graph())
    *earlier, last = map(builder.mask, kinds)
    for taken in earlier:
        last = last - taken
    return not last.nnz


def _varied_graph() -> AttributedGraph:
    """A chain, a crowd with loops and edges both ways, and a node alone."""
    random = np.random.default_rng(0)
    chain = np.stack([np.arange(_CHAIN - 1), np.arange(1, _CHAIN)])
    crowd = _CHAIN + random.integers(_CROWD, size=(2, 10 * _CROWD))
    nodes = _CHAIN + _CROWD + 1
    x = torch.from_numpy(random.standard_normal((nodes, 4), dtype=np.float32))
    return AttributedGraph(Topology.of_one_graph(np.hstack([chain, crowd]), nodes), x)
