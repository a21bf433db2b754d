"""One forward pass: all that its steps read besides their weights and the state."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from torch import Tensor

from unimask.engine.linear import States
from unimask.engine.rows import Rows
from unimask.masks.topology import Cache
from unimask.nn.features import Features, Reads
from unimask.nn.structure import Structure


@dataclass
class Pass:
    """What one call of a network runs on, and what it notes on the way."""

    structure: Structure
    features: Features
    labels: Tensor | None = None
    """[real nodes, label features]: the labels that are an input of this pass, and zeros elsewhere."""
    draw: int = 0
    """Seeds the masks that are sampled afresh."""
    edge_mask: Tensor | None = None
    """An explainer's factor on each of the topology's `distinct_edges`, then 1 for a pair that is no edge."""
    saved_supernodes: Mapping[str, Tensor] = field(default_factory=dict)
    """On a graph without labels, what the label supernodes showed to each step on the training graph."""
    gates: list[Tensor] | None = None
    """If it is a list, each step that routes adds the [rows, experts] gates of its real nodes."""
    drawn_plans: Cache = field(default_factory=Cache)

    def inputs(self, sets: tuple[str, ...], reads: Reads) -> States:
        """The columns that the rows of these sets start from."""
        if self.structure.is_whole:
            return self.features.of_sets(sets, reads)
        return self.features.of_rows(Rows({name: self.structure.ids(name) for name in sets}), reads)
