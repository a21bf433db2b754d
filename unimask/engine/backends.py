"""Which back end runs a call: a device's fused kernels, once they have passed a trial, or plain torch."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from typing import Any, NamedTuple, get_args

import torch

from unimask.engine.options import Backend
from unimask.engine.transforms import transformed
from unimask.errors import InputError, suggest

BACKENDS = get_args(Backend)
PACKAGES = {"cpu": "cpu", "cuda": "cuda"}  # by type of device, the package in `engine/` that has its kernels
MODULES = {"cpu": ("attention", "rowwise", "pairwise", "maps"), "cuda": ("attention", "rowwise")}  # of each package
NARROW = (torch.bfloat16, torch.float16)

log = logging.getLogger("unimask")


class Fused(NamedTuple):
    """The modules with one device's kernels. Each brings a compiler, so they are imported on first use."""

    attention: Any
    rowwise: Any
    pairwise: Any = None  # where a device has none, torch serves
    maps: Any = None

    @classmethod
    def of(cls, package: str) -> "Fused":
        return cls(*(import_module(f"unimask.engine.{package}.{module}") for module in MODULES[package]))


_chosen: ContextVar[Backend] = ContextVar("backend", default="auto")
_verdicts: dict[tuple[torch.device, torch.dtype], Fused | str] = {}  # the kernels, or why they cannot be used
_judging = threading.Lock()


@contextmanager
def using_backend(name: Backend) -> Iterator[None]:
    """Run the engine on this back end. `auto` keeps an enclosing choice. A backward pass follows its forward pass."""
    if name not in BACKENDS:
        raise InputError(f"unknown backend '{name}'. {suggest(str(name), BACKENDS)}")
    mark = _chosen.set(_chosen.get() if name == "auto" else name)
    try:
        yield
    finally:
        _chosen.reset(mark)


def torch_only() -> bool:
    """Whether this call must be ordinary torch, whatever its device."""
    return torch.compiler.is_compiling() or _chosen.get() == "torch" or transformed()


def fused_for(device: torch.device, dtype: torch.dtype = torch.float32) -> Fused | None:
    """The kernels for a call on tensors like these, or None if it is to run on torch."""
    if torch_only():
        return None
    verdict = _verdict(device, torch.float32)
    if isinstance(verdict, str):
        if _chosen.get() == "fused":
            raise InputError(f"engine.backend is 'fused', which cannot run on {device}: {verdict}. Use 'auto'.")
        return None
    if dtype in NARROW and (PACKAGES[device.type] == "cpu" or isinstance(_verdict(device, dtype), str)):
        return None
    return verdict


def first_line(error: BaseException) -> str:
    """An error, short enough for a line of the log."""
    return f"{type(error).__name__}: {error}".splitlines()[0][:200].rstrip(".: ")


def _verdict(device: torch.device, dtype: torch.dtype) -> Fused | str:
    if (device, dtype) not in _verdicts:
        with _judging:
            if (device, dtype) not in _verdicts:
                _verdicts[device, dtype] = _judge(device, dtype)
    return _verdicts[device, dtype]


def _judge(device: torch.device, dtype: torch.dtype) -> Fused | str:
    if device.type not in PACKAGES:
        return "there are no kernels for it"
    from unimask.engine import trial  # it imports the torch back end, which imports this file

    fault = trial.fault_of_kernels(device, dtype)
    if fault is None:
        return Fused.of(PACKAGES[device.type])
    if dtype in NARROW:
        log.warning("The fused kernels cannot take %s on %s (%s), so they run in float32.", dtype, device, fault)
    elif _chosen.get() != "fused":
        log.warning("The fused kernels cannot run on %s (%s), so the slower torch back end does.", device, fault)
    return fault
