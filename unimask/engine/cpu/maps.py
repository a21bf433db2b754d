"""The three matrix products of a linear map, in float32, for any widths."""

from functools import cache
from typing import Any

import torch
from numba.core.registry import cpu_target
from torch import Tensor, get_num_threads

from unimask.engine.cpu.launch import Kernel, Strided
from unimask.engine.cpu.panels import (
    BLOCK,
    HEIGHT,
    corner,
    laid_by_row,
    multiply_many_rows,
    multiply_many_terms,
    multiply_one_row,
)

TASK_ROWS = 64 * HEIGHT
ROW_TERMS = 64  # of a sum over rows at a time, so that their factors stay in the cache
FEWEST_SHARED = 256  # rows that are worth a thread's own copy of a weight's gradient
ONE = torch.ones(1, dtype=torch.float32, device="cpu")


@cache
def beat_torch() -> bool:
    """Whether this is an AMD processor with AVX-512, on which torch's MKL reaches half their speed."""
    _, _, features = cpu_target.target_context.codegen().magic_tuple()
    return {"+avx512f", "+sse4a"} <= set(features.split(",")) and torch.backends.mkl.is_available()  # SSE4a is AMD's


@Kernel
def _product(
    task: int, rows: int, task_rows: int, terms: int, width: int, x: Any, matrix: Any, bias: Any, adds: int, out: Any
) -> None:
    """Where it `adds`, the sums start from the bias."""
    first = task * task_rows
    end = min(first + task_rows, rows)
    for term in range(0, terms, BLOCK):
        height = min(terms - term, BLOCK)
        for column in range(0, width, BLOCK):
            columns = min(width - column, BLOCK)
            right = corner(matrix, term, column)
            if right[2] != 1:
                right = laid_by_row(right, height, columns)
            start = corner(out if term else bias, 0, column)
            matrices = corner(out, 0, column), start, corner(x, 0, term), right
            multiply_many_rows(matrices, (first, end, 0, height, columns), adds or term)


@Kernel
def _gradients(
    task: int, rows: int, shares: int, band_height: int, features: int, width: int, x: Any, d_y: Any, d: Any
) -> None:
    """A task sums one share of the rows into one band of that share's copy of the weight's gradient."""
    d_weight, d_bias, one = d
    share = task % shares
    top = task // shares * band_height
    bottom = min(top + band_height, width)
    first = share * rows // shares
    end = (share + 1) * rows // shares
    weight = corner(d_weight, share * width, 0)
    bias = corner((d_bias, width, 1), share, 0)
    d_y_transposed = d_y[0], d_y[2], d_y[1]
    for row in range(first, end, ROW_TERMS):
        end_row = min(row + ROW_TERMS, end)
        multiply_many_terms((weight, weight, d_y_transposed, x), (top, bottom, row, end_row, features), row > first)
        if top == 0:
            multiply_one_row((bias, bias, (one, 0, 0), d_y), (0, 1, row, end_row, width), row > first)


def multiply(x: Tensor, matrix: Tensor, start: Tensor | None, out: Tensor) -> None:
    rows, terms = x.shape
    if 1 not in matrix.stride():
        matrix = matrix.contiguous()
    task_rows = min(_part(rows, get_num_threads()), TASK_ROWS)
    result = Strided(out)
    bias = result if start is None or start is out else (start.contiguous(), 0, 1)
    sizes = rows, task_rows, terms, out.shape[1]
    _product(-(-rows // task_rows), *sizes, Strided(x), Strided(matrix), bias, start is not None, result)


def map_gradients(x: Tensor, d_y: Tensor) -> tuple[Tensor, Tensor]:
    rows, features = x.shape
    width = d_y.shape[1]
    threads = get_num_threads()
    shares = max(min(threads, rows // FEWEST_SHARED), 1)
    band_height = _part(width, threads // shares)
    d_weight = x.new_empty(shares * width, features)
    d_bias = x.new_empty(shares * width)
    sizes = rows, shares, band_height, features, width
    _gradients(shares * -(-width // band_height), *sizes, _by_row(x), _by_row(d_y), (Strided(d_weight), d_bias, ONE))
    if shares == 1:
        return d_weight, d_bias
    return d_weight.view(shares, width, features).sum(0), d_bias.view(shares, width).sum(0)


def _part(rows: int, parts: int) -> int:
    """The rows in each of so many parts, as whole panels."""
    return -(-rows // (parts * HEIGHT)) * HEIGHT


def _by_row(x: Tensor) -> Strided:
    """x with the numbers of each row next to each other."""
    return Strided(x if x.stride(1) == 1 else x.contiguous())
