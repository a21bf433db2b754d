"""The compiled loops behind `paths`. Import this module only where one is about to run.

Each takes the adjacency with its self-loops, and runs of entries that share a reader: run i is `starts[i]:stops[i]`.
Entries that read a supernode keep what `out` holds. Each returns its steps, and stops once they pass `budget`.
"""

import numpy as np
from numba import njit
from numpy import ndarray

from unimask.kernel_cache import cached_njit

UNSEEN = -1


@cached_njit
def distances(
    indptr: ndarray,
    indices: ndarray,
    readers: ndarray,
    read: ndarray,
    longest: int,
    out: ndarray,
    starts: ndarray,
    stops: ndarray,
    budget: int,
) -> int:
    search = _new_search(len(indptr) - 1)
    queue, depth, _, _, _ = search
    steps = 0
    for run in range(len(starts)):
        seen, looks = _search(indptr, indices, readers[starts[run]], read[starts[run] : stops[run]], longest, search)
        for entry in range(starts[run], stops[run]):
            if read[entry] >= 0:
                out[entry] = longest + 1 if depth[read[entry]] == UNSEEN else depth[read[entry]]
        for node in queue[:seen]:
            depth[node] = UNSEEN
        steps += looks
        if steps > budget:
            break
    return steps


@cached_njit
def path_edges(
    indptr: ndarray,
    indices: ndarray,
    readers: ndarray,
    read: ndarray,
    edges: ndarray,
    out: ndarray,
    starts: ndarray,
    stops: ndarray,
    budget: int,
) -> int:
    """`edges` holds the edge of each entry of the adjacency."""
    nodes = len(indptr) - 1
    search = _new_search(nodes)
    queue, depth, parent, arrival, _ = search
    last_kept = np.empty(nodes, np.int32)  # where the path to each node ends, once it is cut to the width of `out`
    steps = 0
    for run in range(len(starts)):
        seen, looks = _search(indptr, indices, readers[starts[run]], read[starts[run] : stops[run]], nodes, search)
        for node in queue[:seen]:
            last_kept[node] = node if depth[node] <= out.shape[1] else last_kept[parent[node]]
        for entry in range(starts[run], stops[run]):
            if read[entry] >= 0 and depth[read[entry]] != UNSEEN:
                node = last_kept[read[entry]]
                while depth[node]:
                    out[entry, depth[node] - 1] = edges[arrival[node]]
                    node = parent[node]
        for node in queue[:seen]:
            depth[node] = UNSEEN
        steps += looks
        if steps > budget:
            break
    return steps


@njit
def _new_search(nodes: int) -> tuple[ndarray, ...]:
    queue = np.empty(nodes, np.int32)
    depth = np.full(nodes, UNSEEN, np.int32)
    parent = np.empty(nodes, np.int32)
    arrival = np.empty(nodes, np.int32)  # the entry of the adjacency that leads from the parent
    wanted = np.zeros(nodes, np.bool_)
    return queue, depth, parent, arrival, wanted


@njit
def _search(
    indptr: ndarray, indices: ndarray, start: int, goals: ndarray, radius: int, search: tuple[ndarray, ...]
) -> tuple[int, int]:
    """Breadth first, until all goals are found or `radius` is reached. Returns the nodes seen, and the steps."""
    queue, depth, parent, arrival, wanted = search
    missing = 0
    for goal in goals:
        if goal >= 0 and goal != start and not wanted[goal]:
            wanted[goal] = True
            missing += 1
    queue[0] = start
    depth[start] = 0
    seen = 1
    steps = 0
    for place in range(len(queue)):
        if place == seen or not missing or depth[queue[place]] == radius:
            break
        node = queue[place]
        steps += indptr[node + 1] - indptr[node]
        for entry in range(indptr[node], indptr[node + 1]):
            neighbour = indices[entry]
            if depth[neighbour] == UNSEEN:
                depth[neighbour] = depth[node] + 1
                parent[neighbour] = node
                arrival[neighbour] = entry
                queue[seen] = neighbour
                seen += 1
                if wanted[neighbour]:
                    missing -= 1
    for goal in goals:
        if goal >= 0:
            wanted[goal] = False
    return seen, steps


@cached_njit
def walk_chances(
    indptr: ndarray,
    indices: ndarray,
    readers: ndarray,
    read: ndarray,
    out: ndarray,
    starts: ndarray,
    stops: ndarray,
    budget: int,
) -> int:
    nodes = len(indptr) - 1
    chance = np.zeros(nodes)
    following = np.zeros(nodes)
    is_reached = np.zeros(nodes, np.bool_)
    reached = np.empty(nodes, np.int32)
    steps = 0
    for run in range(len(starts)):
        reached[0] = readers[starts[run]]
        is_reached[reached[0]] = True
        chance[reached[0]] = 1.0
        count = 1
        for column in range(out.shape[1]):
            for entry in range(starts[run], stops[run]):
                if read[entry] >= 0:
                    out[entry, column] = chance[read[entry]]
            if column + 1 == out.shape[1]:
                break
            for node in reached[:count]:
                row = indices[indptr[node] : indptr[node + 1]]
                steps += len(row)
                share = chance[node] / max(len(row) - 1, 1)
                chance[node] = 0.0
                for neighbour in row:
                    if neighbour != node:
                        following[neighbour] += share
                    if not is_reached[neighbour]:
                        is_reached[neighbour] = True
                        reached[count] = neighbour
                        count += 1
            chance, following = following, chance
        for node in reached[:count]:
            is_reached[node] = False
            chance[node] = 0.0
        if steps > budget:
            break
    return steps
