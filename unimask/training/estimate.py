"""How much memory a run will take, worked out before it starts.

The constants are fitted to the peaks that `benchmarks/scale.py memory` measures on the CPU.
"""

import math
from collections.abc import Iterable
from functools import cached_property

from unimask.engine.linear import SPARSE_BELOW
from unimask.engine.remake import LARGE
from unimask.errors import at
from unimask.masks import Metis
from unimask.nn.chains import Activate, Chain
from unimask.nn.chunks import MOST_CHUNKS
from unimask.nn.expert import Expert
from unimask.nn.options import ExpertOptions
from unimask.nn.plans import FEW_ENTRIES
from unimask.nn.skeleton import without_weights
from unimask.nn.step import Step
from unimask.nn.tower import Tower
from unimask.tasks import Binding, Model

KERNELS = 150e6  # bytes: the compiler and what it loads
WEIGHT_BYTES = 28  # a weight, its gradient, two moments and best copy, and those in a checkpoint
ENTRY_BYTES = 24  # a listed entry in the plans of training and evaluation, by row and by column
ROW_BYTES = 100  # a row's degrees and places in the plans of one expert
METIS_BYTES = 100  # for each entry that METIS gets
METIS_ENTRIES = 8e6  # the most that it does
IN_FLIGHT = 4  # states that a backward pass, or a chunk's expert, holds for a moment
SCATTERED = 500e6  # bytes, at most: batches differ in size, and the C allocator keeps the gaps that they leave


class Estimate:
    """The bytes that training adds to what the process holds. It makes no weights, no METIS parts and no plans.

    Each link, score and expert reports what it keeps for one row. This adds those up over the rows of the graph.
    """

    def __init__(self, binding: Binding, train_share: float) -> None:
        self.binding = binding
        self.builder = binding.builder
        self.nodes = binding.graph.nodes
        self.train_share = train_share
        with without_weights():
            self.model = Model(binding)
        self.towers = self.model.backbone.towers.values()

    def bytes(self, batch_nodes: int | None) -> float:
        share = min((batch_nodes or math.inf) / self.nodes, 1)
        in_batches = share < 1
        weights = WEIGHT_BYTES * sum(weight.numel() for weight in self.model.parameters())
        if in_batches:
            needed = max(self._training(share), self._evaluation(share)) + self._plans * (0.5 + share)
        else:
            needed = self._training(1) + self._plans
        if self.binding.device.type != "cpu":
            return weights + needed
        if in_batches:
            needed += min(self._training(share), SCATTERED)
        if in_batches or self._has_parts(self.binding.used_sets):
            entries = self.binding.graph.edge_index.shape[1] + self.nodes
            needed = max(needed, METIS_BYTES * min(entries, METIS_ENTRIES))
        return KERNELS + weights + needed

    def _rows(self, sets: Iterable[str]) -> int:
        return sum(self.builder.size(name) for name in sets)

    def _has_parts(self, sets: Iterable[str]) -> bool:
        return any(isinstance(self.builder.algebra.nodes.get(name), Metis) for name in sets)

    def _training(self, share: float) -> float:
        """What the forward pass keeps for the backward pass, on this share of the graph."""
        numbers = 0.0
        widest = 0.0
        outputs = self.binding.width
        for tower in self.towers:
            rows = self._rows(tower.layout.sets)
            numbers += rows * (self._features(tower, share) + tower.input.kept(0))
            for step in tower.steps:
                computed = self.train_share if step is tower.steps[-1] else 1
                numbers += self._step(step, rows, computed, share, tower.features)
                widest = max(widest, rows * _widest(step.post))
            last = tower.head.kept(tower.width) + (len(tower.read) + 1) * tower.width + 3 * outputs
            numbers += rows * self.train_share * last
        return 4 * share * (numbers + IN_FLIGHT * widest)

    def _features(self, tower: Tower, share: float) -> float:
        """The numbers that the copies of a row of features take."""
        graph = self.binding.graph
        is_joined = self._rows(tower.layout.sets) > self.nodes or tower.features > graph.x.shape[1]
        copies = 1 if share < 1 or is_joined or self.binding.device.type != "cpu" else 0
        if tower.input and isinstance(tower.input[0], Activate):  # dropout
            copies += 1
        sample = graph.x[:: max(self.nodes // 1000, 1)]
        zeros = 0 if tower.layout.options.reads == "encodings" else int((sample == 0).sum()) / len(sample)
        filled = 1 - zeros / tower.features
        is_sparse = share == 1 and filled <= SPARSE_BELOW
        return copies * tower.features * (4 * filled if is_sparse else 1)  # with its column and its place

    def _step(self, step: Step, rows: int, computed: float, share: float, features: int) -> float:
        """`computed` is the share of its output rows that it works out."""
        enters_as_features = step.pre.width == features != step.width  # which have been counted
        width = 0 if enters_as_features else step.pre.width
        active = self._rows(step.layout.sets) or rows
        out = computed * (self._rows(step.layout.readers) or rows)
        numbers = active * (step.pre.kept(width) + width) + out * step.post.kept(step.mix.width if step.mix else width)
        if step.mix is None:
            return numbers
        for name, expert in step.mix.experts.items():
            readers, read = self._sides(expert.options)
            if share * active * expert.width < LARGE:  # larger ones are made again instead
                per_reader, per_read = expert.projections()
                numbers += expert.width * (computed * readers * per_reader + read * per_read)
            numbers += computed * readers * step.mix.kept(name)
            if per_entry := expert.kept_per_entry():
                numbers += computed * self._entries(expert.options, with_blocks=True) * per_entry
        return numbers

    def _evaluation(self, share: float) -> float:
        """A step's input, what its experts read and its result for the whole graph, and the rest for one chunk."""
        chunk = max(share, 1 / MOST_CHUNKS)
        width = self.binding.architecture.model.width
        most = 0.0
        for tower in self.towers:
            rows = self._rows(tower.layout.sets)
            # Earlier states wait for the readout, with the validation rows only unless steps follow it.
            waiting = (len(tower.read) - 1) * (1 if tower.after else (1 - self.train_share) / 2)
            if tower.adds_first:
                waiting += 1
            most = max(most, rows * (2 * width + chunk * tower.features))
            for step in tower.steps:
                experts = step.mix.experts.values() if step.mix else []
                whole_states = waiting + (3 if step.pre else 2)
                in_chunk = (
                    (IN_FLIGHT + len(experts)) * max(width, _widest(step.post)) * (chunk if step.is_rowwise else 1)
                )
                most = max(most, self._shared_by_chunks(experts, rows) + rows * (whole_states * width + in_chunk))
        return 4 * most

    def _shared_by_chunks(self, experts: list[Expert], rows: int) -> float:
        """The keys and values that are made once for all the rows that are read."""
        wide = [expert for expert in experts if self._entries(expert.options) > FEW_ENTRIES * rows] or experts[:1]
        return sum(expert.projections()[1] * expert.width * self._sides(expert.options)[1] for expert in wide)

    @cached_property
    def _plans(self) -> float:
        total = 0.0
        for layout in {step.layout for tower in self.towers for step in tower.steps}:
            for name, expert in layout.experts.items():
                samples = 2 if expert.resample else 1
                with at(f"model.experts.{name}"):
                    total += ENTRY_BYTES * samples * self._entries(expert)
                total += ROW_BYTES * max(self._sides(expert)) * len(expert.kinds)
        return total

    def _sides(self, expert: ExpertOptions) -> tuple[int, int]:
        """The rows of the node sets that read, and of those that are read."""
        pairs = [pair for kind in expert.kinds for pair in self.builder.algebra.pairs(kind)]
        return self._rows({u for u, _ in pairs}), self._rows({v for _, v in pairs})

    def _entries(self, expert: ExpertOptions, with_blocks: bool = False) -> int:
        """The listed ones, or all. A mask over METIS parts would take long to build, and has about one for each row."""
        total = 0
        for kind in expert.kinds:
            term = self.builder.algebra.term(kind)
            if self._has_parts(term.sets):
                total += sum(max(self.builder.size(u), self.builder.size(v)) for u, v in term.pairs)
            else:
                tiles = self.builder.mask(kind).tiles.values()
                total += sum(tile.nnz if with_blocks else tile.listed.nnz + tile.holes.nnz for tile in tiles)
        return total


def _widest(chain: Chain) -> int:
    return max(getattr(link, "width", 0) for link in chain.modules())
