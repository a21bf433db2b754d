"""The entries of a mask as supernodes: how many there are, and their two ends."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array

from unimask.errors import InputError
from unimask.masks import sizing, sparse
from unimask.masks.terms import Term
from unimask.masks.tiles import REAL, Tile, Tiles

MOST_PAIRS = 25_000_000

PairEnds = tuple[np.ndarray, np.ndarray]
"""[pairs] each, int64: the reader of each pair, and the node that it reads."""


def checked_tile(name: str, term: Term, build: Callable[[Term], Tiles]) -> Tile:
    """The mask whose entries the set `name` stands for, refused if they are too many. No block is listed."""
    entries = _foreseen_excess(term, build, room=MOST_PAIRS)
    if entries is None:
        sizing.check_products(term, build)
        tile = build(term)[REAL, REAL]
        if tile.nnz <= MOST_PAIRS:
            return tile
    count = f"{tile.nnz:,}" if entries is None else f"an estimated {entries:,}"
    raise InputError(
        f"nodes.{name}: the mask {term.written} has {count} pairs here, and the limit is {MOST_PAIRS:,}, since each "
        f"holds a state. Set nodes.{name}.of to a sparser mask, such as A^2 or sample({term.written}, 32)."
    )


def _foreseen_excess(term: Term, build: Callable[[Term], Tiles], room: int) -> int | None:
    """An estimate of the entries, if a power in the term is sure to take it past `room` before it is built."""
    if term.operator == "-" and not term.operands[1].multiplies:
        removed = sum(tile.nnz for tile in build(term.operands[1]).values())
        return _foreseen_excess(term.operands[0], build, room + removed)
    if term.operator == "|":
        return next(filter(None, (_foreseen_excess(operand, build, room) for operand in term.operands)), None)
    if term.operator == "^":
        base = build(term.operands[0])
        try:
            with sparse.limited_to(room):
                sizing.check_power(base, term.exponent)
        except sparse.TooLarge as refusal:
            return refusal.entries if refusal.entries > room else None
    return None


def ends_of(tile: Tile) -> PairEnds:
    entries = tile.to_csr()
    return sparse.entry_rows(entries).astype(np.int64), entries.indices.astype(np.int64)


def members_of(ends: PairEnds, nodes: int) -> csr_array:
    """[pairs, real nodes]. The pair of a node with itself has one member."""
    both = np.stack([np.minimum(*ends), np.maximum(*ends)], axis=1)
    counts = np.where(both[:, 0] == both[:, 1], 1, 2)
    return sparse.from_sorted(sparse.offsets(counts), both[np.arange(2) < counts[:, None]], (len(both), nodes))
