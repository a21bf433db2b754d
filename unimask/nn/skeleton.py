"""Building a network without its weights, to count or print it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_FILLS = {"normal_", "uniform_", "kaiming_uniform_"}


class _Unfilled(TorchFunctionMode):
    """Puts what may be large on the meta device, and leaves it unfilled.

    `torch.device("meta")` alone would do, but arithmetic there imports torch's compiler, which takes seconds.
    """

    def __torch_function__(self, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function is torch.randn:
            function = torch.empty
        if function in (torch.empty, torch.zeros) and not kwargs.get("device"):
            return function(*args, **kwargs | {"device": "meta"})
        if getattr(function, "__name__", "") in _FILLS:
            return args[0] if args else kwargs["tensor"]
        return function(*args, **kwargs)


@contextmanager
def without_weights() -> Iterator[None]:
    """Modules that are built inside have their weights' shapes, take no memory, and draw no random numbers."""
    with _Unfilled():
        yield
