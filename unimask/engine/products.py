"""The matrix products of a linear map, outside autograd: by torch, or by a kernel where that is quicker.

The choice follows from the processor and the sizes alone, so it is the same in every run.
"""

from typing import Any

import torch
from torch import Tensor

from unimask.engine.backends import fused_for

FEWEST_ROWS = 256
NARROWEST = 32  # narrower products wait on memory, and torch is as quick
FEWEST_PRODUCTS = 1 << 21  # multiplications, below which a kernel's launch costs more than it saves


def multiply(x: Tensor, matrix: Tensor, *, start: Tensor | None = None, out: Tensor) -> Tensor:
    """out = start + x @ matrix. `start` is a bias, or `out` itself."""
    if (kernels := _kernels(x, matrix)) and _fits(x, matrix, start, out):
        kernels.multiply(x, matrix, start, out)
        return out
    return torch.mm(x, matrix, out=out) if start is None else torch.addmm(start, x, matrix, out=out)


def map_gradients(x: Tensor, d_y: Tensor, *, of_bias: bool) -> tuple[Tensor, Tensor | None]:
    """Those of the weight and the bias in y = x @ weight.T + bias."""
    if kernels := _kernels(x, d_y):
        d_weight, d_bias = kernels.map_gradients(x, d_y)
        return d_weight, d_bias if of_bias else None
    return d_y.T @ x, d_y.sum(0) if of_bias else None


def _kernels(x: Tensor, other: Tensor) -> Any:
    """Those for a map of x to the width of `other`, if they suit."""
    rows, features = x.shape
    width = other.shape[1]
    if rows < FEWEST_ROWS or min(features, width) < NARROWEST or rows * features * width < FEWEST_PRODUCTS:
        return None
    if not (x.is_cpu and other.is_cpu and x.dtype is other.dtype is torch.float32):
        return None
    fused = fused_for(x.device)
    return fused.maps if fused and fused.maps and fused.maps.beat_torch() else None


def _fits(x: Tensor, matrix: Tensor, start: Tensor | None, out: Tensor) -> bool:
    """Kernels trust their shapes, and a plug-in's weights may not fit. Torch then says what is wrong."""
    if x.shape[1] != matrix.shape[0] or out.stride(1) != 1:
        return False
    return start is None or start is out or (start.shape == out.shape[1:] and start.dtype is out.dtype and start.is_cpu)
