"""Readouts: one state from those before and after each layer."""

from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from unimask.engine.rowwise import mix
from unimask.nn.returned import check_shape
from unimask.nn.weights import Named, Weights
from unimask.options import Component


class Readout(Component):
    """A new readout is a subclass, `class Mean(Readout, by="mean")`, with `fuse`."""

    adds_last: ClassVar[bool] = False
    """Whether the last state enters as a plain summand, which lets its residual map fold into the classifier."""

    def weights(self, width: int, states: int) -> Named:
        return {}

    def reads(self, states: int) -> range:
        return range(states)

    def width(self, widths: list[int]) -> int | None:
        """The width of the result, or None if states of these widths cannot be fused."""
        return widths[0] if len(set(widths)) == 1 else None

    def fuse(self, w: Weights, states: list[Tensor]) -> Tensor:
        """One [rows, width] state from several, each row by itself."""
        raise NotImplementedError(f"the readout '{self.by}' must define fuse(self, w, states)")

    def checked_fuse(self, w: Weights, states: list[Tensor]) -> Tensor:
        """What `fuse` gives, if it has the width that `width` promised to the later layers."""
        width = self.width([state.shape[1] for state in states])
        assert width is not None
        method = f"`fuse` of the readout '{self.by}'"
        return check_shape(
            self.fuse(w, states), (len(states[0]), width), method=method, axes="rows, self.width(widths)"
        )


class Sum(Readout, by="sum"):
    """The sum of all states."""

    adds_last = True

    def fuse(self, w: Weights, states: list[Tensor]) -> Tensor:
        return mix(states)


class Last(Sum, by="last"):
    """The last state alone."""

    def reads(self, states: int) -> range:
        return range(states - 1, states)


class Concat(Readout, by="concat"):
    """All states side by side."""

    def width(self, widths: list[int]) -> int:
        return sum(widths)

    def fuse(self, w: Weights, states: list[Tensor]) -> Tensor:
        return torch.cat(states, 1)


class Max(Readout, by="max"):
    """The largest value of each feature."""

    def fuse(self, w: Weights, states: list[Tensor]) -> Tensor:
        return torch.stack(states).max(0).values


class Gate(Readout, by="gate"):
    """A softmax over the states, for each node, of a learned score for each."""

    def weights(self, width: int, states: int) -> Named:
        return {"gate": nn.Parameter(torch.zeros(states, width)), "bias": nn.Parameter(torch.zeros(states))}

    def fuse(self, w: Weights, states: list[Tensor]) -> Tensor:
        scores = torch.stack([state @ gate for state, gate in zip(states, w.gate, strict=True)], 1)
        return mix(states, (scores + w.bias).softmax(1))


class Weighted(Readout, by="weights"):
    """A learned, signed number for each state, started as PageRank's."""

    teleport: float = Field(0.1, ge=0, le=1)
    """State k starts with the weight teleport x (1 - teleport)^k, and the last takes the rest."""

    def weights(self, width: int, states: int) -> Named:
        start = (1 - self.teleport) ** torch.arange(states, dtype=torch.float32)
        start[:-1] *= self.teleport
        return {"weight": nn.Parameter(start)}

    def fuse(self, w: Weights, states: list[Tensor]) -> Tensor:
        return mix(states, w.weight.expand(len(states[0]), -1))
