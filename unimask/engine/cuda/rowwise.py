# mypy: allow-untyped-defs, allow-incomplete-defs
# Triton takes an annotation as the type to compile for, so kernels annotate only their constants.
"""Kernels for the row-wise operations of `engine/rowwise.py`: one pass over memory each way, in float32."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from unimask.engine.cuda.launch import launch
from unimask.engine.cuda.scores import kept
from unimask.engine.torch.dropout import CUDA_TILE as TILE
from unimask.engine.torch.dropout import new_seed
from unimask.engine.torch.rowwise import mix_gradients, norm_gradients
from unimask.engine.transforms import beyond_kernels, lasting

PARTIAL_SUMS = 1024  # at most, for the gradient of a norm's weights


def _tile(width: int) -> tuple[int, int, int]:
    """A kernel's last arguments: the width, then the rows and the columns of a tile."""
    columns = 1 << (width - 1).bit_length()
    return width, max(1, TILE // columns), columns


def _over_rows(kernel: Any, like: Tensor, *arguments: Any, programs: int | None = None) -> None:
    rows, tile = like.shape[0], _tile(like.shape[1])
    with torch.cuda.device_of(like):
        launch(kernel, (-(-rows // tile[1]) if programs is None else programs,), rows, *arguments, *tile)


@triton.jit
def _places(tile, rows, WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    row, column = tile.to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, COLUMNS)[None, :]
    return row, column, (row < rows) & (column < WIDTH)


@triton.jit
def _standardise(pointers, inside, eps, CENTRE: tl.constexpr, WIDTH: tl.constexpr):
    x = tl.load(pointers, inside, 0.0).to(tl.float32)
    if CENTRE:
        x = tl.where(inside, x - tl.sum(x, 1, keep_dims=True) / WIDTH, 0.0)
    scale = tl.rsqrt(tl.sum(x * x, 1, keep_dims=True) / WIDTH + eps)
    return tl.where(inside, x * scale, 0.0), scale


@triton.jit(do_not_specialize=["rows"])
def _norm(
    rows, x, weight, bias, y, eps, CENTRE: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr
):
    row, column, inside = _places(tl.program_id(0), rows, WIDTH, ROWS, COLUMNS)
    unit, _ = _standardise(x + row * WIDTH + column, inside, eps, CENTRE, WIDTH)
    normed = unit * tl.load(weight + column, column < WIDTH) + tl.load(bias + column, column < WIDTH)
    tl.store(y + row * WIDTH + column, normed, inside)


@triton.jit(do_not_specialize=["rows"])
def _norm_backward(
    rows, x, weight, d_y, d, eps, CENTRE: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr
):
    d_x, partial = d
    d_weight, d_bias = tl.full([ROWS, COLUMNS], 0, tl.float32), tl.full([ROWS, COLUMNS], 0, tl.float32)
    for tile in range(0, (rows + ROWS - 1) // ROWS - tl.program_id(0), tl.num_programs(0)):
        row, column, inside = _places(tl.program_id(0) + tile, rows, WIDTH, ROWS, COLUMNS)
        unit, scale = _standardise(x + row * WIDTH + column, inside, eps, CENTRE, WIDTH)
        slope = tl.load(d_y + row * WIDTH + column, inside, 0.0).to(tl.float32)
        d_weight, d_bias = d_weight + slope * unit, d_bias + slope
        d_unit = slope * tl.load(weight + column, column < WIDTH, 0.0)
        along = unit * tl.sum(d_unit * unit, 1, keep_dims=True)
        if CENTRE:
            along += tl.sum(d_unit, 1, keep_dims=True)
        tl.store(d_x + row * WIDTH + column, (d_unit - along / WIDTH) * scale, inside)
    lane = tl.arange(0, COLUMNS)
    tl.store(partial + 2 * tl.program_id(0) * WIDTH + lane, tl.sum(d_weight, 0), lane < WIDTH)
    tl.store(partial + (2 * tl.program_id(0) + 1) * WIDTH + lane, tl.sum(d_bias, 0), lane < WIDTH)


class Norm(torch.autograd.Function):
    """Layer norm or RMS norm, of contiguous tensors."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, centre: bool, eps: float) -> Tensor:
        y = x.new_empty(x.shape)
        ctx.centre = centre
        ctx.eps = float(eps)
        ctx.save_for_backward(x, weight)
        _over_rows(_norm, x, x, weight, bias, y, ctx.eps, centre)
        return y

    @staticmethod
    def backward(ctx: Any, d_y: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        if beyond_kernels(d_y):
            return *norm_gradients(x, weight, ctx.centre, ctx.eps, d_y), None, None
        programs = min(-(-x.shape[0] // _tile(x.shape[1])[1]), PARTIAL_SUMS)
        d = torch.empty_like(x), x.new_empty((programs, 2, x.shape[1]), dtype=torch.float32)
        _over_rows(_norm_backward, x, x, weight, d_y.contiguous(), d, ctx.eps, ctx.centre, programs=programs)
        return d[0], *d[1].sum(0), None, None


@triton.jit
def _activate(size, x, extra, y, signs, above, below, seed, rate, AGAIN: tl.constexpr, SIZE: tl.constexpr):
    """The backward pass is the same product again, with the signs that the forward pass left."""
    at = tl.program_id(0).to(tl.int64) * SIZE + tl.arange(0, SIZE)
    numbers = tl.load(x + at, at < size).to(tl.float32)
    positive = numbers > 0
    if signs is not None:
        if AGAIN:
            positive = tl.load(signs + at, at < size) != 0
        else:
            tl.store(signs + at, positive.to(tl.int8), at < size)
    numbers *= tl.where(positive, above, below)
    if seed is not None:
        numbers *= kept(seed, rate, tl.program_id(0), tl.arange(0, SIZE))
    if extra is not None:
        numbers += tl.load(extra + at, at < size)
    tl.store(y + at, numbers, at < size)


def _run_activate(x: Tensor, extra: Tensor | None, signs: Tensor | None, again: bool, settings: Any) -> Tensor:
    y = x.new_empty(x.shape, dtype=x.dtype if extra is None else torch.promote_types(x.dtype, extra.dtype))
    with torch.cuda.device_of(x):
        launch(_activate, (-(-x.numel() // TILE),), x.numel(), x, extra, y, signs, *settings, again, TILE)
    return y


class Activate(torch.autograd.Function):
    """Two slopes, dropout and a residual."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, slopes: tuple[float, float], rate: float, extra: Tensor | None) -> Tensor:
        x, extra = x.contiguous(), None if extra is None else extra.contiguous()
        ctx.settings = *slopes, new_seed(x.device) if rate else None, rate
        signs = torch.empty_like(x, dtype=torch.int8) if slopes[0] != slopes[1] and ctx.needs_input_grad[0] else None
        ctx.save_for_backward(signs)
        return _run_activate(x, extra, signs, False, ctx.settings)

    @staticmethod
    def backward(ctx: Any, d_y: Tensor) -> tuple[Tensor | None, ...]:
        (signs,) = ctx.saved_tensors
        if beyond_kernels(d_y):
            with lasting():
                ones = torch.ones(d_y.shape, dtype=d_y.dtype, device=d_y.device)
                factors = _run_activate(ones, None, signs, True, ctx.settings)
            d_x = d_y * factors
        else:
            d_x = _run_activate(d_y.contiguous(), None, signs, True, ctx.settings)
        return d_x, None, None, d_y if ctx.needs_input_grad[3] else None


@triton.jit(do_not_specialize=["rows"])
def _mix(
    rows, pieces, places, gates, y, c: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr
):
    row, column, inside = _places(tl.program_id(0), rows, WIDTH, ROWS, COLUMNS)
    mixed = tl.full([ROWS, COLUMNS], 0, tl.float32)
    for p in tl.static_range(len(places)):
        at = tl.load(places[p] + row, row < rows, -1)
        piece = tl.load(pieces[p] + at * WIDTH + column, inside & (at >= 0), 0.0).to(tl.float32)
        if gates is not None:
            piece *= tl.load(gates + row * c.gates + c.owners[p], at >= 0, 0.0)
        mixed += piece
    tl.store(y + row * WIDTH + column, mixed, inside)


@triton.jit(do_not_specialize=["rows"])
def _mix_backward(
    rows, pieces, places, gates, d_y, d, c: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr
):
    d_pieces, d_gates = d
    row, column, inside = _places(tl.program_id(0), rows, WIDTH, ROWS, COLUMNS)
    slope = tl.load(d_y + row * WIDTH + column, inside, 0.0).to(tl.float32)
    GATES: tl.constexpr = c.gates
    for owner in tl.static_range(GATES):
        d_gate = tl.full([ROWS, 1], 0, tl.float32)
        for p in tl.static_range(len(places)):
            if c.owners[p] == owner:
                at = tl.load(places[p] + row, row < rows, -1)
                gate = 1.0 if gates is None else tl.load(gates + row * c.gates + owner, at >= 0, 0.0)
                tl.store(d_pieces[p] + at * WIDTH + column, slope * gate, inside & (at >= 0))
                if d_gates is not None:
                    piece = tl.load(pieces[p] + at * WIDTH + column, inside & (at >= 0), 0.0)
                    d_gate += tl.sum(slope * piece, 1, keep_dims=True)
        if d_gates is not None:
            tl.store(d_gates + row * c.gates + owner, d_gate, row < rows)


class Gating(NamedTuple):
    gates: int  # columns
    owners: tuple[int, ...]


class Mix(torch.autograd.Function):
    """The gated sum of contiguous pieces, each at its own rows."""

    @staticmethod
    def forward(
        ctx: Any, gates: Tensor | None, owners: Sequence[int], places: Sequence[Tensor], *pieces: Tensor
    ) -> Tensor:
        y = pieces[0].new_empty((places[0].shape[0], pieces[0].shape[1]))
        ctx.gating = Gating(1, (0,) * len(pieces)) if gates is None else Gating(gates.shape[1], tuple(owners))
        ctx.places, ctx.shapes = tuple(places), [piece.shape for piece in pieces]
        ctx.save_for_backward(gates, *(pieces if ctx.needs_input_grad[0] else ()))
        _over_rows(_mix, y, pieces, ctx.places, gates, y, ctx.gating)
        return y

    @staticmethod
    def backward(ctx: Any, d_y: Tensor) -> tuple[Tensor | None, ...]:
        gates, *pieces = ctx.saved_tensors
        if beyond_kernels(d_y):
            d_gates, d_pieces = mix_gradients(pieces, gates, ctx.gating.owners, ctx.places, d_y)
            return d_gates, None, None, *d_pieces
        d = tuple(d_y.new_empty(shape) for shape in ctx.shapes), torch.empty_like(gates) if pieces else None
        _over_rows(_mix_backward, d_y, tuple(pieces) or None, ctx.places, gates, d_y.contiguous(), d, ctx.gating)
        return d[1], None, None, *d[0]


@triton.jit(do_not_specialize=["rows"])
def _add_rows(rows, target, index, source, WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    row, column, inside = _places(tl.program_id(0), rows, WIDTH, ROWS, COLUMNS)
    at = target + tl.load(index + row, row < rows, 0) * WIDTH + column
    tl.store(at, tl.load(at, inside).to(tl.float32) + tl.load(source + row * WIDTH + column, inside), inside)


def add_rows(target: Tensor, index: Tensor, source: Tensor) -> None:
    """`target` is contiguous, and no row is in `index` twice."""
    _over_rows(_add_rows, source, target, index, source.contiguous())
