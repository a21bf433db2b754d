"""The batches and the objective that suit a binding."""

from torch import Tensor

from unimask.config.training import TrainOptions
from unimask.errors import InputError
from unimask.tasks import Binding, Collection, LinkBinding
from unimask.training.batches import Batches
from unimask.training.graph_batches import GraphBatches
from unimask.training.link_batches import LinkBatches, LinkObjective
from unimask.training.losses import Objective
from unimask.training.ranks import Ranks

AnyBatches = Batches | GraphBatches | LinkBatches


def batches_for(binding: Binding, options: TrainOptions, train: Tensor, ranks: Ranks) -> AnyBatches | None:
    """None where each step takes the whole graph."""
    if isinstance(binding, LinkBinding):
        return LinkBatches(binding, options.batch_links, options.batch_nodes, binding.seed, ranks)
    if isinstance(binding, Collection):
        if options.batch_nodes:
            raise InputError("train.batch_nodes: cuts one graph, and these are many. Use train.batch_graphs.")
        return GraphBatches(binding, train, options.batch_graphs, binding.seed, ranks)
    if binding.chunk_rows or ranks.count > 1:
        return Batches(binding, options.batch_nodes, binding.seed, ranks)
    return None


def objective_for(binding: Binding, options: TrainOptions, train: Tensor, labels: Tensor) -> Objective:
    objective = LinkObjective if isinstance(binding, LinkBinding) else Objective
    return objective(options, binding, train, labels)
