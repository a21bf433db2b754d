"""A user's own `nn.Module`, trained as a model of a config is."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

import torch
from torch import Tensor, nn

from unimask.data.graph import Graph, has_label, without_labels
from unimask.engine.rows import Rows
from unimask.errors import InputError
from unimask.masks import REAL
from unimask.nn import Structure
from unimask.tasks.binding import Binding
from unimask.tasks.collection import GraphBatch
from unimask.tasks.model import BoundModel, Outputs
from unimask.tasks.signatures import Factory, call_factory, caller

if TYPE_CHECKING:
    from torch_geometric.data import Data

_made: WeakSet[nn.Module] = WeakSet()


class UserModel(BoundModel):
    """The module that a factory makes, bound to its data. Of the labels it can see those of training alone."""

    def __init__(self, binding: Binding, factory: Factory) -> None:
        super().__init__(binding)
        self.width = binding.width
        self.data = _as_data(binding.sample().graph, binding)
        self.module = _checked(call_factory(factory, self.data, self.width)).to(binding.device)
        with torch.no_grad():  # lazy layers get their weights here, under the seed
            self.eval().outputs(*next(binding.parts()))
        self.train()
        if not any(weight.requires_grad for weight in self.parameters()):
            raise InputError(f"module: {type(self.module).__name__} has no weights to train.")

    def outputs(
        self, wanted: Rows | None = None, structure: Structure | None = None, *, embeddings: bool = False
    ) -> Outputs:
        if embeddings:
            raise InputError("embeddings: a module of your own gives its outputs alone. Leave this out.")
        structure = structure or self.binding.structure
        every = structure.wanted()
        outputs = self._as_rows(caller(self.module)(self._data_of(structure)), every.count)
        if wanted is not None and wanted.count < every.count:
            outputs = outputs[wanted.within(every, structure.device).index]
        return Outputs(fused=outputs, towers=[outputs], gates=[], embeddings=None)

    def _data_of(self, structure: Structure) -> "Data":
        if isinstance(structure, GraphBatch):
            return _as_data(structure.graph, self.binding)
        data = self.data
        if structure.builder is not self.binding.builder:  # a step that hides some links
            data = structure.builder.graph.cache.remember(
                "data", lambda: _as_data(self._shown(structure), self.binding)
            )
        return data if structure.is_whole else data.subgraph(structure.index(structure.ids(REAL)))

    def _shown(self, structure: Structure) -> Graph:
        shown = structure.builder.graph
        weights = shown.topology.edge_weight
        return replace(
            self.binding.graph,
            x=shown.x,
            edge_index=shown.edge_index,
            edge_attr=shown.edge_attr,
            edge_weight=None if weights is None else torch.from_numpy(weights),
        )

    def _as_rows(self, outputs: Any, rows: int) -> Tensor:
        if isinstance(outputs, Tensor) and self.width == 1 and outputs.dim() == 1:
            outputs = outputs[:, None]
        if isinstance(outputs, Tensor) and outputs.shape == (rows, self.width):
            return outputs.float()
        found = list(outputs.shape) if isinstance(outputs, Tensor) else f"a {type(outputs).__name__}"
        each = "target" if self.binding.graph.label_type == "number" else "class"
        raise InputError(
            f"module: {type(self.module).__name__} gives {found}. It should give one tensor of "
            f"[{rows}, {self.width}]: a row for each {self.binding.graph.level}, and a column for each {each}, "
            "which is out_features."
        )


def _checked(module: Any) -> nn.Module:
    if not isinstance(module, nn.Module):
        raise InputError(f"module: the factory gave a {type(module).__name__}. It should give a torch.nn.Module.")
    if module in _made:
        raise InputError(
            "module: the factory gave the same module twice, which would go on from an earlier seed's training. "
            "Make a new one at each call."
        )
    _made.add(module)
    return module


def _as_data(graph: Graph, binding: Binding) -> "Data":
    """A copy, so that nothing the module does to it shows in another model's graph."""
    from torch_geometric.data import Data

    y = without_labels(graph.y, torch.ones(graph.items, dtype=torch.bool)) if binding.labels is None else binding.labels
    data = Data(
        x=_as_given(graph.x, graph.encoder.node_categories),
        edge_index=graph.edge_index,
        edge_attr=_as_given(graph.edge_attr, graph.encoder.edge_categories),
        edge_weight=graph.edge_weight,
        y=y,
        train_mask=torch.from_numpy(has_label(y.numpy())),
        batch=torch.tensor(graph.topology.batch, dtype=torch.int64),
        num_classes=binding.width,
    )
    if not graph.lists_both_ways:
        _add_reverse_edges(data)
    return data.clone().to(binding.device)


def _as_given(columns: Tensor | None, categories: tuple[int, ...]) -> Tensor | None:
    """PyG holds categories as integers."""
    return columns.long() if columns is not None and categories and all(categories) else columns


def _add_reverse_edges(data: "Data") -> None:
    """A file lists an edge once and `A` reads it both ways, but PyG's layers read the directions that are listed."""
    sources, targets = data.edge_index
    nodes = len(data.x)
    one_way = ~torch.isin(targets * nodes + sources, sources * nodes + targets)
    data.edge_index = torch.cat([data.edge_index, data.edge_index[:, one_way].flip(0)], 1)
    for name in "edge_attr", "edge_weight":
        if name in data:
            data[name] = torch.cat([data[name], data[name][one_way]])
