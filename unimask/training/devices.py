"""From a device's name to a device that has been seen to work."""

import logging
from functools import cache

import torch

from unimask.engine import trial
from unimask.engine.backends import fused_for, using_backend
from unimask.engine.options import Backend
from unimask.errors import InputError

log = logging.getLogger("unimask")


def pick_device(name: str | torch.device, backend: Backend = "auto") -> torch.device:
    """`auto` is the CUDA or ROCm GPU if it passes a trial, and else the CPU. Any other device must be there and pass.

    Where a GPU works and its fused kernels do not, the engine says so and uses the torch back end on it.
    """
    if name == "auto":
        return _first_gpu_or_cpu(backend) if torch.cuda.is_available() else torch.device("cpu")
    device = _parse(str(name))
    if device.type == "cpu":
        return device
    if absence := _why_absent(device):
        raise InputError(f"device '{name}' is not there: {absence}. Use --device cpu.")
    if fault := _fault(device, backend):
        raise InputError(f"device '{name}' does not work ({fault}). Use --device cpu.")
    return device


def _parse(name: str) -> torch.device:
    kind, _, index = name.lower().replace("gpu", "cuda").partition(":")
    if kind not in ("cpu", "cuda", "mps") or (index and not index.isdecimal()):
        raise InputError(f"device '{name}' is unknown. Choose from: auto, cpu, cuda, cuda:N, mps.")
    if kind != "cuda" or not index:
        return torch.device(kind)
    count = torch.cuda.device_count()
    if int(index) >= count:  # asked here, since torch.device wraps a large number around
        raise InputError(f"device '{name}' is not there: PyTorch finds {count or 'no'} CUDA GPU(s). Use --device cpu.")
    return torch.device(kind, int(index))


def _why_absent(device: torch.device) -> str | None:
    if device.type == "mps":
        return None if torch.backends.mps.is_available() else "PyTorch finds no Apple GPU"
    if torch.cuda.is_available():
        return None
    if torch.cuda.device_count():  # cards are counted without starting CUDA
        return "PyTorch sees a GPU and cannot start it, which most often means a driver too old for this PyTorch"
    return "PyTorch finds no CUDA GPU(s)"


@cache
def _first_gpu_or_cpu(backend: Backend) -> torch.device:
    if fault := _fault(torch.device("cuda"), backend):
        log.warning("The GPU does not work (%s), so this runs on the CPU.", fault)
        return torch.device("cpu")
    return torch.device("cuda")


@cache
def _fault(device: torch.device, backend: Backend) -> str | None:
    if fault := trial.fault_of_device(device):
        return fault
    if device.type != "cuda" or backend == "torch":
        return None
    numbered = torch.device("cuda", torch.cuda.current_device()) if device.index is None else device
    with using_backend(backend):
        if fused_for(numbered):
            return None
    return trial.fault_of_device(device)  # again, since a kernel that fails can leave the GPU unusable
