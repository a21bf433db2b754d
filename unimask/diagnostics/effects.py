"""Which nodes drove the prediction for a graph: a node's effect is how far that falls when the node is hidden."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unimask.data import Graph
from unimask.diagnostics.labels import Labels
from unimask.diagnostics.molecule import Molecule, molecule_of
from unimask.diagnostics.occlusion import Occlusion, occlusion_for
from unimask.errors import InputError, suggest
from unimask.masks import Builder, partitions
from unimask.tasks import Model
from unimask.tasks.collection import EVALUATED_NODES, GraphBatch

MAX_NODES = 2_000
"""There is at least one pass over the graph for each of its nodes."""
MOST_COLUMNS = 3


@dataclass(frozen=True, eq=False)
class NodeEffects:
    """The prediction for one graph, and each node's part in it."""

    graph: Graph
    """A collection of one."""
    labels: Labels
    reported: Tensor
    """[outputs]: its row in the table of predictions."""
    output: int
    """The class or target that is explained."""
    effects: np.ndarray
    """[nodes]."""
    occlusion: Occlusion

    @classmethod
    def of(cls, model: Model, labels: Labels, usual: Graph, output_name: str | None = None) -> "NodeEffects":
        """For the graph of `labels`, which is a collection of one. Nodes of `usual` stand in for its own."""
        graph = labels.graph
        predictions = _predict(model, graph)
        output = graph.outputs.index(output_name) if output_name else labels.output_to_explain(predictions[0])
        occlusion = occlusion_for(graph, usual)
        effects = np.zeros(1)  # A lone node cannot be taken out.
        if graph.nodes > 1 or occlusion.stand_ins_from:
            at_once = max(EVALUATED_NODES // (graph.nodes * occlusion.copies_per_node), 1)
            pieces = np.split(np.arange(graph.nodes), range(at_once, graph.nodes, at_once))
            hidden = torch.cat([_predict(model, occlusion.hide(graph, nodes)) for nodes in pieces])
            without = labels.strength(hidden, output).reshape(graph.nodes, -1).mean(1)
            effects = (labels.strength(predictions, output) - without).numpy()
        _, reported = model.binding.task.report(predictions, graph.outputs)
        return cls(graph, labels, reported[0], output, effects, occlusion)

    @cached_property
    def shares(self) -> np.ndarray:
        """[nodes]: the size of each effect, as a share of all together."""
        sizes = np.abs(self.effects)
        return sizes / (sizes.sum() or 1)

    @cached_property
    def molecule(self) -> Molecule | None:
        return molecule_of(self.graph)

    @cached_property
    def kinds(self) -> list[str]:
        """What each node is: its element, else its cells in the first columns of text, else its first category."""
        graph = self.graph
        if self.molecule:
            return self.molecule.symbols
        own_columns = [cells for name, cells in graph.columns.items() if name != graph.encoder.graph_column]
        if texts := [cells for cells in own_columns if cells.dtype.kind in "OU"][:MOST_COLUMNS]:
            return [", ".join(map(str, row)) for row in zip(*texts, strict=True)]
        values = next(iter(graph.encoder.node_values), None)
        if not values or len(values) == 1:
            return [""] * graph.nodes
        names = [*map(str, values), "unseen"]
        return [names[code] for code in graph.x[:, 0].long().tolist()]

    def to_dict(self) -> dict[str, Any]:
        """The `graph` of the JSON."""
        nodes = [
            {
                "node": node,
                "kind": self.kinds[node],
                "effect": float(self.effects[node]),
                "share": float(self.shares[node]),
            }
            for node in np.argsort(-self.shares, kind="stable").tolist()
        ]
        return {
            "id": self.graph.ids[0],
            "label": self.labels.label(0),
            **self.labels.prediction(self.reported.numpy()),
            "explained": self.graph.outputs[self.output],
            "stand_ins_from": self.occlusion.stand_ins_from,
            "smiles": self.molecule.smiles if self.molecule else None,
            "nodes": nodes,
        }


def check_explainable(graph: Graph, output_name: str | None) -> None:
    """Before any work. `graph` is a collection of one."""
    if graph.nodes > MAX_NODES:
        raise InputError(
            f"--graph: '{graph.ids[0]}' has {graph.nodes:,} nodes, and the limit is {MAX_NODES:,}, "
            "as each takes a pass of its own. Choose a smaller graph."
        )
    if output_name is not None and output_name not in graph.outputs:
        hint = suggest(output_name, graph.outputs)
        raise InputError(f"--label: the run predicts no class or target called '{output_name}'. {hint}")


@torch.no_grad()
def _predict(model: Model, graphs: Graph) -> Tensor:
    """As one batch, and not as a collection of their own, whose encodings would be kept on disk."""
    binding = model.binding
    with partitions.using(binding.builder.partitioner):
        builder = Builder(binding.builder.algebra, graphs.attributed, seed=binding.seed)
    batch = GraphBatch(builder, graphs, np.arange(graphs.items), like=binding.structure)
    outputs = model.outputs(batch.wanted(), batch).fused
    if not outputs.isfinite().all():
        raise InputError(f"{graphs.name}: the model's output is not finite. Look for features of huge size.")
    return binding.task.predictions(outputs.cpu().double())
