"""Positional and structural encodings: columns that are appended to the features."""

from functools import partial

import numpy as np
import torch
from pydantic import Field
from scipy.sparse import csr_array, vstack
from torch import Tensor

from unimask.errors import InputError
from unimask.masks import REAL, Builder
from unimask.masks.mask import join, spans
from unimask.masks.nodesets import mean_over
from unimask.masks.spectral import laplacian_vectors, return_chances
from unimask.options import Options


class Encoding(Options):
    count: int = Field(8, ge=1, le=256)
    """The number of columns."""
    over: str = "A"
    """The mask that it is computed over, read as path counts and taken as undirected."""

    def compute(self, weights: csr_array) -> np.ndarray:
        raise NotImplementedError

    def encode(self, builder: Builder) -> dict[str, Tensor]:
        """The columns of each node set that `over` joins."""
        if builder.algebra.reads_labels(self.over):
            raise InputError(
                f"encodings: over: {self.over} depends on the labels, which would leak into the features. "
                "Use a mask without member(label), such as A."
            )
        return builder.derived(self.over, ("encoding", type(self), self.count), partial(self._encode, builder))

    def _encode(self, builder: Builder) -> dict[str, Tensor]:
        counts = builder.counts(self.over)
        sizes = {name: builder.size(name) for name in sorted({name for pair in counts for name in pair})}
        if not sizes:
            return {}
        weights = join(counts, sizes).astype(np.float64)
        columns = torch.from_numpy(self.compute(weights.maximum(weights.T).tocsr())).float()
        return {name: columns[span] for name, span in spans(sizes).items()}


class Laplacian(Encoding):
    """Eigenvectors of the normalised Laplacian with the smallest eigenvalues above zero, per connected component."""

    def compute(self, weights: csr_array) -> np.ndarray:
        return laplacian_vectors(weights, self.count)


class Walk(Encoding):
    """The chance that a random walk is back at its start after 1, 2, ..., `count` steps."""

    def compute(self, weights: csr_array) -> np.ndarray:
        return return_chances(weights, self.count)


class Degree(Encoding):
    """The degree on a log scale: column k rises from 0 to 1 as the row's sum goes from 2^k to 2^(k+1)."""

    def compute(self, weights: csr_array) -> np.ndarray:
        return _doublings(weights.sum(1), self.count)


class Mass(Options):
    """The sum of a node's absolute features, such as a text's number of words, on the log scale of `degree`."""

    count: int = Field(8, ge=1, le=256)
    """The number of columns."""

    def encode(self, builder: Builder) -> dict[str, Tensor]:
        sums = torch.linalg.vector_norm(builder.graph.x, 1, dim=1)  # with no copy of features that are on disk
        return {REAL: torch.from_numpy(_doublings(sums.numpy(), self.count)).float()}


def _doublings(sums: np.ndarray, count: int) -> np.ndarray:
    return np.clip(np.log2(np.maximum(sums, 1))[:, None] - np.arange(count), 0, 1)


class Encodings(Options):
    """Columns that are appended to the features."""

    laplacian: Laplacian | None = None
    """Eigenvectors of the normalised Laplacian: where a node lies."""
    walk: Walk | None = None
    """Return chances of a random walk: what a node's surroundings look like."""
    degree: Degree | None = None
    """The degree, which a softmax or a mean hides from the model."""
    mass: Mass | None = None
    """How much a node's features hold, which a norm hides from the model."""

    @property
    def width(self) -> int:
        return sum(encoding.count for encoding in self._chosen())

    def expressions(self) -> dict[str, str]:
        """The mask of each encoding that has one."""
        return {name: encoding.over for name, encoding in self if isinstance(encoding, Encoding)}

    def encode(self, builder: Builder) -> dict[str, Tensor]:
        """[size, width], float32, for the real nodes and each set that some `over` joins."""
        own = [(encoding.count, encoding.encode(builder)) for encoding in self._chosen()]
        names = [REAL, *(name for name in builder.algebra.nodes if any(name in columns for _, columns in own))]
        parts = {name: [torch.zeros(builder.size(name), 0)] for name in names}
        for count, columns in own:
            real = columns[REAL] if REAL in columns else _handed_down(columns, count, builder)
            parts[REAL].append(real)
            for name in names[1:]:
                parts[name].append(columns[name] if name in columns else mean_over(builder.members(name), real))
        return {name: torch.cat(blocks, dim=1) for name, blocks in parts.items()}

    def _chosen(self) -> list[Encoding | Mass]:
        return [encoding for _, encoding in self if encoding]


def _handed_down(columns: dict[str, Tensor], count: int, builder: Builder) -> Tensor:
    """For each real node, the mean over the supernodes that it belongs to. Its label's would give that away."""
    names = [name for name in columns if not builder.algebra.nodes[name].reads_labels]
    if not names:
        return torch.zeros(builder.size(REAL), count)
    belongs = vstack([builder.members(name) for name in names]).T.tocsr()
    return mean_over(belongs, torch.cat([columns[name] for name in names]))
