"""Joining what was built on each graph of a batch alone: the pieces stand along the diagonal."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from unimask.masks import sparse
from unimask.masks.tiles import Groups, Tile


def join_arrays(arrays: Sequence[csr_array]) -> csr_array:
    """Of canonical arrays. SciPy's `block_diag` goes through coordinates, which is slow for hundreds of them."""
    if len(arrays) == 1:
        return arrays[0]
    heights, widths = np.array([array.shape for array in arrays]).T
    entries = np.array([len(array.indices) for array in arrays])
    sparse.check_size(entries.sum())
    row_ends = np.concatenate([array.indptr[1:] for array in arrays]) + _shifts(entries, repeats=heights)
    indices = np.concatenate([array.indices for array in arrays]) + _shifts(widths, repeats=entries)
    values = np.concatenate([array.data for array in arrays])
    return sparse.from_sorted(np.append(0, row_ends), indices, (heights.sum(), widths.sum()), values)


def _shifts(sizes: np.ndarray, repeats: np.ndarray) -> np.ndarray:
    return np.repeat(sparse.offsets(sizes)[:-1].astype(np.int32), repeats)


def join_tiles(tiles: Sequence[Tile]) -> Tile:
    listed = join_arrays([tile.listed for tile in tiles])
    if not any(tile.groups for tile in tiles):
        return Tile.of(listed)
    rows = []
    columns = []
    count = 0
    for tile in tiles:
        groups = tile.groups or Groups(np.full(tile.shape[0], -1), np.full(tile.shape[1], -1), 0)
        rows.append(np.where(groups.row < 0, -1, groups.row + count))
        columns.append(np.where(groups.col < 0, -1, groups.col + count))
        count += groups.count
    joined = Groups.of(np.concatenate(rows), np.concatenate(columns), count)
    return Tile(listed.shape, listed, joined, join_arrays([tile.holes for tile in tiles]))
