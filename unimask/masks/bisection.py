"""A partitioner for where METIS is missing: multilevel recursive bisection.

To halve a graph, merge neighbours until few nodes are left, halve that small graph, and undo the merges level by
level, moving nodes across the border as Fiduccia and Mattheyses do. Nothing is drawn at random, so the parts are
the same on every machine. Saved runs rely on that: a change to the parts needs a new name in `partitions`.
"""

import heapq
import math
from typing import NamedTuple

import numpy as np
from numpy import ndarray
from scipy.sparse import csr_array

from unimask.kernel_cache import cached_njit

_IMBALANCE = 0.03  # how far a part may be from the mean size, before rounding
_COARSEST = 80  # nodes at which merging stops
_TRIES = 8  # first cuts of the coarsest graph
_PASSES = 8


class Weighted(NamedTuple):
    """A symmetric graph in CSR form, with weights on its links and sizes on its nodes. All arrays are int64."""

    indptr: ndarray
    indices: ndarray
    weights: ndarray
    sizes: ndarray


def bisect_recursively(links: csr_array, count: int, sizes: ndarray | None = None) -> ndarray:
    """[nodes], int32: the part of each node. With `sizes`, nodes and links have weights."""
    nodes = links.shape[0]
    weights = np.ones(links.nnz) if sizes is None else links.data
    arrays = links.indptr, links.indices, weights, np.ones(nodes) if sizes is None else sizes
    graph = Weighted(*(array.astype(np.int64) for array in arrays))
    without_loops = _contract(graph, np.arange(nodes, dtype=np.int64))
    levels = max(1, (count - 1).bit_length())
    return _split(without_loops, count, imbalance=_IMBALANCE / levels)


def _split(graph: Weighted, count: int, imbalance: float) -> ndarray:
    parts = np.zeros(len(graph.sizes), np.int32)
    if count == 1 or len(parts) < 2:
        return parts
    left = count // 2
    total = int(graph.sizes.sum())
    share = total * left / count
    fewest = max(math.floor(share) - int(share * imbalance), left)
    most = min(math.ceil(share) + int(share * imbalance), total - (count - left))
    side = _bisect(graph, fewest, most)
    for half, first, parts_in_half in (0, 0, left), (1, left, count - left):
        inside = side == half
        parts[inside] = first
        if parts_in_half > 1:
            subgraph = _contract(graph, np.where(inside, np.cumsum(inside, dtype=np.int64) - 1, -1))
            parts[inside] += _split(subgraph, parts_in_half, imbalance)
    return parts


def _bisect(graph: Weighted, fewest: int, most: int, slack: int = 0) -> ndarray:
    """[nodes]: 0 or 1. The sizes on side 0 sum to between `fewest` and `most`, give or take `slack`."""
    nodes = len(graph.sizes)
    if nodes > _COARSEST:
        largest = 2 + 2 * int(graph.sizes.sum()) // _COARSEST
        clump = _merge_neighbours(graph, _light_nodes_first(graph), largest)
        if clump.max() < 0.95 * nodes:
            coarse = _contract(graph, clump)
            side = _bisect(coarse, fewest, most, slack=int(coarse.sizes.max()) // 2)[clump]
            _refine(graph, side, fewest - slack, most + slack)
            return side
    return _best_of_tries(graph, fewest - slack, most + slack)


def _light_nodes_first(graph: Weighted) -> ndarray:
    """By degree. A multiplicative hash breaks ties, so that the numbering leaves no pattern in the merges."""
    scrambled = (np.arange(len(graph.sizes), dtype=np.int64) * 2654435761) & 0xFFFFFFFF
    return np.argsort((np.diff(graph.indptr) << 32) + scrambled).astype(np.int64)


@cached_njit
def _merge_neighbours(graph: Weighted, order: ndarray, largest: int) -> ndarray:
    """[nodes]: clumps numbered from 0. Each lone node joins the clump that it has most links to, for that one's size.

    Nodes that find no room, such as a hub's leaves, pair up with others that were left out at the same place.
    """
    nodes = len(order)
    leader = np.arange(nodes)
    size = graph.sizes.copy()
    pull = np.zeros(nodes, np.int64)
    left_out = np.full(nodes + 1, -1)  # by a neighbour's leader; the last is for nodes without a neighbour
    for u in order:
        if size[u] > graph.sizes[u]:  # another has joined it
            continue
        entries = range(graph.indptr[u], graph.indptr[u + 1])
        for entry in entries:
            pull[leader[graph.indices[entry]]] += graph.weights[entry]
        best = -1
        best_rating = 0.0
        place = nodes
        for entry in entries:
            place = leader[graph.indices[entry]]
            if pull[place] / size[place] > best_rating and size[place] + size[u] <= largest:
                best = place
                best_rating = pull[place] / size[place]
            pull[place] = 0
        if best < 0:
            best = left_out[place]
            if best < 0 or size[best] + size[u] > largest:
                left_out[place] = u
                continue
            left_out[place] = -1
        leader[u] = best
        size[best] += size[u]
    number = np.empty(nodes, np.int64)
    count = 0
    for u in range(nodes):
        if leader[u] == u:
            number[u] = count
            count += 1
    for u in range(nodes):
        number[u] = number[leader[u]]
    return number


@cached_njit
def _contract(graph: Weighted, clump: ndarray) -> Weighted:
    """The graph between the clumps, without self-loops. Nodes in clump -1 are left out."""
    count = 0
    first = np.full(len(clump), -1)  # each clump's members, as a linked list
    following = np.empty(len(clump), np.int64)
    for u in range(len(clump)):
        if clump[u] >= 0:
            count = max(count, clump[u] + 1)
            following[u] = first[clump[u]]
            first[clump[u]] = u
    indptr = np.zeros(count + 1, np.int64)
    indices = np.empty(len(graph.indices), np.int64)
    weights = np.empty(len(graph.indices), np.int64)
    sizes = np.zeros(count, np.int64)
    slot = np.full(count, -1)  # where each clump was last written in `indices`
    end = 0
    for row in range(count):
        u = first[row]
        while u >= 0:
            sizes[row] += graph.sizes[u]
            for entry in range(graph.indptr[u], graph.indptr[u + 1]):
                column = clump[graph.indices[entry]]
                if column < 0 or column == row:
                    continue
                if slot[column] < indptr[row]:
                    slot[column] = end
                    indices[end] = column
                    weights[end] = 0
                    end += 1
                weights[slot[column]] += graph.weights[entry]
            u = following[u]
        indptr[row + 1] = end
    return Weighted(indptr, indices[:end], weights[:end], sizes)


@cached_njit
def _best_of_tries(graph: Weighted, fewest: int, most: int) -> ndarray:
    """Grow side 0 from each of a few nodes, and keep the best cut."""
    nodes = len(graph.sizes)
    tries = min(_TRIES, nodes)
    best = np.empty(0, np.int64)
    best_cost = (0, 0)
    for attempt in range(tries):
        side = np.full(nodes, 1)
        side[attempt * nodes // tries] = 0
        cost = _refine(graph, side, fewest, most)
        if attempt == 0 or cost < best_cost:
            best = side
            best_cost = cost
    return best


@cached_njit
def _refine(graph: Weighted, side: ndarray, fewest: int, most: int) -> tuple[int, int]:
    """Improve `side` in place. Returns how far side 0 is from its bounds, and the weight of the cut.

    A pass moves each node at most once: always the best node of the fuller side, even at a loss, so as to climb
    out of a local minimum. It then takes back the moves that followed its best state.
    """
    nodes = len(side)
    degree = np.zeros(nodes, np.int64)
    gain = np.zeros(nodes, np.int64)  # by how much the cut shrinks if the node moves
    held = 0  # by side 0
    cut = 0
    for u in range(nodes):
        for entry in range(graph.indptr[u], graph.indptr[u + 1]):
            degree[u] += graph.weights[entry]
            if side[graph.indices[entry]] != side[u]:
                gain[u] += 2 * graph.weights[entry]
                cut += graph.weights[entry]
        gain[u] -= degree[u]
        if side[u] == 0:
            held += graph.sizes[u]
    best = (max(fewest - held, held - most, 0), cut // 2)
    patience = min(nodes // 4 + 4, 100 + nodes // 100)
    moves = np.empty(nodes, np.int64)
    for _ in range(_PASSES):
        queues = ([0][:0], [0][:0])  # for each side, a heap of `u - gain[u] * nodes`, some of them outdated
        for u in range(nodes):
            if gain[u] > -degree[u] or degree[u] == 0:
                heapq.heappush(queues[side[u]], u - gain[u] * nodes)
        moved = np.zeros(nodes, np.bool_)
        excess, cut = best
        made = kept = inland = 0
        while made - kept < patience:
            fuller = 0 if 2 * held > fewest + most else 1
            if queues[fuller]:
                key = heapq.heappop(queues[fuller])
                u = key % nodes
                if key != u - gain[u] * nodes:
                    continue
            elif excess > 0 and inland < nodes:  # no border is left, as between components
                u = inland
                inland += 1
            else:
                break
            if moved[u] or side[u] != fuller:
                continue
            cut -= gain[u]
            held += _move(graph, side, gain, u)
            moved[u] = True
            moves[made] = u
            made += 1
            for v in graph.indices[graph.indptr[u] : graph.indptr[u + 1]]:
                if not moved[v]:
                    heapq.heappush(queues[side[v]], v - gain[v] * nodes)
            excess = max(fewest - held, held - most, 0)
            if (excess, cut) < best:
                best = (excess, cut)
                kept = made
        for u in moves[kept:made]:
            held += _move(graph, side, gain, u)
        if kept == 0:
            break
    return best


@cached_njit
def _move(graph: Weighted, side: ndarray, gain: ndarray, u: int) -> int:
    """Put u on the other side. Returns the change in the size of side 0."""
    side[u] = 1 - side[u]
    gain[u] = -gain[u]
    for entry in range(graph.indptr[u], graph.indptr[u + 1]):
        v = graph.indices[entry]
        gain[v] += -2 * graph.weights[entry] if side[v] == side[u] else 2 * graph.weights[entry]
    return graph.sizes[u] if side[u] == 0 else -graph.sizes[u]
