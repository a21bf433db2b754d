"""A scene cut to some of its nodes, for one training step on a graph that is too large for one."""

from collections.abc import Mapping

import numpy as np
from scipy.sparse import csr_array
from torch import Tensor

from unimask.engine.rows import Rows
from unimask.masks import REAL, Mask
from unimask.masks.mask import Pair
from unimask.nn.options import Reads
from unimask.nn.scene import Scene


class Cut(Scene):
    """These real nodes, the supernodes that they belong to, and those that all cuts share.

    Masks are built on the whole graph and then cut, and each row starts from the features that it has there.
    """

    def __init__(self, whole: Scene, real: np.ndarray, draw: int = 1) -> None:
        """`real` ascends. `draw` stands in for a pass's own, so that many cuts can share one sample of a mask."""
        vars(self).update(vars(whole), chunk_rows=None, _kept={})
        self.whole, self._draw = whole, draw
        self.nodes = {name: real if name == REAL else _supernodes(whole, name, real) for name in whole.used_sets}
        self.everyone = self.wanted()

    def size(self, name: str) -> int:
        return len(self.nodes[name])

    def ids(self, name: str) -> np.ndarray:
        return self.nodes[name]

    def mask(self, expression: str, draw: int = 0) -> Mask:
        whole = self.whole.mask(expression, draw and self._draw)
        return whole.take({name: nodes for name, nodes in self.nodes.items() if name in whole.sizes})

    def counts(self, expression: str) -> Mapping[Pair, csr_array]:
        rows = self.nodes.get
        blocks = self.whole.counts(expression).items()
        return {(u, v): block[rows(u, slice(None))][:, rows(v, slice(None))] for (u, v), block in blocks}

    def edge_features(self, readers: np.ndarray, read: np.ndarray) -> np.ndarray:
        return self.whole.edge_features(readers, read)

    def inputs(self, sets: tuple[str, ...], reads: Reads = "both") -> Tensor:
        return self.whole.inputs_of(Rows({name: self.nodes[name] for name in sets}), reads)


def _supernodes(whole: Scene, name: str, real: np.ndarray) -> np.ndarray:
    """Sets built from labels are shared, and so is any supernode without members, such as a token or a centroid."""
    if whole.node_sets[name].reads_labels:
        return whole.ids(name)
    members = whole.builder.members(name)
    belongs, shared = whole.keep(
        ("belongs", name), lambda: (members.T.tocsr(), np.flatnonzero(np.diff(members.indptr) == 0))
    )
    return np.union1d(belongs[real].indices, shared)
