"""What masks and node sets follow from, which decides where they may be kept and how a batch is built."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from unimask.masks.terms import Term
from unimask.origins import is_ours


class FromEdges:
    """Marks a built-in node set or function that needs no attributes, and is built for a whole batch at once."""

    reads_attributes: ClassVar[bool] = False
    takes_batches: ClassVar[bool] = True

    def __init_subclass__(cls, **others: Any) -> None:
        super().__init_subclass__(**others)
        if not is_ours(cls.__module__):  # a plug-in's subclass promises only what it says itself
            cls.reads_attributes = vars(cls).get("reads_attributes", True)
            cls.takes_batches = vars(cls).get("takes_batches", False)


@dataclass(frozen=True)
class Dependencies:
    """What a term follows from besides the edges, with all that its `pairs` sets are made of."""

    sets: frozenset[str]
    """Without the real nodes."""
    key: Hashable
    """Equal for terms that mean the same, in any algebra."""
    on_attributes: bool
    on_labels: bool
    on_seed: bool
    on_draw: bool

    @classmethod
    def of(cls, term: Term, nodes: Mapping[str, Any], pair_terms: Mapping[str, Term]) -> "Dependencies":
        """`nodes` are the algebra's node sets, and `pair_terms` the masks of those that are pairs."""
        terms = [term]
        for known in terms:  # the list grows on the way
            terms += [of for name, of in pair_terms.items() if name in known.sets and of not in terms]
        sets = {name: nodes[name] for part in terms for name in part.sets if name in nodes}
        functions = frozenset(function for part in terms for function in part.functions)
        identities = frozenset((name, node_set.identity) for name, node_set in sets.items())
        pair_masks = frozenset((name, of.text) for name, of in pair_terms.items() if name in sets)
        return cls(
            sets=frozenset(sets),
            key=(term.text, functions, identities, pair_masks),
            on_attributes=any(part.reads_attributes for part in [*sets.values(), *functions]),
            on_labels=any(node_set.reads_labels for node_set in sets.values()),
            on_seed=any(function.seeded or function.redrawn for function in functions),
            on_draw=any(function.redrawn for function in term.functions),  # pairs stay those of draw 0
        )
