"""The text of an expression becomes a checked `Term`, with its names looked up."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from unimask.errors import InputError, suggest
from unimask.masks import terms
from unimask.masks.functions import MaskFunction, Member, PairEnd
from unimask.masks.nodesets import NodeSet, Pairs
from unimask.masks.syntax import Expression
from unimask.masks.terms import Term
from unimask.masks.tiles import REAL

if TYPE_CHECKING:
    from lark import Tree

MAX_DEPTH = 64
MAX_TERMS = 2000
MAX_EXPONENT = 64
SHARED_NAMES = {"source", "target"}  # everyday words: a named mask may have one, and brackets mean the function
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


class UnknownSet(InputError):
    """An expression names a node set that is not declared."""


class Compiler:
    """Compiles expressions over these node sets and named masks, each once."""

    def __init__(self, nodes: Mapping[str, NodeSet], masks: Mapping[str, str]) -> None:
        self.nodes = nodes
        self.masks = masks
        self._terms: dict[Expression, Term] = {}
        self._open: list[str] = []  # the named masks that are being compiled

    def compile(self, source: Expression, depth: int = 0) -> Term:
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
        name = str(token)
        at = token.start_pos
        if name in self.masks and not (arguments and name in SHARED_NAMES):
            if arguments:
                raise source.error(at, f"'{name}' takes no arguments. Write it without brackets.")
            return self._named_mask(name, at, source, depth)
        if name in DEFINITIONS:
            return self._defined_mask(name, at, arguments, source, depth)
        if name in MaskFunction.choices:
            function = self._function(MaskFunction.choices[name], at, arguments, source, depth)
            return terms.call(function, (name for name, nodes in self.nodes.items() if nodes.reads_labels))
        if name == REAL or name in self.nodes:
            raise source.error(at, f"'{name}' is a node set, not a mask. Use it in one, as in all(real, {name}).")
        known = [*self.masks, *MaskFunction.choices, *DEFINITIONS]
        raise source.error(at, f"unknown mask '{name}'. {suggest(name, known)}")

    def _named_mask(self, name: str, at: int, source: Expression, depth: int) -> Term:
        if name in self._open:
            cycle = " -> ".join([*self._open[self._open.index(name) :], name])
            raise source.error(at, f"named masks define each other in a cycle: {cycle}. Write one of them out.")
        self._open.append(name)
        try:
            return replace(self.compile(Expression(self.masks[name], name), depth), written=name)
        finally:
            self._open.pop()

    def _defined_mask(self, name: str, at: int, arguments: list["Tree"], source: Expression, depth: int) -> Term:
        text, nodes = DEFINITIONS[name]
        if len(arguments) > 1 or (arguments and not nodes):
            usage = f"{name} or {name}(SET)" if nodes else name
            raise source.error(at, f"too many arguments. Write {usage}.")
        if arguments:
            nodes = self._set(arguments[0], source)
            name = f"{name}({nodes})"
        if nodes and self._is_centroid(nodes):
            raise source.error(at, _ONLY_READ.format(nodes))
        return replace(self.compile(Expression(text.format(S=nodes)), depth), written=name)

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
        self._check_sets(function, usage, at, source)
        return function

    def _check_sets(self, function: MaskFunction, usage: str, at: int, source: Expression) -> None:
        for name in function.sets():
            if name != REAL and name not in self.nodes:
                raise UnknownSet(source.pointing_at(at, f"{usage} needs a node set '{name}'. Declare it in 'nodes'."))
        if not isinstance(function, Member):
            return
        name = function.supernodes
        if isinstance(function, PairEnd) and not isinstance(self.nodes.get(name), Pairs):
            fix = "Declare one in 'nodes', as in edge: {by: pairs, of: A - I}, or write member(SET)."
            raise source.error(at, f"{function.by} takes a pairs set, and '{name}' is not one. {fix}")
        if name == REAL:
            raise source.error(at, "the real nodes have no members. Write I, or name a set of supernodes.")
        if self._is_centroid(name):
            raise source.error(at, _ONLY_READ.format(name))

    def _set(self, tree: "Tree", source: Expression) -> str:
        known = [REAL, *self.nodes]
        if tree.data != "call" or len(tree.children) > 1:
            raise source.error(tree.meta.start_pos, f"write the name of a node set here. {suggest('', known)}")
        name = str(tree.children[0])
        if name not in known:
            message = f"unknown node set '{name}'. {suggest(name, known)} A new one is declared in 'nodes'."
            raise UnknownSet(source.pointing_at(tree.meta.start_pos, message))
        return name

    def _is_centroid(self, name: str) -> bool:
        return name != REAL and self.nodes[name].starts == "centroid"
