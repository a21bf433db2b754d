"""Patterns cut into segments, the unit of work: one near node against a bounded run of far nodes.

Near is the row in the forward pass, and each side in turn in the backward pass. Most nodes are one segment and write
their sums in place. A hub's segments write to spare slots, which `merge.py` folds in a fixed order.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from unimask.engine.memory import cache_on
from unimask.engine.patterns import Blocks, Listed, Pattern

NEAR, FAR = 64, 32  # the nodes of a dense tile; FAR is also the bits in a word of marks
# Short segments spread a small pattern over the whole device; long ones leave less to merge.
SHORTEST, LONGEST, ENOUGH_SEGMENTS = 16, 256, 4096  # for listed entries
FEWEST_TILES, ENOUGH_PROGRAMS = 8, 256  # for blocks


class Traversal(NamedTuple):
    """What a kernel reads of one direction of a pattern."""

    segments: Tensor  # [n, 4]: the near node, its spare slot or -1, the first place in `far`, the length
    far: Tensor
    entry: Tensor | None  # by column, each listed entry's place in row order
    # For blocks with listed pairs. A word marks one near node's pairs in one tile, so memory follows their number.
    words: Tensor | None = None  # [m + 1, 4]: the near node, the tile's first place, the bits, the first pair
    cursors: Tensor | None = None  # [n], each segment's first word


class Schedule(NamedTuple):
    walk: Traversal
    hubs: Tensor  # [hubs, 3]: the node, its first spare slot, its number of slots; most slots first
    spare: int  # slots


@cache_on
def schedule(pattern: Pattern, by_column: bool) -> Schedule:
    return _of_listed(pattern, by_column) if isinstance(pattern, Listed) else _of_blocks(pattern, by_column)


def _table(columns: np.ndarray, device: torch.device) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(columns, np.int32)).to(device)


def _numbered(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For items in runs of these lengths, each one's run and its place there."""
    run = np.repeat(np.arange(len(counts)), counts)
    return run, np.arange(len(run)) - (counts.cumsum() - counts)[run]


def _cut(first: np.ndarray, length: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """The segments and the hubs of nodes with these runs of far nodes."""
    parts = np.maximum(-(-length // limit), 1)  # an empty node keeps a segment, which writes its zeros
    node, part = _numbered(parts)
    slots = np.where(parts > 1, parts, 0)
    first_slot, hub = slots.cumsum() - slots, np.argsort(-slots, kind="stable")[: np.count_nonzero(slots)]
    slot, done = np.where(slots[node] > 0, first_slot[node] + part, -1), part * limit
    segments = np.c_[node, slot, first[node] + done, np.minimum(length[node] - done, limit)]
    return segments, np.c_[hub, first_slot[hub], slots[hub]]


def _of_listed(pattern: Listed, by_column: bool) -> Schedule:
    """Longest first, so that the segments of a program end together and no long one is left for last."""
    csr = pattern.by_column if by_column else pattern.by_row
    start = csr.start.cpu().numpy().astype(np.int64)
    limit = min(max(1 << (len(csr.index) // ENOUGH_SEGMENTS).bit_length(), SHORTEST), LONGEST)
    segments, hubs = _cut(start[:-1], np.diff(start), limit)
    segments = segments[np.argsort(-segments[:, 3].astype(np.int16), kind="stable")]
    walk = Traversal(_table(segments, pattern.device), csr.index, csr.entry)
    return Schedule(walk, _table(hubs, pattern.device), int(hubs[:, 2].sum()))


def _of_blocks(pattern: Blocks, by_column: bool) -> Schedule:
    """Each NEAR segments in a row share their run of far nodes. A node in no block has an empty run."""
    near_block, far = (pattern.column_block, pattern.rows) if by_column else (pattern.row_block, pattern.columns)
    first, length = far.start[near_block], np.r_[np.diff(far.start), 0][near_block]
    tiles = -(-length // FAR)
    segments, hubs = _cut(first, length, FAR * max(int(tiles.sum()) // (NEAR * ENOUGH_PROGRAMS), FEWEST_TILES))
    order = segments[:, 2] - (segments[:, 3] << 32)  # longest first, then by run
    segments, counts = segments[order.argsort(kind="stable")], np.unique(order, return_counts=True)[1]
    run, place = _numbered(-(-counts // NEAR) * NEAR)
    segments = segments[(counts.cumsum() - counts)[run] + np.minimum(place, counts[run] - 1)]  # pad by repeating
    walk = Traversal(_table(segments, pattern.device), far.nodes, None)
    if pattern.listed:
        csr = pattern.listed.by_column if by_column else pattern.listed.by_row
        places = np.zeros(pattern.shape[not by_column], np.int64)
        places[far.on_host] = np.arange(len(far.nodes))
        near = _numbered(np.diff(csr.start.cpu().numpy()))[0]
        words = _words(near, places[csr.index.cpu().numpy()], first[near])
        cursors = ((words[:-1, 0] << 32) + words[:-1, 1]).searchsorted((segments[:, 0] << 32) + segments[:, 2])
        walk = Traversal(walk.segments, far.nodes, csr.entry, *(_table(t, pattern.device) for t in (words, cursors)))
    return Schedule(walk, _table(hubs, pattern.device), int(hubs[:, 2].sum()))


def _words(near: np.ndarray, place: np.ndarray, first: np.ndarray) -> np.ndarray:
    """From each listed pair's near node, its far node's place and its block's first. The last word matches nothing."""
    bit = (place - first) % FAR
    pair = np.flatnonzero(np.diff((near << 32) + place - bit, prepend=-1))
    return np.r_[np.c_[near[pair], (place - bit)[pair], np.add.reduceat(1 << bit, pair), pair], [[-1, 0, 0, 0]]]
