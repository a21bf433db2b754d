"""All that a network needs to know of a graph but its features: node sets, masks, and the plans that follow."""

from collections.abc import Callable, Hashable, Mapping
from weakref import WeakKeyDictionary

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from unimask.engine.rows import Rows, Selection
from unimask.engine.transforms import lasting
from unimask.masks import REAL, Builder, Mask
from unimask.masks.tiles import Pair
from unimask.masks.topology import Cache, T, graph_of_rows, place_in_graph


class Structure:
    """The masks of one graph or batch, and the plans of every step that has run on them, for one device and type.

    It holds no weights and no features, so any number of networks can share it.
    """

    def __init__(
        self, builder: Builder, device: str | torch.device = "cpu", dtype: torch.dtype = torch.float32
    ) -> None:
        self.builder = builder
        self.topology = builder.graph.topology
        self.node_sets = builder.algebra.nodes
        self.device = torch.empty(0, device=device).device  # with its index
        self.dtype = dtype
        self._kept = Cache()
        self._by_rows: WeakKeyDictionary[Rows, Cache] = WeakKeyDictionary()  # a sampled mask's rows do not last

    @property
    def is_whole(self) -> bool:
        """False for a `Cut`."""
        return True

    def size(self, name: str) -> int:
        return self.builder.size(name)

    def ids(self, name: str) -> np.ndarray:
        """The number that each row of a set has in the whole graph."""
        return np.arange(self.size(name))

    def mask(self, expression: str, draw: int = 0) -> Mask:
        return self.builder.mask(expression, draw)

    def counts(self, expression: str) -> Mapping[Pair, csr_array]:
        return self.builder.counts(expression)

    def graph_of(self, name: str) -> np.ndarray:
        """The graph of each row of a set."""
        return graph_of_rows(self.builder.sizes(name))[self.ids(name)]

    def slots(self, name: str) -> Tensor:
        """The number that each row of a set has within its graph: which token or centroid it is a copy of."""
        return self.keep(("slots", name), lambda: self.index(place_in_graph(self.builder.sizes(name))[self.ids(name)]))

    def member_counts(self, name: str) -> np.ndarray:
        if name == REAL:
            return np.ones(self.size(name), np.int32)
        return np.diff(self.builder.members(name).indptr)[self.ids(name)]

    def pair_ends(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """For each row of a set of pairs, the node that reads and the one that is read, in the whole graph."""
        readers, read = self.builder.pair_ends(name)
        return (readers, read) if self.is_whole else (readers[self.ids(name)], read[self.ids(name)])

    def batch_of(self, rows: Rows) -> Tensor:
        """The graph of each row."""
        return self._keep_for(rows, "batch", lambda: self.index(rows.pick({s: self.graph_of(s) for s in rows.nodes})))

    def log_degrees(self, rows: Rows) -> Tensor:
        """[rows, 1]: log(1 + d), with d a real node's neighbours in the whole graph, or a supernode's members."""

        def build() -> Tensor:
            counts = {name: self.member_counts(name) for name in rows.nodes}
            counts[REAL] = np.diff(self.topology.adjacency.indptr)[self.ids(REAL)] - 1
            return self.tensor(np.log1p(rows.pick(counts)))[:, None]

        return self._keep_for(rows, "log degrees", build)

    def rows(self, sets: tuple[str, ...]) -> Rows:
        """All the rows of these sets. Plans are kept for each `Rows` object, so this one is too."""
        return self.keep(("rows", sets), lambda: Rows.whole({name: self.size(name) for name in sets}))

    def wanted(self, nodes: Tensor | None = None, sets: tuple[str, ...] = ()) -> Rows:
        """The real nodes in a Boolean mask (default: all), then whole sets. Reuse it, to reuse its plans."""
        whole = self.rows((REAL, *sets))
        return whole if nodes is None else Rows({**whole.nodes, REAL: np.flatnonzero(nodes.cpu().numpy())})

    def select(self, rows: Rows, among: Rows) -> Selection:
        return self.keep(("select", rows, among), lambda: rows.within(among, self.device))

    def tensor(self, numbers: np.ndarray) -> Tensor:
        return torch.tensor(numbers, dtype=self.dtype, device=self.device)

    def index(self, numbers: np.ndarray) -> Tensor:
        return torch.tensor(numbers, dtype=torch.int64, device=self.device)

    def keep(self, key: Hashable, build: Callable[[], T]) -> T:
        if key not in self._kept:
            with lasting():
                self._kept[key] = build()
        return self._kept[key]

    def _keep_for(self, rows: Rows, key: str, build: Callable[[], T]) -> T:
        with lasting():
            return self._by_rows.setdefault(rows, Cache()).remember(key, build)

    def share(self, key: Hashable, value: T) -> T:
        """The first value that was offered under this key."""
        return self._kept.setdefault(key, value)
