"""Routers: how each node mixes the experts in whose masks it has entries."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from unimask.nn.weights import Named, Weights
from unimask.options import Component

Project = Callable[[Tensor, Tensor | None], Tensor]


@dataclass(frozen=True, eq=False)
class Presence:
    """Which experts each node can choose from."""

    present: Tensor  # [nodes, experts]: 1 where a node has entries in an expert's mask, else 0

    @cached_property
    def before_last(self) -> Tensor:
        """1 where an expert is present and a later one is too; it has no column for the last expert."""
        return (self.present * (self.present.flip(1).cumsum(1).flip(1) > 1))[:, :-1].contiguous()

    @cached_property
    def shares(self) -> Tensor:
        return self.present / self.present.sum(1, keepdim=True).clamp(min=1)


class Router(Component):
    """A new router is a subclass, `class Product(Router, by="product")`, with `weights` and `gates`."""

    concatenates: ClassVar[bool] = False

    def weights(self, features: int, experts: int) -> Named:
        return {}

    def gates(self, w: Weights, project: Project, presence: Presence) -> Tensor:
        """[nodes, experts], zero where an expert is absent. `project(weight, bias)` is a linear map of the states."""
        raise NotImplementedError(f"the router '{self.by}' must define gates(self, w, project, presence)")


class Bilevel(Router, by="bilevel"):
    """A chain of sigmoid gates in written order: b1, (1 - b1) b2, ...; the last present expert takes the rest."""

    def weights(self, features: int, experts: int) -> Named:
        return {"gate": nn.Parameter(torch.zeros(experts - 1, features))}

    def gates(self, w: Weights, project: Project, presence: Presence) -> Tensor:
        left: Tensor | float = 1.0
        gates = []
        for b in (project(w.gate, None).sigmoid() * presence.before_last).unbind(1):
            gates.append(left * b)
            left = left - gates[-1]
        last = presence.present - F.pad(presence.before_last, (0, 1))
        return torch.stack([*gates, torch.zeros_like(gates[0])], 1).addcmul(last, left[:, None])  # type: ignore[index]


class Softmax(Router, by="softmax"):
    """One softmax gate over the present experts."""

    top: int | None = Field(None, ge=1)
    """Keep at most this many experts for each node."""
    noise: bool = False
    """In training, add Gaussian noise of a learned size to the gate's logits."""

    def weights(self, features: int, experts: int) -> Named:
        names = ["gate", "noise"] if self.noise else ["gate"]
        return {name: nn.Parameter(torch.zeros(experts, features)) for name in names}

    def gates(self, w: Weights, project: Project, presence: Presence) -> Tensor:
        logits = project(w.gate, None)
        lowest = torch.finfo(w.gate.dtype).min
        if self.noise and w.training:
            logits = logits + torch.randn_like(logits) * (F.softplus(project(w.noise, None)) + 0.01)
        logits = logits.masked_fill(presence.present == 0, lowest)
        if self.top is not None:  # a stable sort, so that ties fall the same way on every device
            logits = logits.scatter(1, logits.argsort(dim=1, descending=True, stable=True)[:, self.top :], lowest)
        return logits.softmax(1) * presence.present


class Mean(Router, by="mean"):
    """Equal shares for the present experts."""

    def gates(self, w: Weights, project: Project, presence: Presence) -> Tensor:
        return presence.shares


class Sum(Router, by="sum"):
    """The plain sum."""

    def gates(self, w: Weights, project: Project, presence: Presence) -> Tensor:
        return presence.present


class Concat(Sum, by="concat"):
    """The experts side by side, with zeros for absent ones."""

    concatenates = True
