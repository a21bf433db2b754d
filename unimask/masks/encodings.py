"""Positional and structural encodings: columns that are appended to the features."""

from collections.abc import Hashable, Mapping
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import Field
from scipy.sparse import csr_array, vstack
from torch import Tensor

from unimask.errors import InputError
from unimask.masks.builder import Builder
from unimask.masks.mask import join, spans
from unimask.masks.pooling import mean_over
from unimask.masks.spectral import laplacian_vectors, return_chances, walk_floor
from unimask.masks.tiles import REAL
from unimask.masks.topology import graph_of_rows
from unimask.options import Component

Columns = dict[str, Tensor]
"""[rows, columns], by node set."""


class Encoding(Component):
    """Columns that are appended to the features. An entry without `by` is the encoding of its own name."""

    count: int = Field(8, ge=1, le=256)
    """The number of columns."""
    encoder: list[Any] = Field(default_factory=list)
    """A chain on these columns alone, before they join the features."""

    def encode(self, builder: Builder, x: Tensor) -> Columns:
        """The columns of the real nodes, whose features are x, or of some sets of supernodes."""
        raise NotImplementedError(f"the encoding '{self.by}' must define encode(self, builder, x)")

    def changes_in_training(self) -> bool:
        return False

    def in_training(self, columns: Tensor, batch: Tensor, graphs: int) -> Tensor:
        """The columns as one training step sees them, if it `changes_in_training`. `batch` has each row's graph."""
        return columns


class MaskEncoding(Encoding):
    """An encoding that follows from a mask. A new one is a subclass with `compute`."""

    takes_batches: ClassVar[bool] = False
    """Whether `compute` treats each connected component alone. Otherwise it gets one graph at a time."""

    over: str = "A"
    """The mask that it is computed over, read as path counts and taken as undirected."""

    def compute(self, weights: csr_array) -> np.ndarray:
        """[rows, count], from a symmetric matrix."""
        raise NotImplementedError(f"the encoding '{self.by}' must define compute(self, weights)")

    def encode(self, builder: Builder, x: Tensor) -> Columns:
        if builder.algebra.reads_labels(self.over):
            raise InputError(
                f"encodings: over: {self.over} depends on the labels, which would leak into the features. "
                "Use a mask without member(label), such as A."
            )
        return builder.derived(self.over, self.key, partial(self._encode, builder))

    @property
    def key(self) -> Hashable:
        """Under which a builder keeps its columns."""
        return "encoding", self.identity

    def _computes_at_once(self, weights: csr_array) -> bool:
        return self.takes_batches

    def _encode(self, builder: Builder) -> Columns:
        counts = builder.counts(self.over)
        sizes = {name: builder.size(name) for name in sorted({name for pair in counts for name in pair})}
        if not sum(sizes.values()):
            return {}
        weights = join(counts, sizes).astype(np.float64)
        weights = weights.maximum(weights.T).tocsr()
        if builder.graph.topology.graphs == 1 or self._computes_at_once(weights):
            columns = self._checked(weights)
        else:
            graph = np.concatenate([graph_of_rows(builder.sizes(name)) for name in sizes])
            columns = np.zeros((len(graph), self.count), np.float32)
            for number in np.unique(graph):
                rows = np.flatnonzero(graph == number)
                columns[rows] = self._checked(weights[rows][:, rows])
        return {name: torch.from_numpy(columns[span]) for name, span in spans(sizes).items()}

    def _checked(self, weights: csr_array) -> np.ndarray:
        columns = np.asarray(self.compute(weights), np.float32)
        expected = weights.shape[0], self.count
        if columns.shape != expected:
            raise InputError(f"the encoding '{self.by}' gave the shape {columns.shape}. It must give {expected}.")
        return columns


class Laplacian(MaskEncoding, by="laplacian"):
    """Where a node lies: the lowest non-trivial eigenvectors of the normalised Laplacian, per connected component."""

    takes_batches = True

    flip: bool = True
    """In training, give each graph's vectors random signs, since an eigenvector's sign means nothing."""

    def compute(self, weights: csr_array) -> np.ndarray:
        return laplacian_vectors(weights, self.count)

    def changes_in_training(self) -> bool:
        return self.flip

    def in_training(self, columns: Tensor, batch: Tensor, graphs: int) -> Tensor:
        signs = torch.empty(graphs, self.count, device=columns.device, dtype=columns.dtype).bernoulli_() * 2 - 1
        return columns * signs.index_select(0, batch)


class Walk(MaskEncoding, by="walk"):
    """What a node's surroundings look like: the chance that a random walk is back after 1, 2, ..., `count` steps."""

    def compute(self, weights: csr_array) -> np.ndarray:
        return return_chances(weights, self.count)

    def _computes_at_once(self, weights: csr_array) -> bool:
        return walk_floor(weights, self.count) == 0  # a large batch would lose walks that each graph alone keeps


class Degree(MaskEncoding, by="degree"):
    """The degree, which a softmax or a mean hides: column k rises from 0 to 1 as it goes from 2^k to 2^(k+1)."""

    takes_batches = True

    def compute(self, weights: csr_array) -> np.ndarray:
        return _doublings(torch.tensor(weights.sum(1)), self.count).numpy(force=True)


class Mass(Encoding, by="mass"):
    """The sum of a node's absolute features, such as a text's number of words, on the log scale of `degree`."""

    def encode(self, builder: Builder, x: Tensor) -> Columns:
        sums = torch.linalg.vector_norm(x, 1, dim=1)  # with no copy of features that are on disk
        return {REAL: _doublings(sums, self.count)}


def _doublings(sums: Tensor, count: int) -> Tensor:
    return (sums.clamp(min=1).log2()[:, None] - torch.arange(count, device=sums.device)).clamp(0, 1)


def encode(encodings: Mapping[str, Encoding], builder: Builder, x: Tensor, name: str) -> list[Tensor]:
    """Each encoding's columns for one node set, with the type and the device of x."""
    blocks = []
    for encoding in encodings.values():
        columns = {node_set: block.to(x) for node_set, block in encoding.encode(builder, x).items()}
        if name in columns:
            blocks.append(columns[name])
            continue
        real = columns[REAL] if REAL in columns else _handed_down(columns, encoding.count, builder).to(x)
        blocks.append(real if name == REAL else mean_over(builder.members(name), real))
    return blocks


def _handed_down(columns: Columns, count: int, builder: Builder) -> Tensor:
    """For each real node, the mean over the supernodes that it belongs to. Its label's would give that away."""
    names = [name for name in columns if not builder.algebra.nodes[name].reads_labels]
    if not names:
        return torch.zeros(builder.size(REAL), count)
    belongs = vstack([builder.members(name) for name in names]).T.tocsr()
    return mean_over(belongs, torch.cat([columns[name] for name in names]))
