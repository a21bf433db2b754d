"""Checks of what a plug-in's methods return. Kernels trust their shapes, and torch would broadcast a wrong one."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from unimask.errors import InputError


def check_shape(result: Any, shape: Sequence[int], *, method: str, axes: str) -> Tensor:
    """`method` is as in "`apply` of the operation 'swish'", and `axes` as in "rows, width"."""
    if not isinstance(result, Tensor):
        raise InputError(f"{method} gave {described(result)}. Return a tensor of [{axes}], here {list(shape)}.")
    if result.shape != tuple(shape):
        raise InputError(f"{method} gave the shape {list(result.shape)}. Return [{axes}], here {list(shape)}.")
    return result


def described(result: Any) -> str:
    return "nothing" if result is None else f"an object of the type {type(result).__name__}"
