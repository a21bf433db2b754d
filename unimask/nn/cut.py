"""A structure cut to some of its nodes, for one training step on a graph that is too large for one."""

from collections.abc import Mapping

import numpy as np
from scipy.sparse import csr_array

from unimask.masks import REAL, Mask
from unimask.masks.tiles import Pair
from unimask.nn.structure import Structure


class Cut(Structure):
    """Some real nodes, the supernodes that they belong to, and those that all cuts share.

    Masks are built on the whole graph and then cut, and each row starts from the features that it has there.
    """

    def __init__(self, whole: Structure, real: np.ndarray, draw: int = 1) -> None:
        """`real` ascends. `draw` stands in for a pass's own, so that many cuts can share one sample of a mask."""
        super().__init__(whole.builder, whole.device, whole.dtype)
        self._whole = whole
        self._real = real
        self._draw = draw

    @property
    def is_whole(self) -> bool:
        return False

    def size(self, name: str) -> int:
        return len(self.ids(name))

    def ids(self, name: str) -> np.ndarray:
        return self._real if name == REAL else self.keep(("ids", name), lambda: self._supernodes(name))

    def mask(self, expression: str, draw: int = 0) -> Mask:
        whole = self._whole.mask(expression, self._draw if draw else 0)
        return whole.take({name: self.ids(name) for name in whole.used_sizes})

    def counts(self, expression: str) -> Mapping[Pair, csr_array]:
        blocks = self._whole.counts(expression)
        return {(u, v): block[self.ids(u)][:, self.ids(v)] for (u, v), block in blocks.items()}

    def _supernodes(self, name: str) -> np.ndarray:
        """Sets built from labels are shared, and so is any supernode without members, such as a token."""
        if self.node_sets[name].reads_labels:
            return self._whole.ids(name)
        members = self.builder.members(name)
        belongs = self._whole.keep(("belongs", name), lambda: members.T.tocsr())
        shared = self._whole.keep(("memberless", name), lambda: np.flatnonzero(np.diff(members.indptr) == 0))
        return np.union1d(belongs[self._real].indices, shared)
