"""The mask functions that choose a few entries for each row: at random, or by features."""

from collections.abc import Iterable
from functools import lru_cache, partial

import numpy as np
import torch
from pydantic import Field
from scipy.sparse import csr_array

from unimask.errors import InputError
from unimask.masks import sparse
from unimask.masks.dependencies import FromEdges
from unimask.masks.diagonal import join_arrays
from unimask.masks.functions import MaskArgument, MaskFunction, Scope
from unimask.masks.pieces import in_pieces
from unimask.masks.terms import Term
from unimask.masks.tiles import Pair, Tile, Tiles
from unimask.masks.topology import place_in_graph

MAX_KNN_NODES = 1_000_000
_SMALL_EXPANDER = 4096  # entries: one so small is kept for the next graph of its size
_BLOCK = 768  # knn compares this many nodes with as many at a time


class Expander(FromEdges, MaskFunction, by="expander"):
    """degree / 2 random cycles through all real nodes, symmetrised."""

    seeded = True

    degree: int = Field(ge=2, le=1024, multiple_of=2)

    def build(self, scope: Scope) -> Tile:
        sparse.check_size(scope.graph.nodes * self.degree)
        sizes = scope.graph.topology.sizes.tolist()
        draw = _kept_cycles if max(sizes) * self.degree <= _SMALL_EXPANDER else _cycles
        by_size = {nodes: draw(nodes, self.degree, tuple(scope.seed)) for nodes in set(sizes)}
        return Tile.of(join_arrays([by_size[nodes] for nodes in sizes]))


class Nearest(MaskFunction, by="knn"):
    """Each real node reads the k others that are nearest by the cosine of their features. Ties go to the first."""

    k: int = Field(ge=1, le=1024)

    def build(self, scope: Scope) -> Tile:
        from unimask.masks import kernels

        nodes = scope.graph.nodes
        k = max(0, min(self.k, nodes - 1))
        sparse.check_size(nodes * k)
        if nodes > MAX_KNN_NODES:
            raise InputError(
                f"knn compares every pair of nodes, and takes at most {MAX_KNN_NODES:,} of them; this graph has "
                f"{nodes:,}. For far-away neighbours use expander(6), or a kmeans set."
            )
        x = scope.graph.x.detach()
        if x.shape[1]:  # scaled twice, as squares of very large or small features leave float32's range
            x = x / x.abs().amax(dim=1, keepdim=True).clamp(min=torch.finfo(x.dtype).tiny)
        blocks = torch.nn.functional.normalize(x).split(_BLOCK)
        best = np.full((nodes, k), -np.inf, np.float32)
        nearest = np.zeros((nodes, k), np.int32)
        worst = np.full(nodes, -np.inf, np.float32)
        room = x.new_empty(_BLOCK * _BLOCK)
        for i, rows in enumerate(blocks):
            for j, cols in enumerate(blocks[i:], start=i):
                scores = torch.mm(rows, cols.T, out=room[: len(rows) * len(cols)].view(len(rows), len(cols)))
                kernels.keep_nearest(scores.numpy(), i * _BLOCK, j * _BLOCK, best, nearest, worst)
        return Tile.of(_rows_of(nearest))


class Sample(FromEdges, MaskFunction, by="sample"):
    """At most k entries of each row of a mask, drawn uniformly."""

    seeded = True
    redrawn = True

    mask: MaskArgument
    k: int = Field(ge=1)

    def pairs(self) -> Iterable[Pair]:
        return self.mask.pairs

    def labelled(self, label_sets: set[str]) -> list[Pair]:
        readers = {reader for reader, _ in self.mask.labelled}  # the tiles of one row compete for its k places
        return [pair for pair in self.mask.pairs if pair[0] in readers]

    def weighed_by(self) -> Term:
        return self.mask

    def build(self, scope: Scope) -> Tiles:
        drawn: Tiles = {}
        for reader in sorted({reader for reader, _ in self.mask.pairs}):
            key = scope.random.integers(2**64, dtype=np.uint64)
            draw = partial(self._draw, key, place_in_graph(scope.sizes(reader)), [])
            runs = in_pieces(self.mask, reader, scope.tiles, scope.size, draw)
            drawn |= {pair: Tile.of(sparse.stack([run[pair] for run in runs])) for pair in runs[0]}
        return drawn

    def _draw(
        self, key: np.uint64, places: np.ndarray, so_far: list[int], first_row: int, tiles: Tiles
    ) -> dict[Pair, csr_array]:
        """Number each row's entries across its tiles, draw numbers, and look them up: no block is ever listed.

        A row's draw follows from `key` and its place in its own graph. `so_far` counts the entries of all runs.
        """
        from unimask.masks import kernels

        counts = {pair: tiles[pair].row_counts() for pair in sorted(tiles)}
        totals = np.sum(list(counts.values()), axis=0)
        kept = np.minimum(totals, np.int64(self.k))
        so_far.append(kept.sum())
        sparse.check_size(sum(so_far))
        rows = np.repeat(np.arange(len(kept), dtype=np.int32), kept)
        ranks = kernels.choose(totals, sparse.offsets(kept), places[first_row : first_row + len(kept)], key)
        drawn = {}
        for pair, count in counts.items():
            room = count[rows]
            here = ranks < room
            columns = tiles[pair].columns_at(rows[here], ranks[here])
            drawn[pair] = sparse.from_pairs(rows[here], columns, tiles[pair].shape)
            rows = rows[~here]
            ranks = (ranks - room)[~here]
        return drawn


def _cycles(nodes: int, degree: int, seed: tuple[int, ...]) -> csr_array:
    """The expander of one graph."""
    random = np.random.default_rng(seed)
    neighbours = np.empty((degree, nodes), np.int32)
    for after, before in neighbours.reshape(degree // 2, 2, nodes):
        cycle = random.permutation(nodes)
        after[cycle] = np.roll(cycle, -1)
        before[cycle] = np.roll(cycle, 1)
    return _rows_of(neighbours.T if nodes > 1 else neighbours.T[:, :0])


_kept_cycles = lru_cache(maxsize=1024)(_cycles)


def _rows_of(neighbours: np.ndarray) -> csr_array:
    """From [nodes, k] columns in any order, which may repeat."""
    nodes, k = neighbours.shape
    neighbours = np.sort(np.ascontiguousarray(neighbours), axis=1)
    fresh = np.diff(neighbours, axis=1, prepend=-1) > 0 if k else neighbours.astype(bool)
    return sparse.from_sorted(sparse.offsets(fresh.sum(axis=1)), neighbours[fresh], (nodes, nodes))
