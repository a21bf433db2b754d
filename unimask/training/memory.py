"""How much memory a run will take, worked out before it starts, and the refusal of one that cannot fit.

The constants are fitted to the peaks that `benchmarks/scale.py memory` measures on the CPU.
"""

import math
import os
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import psutil
import torch
from torch import nn

from unimask.engine import release
from unimask.engine.linear import SPARSE_BELOW
from unimask.engine.remake import LARGE
from unimask.errors import InputError
from unimask.masks import REAL, Metis
from unimask.nn import Model, Scene
from unimask.nn.architecture import at
from unimask.nn.chains import Activate, Nested
from unimask.nn.chunks import MOST_CHUNKS
from unimask.nn.expert import Expert
from unimask.nn.options import ExpertOptions
from unimask.nn.step import Step
from unimask.nn.tower import Tower
from unimask.training.ranks import ALONE, Ranks

KERNELS = 150e6  # bytes: the compiler and what it loads
WEIGHT_BYTES = 24  # a weight's gradient, two moments and best copy, and those in a checkpoint
ENTRY_BYTES = 24  # a listed entry in the plans of training and evaluation, by row and by column
ROW_BYTES = 100  # a row's degrees and places in the plans of one expert
METIS_BYTES, METIS_ENTRIES = 100, 8e6  # for each entry that METIS gets, and the most that it does
IN_FLIGHT = 4  # states that a backward pass, or a chunk's expert, holds for a moment
SCATTERED = 500e6  # bytes, at most: batches differ in size, and the C allocator keeps the gaps that they leave
KERNEL_STATES = 6  # that linear attention keeps: its feature maps and its normalisation are separate operations
WORTH_ROOM = 1 << 25  # numbers in a state, from which that saves more than the time to fetch the pages again costs
HEADROOM = 0.75  # the share of the free memory that a suggested batch may take


class Estimate:
    """The bytes that training adds to what the process holds. It builds no METIS parts and no plans."""

    def __init__(self, model: Model, train_share: float) -> None:
        self.model, self.scene, self.train_share = model, model.scene, train_share
        self.towers = [tower for tower in model.towers if isinstance(tower, Tower)]

    def bytes(self, batch_nodes: int | None) -> float:
        scene, share = self.scene, min((batch_nodes or math.inf) / self.scene.size(REAL), 1)
        fixed = WEIGHT_BYTES * sum(weight.numel() for weight in self.model.parameters())
        needed = self._training(1) if share == 1 else max(self._training(share), self._evaluation(share))
        needed += self._plans * (1 if share == 1 else 0.5 + share)
        if scene.device.type != "cpu":
            return fixed + needed
        if share < 1:
            needed += min(self._training(share), SCATTERED)
        cuts = share < 1 or any(isinstance(scene.node_sets.get(name), Metis) for name in scene.used_sets)
        entries = scene.graph.edge_index.shape[1] + scene.size(REAL)
        return KERNELS + fixed + max(needed, cuts * METIS_BYTES * min(entries, METIS_ENTRIES))

    def _rows(self, sets: Iterable[str]) -> int:
        return sum(self.scene.size(name) for name in sets)

    def _training(self, share: float) -> float:
        """What the forward pass keeps for the backward pass, on this share of the graph."""
        numbers, widest = 0.0, 0.0
        for tower in self.towers:
            rows, features = self._rows(tower.layout.sets), self._features(tower, share)
            copied = share < 1 or rows > self.scene.size(REAL) or tower.features > self.scene.graph.x.shape[1]
            dropped = len(tower.input) and isinstance(tower.input[0], Activate)
            numbers += rows * features * (bool(copied or self.scene.device.type != "cpu") + bool(dropped))
            numbers += rows * _kept(tower.input, 0)
            for step in tower.steps:
                outputs = self.train_share if step is tower.steps[-1] else 1
                numbers += self._step(step, rows, outputs, share, tower.features)
                widest = max(widest, rows * max(step.width, _widest(step.post)))
            last = _kept(tower.head, tower.head.width) + 2 * tower.head.width + 3 * tower.classifier.width
            numbers += rows * self.train_share * (last + (len(tower.read) - 1) * tower.head.width)
        return 4 * share * (numbers + IN_FLIGHT * widest)

    def _features(self, tower: Tower, share: float) -> float:
        """The numbers that a row of features takes. One of a sparse matrix has its column and its place too."""
        x = self.scene.graph.x[:: max(self.scene.size(REAL) // 1000, 1)]
        zeros = (tower.layout.options.reads != "encodings") * (x.numel() - int(x.count_nonzero())) / len(x)
        filled = 1 - zeros / tower.features
        return tower.features * (1 if share < 1 or filled > SPARSE_BELOW else 4 * filled)

    def _step(self, step: Step, rows: int, outputs: float, share: float, features: int) -> float:
        # Features that enter a step as they are have been counted.
        width = 0 if step.pre.width == features != step.width else step.pre.width
        active, out = self._rows(step.layout.sets) or rows, outputs * (self._rows(step.layout.readers) or rows)
        numbers = active * (_kept(step.pre, width) + width) + out * _kept(step.post, max(step.widths, default=width))
        for expert, then in zip(step.experts, step.then, strict=True):
            assert isinstance(expert, Expert)
            readers, read = self._sides(expert.options)
            queries, columns = _projections(expert)
            if share * active * expert.width < LARGE:  # larger ones are made again instead
                numbers += expert.width * (outputs * readers * queries + read * columns)
            results = expert.softmax * len(expert.options.kinds) or any(True for _ in step.gate.parameters())
            results += KERNEL_STATES * (expert.options.score.normalise == "sum")
            numbers += outputs * readers * (results * expert.width + 4 * expert.shape.heads + _kept(then, expert.width))
        return numbers

    def _evaluation(self, share: float) -> float:
        """A step's input, what its experts read and its result for the whole graph, and the rest for one chunk."""
        most, chunk = 0.0, max(share, 1 / MOST_CHUNKS)
        for tower in self.towers:
            rows, width = self._rows(tower.layout.sets), self.scene.architecture.model.width
            earlier = (len(tower.read) - 1) * (1 if tower.after else (1 - self.train_share) / 2) + tower.reads_first
            most = max(most, rows * (2 * width + chunk * tower.features))
            for step in tower.steps:
                experts = [expert for expert in step.experts if isinstance(expert, Expert)]
                wide = [e for e in experts if self._entries(e.options) > 4 * rows] or experts[:1]
                columns = sum(
                    _projections(expert)[1] * expert.width * self._sides(expert.options)[1] for expert in wide
                )
                own = (IN_FLIGHT + len(experts)) * max(width, _widest(step.post)) * (chunk if step.is_rowwise else 1)
                most = max(most, columns + rows * ((earlier + 2 + bool(step.pre)) * width + own))
        return 4 * most

    @cached_property
    def _plans(self) -> float:
        layouts = {step.layout for tower in self.towers for step in tower.steps}
        total = 0.0
        for name, expert in (item for layout in layouts for item in layout.experts.items()):
            with at(f"model.experts.{name}"):
                total += ENTRY_BYTES * (1 + expert.resample) * self._entries(expert)
            total += ROW_BYTES * max(self._sides(expert)) * len(expert.kinds)
        return total

    def _sides(self, expert: ExpertOptions) -> tuple[int, int]:
        """The rows of the node sets that read, and of those that are read."""
        pairs = [pair for kind in expert.kinds for pair in self.scene.builder.algebra.pairs(kind)]
        return self._rows({u for u, _ in pairs}), self._rows({v for _, v in pairs})

    def _entries(self, expert: ExpertOptions) -> int:
        """The listed ones. A mask over METIS parts would take long to build, and has about one for each row."""
        scene, total = self.scene, 0
        for kind in expert.kinds:
            term = scene.builder.algebra.term(kind)
            if any(isinstance(scene.node_sets.get(name), Metis) for name in term.sets):
                total += sum(max(scene.size(u), scene.size(v)) for u, v in term.pairs)
            else:
                total += sum(tile.listed.nnz + tile.holes.nnz for tile in scene.mask(kind).tiles.values())
        return total


def _projections(expert: Expert) -> tuple[int, int]:
    """How many tensors of its width it makes for the rows that read, and for those that are read."""
    queries = hasattr(expert.score, "query") or expert.options.score.normalise == "sum"
    return queries, queries + (expert.options.values != "input")


def _kept(chain: nn.Module, width: int) -> int:
    """The numbers that a row keeps along a chain: the input of each operation, but only bits for a ReLU."""
    total = 0
    for link in chain.children():
        if isinstance(link, Nested):
            total += _kept(link.inner, width) + 2 * width * (link.name != "skip")
        elif not isinstance(link, Activate):
            total += width
        width = link.width  # type: ignore[assignment]
    return total


def _widest(chain: nn.Module) -> int:
    return max(getattr(link, "width", 0) for link in chain.modules())


def make_room(scene: Scene) -> None:
    """Before an evaluation of a large graph, give the batches' memory back: its buffers are too small to serve."""
    if scene.size(REAL) * scene.architecture.model.width >= WORTH_ROOM:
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


def check_memory(model: Model, train_share: float, batch_nodes: int | None, ranks: Ranks = ALONE) -> float:
    """The estimated peak of this process, in bytes. Refuses a run that would not fit, and names a batch that would."""
    estimate, device, nodes = Estimate(model, train_share), model.scene.device, model.scene.size(REAL)
    needed, has, room = estimate.bytes(batch_nodes), held(device), free(device, ranks)
    if needed <= room:
        return has + needed
    how = f"in batches of {batch_nodes:,} nodes" if batch_nodes else "in full batch"
    sizes = [step * 10**power for power in range(9, 1, -1) for step in (5, 2, 1)]
    sizes = [size for size in sizes if size < (batch_nodes or nodes)]
    least = min(map(estimate.bytes, sizes), default=needed)
    if least <= room:
        size = next(size for size in sizes if estimate.bytes(size) <= max(least, HEADROOM * room))
        fix = f"Use --set train.batch_nodes={size}, which needs about {gigabytes(has + estimate.bytes(size))}."
    else:
        fix = f"Any train.batch_nodes needs {gigabytes(has + least)} or more. Lower model.width, or use smaller masks."
    raise InputError(
        f"train.batch_nodes: {how}, this run needs about {gigabytes(has + needed)} of memory on {device}, and "
        f"{gigabytes(has + room)} is available. {fix} To try anyway, set UNIMASK_MEMORY to more gigabytes."
    )


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB"
