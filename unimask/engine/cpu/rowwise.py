"""Kernels for the row-wise operations of `engine/rowwise.py`: one pass over memory each way."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from unimask.engine.cpu.launch import Kernel, inline
from unimask.engine.cpu.primitives import given, if_set, lanes, signs, total, zeros
from unimask.engine.cpu.scores import kept
from unimask.engine.memory import fresh
from unimask.engine.torch.dropout import new_seed
from unimask.engine.torch.rowwise import mix_gradients, norm_gradients
from unimask.engine.transforms import beyond_kernels, lasting

NO_SEED = torch.zeros(1, dtype=torch.int64)
TASK_ROWS = 256
RUN = 32  # element-wise kernels take this many numbers at a time, whatever the width


def tasks_for(rows: int) -> int:
    return -(-rows // TASK_ROWS)


@inline
def span(task: int, rows: int) -> range:
    return range(task * TASK_ROWS, min((task + 1) * TASK_ROWS, rows))


@inline
def _standardise(row: Any, width: int, centre: int, eps: float) -> Any:
    row -= centre * total(row) / width
    scale = 1 / math.sqrt(total(row * row) / width + eps)
    return row * scale, scale


@Kernel
def _norm(task: int, rows: int, x: Any, weight: Any, bias: Any, centre: int, eps: float, y: Any) -> None:
    for u in span(task, rows):
        y[u] = _standardise(x[u], lanes(x), centre, eps)[0] * weight[0] + bias[0]


@Kernel
def _norm_backward(task: int, rows: int, x: Any, weight: Any, centre: int, eps: float, d_y: Any, d: Any) -> None:
    d_x, d_weight, d_bias = d
    d_weight[task] = d_bias[task] = 0
    for u in span(task, rows):
        unit, scale = _standardise(x[u], lanes(x), centre, eps)
        d_unit = d_y[u] * weight[0]
        d_weight[task], d_bias[task] = d_weight[task] + d_y[u] * unit, d_bias[task] + d_y[u]
        d_x[u] = (d_unit - unit * (total(d_unit * unit) / lanes(x)) - centre * total(d_unit) / lanes(x)) * scale


class Norm(torch.autograd.Function):
    """Layer norm or RMS norm, of contiguous tensors."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, centre: bool, eps: float) -> Tensor:
        y = fresh(x)
        _norm(tasks_for(len(x)), len(x), x, weight[None], bias[None], centre, eps, y)
        ctx.centre = centre
        ctx.eps = eps
        ctx.save_for_backward(x, weight)
        return y

    @staticmethod
    def backward(ctx: Any, d_y: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        if beyond_kernels(d_y):
            return *norm_gradients(x, weight, ctx.centre, ctx.eps, d_y), None, None
        tasks = tasks_for(len(x))
        d_x = fresh(x)
        by_task = x.new_empty(2, tasks, x.shape[1])
        _norm_backward(tasks, len(x), x, weight[None], ctx.centre, ctx.eps, d_y.contiguous(), (d_x, *by_task))
        return d_x, *by_task.sum(1), None, None


@Kernel
def _activate(task: int, size: int, x: Any, extra: Any, y: Any, above: Any, again: int, settings: Any) -> None:
    """The backward pass is the same product `again`, with the signs that the forward pass left in `above`."""
    slopes, rate, seed = settings
    for run in span(task, (size + RUN - 1) // RUN):
        at = min(run * RUN, size - RUN)  # the last run overlaps the one before
        if not again:
            above[run] = signs(x[at])
        slope = if_set(above[run], zeros(y) + slopes[0], zeros(y) + slopes[1])
        y[at] = x[at] * slope * kept(y, rate, seed, at, 0) + extra[at]


def _run_activate(x: Tensor, extra: Tensor | None, above: Tensor, again: bool, settings: Any) -> Tensor:
    y, size = fresh(x), x.numel()
    runs = (None if t is None else t.contiguous().as_strided((size - RUN + 1, RUN), (1, 1)) for t in (x, extra, y))
    _activate(tasks_for(len(above)), size, *runs, above, again, settings)
    return y


class Activate(torch.autograd.Function):
    """Two slopes, dropout and a residual."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, slopes: tuple[float, float], rate: float, extra: Tensor | None) -> Tensor:
        ctx.settings = slopes, rate, new_seed(x.device) if rate else NO_SEED
        ctx.save_for_backward(above := x.new_empty(-(-x.numel() // RUN), dtype=torch.int32))
        return _run_activate(x, extra, above, False, ctx.settings)

    @staticmethod
    def backward(ctx: Any, d_y: Tensor) -> tuple[Tensor | None, ...]:
        (above,) = ctx.saved_tensors
        if beyond_kernels(d_y):
            with lasting():
                ones = torch.ones(d_y.shape, dtype=d_y.dtype, device=d_y.device)
                factors = _run_activate(ones, None, above, True, ctx.settings)
            d_x = d_y * factors
        else:
            d_x = _run_activate(d_y, None, above, True, ctx.settings)
        return d_x, None, None, d_y if ctx.needs_input_grad[3] else None


@Kernel
def _mix(task: int, rows: int, pieces: Any, places: Any, gates: Any, owners: Any, y: Any) -> None:
    for u in span(task, rows):
        row = zeros(y)
        for p in range(len(pieces)):
            at = places[p][u]
            if at >= 0:
                row += pieces[p][at] * (gates[u, owners[p]] + (1 - given(gates)))
        y[u] = row


@Kernel
def _mix_backward(task: int, rows: int, pieces: Any, places: Any, gates: Any, owners: Any, d_y: Any, d: Any) -> None:
    d_pieces, d_gates = d
    for u in span(task, rows):
        d_gates[u] = 0
        for p in range(len(places)):
            at = places[p][u]
            if at >= 0:
                d_pieces[p][at] = d_y[u] * (gates[u, owners[p]] + (1 - given(gates)))
                d_gates[u, owners[p]] += total(zeros(d_y) + d_y[u] * pieces[p][at])


class Mix(torch.autograd.Function):
    """The gated sum of contiguous pieces, each at its own rows."""

    @staticmethod
    def forward(
        ctx: Any, gates: Tensor | None, owners: Sequence[int], places: Sequence[Tensor], *pieces: Tensor
    ) -> Tensor:
        y = fresh(pieces[0], len(places[0]), pieces[0].shape[1])
        _mix(tasks_for(len(y)), len(y), pieces, tuple(places), gates, tuple(owners), y)
        ctx.layout = tuple(places), tuple(owners)
        ctx.shapes = [piece.shape for piece in pieces]
        ctx.save_for_backward(gates, *(pieces if ctx.needs_input_grad[0] else ()))
        return y

    @staticmethod
    def backward(ctx: Any, d_y: Tensor) -> tuple[Tensor | None, ...]:
        gates, *pieces = ctx.saved_tensors
        places, owners = ctx.layout
        if beyond_kernels(d_y):
            d_gates, d_pieces = mix_gradients(pieces, gates, owners, places, d_y)
            return d_gates, None, None, *d_pieces
        d_gates = fresh(gates) if pieces else None
        d_pieces = tuple(fresh(d_y, *shape) for shape in ctx.shapes)
        saved = tuple(pieces) or None
        _mix_backward(
            tasks_for(len(d_y)), len(d_y), saved, places, gates, owners, d_y.contiguous(), (d_pieces, d_gates)
        )
        return d_gates, None, None, *d_pieces


@Kernel
def _add_rows(task: int, rows: int, target: Any, index: Any, source: Any) -> None:
    for u in span(task, rows):
        target[index[u]] += source[u]


def add_rows(target: Tensor, index: Tensor, source: Tensor) -> None:
    _add_rows(tasks_for(len(index)), len(index), target, index, source.contiguous())


@Kernel
def _transpose(task: int, rows: int, columns: int, x: Any, y: Any) -> None:
    for first in range(0, columns, RUN):
        for u in span(task, rows):
            for j in range(first, min(first + RUN, columns)):
                y[u * columns + j] = x[j * rows + u]


class Transpose(torch.autograd.Function):
    """`x.T.contiguous()`, which takes torch ten times as long."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        y = fresh(x, *reversed(x.shape))
        _transpose(tasks_for(len(y)), *y.shape, x.contiguous().view(-1), y.view(-1))
        return y

    @staticmethod
    def backward(ctx: Any, d_y: Tensor) -> Tensor:
        return d_y.T if beyond_kernels(d_y) else Transpose.apply(d_y)
