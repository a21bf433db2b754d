"""What is inspected, and the work of inspecting it."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from unimask.config.options import Config
from unimask.data import Graph, Split
from unimask.diagnostics.effects import NodeEffects, check_explainable
from unimask.diagnostics.inspection import Inspection
from unimask.diagnostics.labels import Labels
from unimask.diagnostics.learned import LearnedOfGraphs
from unimask.diagnostics.learned_nodes import LearnedOfNodes
from unimask.diagnostics.question import Question
from unimask.diagnostics.sample import Sample
from unimask.diagnostics.scores import Scores
from unimask.diagnostics.survey import bind, survey
from unimask.errors import InputError
from unimask.masks import Builder
from unimask.nn.options import ExpertOptions
from unimask.tasks import Collection, Model
from unimask.training.loop import Epoch
from unimask.training.memory import Estimate
from unimask.training.trained import Trained

log = logging.getLogger(__name__)

Experts = dict[str, ExpertOptions]


@dataclass(frozen=True, eq=False)
class Subject:
    """A config with its data, and the split of one seed."""

    config: Config
    graph: Graph
    split: Split | None
    """None for data that a run only predicts on."""
    seed: int
    all_labels: bool
    question: Question

    def before_training(self, experts: Experts, is_a_model: bool) -> Inspection:
        """`is_a_model` is false for masks alone."""
        assert self.split is not None
        found = self._survey(experts, self._sample.graph.builder(self.config.algebra(), self.split.train, self.seed))
        if not is_a_model:
            return replace(found, model=None)
        return replace(found, training_memory=self._training_memory(self.split) if self.graph.outputs else None)

    def after_training(
        self, trained: Trained, curves: dict[int, list[Epoch]], device: torch.device, experts: Experts
    ) -> Inspection:
        asked_graph = self._asked_graph()
        model = _model(trained, self._sample.graph, device)
        found = self._survey(experts, model.binding.builder)
        if asked_graph:
            effects = NodeEffects.of(model, asked_graph, self._usual_graphs(trained), self.question.output_name)
            found = replace(found, effects=effects)
        if self.split is None:
            return found

        scored, scored_on = (self.split.test, "test") if self.all_labels else (self.split.val, "validation")
        if self.graph.is_collection:
            part = Sample.holding(self.graph, scored)
            scores = Scores.of(
                _model(trained, part.graph, device), Labels.of(self.graph, self._shown), scored, part.items
            )
        else:
            scores = Scores.of(model, self._sampled_labels, scored)
        if self.graph.level == "graph":
            return replace(found, learned=LearnedOfGraphs(model, scores, scored_on, curves))

        items = self._sample.items
        sampled = Scores.of(model, self._sampled_labels, scored[items]) if self.graph.is_collection else scores
        learned = LearnedOfNodes(model, scores, scored_on, curves, sampled)
        node = learned.explain(int(items.searchsorted(self._asked[0]))) if self._asked else None
        return replace(found, learned=learned, node=node)

    @cached_property
    def _asked(self) -> list[int]:
        return self.question.rows(self.graph)

    @cached_property
    def _sample(self) -> Sample:
        """It holds the graph of the node that is asked about."""
        if self._asked and self.graph.level == "node":
            return Sample.of(self.graph, including=int(self.graph.topology.batch[self._asked[0]]))
        return Sample.of(self.graph)

    @cached_property
    def _shown(self) -> Tensor:
        """The items whose labels may be looked at."""
        return self.graph.labelled if self.all_labels or self.split is None else ~self.split.test

    @cached_property
    def _sampled_labels(self) -> Labels:
        return Labels.of(self._sample.graph, self._shown[self._sample.items])

    def _asked_graph(self) -> Labels | None:
        """Of one that is listed twice, the first row whose label may be shown."""
        if not self._asked or self.graph.level != "graph":
            return None
        rows = np.array([max(self._asked, key=lambda row: bool(self._shown[row]))])
        graph = Sample.of_graphs(self.graph, rows).graph
        check_explainable(graph, self.question.output_name)
        return Labels.of(graph, self._shown[rows])

    def _usual_graphs(self, trained: Trained) -> Graph:
        """The run's, so that an explanation does not depend on what else stands in a new file."""
        if self.split is not None or trained.is_own(self.graph):
            return self.graph
        try:
            return trained.graph()
        except InputError:
            log.warning(f"The run's own data is not at hand, so the nodes of {self.graph.name} count as typical.")
            return self.graph

    def _survey(self, experts: Experts, builder: Builder) -> Inspection:
        labels = self._sampled_labels if self.graph.level == "node" else None
        masks, noise = survey(experts, self.config, builder, labels)
        return Inspection(
            model=self.config.name,
            graph=self.graph,
            sample=self._sample.graph,
            split=self.split.name if self.split else None,
            all_labels=self.all_labels,
            noise=noise,
            masks=masks,
            builder=builder,
        )

    def _training_memory(self, split: Split) -> int:
        """For a collection, that of a batch of training graphs."""
        binding = bind(self.config, self.graph, split, self.seed)
        if not isinstance(binding, Collection):
            return round(Estimate(binding, float(split.train.float().mean())).bytes(self.config.train.batch_nodes))
        graphs = np.random.default_rng(0).permutation(binding.graphs_with(split.train))
        return round(Estimate(binding.sample(graphs[: self.config.train.batch_graphs]), train_share=1).bytes(None))


def _model(trained: Trained, graph: Graph, device: torch.device) -> Model:
    model = trained.model(graph, device)
    assert isinstance(model, Model)
    return model
