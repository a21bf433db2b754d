"""What a trained model learned: its gates, where it is right, and how alike its layers make the nodes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from unimask.data import Graph
from unimask.diagnostics.scores import Scores, by_powers_of_two
from unimask.diagnostics.survey import mean
from unimask.nn.explain import Explanation
from unimask.tasks import Model
from unimask.training.loop import Epoch


def similarity(states: Tensor) -> float:
    """The mean cosine over all pairs of distinct rows, in O(N). A row of zeros has a cosine of 0 with any other."""
    nodes = len(states)
    units = F.normalize(states, dim=1)
    everything = units.sum(0, dtype=torch.float64).square().sum()
    diagonal = units.square().sum(dtype=torch.float64)
    return float(everything - diagonal) / max(1, nodes * (nodes - 1))


@dataclass(frozen=True, eq=False)
class Learned:
    """One trained seed on its own data. Each level of labels has a subclass."""

    model: Model
    """Bound to the run's graph, or to a sample of its collection."""
    scores: Scores
    """Of all the data."""
    scored_on: str
    curves: dict[int, list[Epoch]]

    @property
    def graph(self) -> Graph:
        return self.model.binding.graph

    @property
    def seed(self) -> int:
        return self.model.binding.seed

    @cached_property
    def explanation(self) -> Explanation:
        return Explanation(self.model)

    @cached_property
    def gates(self) -> dict[tuple[str, str], np.ndarray]:
        return self.explanation.gates()

    @cached_property
    def figures(self) -> dict[str, Any]:
        """The `run` of the JSON."""
        explanation = self.explanation
        return {
            "seed": self.seed,
            "scored_on": self.scored_on,
            **self.scores.figures(),
            "curves": {str(seed): [_finite(epoch._asdict()) for epoch in c] for seed, c in self.curves.items()},
            "gates": [{"step": step, "expert": expert, "mean": mean(g)} for (step, expert), g in self.gates.items()],
            **self.groups(),
            "similarity": {name: list(map(similarity, states)) for name, states in explanation.states.items()},
            "readout_similarity": similarity(torch.cat(list(explanation.embeddings.values()), 1)),
        }

    def groups(self) -> dict[str, list[dict[str, Any]]]:
        """The figures of groups of items, under keys such as `by_degree`."""
        raise NotImplementedError


class LearnedOfGraphs(Learned):
    """Where the graphs have the labels."""

    def groups(self) -> dict[str, list[dict[str, Any]]]:
        by_size = by_powers_of_two(self.scores.labels.graph.topology.sizes)
        return {"by_size": [{"group": name, **self.scores.of_group(inside)} for name, inside in by_size.items()]}

    @cached_property
    def prediction_column(self) -> dict[int, Any]:
        """As in the table of `predict`, by row, for the scored graphs."""
        rows = np.flatnonzero(self.scores.scored)
        column, _ = self.model.binding.task.report(self.scores.predictions[rows], self.graph.outputs)
        return dict(zip(rows.tolist(), column, strict=True))


def _finite(figures: dict[str, float]) -> dict[str, float | None]:
    """JSON has no NaN, and the last epoch of a run that diverged does."""
    return {name: value if np.isfinite(value) else None for name, value in figures.items()}
