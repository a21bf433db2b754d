"""Large projections are computed again in the backward pass rather than kept, which trades time for memory."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from unimask.engine.backends import torch_only

LARGE = 1 << 24  # numbers in a tensor
# By address: the tensor, which keeps the address its own, its version, and how to make it again.
Recipes = dict[int, tuple[Tensor, int, Callable[[], Tensor]]]

_recipes: ContextVar[Recipes | None] = ContextVar("recipes", default=None)


@contextmanager
def remaking(size: int) -> Iterator[None]:
    """Inside, autograd keeps the recipe of each offered tensor in its place, if states of this size are large."""
    if size < LARGE or not torch.is_grad_enabled() or torch_only():
        yield
        return
    recipes: Recipes = {}

    def pack(tensor: Tensor) -> Any:
        offered, version, recipe = recipes.get(tensor.untyped_storage().data_ptr(), (tensor, None, None))
        if offered._version != version:  # not offered, or changed in place since
            return tensor.detach()
        return recipe, tensor.shape, tensor.stride(), tensor.storage_offset()

    def unpack(kept: Any) -> Tensor:
        if isinstance(kept, Tensor):
            return kept
        recipe, *layout = kept
        return recipe().as_strided(*layout)

    mark = _recipes.set(recipes)
    try:
        with torch.autograd.graph.saved_tensors_hooks(pack, unpack):
            yield
    finally:
        _recipes.reset(mark)
        recipes.clear()


def offer(tensor: Tensor, recipe: Callable[[], Tensor]) -> Tensor:
    """Say how a fresh tensor can be made again."""
    if (recipes := _recipes.get()) is not None and tensor.numel() >= LARGE:
        recipes[tensor.untyped_storage().data_ptr()] = tensor, tensor._version, torch.no_grad()(recipe)
    return tensor
