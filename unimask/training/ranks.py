"""The processes that torchrun starts to train one model. Without torchrun there is one, and nothing is sent."""

import atexit
import logging
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

from unimask.errors import InputError

Shared = TypeVar("Shared")

LONGEST_WAIT = timedelta(hours=6)  # for rank 0's own work. The death of a rank is noticed at once


@dataclass(frozen=True)
class Ranks:
    """This process's place among those that train one model."""

    rank: int = 0
    count: int = 1
    local_rank: int = 0
    local_count: int = 1  # on this machine

    @classmethod
    def launched(cls) -> "Ranks":
        names = "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"
        return cls(*(int(os.environ[name]) for name in names)) if dist.is_torchelastic_launched() else cls()

    def own(self, device: torch.device) -> torch.device:
        """Each rank of a machine has its own GPU."""
        return torch.device("cuda", self.local_rank) if self.count > 1 and device == torch.device("cuda") else device

    @contextmanager
    def joined(self, device: torch.device) -> Iterator[None]:
        """Inside, the ranks can talk, and only the first one logs."""
        if self.count > 1 and not dist.is_initialized():
            _connect(device)
        log = logging.getLogger("unimask")
        level = log.level
        log.setLevel(logging.ERROR if self.rank else level)
        try:
            yield
        except RuntimeError as error:
            if self.count > 1 and re.search(r"gloo|NCCL", str(error)):
                raise ConnectionError(f"rank {self.rank} has lost another rank: {error}") from error
            raise
        finally:
            log.setLevel(level)

    def first(self, work: Callable[[], Shared]) -> Shared:
        """Rank 0 does the work, and all get its result."""
        if self.count == 1:
            return work()
        box: list[Any] = [()]
        try:
            box = [()] if self.rank else [(work(),)]
        finally:
            dist.broadcast_object_list(box, device=torch.device("cpu"))
        if not box[0]:
            raise ConnectionError("rank 0 has failed.")
        return box[0][0]

    def require_same(self, **things: Any) -> None:
        for name, theirs in self.first(lambda: things).items():
            if theirs != things[name]:
                raise InputError(f"rank {self.rank}: differs from rank 0 in its {name}. Give all machines the same.")

    def mean(self, number: Tensor) -> Tensor:
        if self.count == 1:
            return number
        dist.all_reduce(total := number.clone())
        return total / self.count

    def averaging(self, module: nn.Module) -> nn.Module:
        """The module, with gradients that are the mean over all ranks, and with rank 0's running statistics."""
        if self.count == 1:
            return module
        # Looking for unused weights also keeps the order of the sums fixed, so that a resumed run stays exact.
        # Torch warns if it finds none, so there is always one.
        module.register_parameter("unused", nn.Parameter(next(module.parameters()).new_zeros(1)))
        return nn.parallel.DistributedDataParallel(module, find_unused_parameters=True)


ALONE = Ranks()


def _connect(device: torch.device) -> None:
    if os.environ.get("MASTER_ADDR") in ("127.0.0.1", "localhost") and sys.platform == "linux":
        for library in "GLOO", "NCCL":  # or they listen on the address of the host's name
            os.environ.setdefault(f"{library}_SOCKET_IFNAME", "lo")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo", timeout=LONGEST_WAIT)
    atexit.register(dist.destroy_process_group)
