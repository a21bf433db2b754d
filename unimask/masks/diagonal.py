"""Joining what was built on each graph of a batch alone: the pieces stand along the diagonal."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from unimask.masks import sparse
from unimask.masks.tiles import Groups, Tile


def join_arrays(arrays: Sequence[csr_array]) -> csr_array:
    """SciPy's `block_diag` goes through coordinates, which takes far longer for hundreds of small arrays."""
    first_columns = sparse.offsets(np.array([array.shape[1] for array in arrays]))
    indptr = sparse.offsets(np.concatenate([np.diff(array.indptr) for array in arrays]))
    sparse.check_size(indptr[-1])
    indices = np.concatenate([array.indices + first for array, first in zip(arrays, first_columns, strict=False)])
    values = np.concatenate([array.data for array in arrays])
    shape = len(indptr) - 1, int(first_columns[-1])
    return csr_array((values, indices.astype(np.int32), indptr.astype(np.int32)), shape)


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
