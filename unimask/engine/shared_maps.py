"""Linear maps that share one buffer for their input's gradient.

A step maps one tensor many times. Autograd would give each map a gradient of its own, padded to all the rows, and
then add them up; here they all add into one buffer, as part of their matrix products.
"""

from typing import Any

import torch
from torch import Tensor

from unimask.engine.memory import fresh
from unimask.engine.precision import narrow_product
from unimask.engine.products import map_gradients, multiply
from unimask.engine.rows import Selection
from unimask.engine.rowwise import add_rows
from unimask.engine.transforms import beyond_kernels


class SharedGradient:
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
                multiply(d_y, weight, out=buffer)
                return
            buffer.zero_()
        span = slice(None) if rows is None else rows.span
        if weight is not None and span:
            target = buffer[span]
            multiply(d_y, weight, start=target, out=target)
        elif rows is None:
            buffer += d_y
        elif weight is None:
            add_rows(buffer, rows, d_y)
        else:
            add_rows(buffer, rows, multiply(d_y, weight, out=fresh(d_y, len(d_y), self.shape[1])))

    def add_differentiably(self, rows: Selection | None, d_x: Tensor) -> None:
        backward_pass = torch._C._current_graph_task_id()
        if rows is not None and not rows.whole:
            d_x = d_x.new_zeros(self.shape).index_add(0, rows.index, d_x)
        self.passes[backward_pass] = self.passes.get(backward_pass, 0) + d_x


class GradientLink(torch.autograd.Function):
    """Runs after all the maps in the backward pass, and hands their sum on."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, gradient: SharedGradient) -> Tensor:
        ctx.gradient = gradient
        ctx.set_materialize_grads(False)
        return x.new_empty(0)

    @staticmethod
    def backward(ctx: Any, _: None) -> tuple[Tensor | None, None]:
        return ctx.gradient.passes.pop(torch._C._current_graph_task_id(), None), None


def _rounded(x: Tensor, weight: Tensor) -> bool:
    return x.dtype is torch.bfloat16 and weight.dtype is torch.float32


def product(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if _rounded(x, weight):
        y = narrow_product(x, weight.T)
        return y if bias is None else y.add_(bias)
    return multiply(x, weight.T, start=bias, out=fresh(x, x.shape[0], weight.shape[0]))


class SharedMap(torch.autograd.Function):
    """x @ weight.T + bias, or x itself. x is detached: its gradient goes to a shared buffer, which `link` leads to."""

    @staticmethod
    def forward(
        ctx: Any,
        link: Tensor | None,
        weight: Tensor | None,
        bias: Tensor | None,
        x: Tensor,
        to: tuple[SharedGradient, Selection | None],
    ) -> Tensor:
        ctx.to = to
        if weight is None:
            return x.detach()
        ctx.save_for_backward(link, x, weight)
        return product(x, weight, bias)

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
                    x = SharedMap.apply(link, None, None, x, ctx.to)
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
                return None, *map_gradients(x, d_y, of_bias=needs_bias), None, None
        d_bias = d_y.sum(0) if needs_bias else None
        return None, d_weight, d_bias, None, None
