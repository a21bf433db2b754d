"""Cutting a graph into parts of equal size, with few edges between them."""

import hashlib
import importlib
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

import numpy as np
from scipy.sparse import csr_array

from unimask import disk_cache
from unimask.errors import InputError, suggest
from unimask.masks import sparse

log = logging.getLogger(__name__)

METIS = "metis"
BISECTION = "bisection"

_SEED = 0
_KEEP_ON_DISK = 200_000  # entries of A from which cutting takes long enough to save its answer
_METIS_ENTRIES = 8_000_000  # the most that a partitioner gets at once
_METHOD = 2  # part of the name on disk: raise it when `_cut` changes

_forced: ContextVar[str | None] = ContextVar("partitioner", default=None)
_keeps: ContextVar[bool] = ContextVar("keeps parts on disk", default=True)


def partitioner() -> str:
    """The name of the partitioner in force: METIS wherever pymetis works, unless `using` says otherwise."""
    return _forced.get() or (METIS if _has_pymetis() else BISECTION)


@contextmanager
def using(name: str) -> Iterator[None]:
    """Force a partitioner in this thread. If it is missing, that is an error only once parts are needed."""
    if name not in _PARTITIONERS:
        raise InputError(f"unknown partitioner '{name}'. {suggest(name, _PARTITIONERS)}")
    token = _forced.set(name)
    try:
        yield
    finally:
        _forced.reset(token)


@contextmanager
def keeping_nothing() -> Iterator[None]:
    """For a graph that will not be seen again, whose parts would only fill the disk."""
    token = _keeps.set(False)
    try:
        yield
    finally:
        _keeps.reset(token)


def cut_into_parts(links: csr_array, count: int) -> np.ndarray:
    """[nodes], int32: the part of each node of a symmetric adjacency. Large graphs' parts are kept on disk."""
    name = partitioner()
    if name == BISECTION and not _has_pymetis():
        _say_that_metis_is_missing()
    if links.nnz < _KEEP_ON_DISK or not _keeps.get():
        return _cut(links, count)
    digest = hashlib.sha256(links.indptr.data)
    digest.update(links.indices.data)
    path = disk_cache.folder() / "partitions" / f"{digest.hexdigest()[:32]}-{count}-{name}-v{_METHOD}.bin"
    if kept := disk_cache.read(path):
        return np.frombuffer(kept, np.int32).copy()
    parts = _cut(links, count)
    disk_cache.write(path, parts.tobytes())
    return parts


def _has_pymetis() -> bool:
    try:
        importlib.import_module("pymetis")
    except ImportError:
        return False
    return True


@cache
def _say_that_metis_is_missing() -> None:
    log.warning("pymetis is not installed, so unimask's own partitioner cuts the graph. Its parts differ from METIS's.")


def _cut(links: csr_array, count: int) -> np.ndarray:
    cut = _PARTITIONERS[partitioner()]
    nodes = links.shape[0]
    if links.nnz <= _METIS_ENTRIES or nodes < 64 * count:
        return _fill_empty(cut(links, count, None), count)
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
    parts = cut(between, count, sizes)[clump]
    kernels.join_neighbours(links.indptr, links.indices, order, parts, int(1.03 * nodes / count), 5)
    return _fill_empty(parts, count)


def _metis(links: csr_array, count: int, sizes: np.ndarray | None) -> np.ndarray:
    if not _has_pymetis():
        raise InputError(
            "this run was trained on METIS's parts, and other parts would change its predictions, but pymetis is not "
            "installed. Install it, from conda-forge if pip has no wheel, or train again on this machine."
        )
    import pymetis

    index = pymetis.zero_copy_dtype()
    if sizes is not None:  # this also reorders unsorted rows, and their order changes METIS's answer
        links = links - links.multiply(sparse.identity(links.shape[0]))
    between = np.flatnonzero(links.indices != sparse.entry_rows(links))  # so do self-loops
    indptr = np.searchsorted(between, links.indptr)
    _, parts = pymetis.part_graph(
        count,
        pymetis.CSRAdjacency(indptr.astype(index), links.indices[between].astype(index)),
        vweights=None if sizes is None else sizes.astype(index),
        eweights=None if sizes is None else links.data[between].astype(index),
        recursive=count <= 8 or links.shape[0] < 32 * count,  # the k-way method leaves small parts empty
        options=pymetis.Options(seed=_SEED),
    )
    return np.array(parts, np.int32)


def _bisection(links: csr_array, count: int, sizes: np.ndarray | None) -> np.ndarray:
    from unimask.masks.bisection import bisect_recursively  # brings in Numba

    return bisect_recursively(links, count, sizes)


_PARTITIONERS: dict[str, Callable[[csr_array, int, np.ndarray | None], np.ndarray]] = {
    METIS: _metis,
    BISECTION: _bisection,
}
"""Each takes the links, the count and the nodes' sizes. Only with sizes do the links' values count, as weights."""


def _fill_empty(parts: np.ndarray, count: int) -> np.ndarray:
    """Give each empty part half of the largest."""
    sizes = np.bincount(parts, minlength=count)
    for vacant in np.flatnonzero(sizes == 0):
        largest = sizes.argmax()
        moved = np.flatnonzero(parts == largest)[: sizes[largest] // 2]
        parts[moved] = vacant
        sizes[vacant] = len(moved)
        sizes[largest] -= len(moved)
    return parts
