"""A checked expression, and what follows from it without a graph."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from unimask.masks.tiles import Pair

SetPairs = frozenset[Pair]


@dataclass(frozen=True, eq=False)
class Term:
    """One operator or function, over its operands. Named masks are already replaced by their definitions."""

    operator: str
    """One of | & - @ ^ .T, or "call"."""
    operands: tuple["Term", ...]
    text: str
    """Fully bracketed, with the definitions: equal texts are equal masks."""
    written: str
    """Fully bracketed, with the names as they were written."""
    pairs: SetPairs
    """The (reader, read) node sets between which it can have entries."""
    labelled: SetPairs
    """Those of the pairs whose entries may change with the labels."""
    exponent: int = 1
    function: Any = None
    """The `MaskFunction` of a call. Functions take terms as arguments, so this module cannot name their class."""

    @cached_property
    def size(self) -> int:
        return 1 + sum(operand.size for operand in self.operands)

    @cached_property
    def depth(self) -> int:
        return 1 + max((operand.depth for operand in self.operands), default=0)

    @cached_property
    def sets(self) -> frozenset[str]:
        own = frozenset(self.function.sets() if self.function else ())
        return own.union(*(operand.sets for operand in self.operands))

    @cached_property
    def functions(self) -> frozenset[Any]:
        own = frozenset([type(self.function)] if self.function else [])
        return own.union(*(operand.functions for operand in self.operands))

    @cached_property
    def multiplies(self) -> bool:
        """Whether a product or a power is anywhere in it."""
        return self.operator in "@^" or any(operand.multiplies for operand in self.operands)

    @cached_property
    def reverses_edges(self) -> bool:
        """Whether a node reads along the edges that leave it: `E`, or without that `A`, stands only transposed."""
        return (self._transposes("E") or self._transposes("A")) == {True}

    def _transposes(self, name: str) -> set[bool]:
        """For each place where this function adds entries, whether it is transposed there."""
        if self.function and self.function.by == name:
            return {False}
        operands = self.operands[:1] if self.operator == "-" else self.operands
        found = {is_transposed for operand in operands for is_transposed in operand._transposes(name)}
        return {not is_transposed for is_transposed in found} if self.operator == ".T" else found


def combine(symbol: str, x: Term, y: Term) -> Term:
    if symbol == "@":
        pairs = _chain(x.pairs, y.pairs)
        labelled = _chain(x.labelled, y.pairs) | _chain(x.pairs, y.labelled)
    else:
        pairs = {"|": x.pairs | y.pairs, "&": x.pairs & y.pairs, "-": x.pairs}[symbol]
        labelled = (x.labelled | y.labelled) & pairs
    return Term(symbol, (x, y), f"({x.text} {symbol} {y.text})", f"({x.written} {symbol} {y.written})", pairs, labelled)


def flip(x: Term) -> Term:
    pairs, labelled = (frozenset((read, reader) for reader, read in side) for side in (x.pairs, x.labelled))
    return Term(".T", (x,), f"({x.text}.T)", f"({x.written}.T)", pairs, labelled)


def raise_to(x: Term, exponent: int) -> Term:
    pairs = x.pairs
    labelled = x.labelled
    for _ in range(exponent - 1):
        labelled = _chain(labelled, x.pairs) | _chain(pairs, x.labelled)
        pairs = _chain(pairs, x.pairs)
    return Term("^", (x,), f"({x.text}^{exponent})", f"({x.written}^{exponent})", pairs, labelled, exponent)


def call(function: Any, label_sets: Iterable[str]) -> Term:
    def spell(form: str, arguments: list[object]) -> str:
        words = (getattr(value, form) if isinstance(value, Term) else str(value) for value in arguments)
        return f"{function.by}({', '.join(words)})" if arguments else function.by

    text = spell("text", [value for _, value in function])
    written = spell("written", [value for name, value in function if name in function.model_fields_set])
    operands = tuple(value for _, value in function if isinstance(value, Term))
    pairs = frozenset(function.pairs())
    labelled = frozenset(function.labelled(set(label_sets)))
    return Term("call", operands, text, written, pairs, labelled, function=function)


def _chain(first: SetPairs, second: SetPairs) -> SetPairs:
    return frozenset((reader, read) for reader, middle in first for by, read in second if by == middle)
