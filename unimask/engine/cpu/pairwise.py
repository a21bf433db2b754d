"""The operations of `engine/pairwise.py` on the CPU. The kernels give first derivatives, and torch the higher ones."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from unimask.engine.cpu import additive, messages, segments
from unimask.engine.memory import fresh
from unimask.engine.patterns import Listed
from unimask.engine.torch import pairwise as plain
from unimask.engine.transforms import beyond_kernels, plain_gradients


def at_rows(pattern: Listed, x: Tensor) -> Tensor:
    return _AtRows.apply(pattern, x)


def at_columns(pattern: Listed, x: Tensor) -> Tensor:
    return _AtColumns.apply(pattern, x)


def sum_by_row(pattern: Listed, values: Tensor) -> Tensor:
    return _SumByRow.apply(pattern, values)


def aggregate(
    pattern: Listed,
    v: Tensor,
    entry: Tensor | None,
    weight: Tensor | None,
    order: Tensor | None,
    *,
    relu: bool,
    reduce: str,
) -> Tensor:
    return _Aggregate.apply(pattern, bool(relu), reduce, *_contiguous(v, entry, weight, order))


def additive_scores(pattern: Listed, q: Tensor, k: Tensor, a: Tensor, entry: Tensor | None, *, slope: float) -> Tensor:
    return _AdditiveScores.apply(pattern, float(slope), *_contiguous(q, k, a[None], entry))


class _AtRows(torch.autograd.Function):
    """A gather, whose gradient is a sum by row."""

    @staticmethod
    def forward(ctx: Any, pattern: Listed, x: Tensor) -> Tensor:
        ctx.pattern = pattern
        return segments.gather(pattern.by_row, x, at_columns=False)

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[None, Tensor]:
        if beyond_kernels(d_out):
            return None, plain.sum_by_row(ctx.pattern, d_out)
        return None, segments.sum_along(ctx.pattern.by_row, d_out)


class _AtColumns(torch.autograd.Function):
    """A gather, whose gradient is a sum by column."""

    @staticmethod
    def forward(ctx: Any, pattern: Listed, x: Tensor) -> Tensor:
        ctx.pattern = pattern
        return segments.gather(pattern.by_row, x, at_columns=True)

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[None, Tensor]:
        if beyond_kernels(d_out):
            return None, plain.sum_by_column(ctx.pattern, d_out)
        return None, segments.sum_along(ctx.pattern.by_column, d_out)


class _SumByRow(torch.autograd.Function):
    """A sum, whose gradient is a gather."""

    @staticmethod
    def forward(ctx: Any, pattern: Listed, values: Tensor) -> Tensor:
        ctx.pattern = pattern
        return segments.sum_along(pattern.by_row, values)

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[None, Tensor]:
        if beyond_kernels(d_out):
            return None, plain.at_rows(ctx.pattern, d_out)
        return None, segments.gather(ctx.pattern.by_row, d_out, at_columns=False)


class _Aggregate(torch.autograd.Function):
    """The sum, max or min of messages, from contiguous parts."""

    @staticmethod
    def forward(ctx: Any, pattern: Listed, relu: bool, reduce: str, *parts: Tensor | None) -> Tensor:
        ctx.call = pattern, relu, reduce
        x = messages.Messages(*parts)
        if reduce == "sum":
            ctx.save_for_backward(None, None, *x)
            return messages.sums(pattern, x, relu)
        out, ties = messages.extremes(pattern, x, relu, reduce)
        ctx.save_for_backward(out, ties, *x)
        return out

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        pattern, relu, reduce = ctx.call
        found, ties, *parts = ctx.saved_tensors
        if beyond_kernels(d_out):
            twin = partial(plain.aggregate, pattern, relu=relu, reduce=reduce)
            return None, None, None, *plain_gradients(twin, parts, [d_out])
        if ties is not None:
            d_out = torch.div(d_out, ties, out=fresh(ties))
        learned = ctx.needs_input_grad[-len(parts) :]
        d = messages.Messages(*(fresh(part) if needed else None for part, needed in zip(parts, learned, strict=True)))
        messages.gradients(pattern, messages.Messages(*parts), relu, found, d_out.contiguous(), d)
        return None, None, None, *d


class _AdditiveScores(torch.autograd.Function):
    """The additive scores, from contiguous terms."""

    @staticmethod
    def forward(ctx: Any, pattern: Listed, slope: float, *terms: Tensor | None) -> Tensor:
        ctx.call = pattern, slope
        ctx.save_for_backward(*terms)
        return additive.scores(pattern, additive.Terms(*terms), slope)

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        pattern, slope = ctx.call
        x = additive.Terms(*ctx.saved_tensors)
        if beyond_kernels(d_out):
            return None, None, *plain_gradients(partial(plain.additive_scores, pattern, slope=slope), x, [d_out])
        d = additive.gradients(pattern, x, slope, d_out.contiguous(), of_entry=ctx.needs_input_grad[-1])
        return None, None, *d


def _contiguous(*tensors: Tensor | None) -> list[Tensor | None]:
    return [None if tensor is None else tensor.contiguous() for tensor in tensors]
