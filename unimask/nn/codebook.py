"""A running k-means of states. It learns without gradients, and in training only."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from unimask.masks import REAL, sparse
from unimask.nn.structure import Structure

PAIRS_AT_ONCE = 1 << 22


class Copies(NamedTuple):
    """The rows of a set of centroids: each graph has its own copy of the first few."""

    slots: Tensor  # which centroid each row is
    seats: Tensor  # the real node of its graph on which each row sits while its centroid has never had a member
    fullest: slice  # the rows of the graph that has the most

    @classmethod
    def of(cls, structure: Structure, name: str) -> "Copies":
        counts = structure.builder.sizes(name)
        nodes = np.bincount(structure.graph_of(REAL), minlength=len(counts))
        firsts = sparse.offsets(nodes)
        seats = [
            first + torch.linspace(0, max(size - 1, 0), count).long()
            for first, size, count in zip(firsts.tolist(), nodes.tolist(), counts.tolist(), strict=False)
        ]
        start = int(counts[: counts.argmax()].sum())
        inside = torch.cat(seats).clamp(max=structure.size(REAL) - 1)  # a cut may hold no node of the last graph
        return cls(structure.slots(name), inside.to(structure.device), slice(start, start + int(counts.max())))


class Codebook(nn.Module):
    """Centroids, as moving averages of the states that were nearest to each."""

    sums: Tensor
    mass: Tensor
    members: Tensor

    def __init__(self, count: int, width: int, decay: float) -> None:
        super().__init__()
        self.decay = decay
        self.register_buffer("sums", torch.zeros(count, width))  # running, like `mass`: a centroid is their ratio
        self.register_buffer("mass", torch.zeros(count))
        self.register_buffer("members", torch.ones(count))  # at the latest update

    @torch.no_grad()
    def forward(self, states: Tensor, copies: Copies) -> tuple[Tensor, Tensor]:
        """The centroid and the member count of each row, given the states of the real nodes."""
        if self.training:
            self._learn(states, self._centroids(states, copies)[copies.fullest])
        return self._centroids(states, copies), self.members[copies.slots].clamp(min=1e-6)

    def extra_repr(self) -> str:
        return f"{len(self.mass)} centroids"

    def _centroids(self, states: Tensor, copies: Copies) -> Tensor:
        mass = self.mass[copies.slots, None]
        return (self.sums[copies.slots] / mass).where(mass > 1e-20, states[copies.seats])

    def _learn(self, states: Tensor, centroids: Tensor) -> None:
        count = len(centroids)
        nearest = _nearest(states, centroids)
        members = self.members[:count].zero_().index_put_((nearest,), states.new_ones(()), accumulate=True)
        self.sums[:count].lerp_(_sums_by(nearest, states, count), 1 - self.decay)
        self.mass[:count].lerp_(members, 1 - self.decay)


def _nearest(states: Tensor, centroids: Tensor) -> Tensor:
    """By distance between batch-normalised states."""
    mean = states.mean(0)
    weighted = (centroids - mean) / ((states - mean).square().mean(0) + 1e-5)
    offset = -(weighted * (centroids + mean)).sum(1) / 2
    chunks = states.split(max(1, PAIRS_AT_ONCE // len(centroids)))
    return torch.cat([torch.addmm(offset, chunk, weighted.T).argmax(1) for chunk in chunks])


def _sums_by(group: Tensor, states: Tensor, count: int) -> Tensor:
    sums = states.new_zeros(count, states.shape[1])
    # Each is the form that adds in a fixed order on its device.
    return sums.index_add_(0, group, states) if states.is_cpu else sums.index_put_((group,), states, accumulate=True)
