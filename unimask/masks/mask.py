"""A mask: one tile for each pair of node sets that it joins."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce

import numpy as np
import torch
from scipy.sparse import block_array, csr_array

from unimask.errors import InputError, suggest
from unimask.masks import boolean, sizing, sparse
from unimask.masks.handles import Handled
from unimask.masks.product import product
from unimask.masks.tiles import Pair, Tiles

MAX_DENSE = 2**31
_PROBE_WORK = 200_000_000


def unite(x: Tiles, y: Tiles) -> Tiles:
    return x | {pair: boolean.union(x[pair], tile) if pair in x else tile for pair, tile in y.items()}


def intersect(x: Tiles, y: Tiles) -> Tiles:
    return {pair: boolean.intersection(tile, y[pair]) for pair, tile in x.items() if pair in y}


def subtract(x: Tiles, y: Tiles) -> Tiles:
    return {pair: boolean.difference(tile, y[pair]) if pair in y else tile for pair, tile in x.items()}


def multiply(x: Tiles, y: Tiles) -> Tiles:
    total: Tiles = {}
    for (reader, middle), first in x.items():
        total = unite(total, {(reader, read): product(first, tile) for (by, read), tile in y.items() if by == middle})
    return total


def transpose(x: Tiles) -> Tiles:
    return {(read, reader): tile.T for (reader, read), tile in x.items()}


def power(x: Tiles, exponent: int) -> Tiles:
    sizing.check_power(x, exponent)
    total = x
    for reached in range(2, exponent + 1):
        try:
            longer = multiply(x, total)  # the long rows go on the right, where the kernel packs them
        except sparse.TooLarge as refusal:
            if reached == exponent:
                raise
            raise sparse.TooLarge(max(refusal.entries, _estimate_power(x, exponent))) from None
        if reached < exponent and _equal(total, longer):
            break
        total = longer
    return total


def _estimate_power(x: Tiles, exponent: int) -> float:
    """Its entries, from a few random rows of each reading set."""
    work = exponent * sum(tile.listed.nnz + tile.holes.nnz + tile.shape[1] for tile in x.values())
    estimate = 0.0
    for reader, size in {reader: tile.shape[0] for (reader, _), tile in x.items() if tile.shape[0]}.items():
        probes = min(size, 256, max(2, _PROBE_WORK // work))
        rows = np.sort(np.random.default_rng(0).choice(size, probes, replace=False))
        some = {pair: tile.take(rows, slice(None)) for pair, tile in x.items() if pair[0] == reader}
        with suppress(sparse.TooLarge):
            some = reduce(multiply, [x] * (exponent - 1), some)
            estimate += sum(tile.nnz for tile in some.values()) * size / probes
    return estimate


def _equal(x: Tiles, y: Tiles) -> bool:
    if {pair: tile.nnz for pair, tile in x.items()} != {pair: tile.nnz for pair, tile in y.items()}:
        return False
    return all(tile.nnz == x[pair].nnz for pair, tile in intersect(x, y).items())


OPERATORS: dict[str, Callable[[Tiles, Tiles], Tiles]] = {"|": unite, "&": intersect, "-": subtract, "@": multiply}


@dataclass(frozen=True, eq=False, repr=False)
class Mask(Handled):
    """Who reads whom: entry [u, v] means that u reads v. Square over the real nodes, then each node set."""

    sizes: dict[str, int]
    """The node sets, in row order."""
    tiles: Tiles
    """By (reader, read). A pair is here if the expression can have entries there, on any graph."""
    expression: str
    """Fully bracketed."""

    @property
    def shape(self) -> tuple[int, int]:
        return sum(self.sizes.values()), sum(self.sizes.values())

    @property
    def used_sizes(self) -> dict[str, int]:
        """`sizes`, without the supernodes that neither read nor are read. The real nodes come first and always stay."""
        used = {next(iter(self.sizes))}.union(*self.tiles)
        return {name: size for name, size in self.sizes.items() if name in used}

    @property
    def nnz(self) -> int:
        return sum(tile.nnz for tile in self.tiles.values())

    @property
    def T(self) -> "Mask":
        return Mask(self.sizes, transpose(self.tiles), f"({self.expression}.T)")

    def to_csr(self) -> csr_array:
        """Every entry, listed. Refused past the limit."""
        if self.nnz > sparse.limit():
            raise sparse.TooLarge(self.nnz, self.expression)
        return sparse.pattern(join({pair: tile.to_csr() for pair, tile in self.tiles.items()}, self.sizes))

    def to_dense(self) -> torch.Tensor:
        size = self.shape[0]
        if size**2 > MAX_DENSE:
            raise InputError(
                f"mask {self.expression} is too large for to_dense(): {size:,} x {size:,} is {size**2:,} cells, "
                f"and the limit is {MAX_DENSE:,}. Use to_csr(), or take() some rows first."
            )
        dense = np.zeros(self.shape, bool)
        places = spans(self.sizes)
        for (reader, read), tile in self.tiles.items():
            window = dense[places[reader], places[read]]
            if tile.groups:
                np.equal(np.where(tile.groups.row < 0, -2, tile.groups.row)[:, None], tile.groups.col, out=window)
            window[sparse.entry_rows(tile.holes), tile.holes.indices] = False
            window[sparse.entry_rows(tile.listed), tile.listed.indices] = True
        return torch.from_numpy(dense)

    def take(self, rows: dict[str, np.ndarray]) -> "Mask":
        """The mask cut to these rows and the same columns. A set that is left out stays whole."""
        rows = {name: np.asarray(index, dtype=np.int64) for name, index in rows.items()}
        for name, index in rows.items():
            if name not in self.sizes:
                raise InputError(f"take: the mask has no node set '{name}'. {suggest(name, self.sizes)}")
            if (np.diff(index, prepend=-1, append=self.sizes[name]) <= 0).any():
                raise InputError(f"take: give the rows of '{name}' in rising order, from 0 to {self.sizes[name] - 1}.")
        whole = slice(None)
        tiles = {(u, v): tile.take(rows.get(u, whole), rows.get(v, whole)) for (u, v), tile in self.tiles.items()}
        return Mask(self.sizes | {name: len(index) for name, index in rows.items()}, tiles, self.expression)

    def __or__(self, other: "Mask") -> "Mask":
        return self._combine("|", other)

    def __and__(self, other: "Mask") -> "Mask":
        return self._combine("&", other)

    def __sub__(self, other: "Mask") -> "Mask":
        return self._combine("-", other)

    def __matmul__(self, other: "Mask") -> "Mask":
        return self._combine("@", other)

    def __repr__(self) -> str:
        return f"Mask({self.expression}, {self.nnz:,} entries over {self.sizes})"

    def _repr_png_(self) -> bytes:
        """What a notebook shows."""
        from unimask.masks.picture import png  # brings in matplotlib

        return png(self, f"{self.expression[:48]}\n{self.nnz:,} entries")

    def _combine(self, symbol: str, other: "Mask") -> "Mask":
        if not isinstance(other, Mask):
            return NotImplemented
        expression = f"({self.expression} {symbol} {other.expression})"
        if any(other.sizes.get(name, size) != size for name, size in self.sizes.items()):
            raise InputError(
                f"{expression}: the node sets differ in size, {self.sizes} and {other.sizes}. "
                "Build both masks on one graph, with the same nodes."
            )
        sizes = other.sizes if other.sizes.keys() > self.sizes.keys() else self.sizes | other.sizes
        return Mask(sizes, OPERATORS[symbol](self.tiles, other.tiles), expression)


def spans(sizes: dict[str, int]) -> dict[str, slice]:
    """Where each node set lies among all rows."""
    ends = np.cumsum(list(sizes.values())).tolist()
    return {name: slice(end - size, end) for (name, size), end in zip(sizes.items(), ends, strict=True)}


def join(blocks: dict[Pair, csr_array], sizes: dict[str, int]) -> csr_array:
    """One array over all these node sets."""
    grid = [[blocks.get((u, v), sparse.empty((sizes[u], sizes[v]))) for v in sizes] for u in sizes]
    return block_array(grid, format="csr")


def degrees(kinds: list[Tiles], of_rows: bool) -> dict[str, np.ndarray]:
    """The entries of each row, or of each column, by node set."""
    totals: dict[str, np.ndarray] = {}
    for tiles in kinds:
        for (reader, read), tile in tiles.items():
            name = reader if of_rows else read
            counts = tile.row_counts() if of_rows else tile.col_counts()
            totals[name] = totals.get(name, 0) + counts
    return totals
