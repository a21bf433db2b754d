"""Linear maps of some rows of a tensor.

A step maps one tensor many times. Autograd would give each map a gradient of its own, padded to all the rows, and
then add them up; here they all add into one buffer, as part of their matrix products.
"""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import torch
import torch.nn.functional as F
from scipy.sparse import csr_array
from torch import Tensor

from unimask.engine.attention import attend_region
from unimask.engine.backends import fused_for, torch_only
from unimask.engine.memory import fresh
from unimask.engine.operands import Activation, Operands, Rule
from unimask.engine.patterns import Listed
from unimask.engine.precision import narrow, narrow_product
from unimask.engine.remake import offer
from unimask.engine.rows import Selection
from unimask.engine.rowwise import add_rows, autocasting, transposed
from unimask.engine.transforms import beyond_kernels, lasting, transformed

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


class _Gradient:
    """The buffer that the maps of one tensor add to."""

    def __init__(self, shape: torch.Size) -> None:
        self.shape = shape
        self.passes: dict[int, Tensor] = {}  # by backward pass, since several may be under way

    def add(self, rows: Selection | None, d_y: Tensor, weight: Tensor | None) -> None:
        """Add d_y @ weight, or d_y itself, to these rows."""
        backward_pass = torch._C._current_graph_task_id()
        buffer = self.passes.get(backward_pass)
        if buffer is None:
            buffer = self.passes[backward_pass] = fresh(d_y, *self.shape)
            if (rows is None or rows.whole) and weight is not None:
                torch.mm(d_y, weight, out=buffer)
                return
            buffer.zero_()
        span = slice(None) if rows is None else rows.span
        if weight is not None and span:
            buffer[span].addmm_(d_y, weight)
        elif rows is None:
            buffer += d_y
        elif weight is None:
            add_rows(buffer, rows, d_y)
        else:
            add_rows(buffer, rows, torch.mm(d_y, weight, out=fresh(d_y, len(d_y), self.shape[1])))

    def add_differentiably(self, rows: Selection | None, d_x: Tensor) -> None:
        backward_pass = torch._C._current_graph_task_id()
        if rows is not None and not rows.whole:
            d_x = d_x.new_zeros(self.shape).index_add(0, rows.index, d_x)
        self.passes[backward_pass] = self.passes.get(backward_pass, 0) + d_x


class _Share(torch.autograd.Function):
    """Runs after all the maps in the backward pass, and hands their sum on."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, gradient: _Gradient) -> Tensor:
        ctx.gradient = gradient
        ctx.set_materialize_grads(False)
        return x.new_empty(0)

    @staticmethod
    def backward(ctx: Any, _: None) -> tuple[Tensor | None, None]:
        return ctx.gradient.passes.pop(torch._C._current_graph_task_id(), None), None


def _add_bias(y: Tensor, bias: Tensor) -> Tensor:
    return y + bias if torch_only() else y.add_(bias)


def _rounded(x: Tensor, weight: Tensor) -> bool:
    return x.dtype is torch.bfloat16 and weight.dtype is torch.float32


def _product(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if _rounded(x, weight):
        y = narrow_product(x, weight.T)
        return y if bias is None else y.add_(bias)
    y = fresh(x, x.shape[0], weight.shape[0])
    return torch.mm(x, weight.T, out=y) if bias is None else torch.addmm(bias, x, weight.T, out=y)


class _Map(torch.autograd.Function):
    """x @ weight.T + bias, or x itself. x is detached: its gradient goes to a shared buffer, which `link` leads to."""

    @staticmethod
    def forward(
        ctx: Any,
        link: Tensor | None,
        weight: Tensor | None,
        bias: Tensor | None,
        x: Tensor,
        to: tuple[_Gradient, Selection | None],
    ) -> Tensor:
        ctx.to = to
        if weight is None:
            return x.detach()
        ctx.save_for_backward(link, x, weight)
        return _product(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, d_y: Tensor) -> tuple[Tensor | None, ...]:
        saved: Any = ctx.saved_tensors or (None, None, None)
        link, x, weight = saved
        gradient, rows = ctx.to
        needs_x, needs_weight, needs_bias, _, _ = ctx.needs_input_grad
        d_weight = None
        if beyond_kernels(d_y):
            if needs_x:
                gradient.add_differentiably(rows, d_y if weight is None else d_y @ weight)
            if needs_weight:
                x = x.to(d_y.dtype)
                if needs_x and torch.is_grad_enabled():  # tie x to its source again, for the next derivative
                    x = _Map.apply(link, None, None, x, ctx.to)
                d_weight = d_y.T @ x
        elif weight is not None and _rounded(x, weight):
            rounded = d_y.bfloat16()
            if needs_x:
                gradient.add(rows, narrow_product(rounded, weight), None)
            if needs_weight:
                d_weight = narrow_product(rounded.T, x)
        else:
            if needs_x:
                gradient.add(rows, d_y, weight)
            if needs_weight:
                d_weight = d_y.T @ x
        d_bias = d_y.sum(0) if needs_bias else None
        return None, d_weight, d_bias, None, None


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
            y = (y if bias is None else _add_bias(y, bias)).flatten(1)
            return y if rows is None else take(y, rows)
        return self._map(rows, weight, bias)

    @cached_property
    def _shared(self) -> tuple[Tensor, Tensor | None, _Gradient]:
        """The states without their history, the link that stands for it, and the buffer for their gradient."""
        x = dense(self.states)
        gradient = _Gradient(x.shape)
        link = _Share.apply(x, gradient) if x.requires_grad else None
        return x.detach(), link, gradient

    def _gather(self, x: Tensor, rows: Selection) -> Tensor:
        if rows.span:
            return x[rows.span]
        if rows not in self.gathered:
            self.gathered[rows] = torch.index_select(x, 0, rows.index, out=fresh(x, rows.count, x.shape[1]))
        return self.gathered[rows]

    def _map(self, rows: Selection | None, weight: Tensor | None, bias: Tensor | None) -> Tensor:
        states = dense(self.states)
        if fused_for(states.device) is None or autocasting(states.device):
            return _plain_map(states, rows, weight, bias)
        x, link, gradient = self._shared
        if rows is not None and not rows.whole:
            x = self._gather(x, rows)
        if weight is not None and narrow.get() and x.dtype is torch.float32:
            key = "rounded", None if rows is None or rows.whole else rows
            x = self.gathered[key] if key in self.gathered else self.gathered.setdefault(key, x.bfloat16())
        if not torch.is_grad_enabled():
            return x if weight is None else _product(x, weight, bias)
        y = _Map.apply(link, weight, bias, x, (gradient, rows))
        return y if weight is None else offer(y, partial(_product, x, weight, bias))


def take(x: States, rows: Selection) -> Tensor:
    return Source(x).take(rows)


def linear(x: States, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return Source(x).map(None, weight, bias)
