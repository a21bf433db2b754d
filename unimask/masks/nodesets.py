"""Sets of supernodes: how many there are, who belongs to each, and how their rows start."""

from collections.abc import Callable, Mapping
from typing import ClassVar, Literal, Self

import numpy as np
import torch
from pydantic import Field
from scipy.sparse import csr_array
from torch import Tensor

from unimask.errors import InputError, suggest
from unimask.masks import sparse
from unimask.masks.attributed import UNLABELLED, AttributedGraph
from unimask.masks.dependencies import FromEdges
from unimask.masks.pooling import mean_over, weighted_sums
from unimask.masks.topology import normalised
from unimask.options import Component

MOST_TOKENS = 100_000  # each has weights of its own, whatever the size of the graph


class NodeSet(Component):
    """A set of supernodes. A new one is a subclass, `class Degree(NodeSet, by="degree")`, with `members`."""

    starts: ClassVar[Literal["features", "embedding", "centroid", "pair"]] = "features"
    reads_labels: ClassVar[bool] = False
    """Whether `members` sees the training labels in `graph.y`. Otherwise it sees none."""
    reads_attributes: ClassVar[bool] = True
    """Whether `members` may depend on more than edges and labels. If not, calls with the same edges share it."""
    takes_batches: ClassVar[bool] = False
    """Whether its methods keep the graphs of a batch apart, which needs `sizes`. Otherwise they get one at a time."""

    def members(self, graph: AttributedGraph) -> np.ndarray | csr_array:
        """The supernode of each real node, from 0, with -1 for none; or a [supernodes, real nodes] matrix."""
        raise NotImplementedError(f"the node set '{self.by}' must define members(self, graph)")

    def sizes(self, graph: AttributedGraph) -> np.ndarray | None:
        """The number of supernodes in each graph, if it is known without building the members."""
        return None

    def among(self, sets: "Mapping[str, NodeSet]") -> Self:
        """This set, knowing the others of its config. One that is made from another looks it up here."""
        return self

    def features(self, graph: AttributedGraph, members: Callable[[], csr_array], x: Tensor) -> Tensor:
        """The features from which each supernode starts."""
        return mean_over(members(), x)


class Metis(FromEdges, NodeSet, by="metis"):
    """One supernode per METIS part."""

    count: int = Field(128, ge=1)
    """The number of parts. None is empty, and a count above N is lowered to N."""
    halo: int = Field(0, ge=0, le=64)
    """Grow each part by this many hops, so that parts overlap."""

    def sizes(self, graph: AttributedGraph) -> np.ndarray:
        return _at_most(self.count, graph)

    def members(self, graph: AttributedGraph) -> csr_array:
        topology = graph.topology
        first_parts = sparse.offsets(self.sizes(graph))
        part = np.arange(graph.nodes)
        if self.count < topology.sizes.max():
            own_parts = [alone.partition(self.count) for alone in topology.alone]
            part = np.concatenate(own_parts) + first_parts[topology.batch]
        members = sparse.transpose(sparse.indicator(part, int(first_parts[-1])))
        for _ in range(self.halo):
            members = sparse.product(members, topology.adjacency)
        return members


class Label(FromEdges, NodeSet, by="label"):
    """One supernode per class. Its members are the training nodes of that class."""

    reads_labels = True

    def sizes(self, graph: AttributedGraph) -> np.ndarray:
        if graph.classes is not None:
            return np.full(graph.topology.graphs, len(graph.classes))
        counts = np.zeros(graph.topology.graphs, np.int64)
        np.maximum.at(counts, graph.topology.batch, graph.y.numpy() + 1)
        return counts

    def members(self, graph: AttributedGraph) -> np.ndarray:
        labels = graph.y.numpy()
        first_supernode = sparse.offsets(self.sizes(graph))[graph.topology.batch]
        return np.where(labels == UNLABELLED, -1, first_supernode + labels)


class Column(NodeSet, by="column"):
    """One supernode per distinct value of a column, in sorted order. A node whose value is missing joins none."""

    name: str
    """A column of the node table, or an attribute of the `Data`, other than the label and the split."""

    def members(self, graph: AttributedGraph) -> np.ndarray:
        if self.name not in graph.columns:
            raise InputError(
                f"'{graph.name}' has no column '{self.name}' to group nodes by; the label and the split never count. "
                f"{suggest(self.name, graph.columns)}"
            )
        values = np.asarray(graph.columns[self.name])
        if values.size != graph.nodes:
            raise InputError(f"column '{self.name}' has shape {values.shape}. Group by one with a value per node.")
        values = values.ravel()
        if values.dtype.kind in "biu":
            return np.unique(values, return_inverse=True)[1]
        import pandas as pd

        return pd.factorize(pd.Series(values).replace("", None), sort=True)[0]


class Memberless(FromEdges, NodeSet):
    """Supernodes whose states are weights of the model. Each graph has its own copy of them."""

    count: int

    def sizes(self, graph: AttributedGraph) -> np.ndarray:
        return _at_most(self.count, graph)

    def members(self, graph: AttributedGraph) -> csr_array:
        return sparse.empty((int(self.sizes(graph).sum()), graph.nodes))


class Learned(Memberless, by="learned"):
    """Free tokens. Each starts as an embedding and has no members."""

    starts = "embedding"

    count: int = Field(1, ge=1, le=MOST_TOKENS)
    """The number of tokens. A count above N is lowered to N."""


class KMeans(Memberless, by="kmeans"):
    """The centroids of a running k-means of the states that enter a step. They can only be read."""

    starts = "centroid"

    count: int = Field(256, ge=1, le=MOST_TOKENS)
    """The number of centroids. A count above N is lowered to N."""
    decay: float = Field(0.99, ge=0, lt=1)
    """The share of a centroid's running mean that each training step keeps."""


class Hops(FromEdges, NodeSet, by="hops"):
    """One supernode per node and hop, a node's side by side. Hop k starts as the features propagated k times."""

    count: int = Field(3, ge=1, le=64)
    """The number of hops. A count above N is lowered to N."""

    def sizes(self, graph: AttributedGraph) -> np.ndarray:
        return graph.topology.sizes * _at_most(self.count, graph)

    def members(self, graph: AttributedGraph) -> csr_array:
        return sparse.indicator(np.repeat(np.arange(graph.nodes), self._hops_of_nodes(graph)), graph.nodes)

    def features(self, graph: AttributedGraph, members: Callable[[], csr_array], x: Tensor) -> Tensor:
        step = normalised(graph.topology.adjacency.astype(np.float32))
        counts = self._hops_of_nodes(graph)
        hops = x.new_empty(graph.nodes, counts.max(), x.shape[1])
        for hop in range(counts.max()):
            x = weighted_sums(step, x)
            hops[:, hop] = x
        if counts.min() == counts.max():
            return hops.flatten(0, 1)
        return hops[torch.as_tensor(np.arange(counts.max()) < counts[:, None], device=x.device)]

    def _hops_of_nodes(self, graph: AttributedGraph) -> np.ndarray:
        return _at_most(self.count, graph)[graph.topology.batch]


class WholeGraph(FromEdges, NodeSet, by="graph"):
    """One supernode per graph. Its members are all nodes of that graph."""

    def sizes(self, graph: AttributedGraph) -> np.ndarray:
        return np.ones(graph.topology.graphs, np.int64)

    def members(self, graph: AttributedGraph) -> csr_array:
        sizes = graph.topology.sizes
        return sparse.from_sorted(sparse.offsets(sizes), np.arange(graph.nodes), (len(sizes), graph.nodes))


class Rings(FromEdges, NodeSet, by="rings"):
    """One supernode per chordless cycle, with edges taken as undirected."""

    longest: int = Field(18, ge=3, le=1024)
    """The most nodes in a ring. The search may take exponentially longer with it, and is refused past a limit."""

    def sizes(self, graph: AttributedGraph) -> np.ndarray:
        return self._found(graph)[1]

    def members(self, graph: AttributedGraph) -> csr_array:
        return self._found(graph)[0]

    def _found(self, graph: AttributedGraph) -> tuple[csr_array, np.ndarray]:
        from unimask.masks.cycles import chordless_cycles

        topology = graph.topology
        return topology.cache.remember(("rings", self.longest), lambda: chordless_cycles(topology, self.longest))


class Pairs(FromEdges, NodeSet, by="pairs"):
    """One supernode per entry of a mask, in row order. Its members are the entry's two ends."""

    # `Builder` makes its members, as only it can build `of`.
    starts = "pair"

    of: str = "A - I"
    """An expression among the real nodes that does not depend on labels."""
    walks: int = Field(0, ge=0, le=64)
    """How many steps of random-walk probabilities its state starts from."""


def _at_most(count: int, graph: AttributedGraph) -> np.ndarray:
    """For each graph, the count or its number of nodes, whichever is less."""
    return np.minimum(graph.topology.sizes, min(count, graph.nodes))


def membership(nodes: NodeSet, graph: AttributedGraph) -> csr_array:
    """[supernodes, real nodes], from either form that `members` may give."""
    given = nodes.members(graph)
    sizes = nodes.sizes(graph)
    size = None if sizes is None else int(sizes.sum())
    if np.ndim(given) == 1:
        group = np.asarray(given)
        if group.dtype.kind in "biu" and len(group) == graph.nodes:
            group = group.astype(np.int64)
            count = int(group.max(initial=-1)) + 1 if size is None else size
            if ((group >= -1) & (group < count)).all():
                return sparse.transpose(sparse.indicator(group, count))
    elif np.ndim(given) == 2 and given.shape[1] == graph.nodes and size in (None, given.shape[0]):
        return sparse.pattern(given)
    raise InputError(
        f"the node set '{nodes.by}' gave members of shape {np.shape(given)} that do not fit. Return a whole number "
        f"for each of the {graph.nodes} nodes (its supernode, or -1), or a [supernodes, {graph.nodes}] matrix."
    )
