"""What a trained model learned: its gates, where it is right, and how alike its layers make the nodes."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from unimask.data import Graph
from unimask.diagnostics.labels import Labels
from unimask.diagnostics.reach import Reach
from unimask.diagnostics.survey import mean
from unimask.masks import REAL, Column, Label, Tile, sparse
from unimask.nn.explain import Explanation
from unimask.tasks import Metric, Model
from unimask.training.loop import Epoch

if TYPE_CHECKING:
    from pandas import DataFrame

STRONGEST = 5
HOMOPHILY_GROUPS = ["below 0", "0-20%", "20-40%", "40-60%", "60-80%", "80-100%"]


def similarity(states: Tensor) -> float:
    """The mean cosine over all pairs of distinct rows, in O(N). A row of zeros has a cosine of 0 with any other."""
    nodes = len(states)
    units = F.normalize(states, dim=1)
    everything = units.sum(0, dtype=torch.float64).square().sum()
    diagonal = units.square().sum(dtype=torch.float64)
    return float(everything - diagonal) / max(1, nodes * (nodes - 1))


@dataclass(frozen=True, eq=False)
class Learned:
    """One trained seed on its own graph. Nodes are rows of that graph."""

    model: Model
    graph: Graph
    labels: Labels
    scored: np.ndarray
    """The nodes on which scores are measured."""
    scored_on: str
    seed: int
    curves: dict[int, list[Epoch]]

    @cached_property
    def explanation(self) -> Explanation:
        return Explanation(self.model.backbone, self.model.begin())

    @cached_property
    def _outputs(self) -> tuple[Tensor, float]:
        """The task's predictions, and the similarity of what the classifier reads."""
        with torch.no_grad():
            outputs = self.model.outputs(embeddings=True)
        assert outputs.embeddings is not None
        return self.model.binding.task.predictions(outputs.fused.cpu().double()), similarity(outputs.embeddings)

    @property
    def predictions(self) -> Tensor:
        return self._outputs[0]

    @cached_property
    def prediction_column(self) -> Any:
        """As in the table of `predict`."""
        return self.model.binding.task.report(self.predictions, self.graph.outputs)[0]

    @cached_property
    def gates(self) -> dict[tuple[str, str], np.ndarray]:
        return self.explanation.gates()

    @cached_property
    def mean_gates(self) -> dict[str, np.ndarray]:
        """Each expert's gate at each node, averaged over its steps."""
        experts = dict.fromkeys(expert for _, expert in self.gates)
        return {name: np.mean([g for (_, of), g in self.gates.items() if of == name], 0) for name in experts}

    @cached_property
    def degree(self) -> np.ndarray:
        return sparse.row_counts(self.graph.topology.adjacency) - 1

    @cached_property
    def homophily(self) -> np.ndarray:
        """The label consistency among a node's neighbours."""
        neighbours = Reach(Tile.of(self.graph.topology.adjacency), np.arange(self.graph.nodes))
        return self.labels.consistency(neighbours)

    @cached_property
    def figures(self) -> dict[str, Any]:
        """The `run` of the JSON."""
        powers = np.frexp(self.degree)[1]
        degrees = [str(n) if n < 2 else f"{2 ** (n - 1):,}-{2**n - 1:,}" for n in range(powers.max() + 1)]
        fifths = np.where(np.isnan(self.homophily), -1, np.digitize(self.homophily, [0, 0.2, 0.4, 0.6, 0.8]))
        group_metric = self.labels.group_metric()
        return {
            "seed": self.seed,
            "scored_on": self.scored_on,
            "score": self._score(Metric.pick(self.graph.metric), self.scored),
            "group_metric": group_metric.by,
            group_metric.by: self._score(group_metric, self.scored),
            "curves": {str(seed): [_finite(epoch._asdict()) for epoch in c] for seed, c in self.curves.items()},
            "gates": [{"step": step, "expert": expert, "mean": mean(g)} for (step, expert), g in self.gates.items()],
            "by_degree": self._groups(powers, degrees, group_metric),
            "by_homophily": self._groups(fifths, HOMOPHILY_GROUPS, group_metric),
            "similarity": {name: list(map(similarity, states)) for name, states in self.explanation.states.items()},
            "readout_similarity": self._outputs[1],
            **self.labels.details(self.predictions, self.scored),
        }

    def attention(self, nodes: list[int]) -> "DataFrame":
        """`Explanation.attention` in the user's own ids and class names."""
        table = self.explanation.attention(nodes)
        names = [self._name(*entry) for entry in zip(table["set"].tolist(), table["read"].tolist(), strict=True)]
        return table.assign(node=[self.graph.ids[row] for row in table["node"].tolist()], read=names)

    def explain(self, node: int) -> dict[str, Any]:
        """The `node` of the JSON."""
        weights = self.explanation.attention([node]).groupby(["step", "expert", "set", "read"], sort=False)["weight"]
        experts = []
        for (step, expert), of_expert in weights.mean().groupby(level=["step", "expert"], sort=False):
            largest = of_expert.iloc[np.argsort(-of_expert.abs(), kind="stable")[:STRONGEST]]
            strongest = [self._entry(node_set, row, weight) for (*_, node_set, row), weight in largest.items()]
            gate = float(self.gates[step, expert][node]) if (step, expert) in self.gates else None
            experts.append(
                {"step": step, "expert": expert, "gate": gate, "entries": len(of_expert), "strongest": strongest}
            )
        _, values = self.model.binding.task.report(self.predictions[[node]], self.graph.outputs)
        return {
            "id": self.graph.ids[node],
            "label": self.labels.label(node),
            **self.labels.prediction(values[0].numpy()),
            "degree": int(self.degree[node]),
            "homophily": mean(self.homophily[[node]]),
            "experts": experts,
        }

    def _groups(self, group: np.ndarray, names: list[str], metric: Metric) -> list[dict[str, Any]]:
        return [
            {
                "group": name,
                "nodes": int(inside.sum()),
                "scored": int((inside & self.scored).sum()),
                metric.by: self._score(metric, inside & self.scored),
                "gates": {expert: mean(gates[inside]) for expert, gates in self.mean_gates.items()},
            }
            for number, name in enumerate(names)
            if (inside := group == number).any()
        ]

    def _score(self, metric: Metric, nodes: np.ndarray) -> float | None:
        return metric.score(self.predictions[nodes], torch.from_numpy(self.labels.y[nodes]))

    def _entry(self, node_set: str, row: int, weight: float) -> dict[str, Any]:
        label = self.labels.label(row) if node_set == REAL else None
        return {"set": node_set, "id": self._name(node_set, row), "label": label, "weight": float(weight)}

    def _name(self, node_set: str, row: int) -> str:
        """A real node's id, a label supernode's class, a column supernode's value, or else the row's number."""
        if node_set == REAL:
            return self.graph.ids[row]
        nodes = self.model.structure.node_sets[node_set]
        if isinstance(nodes, Column):
            members = self.model.structure.builder.members(node_set)
            return str(self.graph.columns[nodes.name].flat[members.indices[members.indptr[row]]])
        return self.graph.classes[row] if isinstance(nodes, Label) else str(row)


def _finite(figures: dict[str, float]) -> dict[str, float | None]:
    """JSON has no NaN, and the last epoch of a run that diverged does."""
    return {name: value if np.isfinite(value) else None for name, value in figures.items()}
