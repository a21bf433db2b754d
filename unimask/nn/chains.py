"""Chains of row-wise operations as modules. `operations.py` says which links each written operation becomes."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from unimask.engine.chained_maps import ChainedMaps
from unimask.engine.linear import Source, SparseRows, States, can_chain, dense, linear
from unimask.engine.rows import Selection
from unimask.engine.rowwise import activate, normalise
from unimask.errors import InputError
from unimask.nn.parallel import has_ranks, moments_over_ranks
from unimask.nn.weights import Named, Weights


@dataclass(frozen=True)
class Around:
    """What a chain can read besides x."""

    input: Source  # h, the state that entered the step
    first: Source  # the state that entered the first layer
    rows: Selection  # of those two, that x has
    real: int  # how many of x's rows, which come first, are real nodes
    log_degrees: Callable[[], Tensor] | None = None  # of x's rows, if they are nodes
    last_residual: bool = True  # False when the caller adds `Chain.last_residual` in some other way


@dataclass(frozen=True)
class Setting:
    """Where a chain stands: its key in the config, the options in force, and the widths around it."""

    key: str
    norm: str
    residual: str
    dropout: float
    width: int  # the model's
    input: int  # h's
    first: int

    def require_equal(self, what: str, one: int, other: int) -> None:
        if one != other:
            raise InputError(
                f"{self.key}: {what} needs equal widths, and has {one} and {other}. "
                "Put 'linear' before it; if one is the features' width, write input: [linear]."
            )


class Link(nn.Module):
    """One module of a chain. It is called with x and an `Around`."""

    width: int  # of its result
    text: str  # how `print` shows it

    def kept(self, width: int) -> int:
        """The numbers of a row that wait for the backward pass, given the width that enters."""
        return width

    def __repr__(self) -> str:
        return self.text


class Linear(Link, nn.Linear):
    """x W' + b."""

    def __init__(self, features: int, width: int) -> None:
        nn.Linear.__init__(self, features, width)
        self.width = width
        self.text = f"linear({features} -> {width})"

    def forward(self, x: States, _: Around | None = None) -> Tensor:  # type: ignore[override]
        return linear(x, self.weight, self.bias)


class Applied(Link):
    """A function of each row, with the weights that it asks for."""

    def __init__(self, function: Callable[[Weights, Tensor], Tensor], weights: Named, width: int, text: str) -> None:
        super().__init__()
        self.function = function
        self.weights = Weights(weights)
        self.width = width
        self.text = text

    def forward(self, x: States, _: Around) -> Tensor:
        return self.function(self.weights, dense(x))


class RowNorm(Link):
    """Layer norm or, without `centre`, RMS norm."""

    def __init__(self, width: int, centre: bool) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))
        self.bias = nn.Parameter(torch.zeros(width))
        self.centre = centre
        self.eps = 1e-5 if centre else 1e-6
        self.width = width
        self.text = "layer norm" if centre else "rms norm"

    def forward(self, x: States, _: Around) -> Tensor:
        return normalise(dense(x), self.weight, self.bias, self.centre, self.eps)


class BatchNorm(Link, nn.BatchNorm1d):
    """Batch norm that takes its statistics from the real rows, or from all if none is real."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, width: int) -> None:
        nn.BatchNorm1d.__init__(self, width)
        self.width = width
        self.text = "batch norm"
        self.is_synced = False  # whether the statistics are those of all ranks
        self.process_group: Any = None

    def forward(self, x: States, around: Around) -> Tensor:  # type: ignore[override]
        x = dense(x)
        counted = around.real or len(x)
        if self.training and self.is_synced and has_ranks():
            mean, variance, counted = moments_over_ranks(x[:counted], self.process_group)
        elif not counted:  # the pairs of a batch without edges have no statistics
            return torch.addcmul(self.bias, x, self.weight)
        elif not self.training or counted == len(x) > 1:
            return nn.BatchNorm1d.forward(self, x)
        else:
            mean = x[:counted].mean(0)
            variance = (x[:counted] - mean).square().mean(0)
        self.running_mean.lerp_(mean.detach(), 0.1)
        self.running_var.lerp_(variance.detach() * counted / max(counted - 1, 1), 0.1)
        scale = self.weight * (variance + self.eps).rsqrt()
        return torch.addcmul(self.bias - mean * scale, x, scale)


class Activate(Link):
    """A bend at zero, dropout and the residual in one pass. It does nothing until operations fill it in."""

    def __init__(self, width: int, text: str) -> None:
        super().__init__()
        self.slopes = (1.0, 1.0)  # above and below zero
        self.rate = 0.0
        self.adds = "none"
        self.share = 1.0
        self.residual: nn.Linear | None = None
        self.width = width
        self.text = text

    def forward(self, x: States, around: Around) -> States:
        rate = self.rate if self.training else 0.0
        extra = self._residual(around) if around.last_residual else None
        if isinstance(x, SparseRows) and extra is None:
            return x.with_values(activate(x.values, self.slopes, rate))
        return activate(dense(x), self.slopes, rate, extra)

    def kept(self, width: int) -> int:
        return 0  # one bit for each number

    def _residual(self, around: Around) -> Tensor | None:
        if self.adds == "none":
            return None
        if self.residual is not None:
            extra = around.input.map(around.rows, self.residual.weight, self.residual.bias)
        elif self.adds == "identity":
            extra = around.input.take(around.rows)
        else:
            extra = around.first.take(around.rows)
        return extra if self.share == 1 else extra * self.share


class ByDegree(Link):
    """A link that reads log(1 + degree) of each row."""

    def _log_degrees(self, around: Around) -> Tensor:
        if around.log_degrees is None:
            raise InputError(f"'{self.text}' needs the degree of a node, and this chain runs on other rows.")
        return around.log_degrees()


class Scalers(ByDegree):
    """x, x log(1 + d) and x / log(1 + d) side by side. A node without neighbours divides as one with one does."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = 3 * width
        self.text = "degree_scalers"

    def forward(self, x: States, around: Around) -> Tensor:
        x = dense(x)
        size = self._log_degrees(around)
        return torch.cat([x, x * size, x / size.clamp(min=math.log(2))], 1)


class Gain(ByDegree):
    """x (a + b log(1 + d)), with learned vectors a and b."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.constant = nn.Parameter(torch.ones(width))
        self.slope = nn.Parameter(torch.zeros(width))
        self.width = width
        self.text = "degree_gain"

    def forward(self, x: States, around: Around) -> Tensor:
        return dense(x) * torch.addcmul(self.constant, self._log_degrees(around), self.slope)


class Chain(nn.ModuleList):
    """Links that x passes from left to right."""

    def __init__(self, links: Iterable[Link], width: int) -> None:
        """`width` is that of x."""
        super().__init__(links)
        self.input_width = width
        self.width = self.links[-1].width if len(self) else width
        self._runs = _runs(self.links)

    @property
    def links(self) -> list[Link]:
        return list(self)  # type: ignore[arg-type]

    def forward(self, x: States, around: Around) -> States:
        inner = around if around.last_residual else replace(around, last_residual=True)
        links = self.links
        for run in self._runs:
            if _is_perceptron(links[run], x):
                first, _, second = links[run]
                x = ChainedMaps.apply(x, first.weight, first.bias, second.weight, second.bias)
                continue
            for link in links[run]:
                x = link(x, around if link is links[-1] else inner)
        return x

    def add_module(self, name: str, module: nn.Module | None) -> None:
        """`convert_sync_batchnorm` swaps a norm by this method. Ours stays, as it knows which rows are real."""
        link = self._modules.get(name)
        if isinstance(link, BatchNorm) and isinstance(module, nn.SyncBatchNorm):
            link.is_synced = True
            link.process_group = module.process_group
        else:
            super().add_module(name, module)

    def last_residual(self) -> nn.Linear | None:
        """The linear map that the chain adds at its very end, if it does."""
        last = self[-1] if len(self) else None
        return last.residual if isinstance(last, Activate) and last.share == 1 else None

    def couples_rows(self) -> bool:
        """Whether, in training, one row's result depends on the others."""
        return any(isinstance(module, BatchNorm) for module in self.modules())

    def is_function_of_x(self) -> bool:
        """Whether it reads nothing of what is around it, so that it can run alone."""
        return all(isinstance(link, Linear | Applied | RowNorm) for link in self.links)

    def kept(self, width: int) -> int:
        """The numbers of a row that wait for the backward pass. `width` is 0 for an input that is counted elsewhere."""
        total = 0
        for link in self.links:
            total += link.kept(width)
            width = link.width
        return total

    def __repr__(self) -> str:
        return f"[{', '.join(link.text for link in self.links)}]"


def _runs(links: list[Link]) -> list[slice]:
    """The links one by one, but a `Linear`, an `Activate` and a `Linear` together."""
    runs = []
    start = 0
    while start < len(links):
        kinds = [type(link) for link in links[start : start + 3]]
        end = start + (3 if kinds == [Linear, Activate, Linear] else 1)
        runs.append(slice(start, end))
        start = end
    return runs


def _is_perceptron(run: list[Link], x: States) -> bool:
    """Whether these links are two maps around a ReLU, which the engine can take in one step."""
    if len(run) == 1 or isinstance(x, SparseRows):
        return False
    bend = run[1]
    only_relu = bend.slopes == (1, 0) and bend.adds == "none" and not (bend.training and bend.rate)
    return only_relu and can_chain(x) and not any(_has_hooks(link) for link in run)


def _has_hooks(link: Link) -> bool:
    return bool(link._forward_hooks or link._forward_pre_hooks or link._backward_hooks or link._backward_pre_hooks)
