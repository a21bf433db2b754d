"""Mini-batches of a collection: whole graphs, shuffled anew for each epoch."""

from collections.abc import Iterator

import numpy as np
from torch import Tensor

from unimask.tasks import Collection
from unimask.training.batches import Batch, shares_of_epoch
from unimask.training.memory import check_batch_of_graphs
from unimask.training.ranks import Ranks


class GraphBatches:
    """Each epoch has each training graph in one batch, and as many batches for each rank.

    The batches are of even size, so that the last does not leave a batch norm with one graph.
    """

    def __init__(self, collection: Collection, train: Tensor, size: int, seed: int, ranks: Ranks) -> None:
        self.collection = collection
        self.graphs = collection.graphs_with(train)
        self.size = min(size, len(self.graphs))
        self.seed = seed
        self.ranks = ranks
        self.count = ranks.count * -(-len(self.graphs) // (size * ranks.count))

    def of_epoch(self, epoch: int) -> Iterator[Batch]:
        """This rank's batches."""
        for places, seed, _ in shares_of_epoch(len(self.graphs), self.count, [self.seed, epoch], self.ranks):
            batch = self.collection.take(self.graphs[places])
            yield Batch(batch, batch.items, np.ones(len(batch.items), bool), seed)

    def check_memory(self, train_share: float) -> float:
        return check_batch_of_graphs(self.collection, self.graphs, self.size, self.ranks)

    def __str__(self) -> str:
        return f"{self.count:,} per epoch, of up to {self.size:,} graphs"
