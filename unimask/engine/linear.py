"""Linear maps of some rows of a tensor, which may be mostly zeros."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import torch
import torch.nn.functional as F
from scipy.sparse import csr_array
from torch import Tensor

from unimask.engine.attention import attend_region
from unimask.engine.backends import NARROW, fused_for, torch_only
from unimask.engine.chained_maps import ChainedMaps
from unimask.engine.memory import fresh
from unimask.engine.operands import Activation, Operands, Rule
from unimask.engine.patterns import Listed
from unimask.engine.precision import narrow
from unimask.engine.remake import offer
from unimask.engine.rows import Selection
from unimask.engine.rowwise import autocasting, transposed
from unimask.engine.shared_maps import GradientLink, SharedGradient, SharedMap, product
from unimask.engine.transforms import lasting, transformed

SPARSE_BELOW = 0.12  # the share of non-zeros under which the sparse kernel beats a matrix product


@dataclass(frozen=True)
class SparseRows:
    """A constant matrix that is mostly zeros, such as bags of words."""

    pattern: Listed
    values: Tensor

    @classmethod
    def of(cls, matrix: csr_array, device: torch.device, dtype: torch.dtype) -> "SparseRows":
        return cls(Listed(matrix, device), torch.as_tensor(matrix.data, device=device, dtype=dtype))

    def times(self, weight: Tensor) -> Tensor:
        x = Operands(transposed(weight).unsqueeze(1), weight=self.values)
        return attend_region(self.pattern, x, Rule(softmax=False, activation=Activation.ONE)).out

    def with_values(self, values: Tensor) -> "SparseRows":
        return replace(self, values=values)

    @property
    def dense(self) -> Tensor:
        return self._scattered() if transformed() or self.values.requires_grad else self._kept_dense

    @cached_property
    @lasting()
    def _kept_dense(self) -> Tensor:
        return self._scattered()

    def _scattered(self) -> Tensor:
        where = tuple(torch.as_tensor(side).to(self.values.device, torch.int64) for side in self.pattern.entries())
        return self.values.new_zeros(self.pattern.shape).index_put_(where, self.values)


States = Tensor | SparseRows


def dense(x: States) -> Tensor:
    return x.dense if isinstance(x, SparseRows) else x


def _plain_map(x: Tensor, rows: Selection | None, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    if rows is not None and not rows.whole:
        x = x[rows.span] if rows.span else x.index_select(0, rows.index)
    if weight is None:
        return x
    if not torch.compiler.is_compiling() and narrow.get() and x.dtype is torch.float32:
        return F.linear(x.bfloat16().float(), weight.bfloat16().float(), bias)
    return F.linear(x, weight, bias)


class Source:
    """A tensor that is about to be read several times."""

    def __init__(self, states: States) -> None:
        self.states = states
        self.gathered: dict[Hashable, Tensor] = {}

    def take(self, rows: Selection) -> Tensor:
        return dense(self.pick(rows))

    def pick(self, rows: Selection) -> States:
        """Like `take`, but all the rows of a sparse matrix stay sparse."""
        return self.states if rows.whole else self._map(rows, None, None)

    def map(self, rows: Selection | None, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        """states[rows] @ weight.T + bias."""
        if isinstance(self.states, SparseRows):
            y = self.states.times(weight)
            if bias is not None:
                y = y + bias if torch_only() else y.add_(bias)
            y = y.flatten(1)
            return y if rows is None else take(y, rows)
        return self._map(rows, weight, bias)

    @cached_property
    def _shared(self) -> tuple[Tensor, Tensor | None, SharedGradient]:
        """The states without their history, the link that stands for it, and the buffer for their gradient."""
        x = dense(self.states)
        gradient = SharedGradient(x.shape)
        link = GradientLink.apply(x, gradient) if x.requires_grad else None
        return x.detach(), link, gradient

    def _gather(self, x: Tensor, rows: Selection) -> Tensor:
        if rows.span:
            return x[rows.span]
        if rows not in self.gathered:
            self.gathered[rows] = torch.index_select(x, 0, rows.index, out=fresh(x, rows.count, x.shape[1]))
        return self.gathered[rows]

    def _rounded(self, x: Tensor, rows: Selection | None) -> Tensor:
        key = "rounded", None if rows is None or rows.whole else rows
        if key not in self.gathered:
            self.gathered[key] = x.bfloat16()
        return self.gathered[key]

    def _map(self, rows: Selection | None, weight: Tensor | None, bias: Tensor | None) -> Tensor:
        states = dense(self.states)
        if fused_for(states.device) is None or autocasting(states.device):
            return _plain_map(states, rows, weight, bias)
        x, link, gradient = self._shared
        if rows is not None and not rows.whole:
            x = self._gather(x, rows)
        if weight is not None and narrow.get() and x.dtype is torch.float32:
            x = self._rounded(x, rows)
        if not torch.is_grad_enabled():
            return x if weight is None else product(x, weight, bias)
        y = SharedMap.apply(link, weight, bias, x, (gradient, rows))
        return y if weight is None else offer(y, partial(product, x, weight, bias))


def take(x: States, rows: Selection) -> Tensor:
    return Source(x).take(rows)


def linear(x: States, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x @ weight.T + bias, for an x that no other map reads."""
    if isinstance(x, SparseRows) or not can_chain(x):
        return Source(x).map(None, weight, bias)
    return offer(ChainedMaps.apply(x, weight, bias), partial(product, x, weight, bias))


def can_chain(x: Tensor) -> bool:
    """Whether `ChainedMaps` may take x."""
    device = x.device
    return fused_for(device) is not None and not (x.dtype in NARROW or narrow.get() or autocasting(device))
