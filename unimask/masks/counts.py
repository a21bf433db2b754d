"""An expression read as weights: a product counts its paths, and a plug-in's entries hold the numbers that it gave."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from unimask.errors import InputError
from unimask.masks import sparse
from unimask.masks.terms import Term
from unimask.masks.tiles import Pair, Tile, Tiles

Counts = dict[Pair, csr_array]
"""float32, by pair of node sets."""


@dataclass(frozen=True)
class PathCounter:
    """Gives each entry of a term its count. A plain mask, such as `A`, has no numbers: it only chooses entries."""

    tiles: Callable[[Term], Tiles]
    """Builds a term's mask."""
    values: Callable[[Term], Counts]
    """The numbers that a plug-in's function gives, for the pairs in which it gives any."""

    def counts(self, term: Term) -> Counts:
        """For all of the term's pairs, in order. An entry without a number counts once."""
        numbers = self._numbers(term)
        return {pair: numbers[pair] if pair in numbers else ones(self.tiles(term)[pair]) for pair in sorted(term.pairs)}

    def _numbers(self, term: Term) -> Counts:
        """Only the pairs that have numbers. The others may hold huge blocks, and are never listed."""
        if term.function:
            if argument := term.function.weighed_by():
                return self._largest([argument], within=term)
            return {} if term.function.built_in() else self.values(term)
        first = term.operands[0]
        if term.operator == "@":
            return _multiply(self.counts(first), self.counts(term.operands[1]))
        if term.operator == "^":
            return reduce(_multiply, [self.counts(first)] * term.exponent)
        if term.operator == ".T":
            return {(read, reader): sparse.transpose(block) for (reader, read), block in self._numbers(first).items()}
        return self._largest([first] if term.operator == "-" else term.operands, within=term)

    def _largest(self, sources: Sequence[Term], within: Term) -> Counts:
        """For each entry of `within`, the largest number that a source gives it, or else 1."""
        given = [self._numbers(source) for source in sources]
        largest = {}
        for pair in within.pairs:
            if blocks := [numbers[pair] for numbers in given if pair in numbers]:
                entries = self.tiles(within)[pair].to_csr()
                kept = reduce(csr_array.maximum, blocks).multiply(entries)
                largest[pair] = kept + sparse.without(entries, sparse.pattern(kept))
        return largest


def ones(tile: Tile) -> csr_array:
    return tile.to_csr().astype(np.float32)


def values_of(built: dict[Pair, Any], term: Term) -> Counts:
    """The numbers in what a mask function has built. A tile or a Boolean matrix has none."""
    values = {}
    for pair, given in built.items():
        if isinstance(given, Tile) or (matrix := csr_array(given)).dtype == bool:
            continue
        matrix = matrix.astype(np.float32)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        unfit = matrix.data[~(np.isfinite(matrix.data) & (matrix.data > 0))]
        if len(unfit):
            raise InputError(
                f"mask {term.written} holds {unfit[0]}, and is read as weights. "
                "Give its entries positive numbers, or True."
            )
        values[pair] = matrix
    return values


def _multiply(x: Counts, y: Counts) -> Counts:
    total: Counts = {}
    for (reader, middle), first in x.items():
        for (by, read), second in y.items():
            if by == middle:
                paths = sparse.path_counts(first, second, np.float32)
                total[reader, read] = total[reader, read] + paths if (reader, read) in total else paths
    return total
