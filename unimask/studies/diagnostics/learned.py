"""What a trained model learned: its gates, where it is right, and how alike its layers make the nodes."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from unimask.data import Graph
from unimask.masks import REAL, Column, Label, Tile, sparse
from unimask.nn.explain import Explanation
from unimask.studies.diagnostics.reach import Reach
from unimask.studies.diagnostics.survey import mean
from unimask.tasks import Model
from unimask.training.loop import Epoch

if TYPE_CHECKING:
    from pandas import DataFrame

STRONGEST = 5
HOMOPHILY_GROUPS = ["0-20%", "20-40%", "40-60%", "60-80%", "80-100%"]


def similarity(states: Tensor) -> float:
    """The mean cosine over all pairs of distinct rows, in O(N). A row of zeros has a cosine of 0 with any other."""
    units, nodes = F.normalize(states, dim=1), len(states)
    everything, diagonal = units.sum(0, dtype=torch.float64).square().sum(), units.square().sum(dtype=torch.float64)
    return float(everything - diagonal) / max(1, nodes * (nodes - 1))


@dataclass(frozen=True, eq=False)
class Learned:
    model: Model
    graph: Graph
    labels: np.ndarray
    """-1 where unknown or hidden."""
    scored: np.ndarray
    """The nodes on which accuracy is measured."""
    scored_on: str
    seed: int
    curves: dict[int, list[Epoch]]

    @cached_property
    def explanation(self) -> Explanation:
        return Explanation(self.model.backbone, self.model.begin())

    @cached_property
    def _outputs(self) -> tuple[np.ndarray, float]:
        """The class probabilities, and the similarity of what the classifier reads."""
        with torch.no_grad():
            outputs = self.model.outputs(embeddings=True)
        assert outputs.embeddings is not None
        return outputs.fused.softmax(1).cpu().numpy(), similarity(outputs.embeddings)

    @cached_property
    def prediction(self) -> np.ndarray:
        return self._outputs[0].argmax(1)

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
        """The share of a node's class among its labelled neighbours."""
        everyone = np.arange(self.graph.nodes)
        return Reach(
            Tile.of(self.graph.topology.adjacency), everyone, self.labels, len(self.graph.classes)
        ).consistency()

    @cached_property
    def figures(self) -> dict[str, Any]:
        """The `run` of the JSON."""
        powers = np.frexp(self.degree)[1]
        degrees = [str(n) if n < 2 else f"{2 ** (n - 1):,}-{2**n - 1:,}" for n in range(powers.max() + 1)]
        fifths = np.where(np.isnan(self.homophily), -1, np.digitize(self.homophily, [0.2, 0.4, 0.6, 0.8]))
        classes, truth = len(self.graph.classes), self.labels[self.scored]
        confusion = np.bincount(truth * classes + self.prediction[self.scored], minlength=classes**2)
        return {
            "seed": self.seed,
            "scored_on": self.scored_on,
            "accuracy": self._accuracy(self.scored),
            "curves": {str(seed): [_finite(epoch._asdict()) for epoch in c] for seed, c in self.curves.items()},
            "gates": [{"step": step, "expert": expert, "mean": mean(g)} for (step, expert), g in self.gates.items()],
            "by_degree": self._groups(powers, degrees),
            "by_homophily": self._groups(fifths, HOMOPHILY_GROUPS),
            "similarity": {name: list(map(similarity, states)) for name, states in self.explanation.states.items()},
            "readout_similarity": self._outputs[1],
            "classes": list(self.graph.classes),
            "confusion": confusion.reshape(classes, classes).tolist(),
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
            strongest = [
                {
                    "set": s,
                    "id": self._name(s, row),
                    "label": self._label(row) if s == REAL else None,
                    "weight": float(w),
                }
                for (*_, s, row), w in of_expert.iloc[np.argsort(-of_expert.abs(), kind="stable")[:STRONGEST]].items()
            ]
            gate = float(self.gates[step, expert][node]) if (step, expert) in self.gates else None
            experts.append(
                {"step": step, "expert": expert, "gate": gate, "entries": len(of_expert), "strongest": strongest}
            )
        return {
            "id": self.graph.ids[node],
            "label": self._label(node),
            "prediction": self.graph.classes[self.prediction[node]],
            "probability": float(self._outputs[0][node].max()),
            "degree": int(self.degree[node]),
            "homophily": mean(self.homophily[[node]]),
            "experts": experts,
        }

    def _groups(self, group: np.ndarray, names: list[str]) -> list[dict[str, Any]]:
        return [
            {
                "group": name,
                "nodes": int(inside.sum()),
                "scored": int((inside & self.scored).sum()),
                "accuracy": self._accuracy(inside & self.scored),
                "gates": {expert: mean(gates[inside]) for expert, gates in self.mean_gates.items()},
            }
            for number, name in enumerate(names)
            if (inside := group == number).any()
        ]

    def _accuracy(self, nodes: np.ndarray) -> float | None:
        return mean((self.prediction[nodes] == self.labels[nodes]).astype(float))

    def _label(self, node: int) -> str | None:
        return self.graph.classes[self.labels[node]] if self.labels[node] >= 0 else None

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
