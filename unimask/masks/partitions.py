"""Cutting a graph into parts of equal size, with few edges between them."""

import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array

from unimask.errors import InputError
from unimask.masks import sparse

_SEED = 0
_KEEP_ON_DISK = 200_000  # entries of A from which METIS takes long enough to save its answer
_METIS_ENTRIES = 8_000_000  # the most that METIS gets at once
_METHOD = 2  # part of the name on disk: raise it when `_cut` changes


def cut_into_parts(links: csr_array, count: int) -> np.ndarray:
    """[nodes], int32: the part of each node of a symmetric adjacency. Large graphs' parts are kept on disk."""
    if links.nnz < _KEEP_ON_DISK:
        return _cut(links, count)
    from platformdirs import user_cache_dir

    digest = hashlib.sha256(links.indptr.data)
    digest.update(links.indices.data)
    folder = Path(os.environ.get("UNIMASK_CACHE") or user_cache_dir("unimask")).expanduser() / "partitions"
    path = folder / f"{digest.hexdigest()[:32]}-{count}-v{_METHOD}.npy"
    with suppress(OSError, ValueError, EOFError):  # missing or damaged
        parts = np.load(path)
        if parts.shape == links.shape[:1] and np.array_equal(np.unique(parts), np.arange(count)):
            return parts.astype(np.int32)
    parts = _cut(links, count)
    with suppress(OSError):  # a cache that cannot be written only costs time
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            np.save(Path(scratch, path.name), parts)
            Path(scratch, path.name).replace(path)
    return parts


def _cut(links: csr_array, count: int) -> np.ndarray:
    nodes = links.shape[0]
    if links.nnz <= _METIS_ENTRIES or nodes < 64 * count:
        return _fill_empty(_metis(links.astype(np.int8), count), count)
    # METIS takes some 150 bytes an entry. So gather the nodes into small clumps, cut those, and tidy the borders.
    from unimask.masks import kernels

    order = np.argsort(np.diff(links.indptr), kind="stable")
    clump = np.arange(nodes, dtype=np.int32)
    kernels.join_neighbours(links.indptr, links.indices, order, clump, nodes // (16 * count), 5)
    _, clump, sizes = np.unique(clump, return_inverse=True, return_counts=True)
    within = sparse.indicator(clump, len(sizes)).astype(np.int32)
    between = sparse.transpose(within) @ links @ within
    # Keep the heaviest links. The noise is the same both ways, so it breaks ties and keeps the symmetry.
    if between.nnz > _METIS_ENTRIES:
        noise = np.random.default_rng(_SEED).random(len(sizes), dtype=np.float32)
        rank = between.data.astype(np.float32) + (noise[sparse.entry_rows(between)] + noise[between.indices]) % 1
        between.data[rank < np.partition(rank, -_METIS_ENTRIES)[-_METIS_ENTRIES]] = 0
        between.eliminate_zeros()
    parts = _metis(between, count, sizes)[clump]
    kernels.join_neighbours(links.indptr, links.indices, order, parts, int(1.03 * nodes / count), 5)
    return _fill_empty(parts, count)


def _metis(links: csr_array, count: int, sizes: np.ndarray | None = None) -> np.ndarray:
    """With `sizes`, nodes and links have weights."""
    try:
        import pymetis
    except ImportError as error:
        raise InputError(
            "METIS parts need pymetis, which has no wheel for this platform. Install it from conda-forge, "
            "or group the nodes by a column: nodes: {cluster: {by: column, name: ...}}."
        ) from error
    links = links - links.multiply(sparse.identity(links.shape[0]))  # self-loops change METIS's answer
    index = pymetis.zero_copy_dtype()
    _, parts = pymetis.part_graph(
        count,
        pymetis.CSRAdjacency(links.indptr.astype(index), links.indices.astype(index)),
        vweights=None if sizes is None else sizes.astype(index),
        eweights=None if sizes is None else links.data.astype(index),
        recursive=count <= 8 or links.shape[0] < 32 * count,  # the k-way method leaves small parts empty
        options=pymetis.Options(seed=_SEED),
    )
    return np.array(parts, np.int32)


def _fill_empty(parts: np.ndarray, count: int) -> np.ndarray:
    """Give each empty part half of the largest."""
    sizes = np.bincount(parts, minlength=count)
    for vacant in np.flatnonzero(sizes == 0):
        largest = sizes.argmax()
        moved = np.flatnonzero(parts == largest)[: sizes[largest] // 2]
        parts[moved] = vacant
        sizes[vacant], sizes[largest] = len(moved), sizes[largest] - len(moved)
    return parts
