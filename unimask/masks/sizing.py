"""Refusing a long product before any of it is built, by following a few of its rows through all its factors.

Only products that are sure to be listed are judged here. Blocks cost no entries, so one that may hold blocks is
left to be sized step by step, as it is built.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from unimask.masks import sparse
from unimask.masks.terms import Term
from unimask.masks.tiles import Pair, Tiles

_SEED = 0x5A3C_91E7_D204  # no common one: with the seed that drew a graph's edges, the same nodes would come up
_MOST_ROWS = 256
_FEWEST_ROWS = 8
_MOST_FACTORS = 256
_STEP_PATHS = 5_000_000  # rows are dropped to keep one multiplication to about this many paths
_ESTIMATE_PATHS = 20_000_000  # spent on a better figure for the message, once the refusal is certain


@dataclass(frozen=True)
class SampledProduct:
    """The factors of a product of listed tiles, and some random rows of that product."""

    pair: Pair
    factors: tuple[csr_array, ...]
    rows: csr_array

    @classmethod
    def of(cls, tiles: Tiles) -> "SampledProduct | None":
        """None unless it is one listed tile, with sides long enough to matter."""
        if len(tiles) != 1:
            return None
        ((pair, tile),) = tiles.items()
        if tile.groups or not tile.listed.nnz or max(tile.shape) ** 2 <= sparse.limit():
            return None
        chosen = np.random.default_rng(_SEED).integers(tile.shape[0], size=_MOST_ROWS)
        return cls(pair, (tile.listed,), tile.listed[chosen])

    def times(self, other: "SampledProduct", repeats: int = 1) -> "SampledProduct | None":
        """Multiply by `other` so many times. Raises if any step is sure to be too large, and is None if unsure."""
        may_form_blocks = sparse.row_counts(self.rows).max() <= 1  # as `member(S) @ member(S).T` does
        joined = self.pair[1] == other.pair[0] and (repeats == 1 or other.pair[0] == other.pair[1])
        if may_form_blocks or not joined or len(self.factors) + repeats * len(other.factors) > _MOST_FACTORS:
            return None
        product = self
        for left in reversed(range(repeats)):
            product = product._step(other)
            if sparse.surely_at_least(product._totals()) > sparse.limit():
                raise sparse.TooLarge(product._estimate(other, left))
        return product

    def _step(self, other: "SampledProduct") -> "SampledProduct":
        rows = self.rows
        for factor in other.factors:
            affordable = int(np.searchsorted(np.cumsum(sparse.paths_from(rows, factor)), _STEP_PATHS))
            rows = rows[: max(affordable, _FEWEST_ROWS)] @ factor
        return SampledProduct((self.pair[0], other.pair[1]), self.factors + other.factors, rows)

    def _totals(self) -> np.ndarray:
        """The product's entries, as each sampled row suggests."""
        return self.factors[0].shape[0] * sparse.row_counts(self.rows)

    def _estimate(self, other: "SampledProduct", steps: int) -> float:
        """The most entries in the next steps, as far as they are cheap to follow."""
        most = self._totals().mean()
        product = self
        spent = 0
        for _ in range(steps):
            paths = sparse.paths_from(product.rows, other.factors[0])
            if paths.sum() > _ESTIMATE_PATHS:
                product = replace(product, rows=product.rows[:2])
            spent += min(paths[: product.rows.shape[0]].sum(), _STEP_PATHS)
            if spent > _ESTIMATE_PATHS:
                break
            product = product._step(other)
            most = max(most, product._totals().mean())
        return most


def check_power(base: Tiles, exponent: int) -> None:
    if sampled := SampledProduct.of(base):
        sampled.times(sampled, repeats=exponent - 1)


def check_products(term: Term, build: Callable[[Term], Tiles]) -> SampledProduct | None:
    """Refuse an expression if any product in it is sure to be refused. Of a product, only the factors are built."""
    if term.operator == "call":  # `sample` builds its argument in pieces
        return None
    operands = [check_products(operand, build) for operand in term.operands]
    if term.operator not in "@^":
        return None
    for place, operand in enumerate(term.operands):
        if operand.operator not in "@^":
            operands[place] = SampledProduct.of(build(operand))
    first = operands[0]
    last = operands[-1]
    if first is None or last is None:
        return None
    try:
        return first.times(last, repeats=term.exponent - 1 if term.operator == "^" else 1)
    except sparse.TooLarge as refusal:
        raise sparse.TooLarge(refusal.entries, term.written) from None
