"""Whether two nodes are linked: the task, a network that is bound to a graph's training links, and its model."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from unimask.data import Graph, Split
from unimask.data.links import LinkGraph
from unimask.engine import using_backend
from unimask.engine.rows import Rows
from unimask.errors import InputError
from unimask.masks import REAL, Builder, partitions
from unimask.nn import Architecture, Structure
from unimask.nn.features import Features
from unimask.nn.link_candidates import Candidates
from unimask.nn.link_decoder import LinkDecoder, NodeStates
from unimask.tasks.binding import Binding, Part
from unimask.tasks.model import BoundModel, Outputs
from unimask.tasks.task import ClassWeights, Task

EVALUATED_PAIRS = 8192  # at a time, without gradients


class LinkPrediction(Task, by="link"):
    """A logit for each pair of nodes, trained by binary cross-entropy on edges and as many negatives."""

    label_type = "link"

    def fit(self, graph: Graph, labels: Tensor, weights: ClassWeights) -> dict[str, Tensor]:
        if weights not in (None, "auto", "balanced"):
            raise InputError("train.class_weights: links have no classes. Leave this key out.")
        return {}

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(outputs, targets.to(outputs.dtype), reduction="sum")

    def constant(self, labels: Tensor) -> Tensor:
        return torch.zeros(1)


class LinkBinding(Binding):
    """Its `graph` holds the links that have a label in `labels`, or all without any. All else follows from those."""

    def __init__(self, architecture: Architecture, graph: LinkGraph, task: Task, labels: Tensor | None, **others: Any):
        self.links = graph
        self.seen = None if labels is None else labels[:, 0].isfinite().numpy()
        super().__init__(architecture, graph.with_links(self.seen), task, None, **others)

    @property
    def width(self) -> int:
        """The network gives a state for each node, which the decoder reads."""
        return self.architecture.model.width

    def held_out(self, split: Split, part: str) -> Iterator[Part]:
        pairs, _ = self.links.held_out(split, part, self.seed).rows()
        candidates = Candidates(self.structure, pairs)
        yield Part(candidates.wanted(), candidates)

    def labels_of(self, split: Split, part: str) -> Tensor:
        return self.links.held_out(split, part, self.seed).rows()[1]

    def without(self, hidden: np.ndarray) -> Structure:
        """The structure of the graph less these links, built from the start."""
        assert self.seen is not None
        shown = self.seen.copy()
        shown[hidden] = False
        with partitions.using(self.builder.partitioner):
            builder = Builder(self.builder.algebra, self.links.with_links(shown).attributed, seed=self.seed)
        with partitions.keeping_nothing():
            for name in self._needed_sets:
                builder.members(name)
        return Structure(builder, self.device, self.structure.dtype)

    @cached_property
    def _needed_sets(self) -> list[str]:
        experts = self.architecture.model.link.experts.values()
        of_decoder = [mask for expert in experts for mask in expert.masks]
        return list(self.builder.algebra.sets(*self.architecture.expressions(), *of_decoder))

    def features_of(self, structure: Structure) -> Features:
        graph = structure.builder.graph
        encodings = self.architecture.encodings
        read_no_edges = graph.x is self.graph.x and graph.edge_attr is None and not encodings
        if structure.builder is self.builder or (read_no_edges and self.used_sets == (REAL,)):
            return self.features
        return Features(structure, encodings, graph.x, graph.edge_attr, sparse=self.features.sparse)


class LinkModel(BoundModel):
    """Any model of nodes as the encoder, and the decoder of `model.link`. `model(pairs)` gives [pairs] logits."""

    binding: LinkBinding

    def __init__(self, binding: LinkBinding, encoder: BoundModel) -> None:
        super().__init__(binding)
        architecture = binding.architecture
        self.encoder = encoder
        self.decoder = LinkDecoder(architecture.model, architecture.algebra(), binding.links.encoder.has_ordered_ends)

    def forward(self, pairs: Tensor) -> Tensor:  # type: ignore[override]
        """`pairs` is [2, pairs], as an `edge_index` over the user's rows."""
        self.binding.follow(next(self.parameters()))
        rows = self.binding.graph.rows
        ends = pairs.cpu() if rows is None else rows.argsort()[pairs.cpu()]
        return self.outputs(structure=Candidates(self.binding.structure, ends.T.numpy())).fused[:, 0]

    def outputs(
        self, wanted: Rows | None = None, structure: Structure | None = None, *, embeddings: bool = False
    ) -> Outputs:
        assert isinstance(structure, Candidates)
        nodes = self.encoder.outputs(None, structure.of_nodes)
        fused = self.decode(self.decoder.of_nodes(nodes.fused), structure)
        towers = [fused]
        if self.training and len(nodes.towers) > 1:  # for the terms of the loss
            towers = [self.decode(self.decoder.of_nodes(h), structure) for h in nodes.towers]
        return Outputs(fused, towers, nodes.gates, embeddings=None)

    def node_states(self) -> NodeStates:
        """Of the graph that it is bound to, for `decode`."""
        return self.decoder.of_nodes(self.encoder.outputs().fused)

    def decode(self, nodes: NodeStates, candidates: Candidates) -> Tensor:
        """[candidates, 1]: logits."""
        with using_backend(self.binding.architecture.engine.backend):
            if self.training:
                return self.decoder(nodes, candidates)
            return torch.cat([self.decoder(nodes, piece) for piece in candidates.pieces(EVALUATED_PAIRS)])

    def parameter_groups(self, weight_decay: float) -> list[dict[str, Any]]:
        own = {"params": list(self.decoder.parameters()), "weight_decay": weight_decay}
        return [*self.encoder.parameter_groups(weight_decay), own]
