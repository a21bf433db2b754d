"""The node sets and named masks of a config, and every check on them that needs no graph."""

import re
from collections.abc import Hashable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

from pydantic import ValidationError

from unimask.errors import InputError
from unimask.masks.compiler import DEFINITIONS, SHARED_NAMES, Compiler, UnknownSet
from unimask.masks.dependencies import Dependencies
from unimask.masks.functions import MaskFunction
from unimask.masks.nodesets import Label, Learned, Metis, NodeSet, Pairs, WholeGraph
from unimask.masks.syntax import NAME, Expression
from unimask.masks.terms import SetPairs, Term
from unimask.masks.tiles import REAL


class Algebra:
    """The node sets and named masks that expressions may use."""

    def __init__(self, nodes: Mapping[str, NodeSet] | None = None, masks: Mapping[str, str] | None = None) -> None:
        self.declared = dict(nodes or {})
        self.masks = dict(masks or {})
        _check_names("nodes", self.declared, taken=[REAL])
        _check_names("masks", self.masks, taken=[*DEFINITIONS, *(MaskFunction.choices.keys() - SHARED_NAMES)])
        implicit = {
            "cluster": Metis(count=128, halo=0),
            "label": Label(),
            "hub": Learned(count=1),
            "graph": WholeGraph(),
        }
        sets = self.declared | {name: nodes for name, nodes in implicit.items() if name not in self.declared}
        self.nodes = {name: nodes.among(sets) for name, nodes in sets.items()}
        self._compiler = Compiler(self.nodes, self.masks)
        self._dependencies: dict[Hashable, Dependencies] = {}
        for name in self.masks:
            with suppress(UnknownSet):  # an override may remove a set that only an unused mask still names
                self.term(name)
        self.pair_terms: dict[str, Term] = {}
        """The mask that each `pairs` set is made of."""
        for name in self.declared:
            self._check_pairs(name, within=[])

    @classmethod
    def written(cls, nodes: Mapping[str, Any] | None, masks: Mapping[str, str] | None) -> "Algebra":
        """From the sections `nodes` and `masks` as a config has them."""
        return cls({name: _pick(name, given) for name, given in (nodes or {}).items()}, masks)

    @cached_property
    def identity(self) -> Hashable:
        """Equal for algebras in which every expression means the same."""
        return tuple((name, nodes.identity) for name, nodes in self.nodes.items()), tuple(self.masks.items())

    def term(self, expression: str) -> Term:
        """The checked form of an expression."""
        return self._compiler.compile(Expression(expression))

    def pairs(self, expression: str) -> SetPairs:
        """The (reader, read) node sets between which an expression can have entries."""
        return self.term(expression).pairs

    def sets(self, *expressions: str) -> dict[str, NodeSet]:
        """The node sets, besides the real nodes, that building these expressions needs, in row order."""
        needed = {name for expression in expressions for name in self.dependencies(self.term(expression)).sets}
        return {name: nodes for name, nodes in self.nodes.items() if name in needed}

    def dependencies(self, term: Term) -> Dependencies:
        key = term.text, term.functions
        if key not in self._dependencies:
            self._dependencies[key] = Dependencies.of(term, self.nodes, self.pair_terms)
        return self._dependencies[key]

    def reads_labels(self, expression: str) -> bool:
        """Whether any entry may change with the labels."""
        return bool(self.term(expression).labelled)

    def check_no_leak(self, expression: str) -> None:
        """Only the rows of label supernodes may depend on labels.

        That is stricter than a node's own row and its own label. A row that shows a neighbour's label hands it
        back in the next layer, and a hop or a small cluster stands for the one node that reads it.
        """
        for reader, _ in sorted(self.term(expression).labelled):
            if reader == REAL or not self.nodes[reader].reads_labels:
                raise InputError(
                    f"mask {expression} leaks labels: what the {reader} nodes read depends on the training labels, so "
                    "a training node could see its own. Use M_g3, in which every node reads all label supernodes "
                    "and only those supernodes read their members."
                )

    def _check_pairs(self, name: str, within: list[str]) -> None:
        """Compile the mask of a `pairs` set, after those of the sets that it needs."""
        nodes = self.nodes.get(name)
        if not isinstance(nodes, Pairs) or name in self.pair_terms:
            return
        place = f"nodes.{name}.of"
        if name in within:
            cycle = " -> ".join([*within[within.index(name) :], name])
            raise InputError(f"{place}: pairs sets are made of each other in a cycle: {cycle}. Use a mask such as A.")
        try:
            term = self.term(nodes.of)
        except InputError as error:
            raise InputError(f"{place}: {error}") from None
        for needed in sorted(term.sets):
            self._check_pairs(needed, [*within, name])
        if any(self.nodes[needed].reads_labels for needed in term.sets - {REAL}):
            raise InputError(f"{place}: {nodes.of} depends on the labels, which pairs may not. Use a mask such as A.")
        if term.pairs != {(REAL, REAL)}:
            raise InputError(
                f"{place}: {nodes.of} is not a mask among the real nodes alone, and both ends of a pair are real "
                "nodes. Use a mask such as A, or go through the supernodes, as in member(S) @ member(S).T."
            )
        self.pair_terms[name] = term


def _pick(name: str, given: Any) -> NodeSet:
    try:
        return NodeSet.pick(given)
    except ValidationError as error:
        problem = error.errors()[0]
        keys = [*problem["loc"], *([problem["ctx"]["key"]] if problem["type"] == "unknown_key" else [])]
        raise InputError(f"{'.'.join(map(str, ['nodes', name, *keys]))}: {problem['msg']}") from None
    except ValueError as error:
        raise InputError(f"nodes.{name}: {error}") from None


def _check_names(section: str, named: Mapping[str, Any], taken: list[str]) -> None:
    for name in named:
        if name in taken:
            raise InputError(f"{section}.{name}: '{name}' is built in. Choose another name.")
        if not re.fullmatch(NAME, str(name)):
            raise InputError(f"{section}.{name}: use only letters, digits and _ in a name, and no digit first.")
