"""What a run says before its first epoch: what it will take, and what it has been given but cannot use."""

import logging

from unimask.data import Graph
from unimask.errors import at
from unimask.masks import Label
from unimask.nn.biases import Edge
from unimask.nn.expert_masks import ExpertMask
from unimask.nn.options import ExpertOptions
from unimask.tasks import Binding
from unimask.training.loop import Trainer

log = logging.getLogger(__name__)


def announce(trainer: Trainer) -> None:
    binding = trainer.binding
    experts = binding.architecture.experts()
    masks = {}
    for name, expert in experts.items():
        with at(f"model.experts.{name}"):
            masks[name] = ExpertMask.of(binding.structure, expert)
        _say_if_empty(name, expert, masks[name], binding)
    weighing = [name for name, mask in masks.items() if mask.is_weighted]
    reading = [name for name, expert in experts.items() if any(isinstance(term, Edge) for term in expert.terms)]
    for line in edge_lines(binding.graph, weighing, reading, example=next(iter(experts))):
        log.info(line)
    if batches := trainer.batches:
        shared = f", shared among {trainer.ranks.count} ranks" if trainer.ranks.count > 1 else ""
        log.info(f"batches: {batches.count:,} per epoch, of {batches.parts:,} METIS parts{shared}")
    if trainer.peak_memory:
        log.info("memory: about %.1f GB at the peak", trainer.peak_memory / 1e9)


def _say_if_empty(name: str, expert: ExpertOptions, mask: ExpertMask, binding: Binding) -> None:
    if all(mask.entries):
        return
    sets = binding.builder.algebra.sets(*expert.kinds)
    if any(isinstance(nodes, Label) and not binding.builder.size(key) for key, nodes in sets.items()):
        cause = "the labels are not one class for each node, so there are no label supernodes"
    else:
        cause = f"its mask is empty on {binding.graph.name}"
    if not any(mask.entries):
        log.warning(f"The expert '{name}' ({expert.written_mask}) is skipped: {cause}.")
        return
    for kind, entries in zip(expert.mask, mask.entries, strict=True):
        if not entries:
            log.warning(f"The kind '{kind}' of the expert '{name}' has no entries: {cause}.")


def edge_lines(graph: Graph, weighing: list[str], reading: list[str], example: str) -> list[str]:
    """Which of the edges' columns the model uses, given the experts that weigh edges and those that read columns."""
    names = [column.name for column in graph.encoder.edge_columns]
    if graph.edge_attr is not None and not names:
        names = ["edge_weight" if graph.edge_weight is not None and graph.edge_attr.shape[1] == 1 else "edge_attr"]
    lines = []
    if weighing:
        what = "repeated edges count by their number" if graph.edge_weight is None else "the weights count"
        lines.append(f"edges: {what} in the experts {', '.join(weighing)}")
    if reading:
        lines.append(f"edge columns used: {', '.join(names)}, by the experts {', '.join(reading)}")
        return lines
    if weighing and graph.edge_weight is not None:
        names = [name for name in names if name not in (graph.encoder.weight, "edge_weight")]
    if names:
        lines.append(
            f"edge columns NOT used by this model: {', '.join(names)}. To use them, give an expert with the score dot "
            f"or additive the term edge, as in --set 'model.experts.{example}={{score: additive, terms: [edge]}}'"
        )
    if graph.edge_weight is not None and not weighing:
        lines.append(
            f"edge weights count only in the scores degree and mean: --set model.experts.{example}.score=degree"
        )
    return lines
