"""Whether a network does anything with the `edge_weight` of a call."""

from functools import cached_property

from torch import Tensor

from unimask.nn.architecture import Architecture
from unimask.nn.expert_masks import ExpertMask, may_weigh
from unimask.nn.options import ExpertOptions
from unimask.nn.pair_biases import PairBias
from unimask.nn.structure import Structure

LOST_WEIGHTS = (
    "edge_weight: no expert reads it. Only the scores 'sum', 'mean' and 'degree' do, on a mask of edges such as A or "
    "E, without a power, product or full block. Give the weights as `edge_attr`, with `edge_features`; or set "
    "`edge_weights` to false, to ignore them."
)


class Weighing:
    """The experts of a network that count an edge by its weight."""

    def __init__(self, architecture: Architecture, edge_features: int) -> None:
        self.architecture = architecture
        self.edge_features = edge_features

    def are_weights(self, edge_attr: Tensor | None) -> bool:
        """Whether the third argument is what `GCNConv` takes there, and could serve as nothing else here."""
        is_vector = isinstance(edge_attr, Tensor) and edge_attr.dim() == 1 and edge_attr.is_floating_point()
        return is_vector and not self.edge_features and bool(self._weighing_experts)

    def loses_weights(self, structure: Structure) -> bool:
        """Whether nothing reads them on this graph, though the config does not say so."""
        if self._may_ignore_weights:
            return False
        if structure.topology.pair_weights is None:  # they are all 1
            return not self._weighing_experts
        # A full block shows only once the mask is built.
        return not any(ExpertMask.of(structure, expert).is_weighted for expert in self._weighing_experts)

    @cached_property
    def _experts(self) -> list[ExpertOptions]:
        steps = [step for tower in self.architecture.towers().values() for step in tower.steps.values()]
        return [expert for step in steps for expert in step.experts.values()]

    @cached_property
    def _weighing_experts(self) -> list[ExpertOptions]:
        algebra = self.architecture.algebra()
        return [expert for expert in self._experts if may_weigh(algebra, expert)]

    @cached_property
    def _may_ignore_weights(self) -> bool:
        """Whether the config says so, or has a plug-in that could take them from the topology."""
        biases = [term for expert in self._experts for term in expert.terms if isinstance(term, PairBias)]
        has_plugin = not all(part.built_in() for part in [*biases, *self.architecture.mask_parts()])
        return has_plugin or not all(expert.edge_weights for expert in self._experts)
