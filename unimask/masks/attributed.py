"""The graph as node sets and mask functions see it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from unimask.masks.topology import Cache, Topology

UNLABELLED = -1


@dataclass(frozen=True, eq=False)
class AttributedGraph:
    """A topology with the attributes of its nodes and edges, on the CPU and without gradients."""

    topology: Topology
    x: Tensor
    """[nodes, features], float32."""
    edge_attr: Tensor | None = None
    columns: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Node attributes to group by. The label and the split are never among them."""
    name: str = "graph"
    classes: tuple[str, ...] | None = None
    """The names of the node classes. None: each graph has as many classes as its labels show."""
    labels: Tensor | None = None
    """The training labels, in the copy that a node set with `reads_labels` gets. Read `y`."""

    @property
    def nodes(self) -> int:
        return self.topology.nodes

    @property
    def edge_index(self) -> Tensor:
        return torch.from_numpy(self.topology.edge_index)

    @property
    def y(self) -> Tensor:
        """[nodes]: the class of each training node, and UNLABELLED for all others."""
        return torch.full((self.nodes,), UNLABELLED) if self.labels is None else self.labels

    @cached_property
    def cache(self) -> Cache:
        """Masks and node sets that follow from the attributes too."""
        return Cache()

    @cached_property
    def alone(self) -> list["AttributedGraph"]:
        """Each graph of a batch by itself, without labels."""
        topology = self.topology
        return [
            AttributedGraph(
                topology=part,
                x=self.x[nodes],
                edge_attr=None if self.edge_attr is None else self.edge_attr[edges],
                columns={name: values[nodes] for name, values in self.columns.items()},
                name=self.name,
                classes=self.classes,
            )
            for part, nodes, edges in zip(topology.alone, topology.spans, topology.edges_by_graph, strict=True)
        ]
