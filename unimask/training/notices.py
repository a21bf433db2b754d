"""What a run says before its first epoch: what it will take, and what it has been given but cannot use."""

import logging
import shlex

from unimask.data import Graph
from unimask.errors import at
from unimask.masks import REAL, Label, Pairs
from unimask.nn.expert_masks import ExpertMask, reads_edges
from unimask.nn.idle import idle_parts
from unimask.nn.options import ExpertOptions
from unimask.tasks import Binding
from unimask.training.loop import Trainer

log = logging.getLogger(__name__)

DOMINANT_SHARE = 0.9


def announce(trainer: Trainer) -> None:
    binding = trainer.binding.sample()
    experts = binding.architecture.experts()
    masks = {}
    for name, expert in experts.items():
        with at(f"model.experts.{name}"):
            masks[name] = ExpertMask.of(binding.structure, expert)
        _say_if_empty(name, expert, masks[name], binding)
    for line in idle_parts(binding.architecture, per_graph=binding.graph.level == "graph"):
        log.warning(line)
    for line in _edge_lines(binding, experts, masks):
        log.info(line)
    _say_if_accuracy_misleads(trainer)
    if binding.graph.is_collection and binding.architecture.model.label_input:
        log.warning("model.label_input is skipped: a held-out graph has no labels to show.")
    if trainer.graph.level == "link" and binding.architecture.model.label_input:
        log.warning("model.label_input is skipped: where links are predicted, nodes have no labels.")
    if batches := trainer.batches:
        shared = f", shared among {trainer.ranks.count} ranks" if trainer.ranks.count > 1 else ""
        log.info(f"batches: {batches}{shared}")
    if trainer.peak_memory:
        log.info("memory: about %.1f GB at the peak", trainer.peak_memory / 1e9)


def _say_if_accuracy_misleads(trainer: Trainer) -> None:
    graph = trainer.graph
    if graph.metric != "accuracy" or trainer.config.data.metric or graph.label_type != "class":
        return
    counts = graph.y[trainer.split.train].bincount()
    share = float(counts.max() / counts.sum())
    if share >= DOMINANT_SHARE:
        log.warning(
            f"{share:.0%} of the training labels are '{graph.classes[counts.argmax()]}', so accuracy says little. "
            "To pick the best epoch by the rare classes too, set data.metric=roc_auc, pr_auc or macro_f1."
        )


def _say_if_empty(name: str, expert: ExpertOptions, mask: ExpertMask, binding: Binding) -> None:
    if all(mask.entries):
        return
    sets = binding.builder.algebra.sets(*expert.kinds)
    if any(isinstance(nodes, Label) and not binding.builder.size(key) for key, nodes in sets.items()):
        cause = "the labels are not one class for each node of one graph, so there are no label supernodes"
    else:
        cause = f"its mask is empty on {'a sample of ' if binding.graph.is_collection else ''}{binding.graph.name}"
    if not any(mask.entries):
        log.warning(f"The expert '{name}' ({expert.written_mask}) is skipped: {cause}.")
        return
    for kind, entries in zip(expert.mask, mask.entries, strict=True):
        if not entries:
            log.warning(f"The kind '{kind}' of the expert '{name}' has no entries: {cause}.")


def _edge_lines(binding: Binding, experts: dict[str, ExpertOptions], masks: dict[str, ExpertMask]) -> list[str]:
    """Which of the edges' columns the model uses, and how to use the rest."""
    graph = binding.graph
    names = _edge_columns(graph)
    lines = []
    if weighing := [name for name, mask in masks.items() if mask.is_weighted]:
        what = "repeated edges count by their number" if graph.edge_weight is None else "the weights count"
        lines.append(f"edges: {what} in the experts {', '.join(weighing)}")
    if reading := [name for name, expert in experts.items() if _reads_edge_columns(expert, binding)]:
        return (
            [*lines, f"edge columns used: {', '.join(names)}, by the experts {', '.join(reading)}"] if names else lines
        )
    if weighing and graph.edge_weight is not None:
        names = [name for name in names if name not in (graph.encoder.weight, "edge_weight")]
    if names:
        lines.append(f"edge columns NOT used by this model: {', '.join(names)}. {_how_to_use(binding, experts)}")
    return lines


def _reads_edge_columns(expert: ExpertOptions, binding: Binding) -> bool:
    """A pair starts from its edge's columns."""
    sets = binding.builder.algebra.sets(*expert.kinds)
    return expert.reads_edge_features or any(isinstance(nodes, Pairs) for nodes in sets.values())


def _edge_columns(graph: Graph) -> list[str]:
    if graph.edge_attr is None or graph.encoder.edge_columns:
        return list(graph.encoder.edge_column_names)
    is_weight_alone = graph.edge_weight is not None and graph.edge_attr.shape[1] == 1
    return ["edge_weight" if is_weight_alone else "edge_attr"]


def _how_to_use(binding: Binding, experts: dict[str, ExpertOptions]) -> str:
    """A setting that can be pasted: the term `edge`, for the first expert that reads real nodes along the edges."""
    algebra = binding.builder.algebra
    for name, expert in experts.items():
        among_real = any((REAL, REAL) in algebra.pairs(kind) for kind in expert.kinds)
        if not (among_real and reads_edges(algebra, expert)):
            continue
        terms = ", ".join([*(term.by for term in expert.terms), "edge"])
        score = "" if expert.score.by in ("dot", "additive") else "score: additive, "
        setting = f"model.experts.{name}={{{score}terms: [{terms}]}}"
        return f"To use them, add --set {shlex.quote(setting)}"
    return "It has no expert on the edges. To use them, take a model that has one: see `unimask list`."
