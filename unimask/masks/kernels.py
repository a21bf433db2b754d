"""The compiled loops of mask building. Import this module only where one is about to run."""

from typing import Any

import numpy as np
from numba import njit
from numba.cpython.unsafe import numbers
from numpy import ndarray, uint64

from unimask.kernel_cache import cached_njit

trailing_zeros: Any = numbers.trailing_zeros


@cached_njit
def multiply(
    a_indptr: ndarray,
    a_indices: ndarray,
    b_indptr: ndarray,
    b_indices: ndarray,
    columns: int,
    paths: ndarray,
    limit: int,
    indptr: ndarray,
    indices: ndarray,
) -> int:
    """Write the Boolean product, sorted, until it passes `limit`. Returns the number of rows written.

    Each row gathers in a bit set. Long rows of b become bit sets too, and join it 64 columns at a time.
    """
    words = (columns + 63) >> 6
    slot = np.full(len(b_indptr) - 1, -1, np.int32)
    long_rows = 0
    for v in range(len(slot)):
        if b_indptr[v + 1] - b_indptr[v] > words // 2:
            slot[v] = long_rows
            long_rows += 1
    packed = np.zeros((long_rows, words), uint64)
    is_packed = np.zeros(long_rows, np.bool_)
    bits = np.zeros(words, uint64)
    used = np.zeros((words + 63) >> 6, uint64)  # a bit per word of `bits`, so that short rows skip the rest
    end = 0
    for u in range(len(paths)):
        if end > limit:
            return u
        short = paths[u] <= words // 2
        for v in a_indices[a_indptr[u] : a_indptr[u + 1]]:
            row = b_indices[b_indptr[v] : b_indptr[v + 1]]
            if slot[v] < 0:
                _set_bits(bits, row, 0)
                if short:
                    _set_bits(used, row, 6)
                continue
            ready = packed[slot[v]]
            if not is_packed[slot[v]]:
                is_packed[slot[v]] = True
                _set_bits(ready, row, 0)
            for word in range(words):
                bits[word] |= ready[word]
        if not short:
            for word in range(words):
                end = _drain(bits, word, indices, end)
        elif paths[u]:
            for block in range(len(used)):
                while used[block]:
                    end = _drain(bits, (block << 6) + np.int64(trailing_zeros(used[block])), indices, end)
                    used[block] &= used[block] - uint64(1)
        indptr[u + 1] = end
    return len(paths)


@njit(inline="always")
def _set_bits(bits: ndarray, places: ndarray, shift: int) -> None:
    for i in range(len(places)):
        place = uint64(places[i] >> shift)
        bits[place >> uint64(6)] |= uint64(1) << (place & uint64(63))


@njit(inline="always")
def _drain(bits: ndarray, word: Any, indices: ndarray, end: int) -> int:
    """Move the set bits of one word to the end of `indices`."""
    left = bits[word]
    bits[word] = 0
    while left:
        indices[uint64(end)] = (word << 6) + np.int64(trailing_zeros(left))
        end += 1
        left &= left - uint64(1)
    return end


@cached_njit
def choose(counts: ndarray, indptr: ndarray, rows: ndarray, key: uint64) -> ndarray:
    """For each row, as many distinct ranks below its count as `indptr` has room for, by Floyd's method.

    The draws hash the key and the row's number in `rows`, so a row's sample depends on no other row.
    """
    ranks = np.empty(indptr[-1], np.int64)
    most = 0
    for count in counts:
        most = max(most, count)
    taken_by = np.zeros(most, np.int32)
    for u in range(len(counts)):
        state = _mix(key + uint64(rows[u]))
        for place in range(indptr[u], indptr[u + 1]):
            top = counts[u] - (indptr[u + 1] - place)
            state += uint64(0x9E3779B97F4A7C15)
            rank = np.int64(_mix(state) % uint64(top + 1))
            if taken_by[rank] == u + 1:
                rank = top
            taken_by[rank] = u + 1
            ranks[place] = rank
    return ranks


@njit(inline="always")
def _mix(state: uint64) -> uint64:
    """The output function of SplitMix64."""
    state = (state ^ (state >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> uint64(27))) * uint64(0x94D049BB133111EB)
    return state ^ (state >> uint64(31))


@cached_njit
def keep_nearest(scores: ndarray, top: int, left: int, best: ndarray, nearest: ndarray, worst: ndarray) -> None:
    """Offer each pair in a block of similarities, above the diagonal of the whole, to both of its nodes."""
    for i in range(len(scores)):
        u = top + i
        for start in range(max(0, u + 1 - left), scores.shape[1], 64):
            run = scores[i, start : start + 64]
            bars = worst[left + start : left + start + 64]
            bar = worst[u]
            hits = np.int32(0)
            for j in range(len(run)):  # vectorised; nearly every run ends here
                hits |= np.int32((run[j] > bar) | (run[j] > bars[j]))
            if hits:
                for j in range(len(run)):
                    v = left + start + j
                    if run[j] > worst[u]:
                        worst[u] = _insert(best, nearest, u, v, run[j])
                    if run[j] > worst[v]:
                        worst[v] = _insert(best, nearest, v, u, run[j])


@cached_njit
def _insert(best: ndarray, nearest: ndarray, u: int, v: int, score: float) -> float:
    """Put v into u's falling list, after its equals. Returns the list's new last score."""
    place = best.shape[1] - 1
    while place and best[u, place - 1] < score:
        best[u, place], nearest[u, place] = best[u, place - 1], nearest[u, place - 1]
        place -= 1
    best[u, place], nearest[u, place] = score, v
    return best[u, -1]


@cached_njit
def return_chances(
    indptr: ndarray, indices: ndarray, weights: ndarray, degrees: ndarray, count: int, floor: float
) -> ndarray:
    """Spread out from each node u the chances `r[v]` of reaching u from v in t steps, following those from `floor` up.

    A walk is reversible, so the chance of return in a + b steps is sum(degrees * r_a * r_b) / degrees[u].
    """
    nodes = len(degrees)
    chances = np.zeros((nodes, count), np.float32)
    gathered = np.zeros(nodes)  # degrees * r of the next step
    reached, following, chance = np.empty(nodes + 1, np.int32), np.empty(nodes + 1, np.int32), np.empty(nodes)
    for u in range(nodes):
        if degrees[u] == 0:
            continue
        reached[0], chance[0], size = u, 1.0, 1
        for column in range(0, count, 2):
            found = 0
            for i in range(size):
                share = chance[i]
                if share >= floor and share > 1e-30:
                    for entry in range(uint64(indptr[reached[i]]), uint64(indptr[reached[i] + 1])):
                        w = uint64(indices[entry])
                        following[uint64(found)] = w
                        found += gathered[w] == 0
                        gathered[w] += weights[entry] * share
            odd = even = 0.0
            for i in range(size):
                odd += chance[i] * gathered[reached[i]]
            for i in range(found):
                v = following[i]
                chance[i] = gathered[v] / degrees[v]
                even += chance[i] * gathered[v]
                gathered[v] = 0
            reached, following, size = following, reached, found
            chances[u, column] = odd / degrees[u]
            if column + 1 < count:
                chances[u, column + 1] = even / degrees[u]
    return chances


@cached_njit
def join_neighbours(indptr: ndarray, indices: ndarray, order: ndarray, group: ndarray, room: int, rounds: int) -> None:
    """Label propagation: each node in turn joins the group that most of its neighbours are in, if that has room."""
    sizes = np.zeros(len(group), np.int32)
    for u in order:
        sizes[group[u]] += 1
    votes, voted = np.zeros(len(group), np.int32), np.empty(len(group), np.int32)
    for _ in range(rounds):
        for u in order:
            degree = indptr[u + 1] - indptr[u]
            for i in range(degree):
                voted[i] = group[indices[indptr[u] + i]]
            for i in range(degree):
                votes[voted[i]] += 1
            best = group[u]
            votes[best] -= 1  # its own self-loop
            for i in range(degree):
                if votes[voted[i]] > votes[best] and sizes[voted[i]] < room:
                    best = voted[i]
            for i in range(degree):
                votes[voted[i]] = 0
            sizes[group[u]] -= 1
            sizes[best] += 1
            group[u] = best
