"""The chordless cycles of each graph. It loads Numba, so import it only where they are needed."""

import numpy as np
from numba import njit
from numpy import ndarray
from scipy.sparse import csr_array

from unimask.errors import InputError
from unimask.kernel_cache import cached_njit
from unimask.masks import sparse
from unimask.masks.topology import Topology

MOST_RINGS = 1_000_000
MOST_STEPS = 150_000_000
"""Both hold for each graph by itself. A step is one look at a neighbour."""
_FAR = 2**30


def chordless_cycles(topology: Topology, longest: int) -> tuple[csr_array, np.ndarray]:
    """[rings, nodes]: the cycles of 3 to `longest` nodes, graph after graph; and [graphs]: how many each has."""
    adjacency = topology.adjacency
    # Hubs go first, so that the searches from all later nodes are spared them.
    order = np.lexsort((-sparse.row_counts(adjacency), topology.batch))
    counts = np.zeros(topology.graphs, np.int64)
    members, ends, done = _search(
        adjacency.indptr,
        adjacency.indices,
        order,
        bounds=sparse.offsets(topology.sizes),
        longest=longest,
        counts=counts,
        most_rings=MOST_RINGS,
        most_steps=MOST_STEPS,
        most_members=sparse.limit(),
    )
    sparse.check_size(len(members))
    if done < topology.graphs:
        raise _refusal(topology, done, longest, found=counts[done])
    rings = csr_array((np.ones(len(members), bool), members, ends.astype(np.int32)), (len(ends) - 1, topology.nodes))
    rings.sort_indices()
    return rings, counts


def _refusal(topology: Topology, graph: int, longest: int, found: int) -> InputError:
    place = "the graph" if topology.graphs == 1 else f"graph {graph}"
    cause = f"more than {MOST_RINGS:,} of them" if found > MOST_RINGS else f"a search of more than {MOST_STEPS:,} steps"
    lower = f"Lower 'longest', to {min(6, longest - 1)} for example, or group" if longest > 3 else "Group"
    return InputError(
        f"rings with longest: {longest} are too many to list: {place}, of {topology.sizes[graph]:,} nodes, would need "
        f"{cause}, which is the limit. {lower} the nodes with a metis set."
    )


@cached_njit
def _search(
    indptr: ndarray,
    indices: ndarray,
    order: ndarray,
    bounds: ndarray,
    longest: int,
    counts: ndarray,
    most_rings: int,
    most_steps: int,
    most_members: int,
) -> tuple[ndarray, ndarray, int]:
    """Returns the rings' members, their bounds, and the number of graphs that were done within the limits.

    Each node in turn is removed, and the rings through it are found by growing paths without a chord from it.
    """
    nodes = len(order)
    degree = indptr[1:] - indptr[:-1] - 1  # among the remaining nodes, without the self-loop
    remains = np.ones(nodes, np.bool_)
    queue = np.empty(nodes, np.int32)
    for node in order:
        if remains[node] and degree[node] < 2:
            _remove(indptr, indices, node, remains, degree, queue)
    distance = np.full(nodes, _FAR, np.int32)
    touches = np.zeros(nodes, np.int32)  # how many nodes of the path, its start apart, are this one or beside it
    path = np.empty(longest + 1, np.int32)
    cursor = np.empty(longest + 1, np.int64)  # for each node of the path, the next neighbour to try
    members = [np.int32(0) for _ in range(0)]
    ends = [0]
    for graph in range(len(counts)):
        steps = 0
        for start in order[bounds[graph] : bounds[graph + 1]]:
            if not remains[start]:
                continue
            near, looks = _measure(indptr, indices, start, longest // 2, remains, distance, queue)
            steps += looks
            path[0] = start
            cursor[0] = indptr[start]
            length = 1
            while length:
                steps += 1
                if steps > most_steps or counts[graph] > most_rings or len(members) > most_members:
                    return np.array(members), np.array(ends), graph
                last = path[length - 1]
                if cursor[length - 1] == indptr[last + 1]:
                    length -= 1
                    if length:
                        _touch(indptr, indices, last, touches, -1)
                    continue
                node = indices[cursor[length - 1]]
                cursor[length - 1] += 1
                if node == start or touches[node] > 1 or length + distance[node] > longest:
                    continue
                if length == 1 or distance[node] > 1:
                    path[length] = node
                    cursor[length] = indptr[node]
                    length += 1
                    _touch(indptr, indices, node, touches, 1)
                elif node > path[1]:  # it closes a ring, which is found once in each direction
                    for place in range(length):
                        members.append(path[place])
                    members.append(node)
                    ends.append(len(members))
                    counts[graph] += 1
            for node in queue[:near]:
                distance[node] = _FAR
            _remove(indptr, indices, start, remains, degree, queue)
    return np.array(members), np.array(ends), len(counts)


@njit
def _remove(indptr: ndarray, indices: ndarray, first: int, remains: ndarray, degree: ndarray, queue: ndarray) -> None:
    """Remove a node, and each that is then left with one neighbour and so lies on no ring."""
    remains[first] = False
    queue[0] = first
    waiting = 1
    while waiting:
        waiting -= 1
        node = queue[waiting]
        for neighbour in indices[indptr[node] : indptr[node + 1]]:
            degree[neighbour] -= 1
            if remains[neighbour] and degree[neighbour] < 2:
                remains[neighbour] = False
                queue[waiting] = neighbour
                waiting += 1


@njit
def _measure(
    indptr: ndarray, indices: ndarray, start: int, radius: int, remains: ndarray, distance: ndarray, queue: ndarray
) -> tuple[int, int]:
    """Set the distances from `start` up to `radius`. Returns how many nodes that puts in `queue`, and the steps."""
    distance[start] = 0
    queue[0] = start
    near = 1
    steps = 0
    for place in range(len(queue)):
        if place == near or distance[queue[place]] == radius:
            break
        node = queue[place]
        steps += indptr[node + 1] - indptr[node]
        for neighbour in indices[indptr[node] : indptr[node + 1]]:
            if remains[neighbour] and distance[neighbour] == _FAR:
                distance[neighbour] = distance[node] + 1
                queue[near] = neighbour
                near += 1
    return near, steps


@njit(inline="always")
def _touch(indptr: ndarray, indices: ndarray, node: int, touches: ndarray, change: int) -> None:
    for entry in range(indptr[node], indptr[node + 1]):
        touches[indices[entry]] += change
