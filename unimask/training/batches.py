"""Mini-batches of one graph: unions of whole METIS parts, drawn anew for each epoch."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from unimask.masks import REAL, Metis, sparse
from unimask.nn import Cut, Structure
from unimask.tasks import Binding
from unimask.training.memory import check_memory
from unimask.training.ranks import Ranks

PARTS_PER_BATCH = 8  # one part alone holds too few of the classes
FEWEST_PARTS = 4  # per batch, for the model's own parts to serve
GUESTS = 64  # per label supernode, at most
GUEST_SHARE = 1 / 8  # of a batch, at most


class Batch(NamedTuple):
    """What one training step runs on."""

    structure: Structure
    items: np.ndarray  # its nodes or graphs, as rows of `y`
    own: np.ndarray  # for each item: whether it is in this batch's parts, and not only a guest
    seed: int  # of all that is random in its step


def shares_of_epoch(things: int, batches: int, seed: list[int], ranks: Ranks) -> Iterator[tuple[np.ndarray, int, int]]:
    """Deals so many things out at random. For each batch of this rank: its things, its seed, and the epoch's draw."""
    random = np.random.default_rng(seed)
    order = np.resize(random.permutation(things), max(things, batches))
    draw, *seeds = random.integers(1, 1 << 62, batches + 1).tolist()
    shares = np.array_split(order, batches)
    for number in range(ranks.rank, batches, ranks.count):
        yield shares[number], seeds[number], draw


class Batches:
    """Each epoch has each node in one batch, and as many batches for each rank. They follow from the seed alone."""

    def __init__(self, binding: Binding, nodes: int | None, seed: int, ranks: Ranks) -> None:
        self.binding = binding
        self.seed = seed
        self.ranks = ranks
        self.sets = {name: binding.structure.node_sets[name] for name in binding.used_sets if name != REAL}
        total = binding.graph.nodes
        self.nodes = min(nodes or total, -(-total // ranks.count))
        # A batch of the model's own parts holds its clusters whole, and needs no second partition.
        own = [binding.builder.size(name) for name, kind in self.sets.items() if isinstance(kind, Metis)]
        fine = [count for count in own if count * self.nodes >= FEWEST_PARTS * total]
        self.parts = min(fine, default=min(PARTS_PER_BATCH * -(-total // self.nodes), total))
        per_batch = max(nodes * self.parts // total, 1) if nodes else self.parts
        self.count = ranks.count * -(-self.parts // (per_batch * ranks.count))

    def of_epoch(self, epoch: int) -> Iterator[Batch]:
        """This rank's batches."""
        for parts, seed, draw in shares_of_epoch(self.parts, self.count, [self.seed, epoch], self.ranks):
            own = self._members[parts].indices
            nodes = np.union1d(own, self.guests)
            yield Batch(Cut(self.binding.structure, nodes, draw), nodes, np.isin(nodes, own), seed)

    def check_memory(self, train_share: float) -> float:
        return check_memory(self.binding, train_share, self.nodes, self.ranks)

    def __str__(self) -> str:
        return f"{self.count:,} per epoch, of {self.parts:,} METIS parts"

    @cached_property
    def guests(self) -> np.ndarray:
        """A fixed sample of each label supernode's training nodes. It joins every batch, so that each is read."""
        random = np.random.default_rng([self.seed, 0])
        sample = [np.zeros(0, np.int64)]
        for name in (name for name, kind in self.sets.items() if kind.reads_labels):
            members = self.binding.builder.members(name)
            each = np.clip(int(GUEST_SHARE * self.nodes / max(members.shape[0], 1)), 1, GUESTS)
            sample += [random.permutation(row)[:each] for row in np.split(members.indices, members.indptr[1:-1])]
        return np.unique(np.concatenate(sample))

    @cached_property
    def _members(self) -> csr_array:
        """[parts, nodes]. A model that has no steps reads no edges, so any parts will do."""
        graph = self.binding.graph
        towers = self.binding.architecture.towers().values()
        if any(tower.options.layers or tower.options.steps for tower in towers):
            part = self.ranks.first(lambda: graph.topology.partition(self.parts))
        else:
            part = np.arange(graph.nodes) % self.parts
        return sparse.transpose(sparse.indicator(part, self.parts))
