"""From the tiles of a mask to patterns: the dual attention. Each region gets the sparse or the dense kernel."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
import torch
from scipy.sparse import block_array, csr_array

from unimask.engine.options import Mode
from unimask.engine.patterns import Blocks, Listed, Pattern
from unimask.engine.rows import Rows
from unimask.masks import Groups, Tile
from unimask.masks.mask import Pair, Tiles, spans

TILE_ROWS = 32
MOST_LISTED = 50_000_000  # `auto` keeps a larger region symbolic, whatever its speed


class Needs(NamedTuple):
    """What the plan depends on besides the mask."""

    mode: Mode
    dim: int
    device: torch.device
    per_entry: bool = False  # each entry has a weight or a score of its own, so it has to be listed
    linear: bool = False  # `factored.py` runs blocks in O(N)
    heads: int = 4


@dataclass(frozen=True)
class Region:
    """Part of a tile, with its mode and the reason for it."""

    pair: Pair
    tile: Tile
    mode: Literal["sparse", "dense"]
    density: float  # entries over the pairs that the dense kernel would visit
    reason: str


def regions(tiles: Tiles, needs: Needs) -> list[Region]:
    """The disjoint regions of a mask."""
    return [_choose(pair, part, needs) for pair, tile in tiles.items() for part in _parts(tile, needs) if part.nnz]


def _parts(tile: Tile, needs: Needs) -> list[Tile]:
    """A tile's blocks, and its listed entries."""
    if tile.groups is None:
        return [tile]
    if needs.per_entry:
        return [Tile.of(tile.to_csr())]
    if not tile.listed.nnz:
        return [tile]
    return [replace(tile, listed=csr_array(tile.shape, dtype=bool)), Tile.of(tile.listed)]


def _choose(pair: Pair, tile: Tile, needs: Needs) -> Region:
    blocks, entries = tile.groups or _bounding_box(tile), tile.nnz
    density = entries / blocks.nnz
    if needs.mode in ("sparse", "dense"):
        return Region(pair, tile, needs.mode, density, "set by engine.mode")
    if needs.mode == "paper":
        mode: Literal["sparse", "dense"] = "sparse" if density < 1 / (3 * needs.dim) else "dense"
        return Region(pair, tile, mode, density, f"the paper's limit is 1/{3 * needs.dim}")
    if tile.groups and needs.linear and not tile.holes.nnz:
        return Region(pair, tile, "dense", density, "its sums factor")
    if tile.groups and entries > MOST_LISTED:
        return Region(pair, tile, "dense", density, "too large to list")
    ratio = _dense_over_sparse(tile, blocks, needs)
    return Region(pair, tile, "dense" if ratio < 1 else "sparse", density, f"dense costs {ratio:,.1f} times sparse")


def _dense_over_sparse(tile: Tile, blocks: Groups, needs: Needs) -> float:
    """The ratio of the kernels' times. The constants are nanoseconds, fitted to what benchmarks/modes.py measures."""
    marks = tile.listed.nnz + tile.holes.nnz
    pairs = -(-blocks.heights // TILE_ROWS) * TILE_ROWS @ blocks.widths
    per_head = (
        pairs * (1.2 + 0.078 * needs.dim + 0.8 * (marks > 0)) + 4 * needs.dim * blocks.heights.sum() + 1.2 * marks
    )
    return needs.heads * per_head / (tile.nnz * (8 + needs.heads * (1.3 + 0.18 * needs.dim)))


def _bounding_box(tile: Tile) -> Groups:
    row, column = (np.where(counts > 0, 0, -1).astype(np.int32) for counts in (tile.row_counts(), tile.col_counts()))
    return Groups(row, column, 1)


def assemble(blocks: Mapping[Pair, csr_array], rows: Rows, columns: Rows) -> csr_array:
    """One array, from blocks that are already cut to these rows and columns."""
    shapes = [[((u, v), (height, width)) for v, width in columns.sizes.items()] for u, height in rows.sizes.items()]
    grid = [
        [blocks[pair] if pair in blocks else csr_array(shape, dtype=bool) for pair, shape in line] for line in shapes
    ]
    if len(grid) == 1 and len(grid[0]) == 1:
        return grid[0][0]
    return block_array(grid, format="csr") if grid and grid[0] else csr_array((rows.count, columns.count), dtype=bool)


def patterns(tiles: Tiles, rows: Rows, columns: Rows, needs: Needs) -> list[Pattern]:
    """Patterns over all the rows and columns, from tiles that are cut to them. The sparse regions share one."""
    listed: dict[Pair, csr_array] = {}
    dense: list[Pattern] = []
    for region in regions(tiles, needs):
        if region.mode == "dense":
            dense.append(_blocks(region, rows, columns, needs.device))
        else:
            entries = region.tile.to_csr()
            listed[region.pair] = listed[region.pair] + entries if region.pair in listed else entries
    return dense if dense and not listed else [*dense, Listed(assemble(listed, rows, columns), needs.device)]


def _blocks(region: Region, rows: Rows, columns: Rows, device: torch.device) -> Blocks:
    tile, (reader, read) = region.tile, region.pair
    groups, marks = (tile.groups, tile.holes) if tile.groups else (_bounding_box(tile), tile.listed)
    row_block, column_block = np.full(rows.count, -1), np.full(columns.count, -1)
    row_block[spans(rows.sizes)[reader]], column_block[spans(columns.sizes)[read]] = groups.row, groups.col
    listed = Listed(assemble({region.pair: marks}, rows, columns), device) if marks.nnz else None
    return Blocks(row_block, column_block, groups.count, device, listed, only=tile.groups is None)
