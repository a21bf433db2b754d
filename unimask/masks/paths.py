"""Shortest paths and random walks between the two ends of a mask's entries.

`readers` and `read` hold the ends in row order, as real nodes, with -1 for a supernode. The graph is taken as
undirected and without self-loops. Each reader costs one search, which never leaves its own graph.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from unimask.errors import InputError
from unimask.masks import sparse
from unimask.masks.topology import Topology

MOST_STEPS = 10_000_000_000
"""A step is one look at a neighbour."""
MOST_VALUES = 1_000_000_000
_PROBES = 32  # readers whose searches stand for all, in an estimate of the steps


def distances(topology: Topology, readers: np.ndarray, read: np.ndarray, longest: int) -> np.ndarray:
    """[entries], int64: 0 to `longest`; `longest + 1` if farther or unreachable; `longest + 2` for a supernode."""
    from unimask.masks import path_kernels

    out = np.full(len(readers), longest + 2, np.int64)
    _for_each_reader(path_kernels.distances, topology, readers, read, (longest, out), what="shortest paths")
    return out


def walk_chances(topology: Topology, readers: np.ndarray, read: np.ndarray, steps: int) -> np.ndarray:
    """[entries, steps + 1], float32: the chance that a walk from the reader is at the read node after 0 to `steps`.

    It is zero for a supernode. A walk from a node without neighbours ends at once.
    """
    from unimask.masks import path_kernels

    what = f"random walks of {steps} steps"
    _check_values(len(readers), steps + 1, what)
    out = np.zeros((len(readers), steps + 1), np.float32)
    _for_each_reader(path_kernels.walk_chances, topology, readers, read, (out,), what)
    return out


def path_edges(topology: Topology, readers: np.ndarray, read: np.ndarray, longest: int) -> np.ndarray:
    """[entries, longest], int64: the first edges of one shortest path from the reader, among `distinct_edges`.

    It is -1 past the path's end, and where there is none.
    """
    from unimask.masks import path_kernels

    what = f"the first {longest} edges of shortest paths"
    _check_values(len(readers), longest, what)
    out = np.full((len(readers), longest), -1, np.int64)
    edges = topology.distinct_edges.between(sparse.entry_rows(topology.adjacency), topology.adjacency.indices)
    _for_each_reader(path_kernels.path_edges, topology, readers, read, (edges, out), what)
    return out


def _for_each_reader(
    kernel: Callable[..., int], topology: Topology, readers: np.ndarray, read: np.ndarray, arguments: tuple, what: str
) -> None:
    """Run a kernel for a few readers, to see whether all would pass the limit, and then for all."""
    readers = np.ascontiguousarray(readers, np.int64)
    read = np.ascontiguousarray(read, np.int64)
    bounds = np.flatnonzero(np.diff(readers, prepend=-2, append=-2))
    is_real = readers[bounds[:-1]] >= 0
    starts = bounds[:-1][is_real]
    stops = bounds[1:][is_real]
    search = partial(kernel, topology.adjacency.indptr, topology.adjacency.indices, readers, read, *arguments)
    samples = [np.arange(len(starts))]
    if len(starts) > 4 * _PROBES:
        samples.insert(0, np.linspace(0, len(starts) - 1, _PROBES).astype(np.int64))
    for runs in samples:
        budget = MOST_STEPS * len(runs) // max(len(starts), 1)
        if search(starts[runs], stops[runs], budget) > budget:
            raise InputError(
                f"finding {what} from {len(starts):,} nodes, in a graph of {topology.sizes.max():,}, would take more "
                f"than {MOST_STEPS:,} steps, which is the limit. Ask for shorter ones, or leave them out on this graph."
            )


def _check_values(entries: int, columns: int, what: str) -> None:
    if entries * columns > MOST_VALUES:
        raise InputError(
            f"{what} for {entries:,} pairs of nodes are {entries * columns:,} numbers, and the limit is "
            f"{MOST_VALUES:,}. Ask for shorter ones, or use a sparser mask, such as A^2 or sample(MASK, 32)."
        )
