"""What torch may be doing around a call, such as torch.func or a second derivative, and how kernels live with it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch._C._functorch import is_legacy_batchedtensor
from torch.autograd import forward_ad

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def transformed() -> bool:
    """Whether torch.func or forward-mode autograd is at work. Their tensors carry more than a kernel sees."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


@contextmanager
def lasting() -> Iterator[None]:
    """For making tensors that are cached. Those made under torch.func or inference mode are of no use after it."""
    with torch._C._DisableFuncTorch(), torch.inference_mode(False):
        yield


def uncompiled(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Keeps torch's compiler out of a function. Torch's own decorator would import the compiler, which is slow."""

    @wraps(function)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        if torch.compiler.is_compiling():
            return torch.compiler.disable(function)(*arguments, **options)
        return function(*arguments, **options)

    return call


def beyond_kernels(*d_results: Tensor | None) -> bool:
    """In a backward pass: whether it will be differentiated in turn, or takes a batch of gradients at once."""
    if torch.is_grad_enabled() or transformed():
        return True
    return any(d is not None and is_legacy_batchedtensor(d) for d in d_results)


def plain_gradients(
    function: Callable[..., Any], inputs: Sequence[Tensor | None], d_results: Sequence[Tensor | None]
) -> list[Tensor | None]:
    """A kernel's backward pass in differentiable form, by running `function`, its twin in plain torch."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # One input may be, or depend on, another. An alias of each gets that input's own share alone.
        aliases = [None if x is None else x.view_as(x) for x in inputs]
        results = function(*aliases)
    if isinstance(results, Tensor):
        results = [results]
    used = [(y, d_y) for y, d_y in zip(results, d_results, strict=True) if d_y is not None and y.requires_grad]
    learned = {n: x for n, x in enumerate(aliases) if x is not None and x.requires_grad}
    if not used:
        return [None] * len(inputs)
    outputs, d_outputs = zip(*used, strict=True)
    found = torch.autograd.grad(
        outputs, list(learned.values()), d_outputs, create_graph=create_graph, allow_unused=True
    )
    by_place = dict(zip(learned, found, strict=True))
    return [by_place.get(n) for n in range(len(inputs))]
