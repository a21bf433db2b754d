"""The part of a collection that masks, gates and states are measured on."""

from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from unimask.data import Graph

SAMPLED_NODES = 10_000


@dataclass(frozen=True, eq=False)
class Sample:
    """Some graphs of a collection, or all of one graph."""

    graph: Graph
    items: np.ndarray
    """The rows that its nodes, or its graphs, have in the whole `y`."""

    @classmethod
    def of(cls, whole: Graph, including: int | None = None) -> "Sample":
        """Graphs drawn with a fixed seed, until they have `SAMPLED_NODES` nodes, and the graph `including`."""
        if whole.sizes is None:
            return cls(whole, np.arange(whole.items))
        shuffled = np.random.default_rng(0).permutation(len(whole.sizes))
        enough = whole.sizes[shuffled].cumsum().searchsorted(SAMPLED_NODES) + 1
        others = np.array([] if including is None else [including], np.int64)
        return cls.of_graphs(whole, np.union1d(shuffled[:enough], others))

    @classmethod
    def holding(cls, whole: Graph, items: Tensor) -> "Sample":
        """The graphs that hold any of the items in a Boolean mask."""
        rows = np.flatnonzero(items.numpy())
        return cls.of_graphs(whole, rows if whole.level == "graph" else np.unique(whole.topology.batch[rows]))

    @classmethod
    def of_graphs(cls, whole: Graph, graphs: np.ndarray) -> "Sample":
        """Items keep their ids, even where those are row numbers."""
        items = graphs if whole.level == "graph" else whole.nodes_of(graphs)
        ids = [whole.ids[item] for item in items.tolist()]
        rows = None if whole.rows is None else whole.rows[items]
        return cls(replace(whole.take_graphs(graphs), given_ids=ids, rows=rows), items)


def median_graph(collection: Graph) -> Graph:
    """That of the middle size, as a collection of one."""
    by_size = np.argsort(collection.topology.sizes, kind="stable")
    return Sample.of_graphs(collection, by_size[[len(by_size) // 2]]).graph
