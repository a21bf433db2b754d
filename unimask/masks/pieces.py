"""A mask built a few rows at a time, for when the whole would be too large to hold."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from itertools import chain
from typing import Any

import numpy as np
import torch

from unimask.masks import mask, sparse
from unimask.masks.terms import Term, combine, flip, raise_to
from unimask.masks.tiles import Tiles
from unimask.masks.topology import T

PIECE = 24_000_000  # the most entries that a piece lists
_THREADS = 8  # the most pieces held at once

Build = Callable[[Term], Tiles]


def in_pieces(
    term: Term, reader: str, build: Build, size: Callable[[str], int], digest: Callable[[int, Tiles], T]
) -> list[T]:
    """`digest(first row, tiles)` for each run of `reader`'s rows, in order. One run if the mask is small."""
    rows_of = _rows(term, reader, build)
    room = max(PIECE, *map(size, term.sets))

    def whole(_: slice) -> Tiles:
        """Through `build`, which keeps it for the next draw."""
        return {pair: tile for pair, tile in build(term).items() if pair[0] == reader}

    def attempt(rows: slice, make: Callable[[slice], Tiles] = rows_of, each: Callable[..., Any] = map) -> list[T]:
        try:
            with sparse.limited_to(room):
                tiles = make(rows)
        except sparse.TooLarge as refusal:
            if rows.stop - rows.start <= 1 and make is rows_of:
                raise
            runs = min(2 + 2 * refusal.entries // min(room, sparse.limit()), max(1, rows.stop - rows.start))
        else:
            return [digest(rows.start, tiles)]
        cuts = np.linspace(rows.start, rows.stop, runs + 1).round().astype(int).tolist()
        return list(chain.from_iterable(each(attempt, map(slice, cuts, cuts[1:]))))

    with ThreadPoolExecutor(min(torch.get_num_threads(), _THREADS)) as pool:
        return attempt(slice(0, size(reader)), whole, pool.map)


def _rows(term: Term, reader: str, build: Build) -> Callable[[slice], Tiles]:
    """Builds the operands that are needed whole, and returns the work that remains for each run of rows."""
    term = _transpose_inwards(term)
    if term.operator in ("call", ".T") or not term.multiplies:
        tiles = {pair: tile for pair, tile in build(term).items() if pair[0] == reader}
        return lambda rows: {pair: tile.take(rows, slice(None)) for pair, tile in tiles.items()}
    if term.operator in "@^":
        first = _rows(term.operands[0], reader, build)
        rest = [_times(term.operands[-1], build)] * (term.exponent - 1 if term.operator == "^" else 1)
        return lambda rows: reduce(lambda tiles, step: step(tiles), rest, first(rows))
    x, y = (_rows(operand, reader, build) for operand in term.operands)
    return lambda rows: mask.OPERATORS[term.operator](x(rows), y(rows))


def _times(term: Term, build: Build) -> Callable[[Tiles], Tiles]:
    """Multiplication by a term from the right, one factor at a time."""
    term = _transpose_inwards(term)
    if term.operator in "@^" and _factors(term) <= 64:
        steps = [_times(operand, build) for operand in term.operands] * term.exponent
        return lambda tiles: reduce(lambda tiles, step: step(tiles), steps, tiles)
    if term.operator == "|" and term.multiplies:
        x, y = (_times(operand, build) for operand in term.operands)
        return lambda tiles: mask.unite(x(tiles), y(tiles))
    whole = build(term)
    return lambda tiles: mask.multiply(tiles, whole)


def _factors(term: Term) -> int:
    """How many products a term stands for once its powers are written out."""
    return term.exponent * sum(map(_factors, term.operands)) if term.multiplies and term.operator != "call" else 1


def _transpose_inwards(term: Term) -> Term:
    """The same mask, with a product's transpose moved onto its factors."""
    if term.operator != ".T" or not term.multiplies:
        return term
    (inner,) = term.operands
    if inner.operator == "call":
        return term
    if inner.operator == ".T":
        return _transpose_inwards(inner.operands[0])
    if inner.operator == "^":
        return raise_to(flip(inner.operands[0]), inner.exponent)
    x, y = map(flip, inner.operands)
    return combine("@", y, x) if inner.operator == "@" else combine(inner.operator, x, y)
