"""Tensors that stand for Python objects.

torch.compile builds a graph anew for each other object that it meets, and takes a tensor as an input. So a mask
reaches a compiled `attend` as a tensor, and the graph serves any mask.
"""

import itertools
import weakref
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

_numbers = itertools.count()
_owners: dict[int, weakref.ref[Any]] = {}


class Handled:
    """An object with a `handle`, from which `owner_of` finds it while it lives. A copy gets a handle of its own."""

    handle: Tensor

    def __new__(cls, *_: Any, **__: Any) -> Self:
        self = super().__new__(cls)
        number = next(_numbers)
        # The callback is C alone, since Python would swallow a Ctrl-C inside it.
        _owners[number] = weakref.ref(self, partial(_owners.pop, number))
        vars(self)["handle"] = torch.tensor([number], device="cpu")
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "handle"}


class _Holder(np.ndarray):
    """An array with room for an attribute."""

    owner: Handled


def owner_of(handle: Tensor) -> Any:
    return _owners[int(handle)]()


def holding(owner: Handled) -> Tensor:
    """A handle that keeps its owner alive."""
    array = np.array([int(owner.handle)]).view(_Holder)
    array.owner = owner
    return torch.from_numpy(array)
