"""The memory that is free, and the refusal of a run or a model that cannot fit in it."""

import math
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import torch
from torch import nn

from unimask.engine import release
from unimask.errors import InputError
from unimask.nn.skeleton import without_weights
from unimask.tasks import Binding, Collection
from unimask.training.estimate import WEIGHT_BYTES, Estimate
from unimask.training.ranks import ALONE, Ranks

TRAINED_BYTES = 16  # a weight, its gradient and two moments, in a user's own loop
WORTH_ROOM = 1 << 25  # numbers in a state, from which `make_room` saves more than fetching the pages again costs
HEADROOM = 0.75  # the share of the free memory that a suggested batch may take

TRY_ANYWAY = "To try anyway, set UNIMASK_MEMORY to more gigabytes."


def make_room(binding: Binding) -> None:
    """Before an evaluation of a large graph, give the batches' memory back: its buffers are too small to serve."""
    if not binding.graph.is_collection and binding.graph.nodes * binding.architecture.model.width >= WORTH_ROOM:
        release()


def held(device: torch.device) -> int:
    return torch.cuda.memory_allocated(device) if device.type == "cuda" else psutil.Process().memory_info().rss


def free(device: torch.device, ranks: Ranks = ALONE) -> float:
    """The bytes that this process may still take."""
    if given := os.environ.get("UNIMASK_MEMORY"):
        with suppress(ValueError):
            if float(given) > 0:
                return max(float(given) * 1e9 - held(device), 0)
        raise InputError(f"UNIMASK_MEMORY is '{given}'. Set it to a number of gigabytes, such as 16.")
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) - held(device)
    return min(psutil.virtual_memory().available, _left_in_container()) / ranks.local_count


def _left_in_container(cgroup: Path = Path("/sys/fs/cgroup")) -> float:
    with suppress(OSError, ValueError, KeyError):  # no cgroup v2, or no limit
        used = dict(line.split() for line in (cgroup / "memory.stat").read_text().splitlines())
        return int((cgroup / "memory.max").read_text()) - int(used["anon"])
    return math.inf


def check_memory(binding: Binding, train_share: float, batch_nodes: int | None, ranks: Ranks = ALONE) -> float:
    """The estimated peak of this process, in bytes. Refuses a run that would not fit, and names a batch that would."""
    device = binding.device
    estimate = Estimate(binding, train_share)
    _check_weights(estimate.model, WEIGHT_BYTES, free(device, ranks))
    needed = estimate.bytes(batch_nodes)
    has = held(device)
    room = free(device, ranks)
    if needed <= room:
        return has + needed
    how = f"in batches of {batch_nodes:,} nodes" if batch_nodes else "in full batch"
    sizes = [step * 10**power for power in range(9, 1, -1) for step in (5, 2, 1)]
    sizes = [size for size in sizes if size < (batch_nodes or binding.graph.nodes)]
    least = min(map(estimate.bytes, sizes), default=needed)
    if least <= room:
        size = next(size for size in sizes if estimate.bytes(size) <= max(least, HEADROOM * room))
        fix = f"Use --set train.batch_nodes={size}, which needs about {gigabytes(has + estimate.bytes(size))}."
    else:
        fix = f"Any train.batch_nodes needs {gigabytes(has + least)} or more. Lower model.width, or use smaller masks."
    raise InputError(
        f"train.batch_nodes: {how}, this run needs about {gigabytes(has + needed)} of memory on {device}, and "
        f"{gigabytes(has + room)} is available. {fix} {TRY_ANYWAY}"
    )


def check_batch_of_graphs(collection: Collection, graphs: np.ndarray, size: int, ranks: Ranks = ALONE) -> float:
    """The same for batches of so many of these graphs, judged by the largest graph among others of all sizes."""
    device = collection.device
    by_size = graphs[np.argsort(-collection.graph.topology.sizes[graphs], kind="stable")]
    estimate = Estimate(collection.sample(by_size[np.linspace(0, len(graphs) - 1, size).astype(int)]), train_share=1)
    room = free(device, ranks)
    _check_weights(estimate.model, WEIGHT_BYTES, room)
    encodings = sum(encoding.count for encoding in collection.architecture.encodings.values())
    needed = estimate.bytes(None) + 4 * encodings * collection.graph.nodes
    has = held(device)
    if needed <= room:
        return has + needed
    raise InputError(
        f"train.batch_graphs: in batches of {size:,} graphs, this run needs about {gigabytes(has + needed)} of memory "
        f"on {device}, and {gigabytes(has + room)} is available. Lower it or model.width, or use smaller masks or "
        f"fewer encodings. {TRY_ANYWAY}"
    )


def check_weights_fit(build: Callable[[], nn.Module]) -> None:
    """Refuses a module for a user's own loop whose weights alone would fill the memory once it trains."""
    with without_weights():
        module = build()
    _check_weights(module, TRAINED_BYTES, free(torch.device("cpu")))


def _check_weights(skeleton: nn.Module, bytes_each: int, room: float) -> None:
    weights = sum(weight.numel() for weight in skeleton.parameters())
    if bytes_each * weights > room:
        raise InputError(
            f"model.width: the model has {weights:,} weights, which take {gigabytes(bytes_each * weights)} in "
            f"training, and {gigabytes(room)} is available. Lower model.width or model.layers. {TRY_ANYWAY}"
        )


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB"
