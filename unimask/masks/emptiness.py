"""Whether a mask is empty by its own logic, as `A - M_g1` is, and not only on the graph at hand.

The proof is a truth table for one entry [u, v]. Its last axis is the distance from u to v, which settles `I`, `A`
and their products. Each mask of which less is known adds an axis, on which it has the entry or not.
"""

import math
from collections.abc import Hashable, Sequence

import numpy as np

from unimask.masks.algebra import Algebra
from unimask.masks.functions import Adjacency, All, Edges, Identity
from unimask.masks.sparsifiers import Expander, Nearest, Sample
from unimask.masks.terms import Term
from unimask.masks.tiles import REAL, Pair

_FARTHEST = 256  # stands for all greater distances too
_MOST_UNKNOWNS = 12
_DISTANCE = np.arange(_FARTHEST + 1)


class _TooManyUnknowns(Exception):
    pass


def always_empty(algebra: Algebra, kinds: Sequence[str]) -> bool:
    """Whether the last kind is sure to have no entry that those before it lack. If in doubt, it may have one."""
    *earlier, last = map(algebra.term, kinds)
    try:
        return _is_within(last, earlier)
    except _TooManyUnknowns:
        return False


def _is_within(term: Term, others: list[Term]) -> bool:
    for pair in term.pairs:
        table = _TruthTable()
        own = table.has(term, pair)
        for other in others:
            own = own & ~table.has(other, pair)
        if own.any():
            return False
    return True


class _TruthTable:
    """All the cases for one entry."""

    def __init__(self) -> None:
        self._axes: dict[Hashable, int] = {}

    def has(self, term: Term, pair: Pair, flipped: bool = False) -> np.ndarray:
        """The cases in which the term has the entry [u, v], or [v, u] if `flipped`. `pair` are the sets of that one."""
        if pair not in term.pairs:
            return np.array(False)
        if term.operator == ".T":
            return self.has(term.operands[0], (pair[1], pair[0]), not flipped)
        if term.operator in ("|", "&", "-"):
            x, y = (self.has(operand, pair, flipped) for operand in term.operands)
            return {"|": x | y, "&": x & y, "-": x & ~y}[term.operator]
        if type(term.function) is All:
            return np.array(True)
        if type(term.function) is Identity:
            return _DISTANCE == 0
        if _is_ball(term) and _reach(term) < _FARTHEST:
            return _reach(term) >= _DISTANCE
        return self._unknown((term.text, flipped)) & self._may_have(term, pair, flipped)

    def _may_have(self, term: Term, pair: Pair, flipped: bool) -> np.ndarray:
        if type(term.function) is Sample:
            return self.has(term.function.mask, pair, flipped)
        if type(term.function) in (Expander, Nearest):
            return _DISTANCE > 0
        if term.function is None and any(_is_within(factor, []) for factor in term.operands):
            return np.array(False)
        return _reach(term) >= _DISTANCE

    def _unknown(self, name: Hashable) -> np.ndarray:
        axis = self._axes.setdefault(name, len(self._axes) + 1)
        if axis > _MOST_UNKNOWNS:
            raise _TooManyUnknowns
        return np.array([False, True]).reshape([2] + [1] * axis)


def _is_ball(term: Term) -> bool:
    """Whether it has every pair of real nodes within its reach."""
    if term.function:
        return type(term.function) in (Adjacency, Identity) and term.pairs == {(REAL, REAL)}
    return term.operator != "-" and all(map(_is_ball, term.operands))


def _reach(term: Term) -> float:
    """A bound on the distance between the ends of its entries."""
    if type(term.function) in (Adjacency, Edges):
        return 1
    if type(term.function) is Identity and term.pairs == {(REAL, REAL)}:
        return 0
    if term.function and type(term.function) is not Sample:
        return math.inf
    reaches = [_reach(operand) for operand in term.operands]
    by_operator = {"|": max(reaches), "&": min(reaches), "@": sum(reaches), "^": reaches[0] * term.exponent}
    return by_operator.get(term.operator, reaches[0])
