"""All that ties a model to one graph and one split. The weights know nothing of either."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from unimask.data.graph import UNLABELLED, Graph
from unimask.engine.linear import SPARSE_BELOW, SparseRows, States
from unimask.engine.rows import Rows, Selection
from unimask.masks import REAL, Builder, Label, Mask
from unimask.masks.mask import Pair
from unimask.masks.nodesets import mean_over
from unimask.nn.architecture import Architecture
from unimask.nn.chunks import MOST_CHUNKS, split
from unimask.nn.options import Reads

Wanted = Rows
Kept = TypeVar("Kept")


class Scene:
    """It sees the labels of the `train` nodes only. Without them, `replay` holds the label supernodes' states.

    With `chunk_rows`, an evaluation without gradients takes each step in chunks of that many rows, or of more where
    they would be over `MOST_CHUNKS`.
    """

    def __init__(
        self,
        architecture: Architecture,
        graph: Graph,
        train: Tensor | None,
        seed: int = 0,
        device: str | torch.device = "cpu",
        replay: Mapping[str, Tensor] | None = None,
        chunk_rows: int | None = None,
    ) -> None:
        self.architecture, self.graph, self.replay = architecture, graph, replay
        self.towers, self.builder = architecture.towers(), Builder(architecture.algebra(), graph, train, seed)
        self.node_sets = self.builder.algebra.nodes
        self.device, self.dtype = torch.empty(0, device=device).device, torch.float32
        self.chunk_rows = None
        if chunk_rows and chunk_rows < graph.nodes:
            self.chunk_rows = max(chunk_rows, -(-graph.nodes // MOST_CHUNKS))
        self._kept: dict[Hashable, Any] = {}
        self.used_sets = tuple(dict.fromkeys(name for tower in self.towers.values() for name in tower.sets))
        first, *others = (tower.sets for tower in self.towers.values())
        # The node sets that have output rows.
        self.sets = tuple(
            name for name in first if all(name in sets for sets in others) and self.starts(name) != "centroid"
        )
        self.everyone = self.wanted()

    def features(self, reads: Reads = "both") -> int:
        """The number of columns in `inputs`."""
        own, encoded = self.graph.x.shape[1], self.architecture.encodings.width
        return {"features": own, "encodings": encoded, "both": own + encoded}[reads]

    def wanted(self, nodes: Tensor | None = None, sets: tuple[str, ...] = ()) -> Wanted:
        """Output rows: these real nodes (default: all), then whole sets. Plans are kept for each, so reuse it."""
        real = self.rows((REAL,)).nodes[REAL] if nodes is None else np.flatnonzero(nodes.cpu().numpy())
        return Rows({REAL: real} | {name: np.arange(self.size(name)) for name in self.sets[1:] if name in sets})

    def labels(self, name: str) -> Tensor | None:
        """The class of each label supernode, or UNLABELLED if it has no training nodes."""
        if not isinstance(self.node_sets.get(name), Label):
            return None
        members = np.diff(self.builder.members(name).indptr)
        return torch.as_tensor(np.where(members > 0, np.arange(len(members)), UNLABELLED), device=self.device)

    def training_labels(self) -> Tensor:
        """[real nodes, classes]: one-hot for the training nodes, and zero for all others."""

        def build() -> Tensor:
            labels = self.builder.graph.y[self.ids(REAL)]
            return (labels[:, None] == torch.arange(len(self.graph.classes))).to(self.device, self.dtype)

        return self.keep("training labels", build)

    def size(self, name: str) -> int:
        return self.builder.size(name)

    def ids(self, name: str) -> np.ndarray:
        """The number that each row of a set has in the whole graph."""
        return np.arange(self.size(name))

    def starts(self, name: str) -> str:
        return "features" if name == REAL else self.node_sets[name].starts

    def mask(self, expression: str, draw: int = 0) -> Mask:
        return self.builder.mask(expression, draw)

    def counts(self, expression: str) -> Mapping[Pair, csr_array]:
        return self.builder.counts(expression)

    def member_counts(self, name: str) -> np.ndarray:
        if name == REAL:
            return np.ones(self.size(name), np.int32)
        return np.diff(self.builder.members(name).indptr)[self.ids(name)]

    def edge_features(self, readers: np.ndarray, read: np.ndarray) -> np.ndarray:
        """For each u that reads v, by `ids`: the mean over the stored edges v -> u, else over u -> v, else zeros."""
        keys, means = self.keep("edges", self._edge_means)
        features = np.zeros((len(readers), means.shape[1]), np.float32)
        for key in read * self.graph.nodes + readers, readers * self.graph.nodes + read:
            place = keys.searchsorted(key)
            found = (keys[place] == key) & (readers >= 0) & (read >= 0)
            features[found] = means[place[found]]
        return features

    def rows(self, sets: tuple[str, ...]) -> Rows:
        return self.keep(("rows", sets), lambda: Rows.whole({name: self.size(name) for name in sets}))

    def chunks(self, rows: Rows) -> list[Rows]:
        return self.keep(("chunks", rows), lambda: split(rows, self.chunk_rows or rows.count))

    def select(self, rows: Rows, among: Rows) -> Selection:
        return self.keep(("select", rows, among), lambda: rows.within(among, self.device))

    def inputs(self, sets: tuple[str, ...], reads: Reads = "both") -> States:
        """The features and encodings of these node sets, kept sparse if they are mostly zeros."""
        return self.keep(("inputs", sets, reads), lambda: self._inputs(sets, reads))

    def inputs_of(self, rows: Rows, reads: Reads) -> Tensor:
        """The same for some rows. No others are read, so memory-mapped features stay on disk."""
        blocks = []
        for name, nodes in rows.nodes.items():
            columns = self.keep(("columns", name, reads), partial(self._columns, name, reads))
            blocks.append(_joined([part.index_select(0, torch.from_numpy(nodes)) for part in columns], 1))
        return _joined(blocks, 0).to(self.device, self.dtype)

    def tensor(self, numbers: np.ndarray) -> Tensor:
        return torch.tensor(numbers, dtype=self.dtype, device=self.device)

    def keep(self, key: Hashable, build: Callable[[], Kept]) -> Kept:
        if key not in self._kept:
            with torch.inference_mode(False):  # what is kept may serve a training step later
                self._kept[key] = build()
        return self._kept[key]

    def share(self, key: Hashable, value: Kept) -> Kept:
        """The first value that was offered under this key."""
        return self._kept.setdefault(key, value)

    def forget(self) -> None:
        """Free the plans now. They refer back to the scene, so otherwise they wait for the garbage collector."""
        self._kept = {}

    def follow(self, weights: Tensor) -> None:
        """Go where `model.to(...)` has taken the weights."""
        if (self.device, self.dtype) != (weights.device, weights.dtype):
            self.device, self.dtype = weights.device, weights.dtype
            self.forget()

    def _columns(self, name: str, reads: Reads) -> list[Tensor]:
        """A whole set's features, then its encodings if there are any."""
        columns = [] if reads == "encodings" else [self.builder.features(name, self.graph.x)]
        if reads != "features" and self.architecture.encodings.width:
            known = self.architecture.encodings.encode(self.builder)
            columns.append(known[name] if name in known else mean_over(self.builder.members(name), known[REAL]))
        return columns

    def _inputs(self, sets: tuple[str, ...], reads: Reads) -> States:
        x = _joined([_joined(self._columns(name, reads), 1) for name in sets], 0)
        # A chunk would have to map all the rows of a sparse matrix.
        if self.chunk_rows or np.count_nonzero(filled := x.numpy() != 0) > SPARSE_BELOW * x.numel():
            return x.to(self.device, self.dtype)
        places = np.flatnonzero(filled)
        start = places.searchsorted(np.arange(len(x) + 1) * x.shape[1])
        matrix = csr_array((x.numpy().ravel()[places], places % x.shape[1], start), tuple(x.shape))
        return SparseRows.of(matrix, self.device, self.dtype)

    def _edge_means(self) -> tuple[np.ndarray, np.ndarray]:
        """A rising key for each distinct edge, closed by one that none has, and the mean features of each."""
        assert self.graph.edge_attr is not None
        source, target = self.graph.edge_index.numpy()
        keys, which = np.unique(target * self.graph.nodes + source, return_inverse=True)
        shares = csr_array((1 / np.bincount(which)[which], (which, np.arange(len(which)))), (len(keys), len(which)))
        return np.append(keys, self.graph.nodes**2), (shares @ self.graph.edge_attr.numpy()).astype(np.float32)


def _joined(parts: list[Tensor], dim: int) -> Tensor:
    return torch.cat(parts, dim) if len(parts) > 1 else parts[0]
