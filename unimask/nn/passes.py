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
    pair_states: dict[str, Tensor] = field(default_factory=dict)
    """Of the tower that is running: the states of the sets of pairs that its experts name as their `state`."""
    pair_updates: list[tuple[str, Tensor | None, Tensor]] = field(default_factory=list)
    """A set, some of its rows (None: all) and their new states, until all experts of the step have read the old."""
    drawn_plans: Cache = field(default_factory=Cache)

    def update_pairs(self) -> None:
        for name, rows, states in self.pair_updates:
            self.pair_states[name] = states if rows is None else self.pair_states[name].index_copy(0, rows, states)
        self.pair_updates.clear()

    def inputs(self, sets: tuple[str, ...], reads: Reads) -> States:
        """The columns that the rows of these sets start from."""
        if self.structure.is_whole:
            return self.features.of_sets(sets, reads)
        return self.features.of_rows(Rows({name: self.structure.ids(name) for name in sets}), reads)
