"""An expression read as path counts: a product counts its paths, and a pair that both sides have keeps the larger."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from unimask.errors import InputError
from unimask.masks import sparse
from unimask.masks.terms import Term
from unimask.masks.tiles import Pair, Tile, Tiles

Counts = dict[Pair, csr_array]


def path_counts(term: Term, tiles: Callable[[Term], Tiles], values: Callable[[Term], Counts]) -> Counts:
    """`tiles` builds a term's mask, and `values` the numbers that a function gives its entries."""

    def ones(term: Term) -> Counts:
        return {pair: tile.to_csr().astype(np.float32) for pair, tile in tiles(term).items()}

    def count(term: Term) -> Counts:
        if not term.has_values:
            return ones(term)
        if term.function:
            argument = term.function.weighed_by()
            return values(term) if argument is None else kept_from([argument], term)
        if term.operator in ("@", "^"):
            total, *factors = [count(operand) for operand in term.operands] * term.exponent
            for factor in factors:
                total = _multiply(total, factor)
            return total
        if term.operator == ".T":
            return {(v, u): sparse.transpose(block) for (u, v), block in count(term.operands[0]).items()}
        return kept_from(term.operands[:1] if term.operator == "-" else term.operands, term)

    def kept_from(sources: Any, term: Term) -> Counts:
        """The term's mask says which entries remain, and each takes the largest count that a source gives it."""
        remaining = ones(term)
        total = {pair: csr_array(block.shape, dtype=np.float32) for pair, block in remaining.items()}
        for source in sources:
            if source.has_values:
                found = {
                    pair: block.multiply(remaining[pair]) for pair, block in count(source).items() if pair in total
                }
            else:  # it may be a huge block, so it is never listed
                found = {
                    pair: tile.select(sparse.pattern(remaining[pair]))
                    for pair, tile in tiles(source).items()
                    if pair in total
                }
            total |= {pair: total[pair].maximum(block).astype(np.float32) for pair, block in found.items()}
        return total

    return count(term)


def values_of(given: Any, term: Term) -> csr_array:
    """The numbers in what a mask function has built. Each entry of a tile counts once."""
    values = (given.to_csr() if isinstance(given, Tile) else csr_array(given)).astype(np.float32)
    values.sum_duplicates()
    values.eliminate_zeros()
    if not (values.data > 0).all():
        raise InputError(
            f"mask {term.written} holds {values.data[~(values.data > 0)][0]}, and is read as weights. "
            "Give its entries positive numbers, or True."
        )
    return values


def _multiply(x: Counts, y: Counts) -> Counts:
    total: Counts = {}
    for (reader, middle), first in x.items():
        for (by, read), second in y.items():
            if by == middle:
                paths = sparse.path_counts(first, second, np.float32)
                total[reader, read] = total[reader, read] + paths if (reader, read) in total else paths
    return total
