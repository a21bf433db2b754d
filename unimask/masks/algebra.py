"""Names in expressions, and every check that needs no graph."""

import re
from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from unimask.errors import InputError, suggest
from unimask.masks import terms
from unimask.masks.dependencies import Dependencies
from unimask.masks.functions import MaskFunction, Member, PairEnd
from unimask.masks.nodesets import Label, Learned, Metis, NodeSet, Pairs, WholeGraph
from unimask.masks.syntax import NAME, Expression
from unimask.masks.terms import SetPairs, Term
from unimask.masks.tiles import REAL

if TYPE_CHECKING:
    from lark import Tree

MAX_DEPTH = 64
MAX_TERMS = 2000
MAX_EXPONENT = 64
_SHARED_NAMES = {"source", "target"}  # everyday words: a named mask may have one, and brackets mean the function
_ONLY_READ = "'{0}' is a kmeans set, which has no members and can only be read. Write all(real, {0})."

DEFINITIONS: dict[str, tuple[str, str | None]] = {
    "M_l1": ("A^2", None),
    "M_l2": ("A", None),
    "M_c1": ("all({S}, {S})", "cluster"),
    "M_c2": ("all({S}, real)", "cluster"),
    "M_c3": ("member({S}) @ member({S}).T", "cluster"),
    "M_c4": ("I | member({S}) | member({S}).T", "cluster"),
    "M_g1": ("all({S}, {S})", REAL),
    "M_g2": ("all(real, {S}) | all({S}, real)", "hub"),
    "M_g3": ("all(real, {S}) | member({S}).T", "label"),
}
"""The paper's masks, each with the node set S that it has unless it is given another."""
MaskFunction.reserve(DEFINITIONS)


class _UnknownSet(InputError):
    pass


class Algebra:
    """The node sets and named masks that expressions may use."""

    def __init__(self, nodes: Mapping[str, NodeSet] | None = None, masks: Mapping[str, str] | None = None) -> None:
        self.declared = dict(nodes or {})
        self.masks = dict(masks or {})
        _check_names("nodes", self.declared, taken=[REAL])
        _check_names("masks", self.masks, taken=[*DEFINITIONS, *(MaskFunction.choices.keys() - _SHARED_NAMES)])
        implicit = {
            "cluster": Metis(count=128, halo=0),
            "label": Label(),
            "hub": Learned(count=1),
            "graph": WholeGraph(),
        }
        self.nodes = self.declared | {name: nodes for name, nodes in implicit.items() if name not in self.declared}
        self._terms: dict[Expression, Term] = {}
        self._dependencies: dict[Hashable, Dependencies] = {}
        self._open: list[str] = []
        for name in self.masks:
            with suppress(_UnknownSet):  # an override may remove a set that only an unused mask still names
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
        return self._compile(Expression(expression), depth=0)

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

    def _compile(self, source: Expression, depth: int) -> Term:
        if not isinstance(source.text, str):
            place = f"masks.{source.name}" if source.name else "mask"
            raise InputError(f"{place}: got a {type(source.text).__name__}. Write an expression, such as 'A^2 - A'.")
        if source not in self._terms:
            self._terms[source] = self._mask(source.parse(), source, depth)
        return self._terms[source]

    def _mask(self, tree: "Tree", source: Expression, depth: int) -> Term:
        at = tree.meta.start_pos
        too_deep = f"the expression nests more than {MAX_DEPTH} deep, named masks included. Simplify it."
        if depth > MAX_DEPTH:
            raise source.error(at, too_deep)
        term = self._apply(tree, source, depth + 1)
        if term.depth > MAX_DEPTH:
            raise source.error(at, too_deep)
        if term.size > MAX_TERMS:
            raise source.error(at, f"with its names written out, it has more than {MAX_TERMS} terms. Simplify it.")
        for reader, _ in term.pairs:
            if self._is_centroid(reader):
                raise source.error(at, _ONLY_READ.format(reader))
        return term

    def _apply(self, tree: "Tree", source: Expression, depth: int) -> Term:
        parts: list[Any] = tree.children
        if tree.data == "number":
            raise source.error(tree.meta.start_pos, "a number is not a mask. Write one such as A, or a power as A^2.")
        if tree.data == "call":
            return self._call(parts[0], parts[1:], source, depth)
        first = self._mask(parts[0], source, depth)
        if tree.data == "binary":
            return terms.combine(str(parts[1]), first, self._mask(parts[2], source, depth))
        if tree.data == "transpose":
            return terms.flip(first)
        if not (parts[1].isdecimal() and 1 <= int(parts[1]) <= MAX_EXPONENT):
            raise source.error(parts[1].start_pos, f"a power is a whole number from 1 to {MAX_EXPONENT}.")
        return terms.raise_to(first, int(parts[1]))

    def _call(self, token: Any, arguments: list["Tree"], source: Expression, depth: int) -> Term:
        name, at = str(token), token.start_pos
        if name in self.masks and not (arguments and name in _SHARED_NAMES):
            if arguments:
                raise source.error(at, f"'{name}' takes no arguments. Write it without brackets.")
            if name in self._open:
                cycle = " -> ".join([*self._open[self._open.index(name) :], name])
                raise source.error(at, f"named masks define each other in a cycle: {cycle}. Write one of them out.")
            self._open.append(name)
            try:
                return replace(self._compile(Expression(self.masks[name], name), depth), written=name)
            finally:
                self._open.pop()
        if name in DEFINITIONS:
            text, nodes = DEFINITIONS[name]
            if len(arguments) > bool(nodes):
                raise source.error(at, f"too many arguments. Write {name}{f' or {name}(SET)' if nodes else ''}.")
            if arguments:
                nodes = self._set(arguments[0], source)
                name = f"{name}({nodes})"
            if nodes and self._is_centroid(nodes):
                raise source.error(at, _ONLY_READ.format(nodes))
            return replace(self._compile(Expression(text.format(S=nodes)), depth), written=name)
        if name in MaskFunction.choices:
            function = self._function(MaskFunction.choices[name], at, arguments, source, depth)
            return terms.call(function, (name for name, nodes in self.nodes.items() if nodes.reads_labels))
        if name == REAL or name in self.nodes:
            raise source.error(at, f"'{name}' is a node set, not a mask. Use it in one, as in all(real, {name}).")
        known = [*self.masks, *MaskFunction.choices, *DEFINITIONS]
        raise source.error(at, f"unknown mask '{name}'. {suggest(name, known)}")

    def _function(
        self, kind: type[MaskFunction], at: int, arguments: list["Tree"], source: Expression, depth: int
    ) -> MaskFunction:
        fields = kind.model_fields
        usage = f"{kind.by}({', '.join(fields)})" if fields else kind.by
        if not sum(field.is_required() for field in fields.values()) <= len(arguments) <= len(fields):
            raise source.error(at, f"wrong number of arguments. Write {usage}.")
        trees = dict(zip(fields, arguments, strict=False))
        values: dict[str, Any] = {}
        for name, tree in trees.items():
            if kind.takes_set(name):
                values[name] = self._set(tree, source)
            elif fields[name].annotation is Term:
                values[name] = self._mask(tree, source, depth)
            elif len(tree.children) == 1:
                values[name] = str(tree.children[0])
            else:
                raise source.error(tree.meta.start_pos, f"{name} in {usage} is a plain value, such as 4.")
        try:
            function = kind.model_validate(values)
        except ValidationError as error:
            problem = error.errors()[0]
            name = str(problem["loc"][0]) if problem["loc"] else "an argument"
            place = trees[name].meta.start_pos if name in trees else at
            raise source.error(place, f"{name} in {usage} is not valid. {problem['msg']}.") from None
        for name in function.sets():
            if name != REAL and name not in self.nodes:
                raise _UnknownSet(source.pointing_at(at, f"{usage} needs a node set '{name}'. Declare it in 'nodes'."))
        if isinstance(function, PairEnd) and not isinstance(self.nodes.get(function.supernodes), Pairs):
            fix = "Declare one in 'nodes', as in edge: {by: pairs, of: A - I}, or write member(SET)."
            raise source.error(at, f"{kind.by} takes a pairs set, and '{function.supernodes}' is not one. {fix}")
        if isinstance(function, Member) and (function.supernodes == REAL or self._is_centroid(function.supernodes)):
            real = "the real nodes have no members. Write I, or name a set of supernodes."
            raise source.error(at, real if function.supernodes == REAL else _ONLY_READ.format(function.supernodes))
        return function

    def _set(self, tree: "Tree", source: Expression) -> str:
        known = [REAL, *self.nodes]
        if tree.data != "call" or len(tree.children) > 1:
            raise source.error(tree.meta.start_pos, f"write the name of a node set here. {suggest('', known)}")
        name = str(tree.children[0])
        if name not in known:
            message = f"unknown node set '{name}'. {suggest(name, known)} A new one is declared in 'nodes'."
            raise _UnknownSet(source.pointing_at(tree.meta.start_pos, message))
        return name

    def _is_centroid(self, name: str) -> bool:
        return name != REAL and self.nodes[name].starts == "centroid"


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
