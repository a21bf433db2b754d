"""The peak memory of one run among many in a process."""

import gc
import os
import re
from pathlib import Path
from typing import Self

import torch

from unimask.engine import release
from unimask.training.loop import Trainer

_RESET = Path("/proc/self/clear_refs")
_STATUS = Path("/proc/self/status")


class Peak:
    """The most that training held, above what stays once the run is gone: libraries, kernels, the graph, its masks.

    Enter it, call it after each epoch, and drop the model before leaving. Of the CPU's memory only Linux can tell.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.on_gpu = device.type == "cuda"
        self.knowable = self.on_gpu or os.access(_RESET, os.W_OK)
        self.highest: int | None = None
        self.megabytes: float | None = None

    def __enter__(self) -> Self:
        gc.freeze()  # The collection at the end then walks this run's objects, and not all of torch's.
        self._restart()
        return self

    def __call__(self, trainer: Trainer) -> None:
        if trainer.finished and self.knowable:
            self.highest = torch.cuda.max_memory_allocated(self.device) if self.on_gpu else _status("VmHWM")
        elif len(trainer.curves) == 1:  # The first epoch builds masks and compiles kernels for later runs too.
            self._restart()

    def __exit__(self, *_: object) -> None:
        gc.collect()
        gc.unfreeze()
        if self.highest is not None:
            self._restart()
            stays = torch.cuda.memory_allocated(self.device) if self.on_gpu else _status("VmRSS")
            self.megabytes = max(self.highest - stays, 0) / 1e6

    def _restart(self) -> None:
        if self.on_gpu:
            torch.cuda.init()
            torch.cuda.reset_peak_memory_stats(self.device)
        elif self.knowable:
            release()
            _RESET.write_text("5")  # See proc_pid_clear_refs(5).


def _status(name: str) -> int:
    return 1024 * int(re.findall(rf"{name}:\s*(\d+) kB", _STATUS.read_text(errors="replace"))[0])
