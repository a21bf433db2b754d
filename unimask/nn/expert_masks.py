"""An expert's mask on one graph: its kinds made disjoint, and the degrees that its score sees."""

from dataclasses import dataclass

import numpy as np

from unimask.errors import InputError
from unimask.masks import MOST_PAIRS, REAL, Algebra, sparse
from unimask.masks.emptiness import always_empty
from unimask.masks.functions import Adjacency, Edges
from unimask.masks.mask import degrees, subtract, unite
from unimask.masks.tiles import Tiles
from unimask.nn.options import ExpertOptions
from unimask.nn.structure import Structure

Degrees = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class ExpertMask:
    """The entries of each kind, and how many each node has."""

    kinds: list[Tiles]
    reverses_edges: list[bool]  # whether each kind's entries take the edge that leaves the reader, as in E.T
    row_counts: Degrees
    row_degrees: Degrees  # the counts, or the sums of the edges' weights
    column_degrees: Degrees
    is_weighted: bool

    @classmethod
    def of(cls, structure: Structure, expert: ExpertOptions, draw: int = 0) -> "ExpertMask":
        _check_number_of_pairs(structure, expert)
        if draw and expert.resample:
            return cls._build(structure, expert, draw)
        key = "expert mask", expert.weighs_edges, expert.edge_direction, expert.label_degrees, *expert.kinds
        return structure.keep(key, lambda: cls._build(structure, expert, 0))

    @classmethod
    def _build(cls, structure: Structure, expert: ExpertOptions, draw: int) -> "ExpertMask":
        algebra = structure.builder.algebra
        kinds = disjoint_kinds(structure, expert, draw)
        # A new graph has no labels, so entries that follow from them must not change what the other rows compute.
        labelled = {pair for kind in expert.kinds for pair in algebra.term(kind).labelled if not expert.label_degrees}
        unlabelled = [{pair: tile for pair, tile in tiles.items() if pair not in labelled} for tiles in kinds]
        row_counts = degrees(kinds, of_rows=True)
        row_degrees = dict(row_counts)
        column_degrees = degrees(unlabelled, of_rows=False)

        reverses = [expert.edge_direction == "mask" and algebra.term(kind).reverses_edges for kind in expert.kinds]
        among_real = {kind: tiles[REAL, REAL] for kind, tiles in enumerate(kinds) if (REAL, REAL) in tiles}
        is_weighted = (
            may_weigh(algebra, expert)
            and not any(tile.groups for tile in among_real.values())
            and structure.topology.pair_weights is not None
        )
        for kind, tile in among_real.items() if is_weighted else ():
            rows = sparse.entry_rows(tile.listed)
            columns = tile.listed.indices
            ids = structure.ids(REAL)
            edges = structure.topology.distinct_edges.between(ids[rows], ids[columns], reverse=reverses[kind])
            excess = edge_weights(structure, edges).astype(np.float64) - 1
            row_degrees[REAL] = row_degrees[REAL] + np.bincount(rows, excess, len(ids))
            column_degrees[REAL] = column_degrees[REAL] + np.bincount(columns, excess, len(ids))
        return cls(kinds, reverses, row_counts, row_degrees, column_degrees, is_weighted)

    @property
    def entries(self) -> list[int]:
        """Of each kind."""
        return [sum(tile.nnz for tile in tiles.values()) for tiles in self.kinds]


def _check_number_of_pairs(structure: Structure, expert: ExpertOptions) -> None:
    if not (expert.works_on_pairs or any(term.over_all_pairs for term in expert.terms)):
        return
    tiles = [tile for kind in expert.kinds for tile in structure.mask(kind).tiles.values()]
    pairs = sum(tile.nnz for tile in tiles if tile.groups)
    if pairs > MOST_PAIRS:
        raise InputError(
            f"it computes something for each pair, {expert.written_mask} has {pairs:,} here, and the limit is "
            f"{MOST_PAIRS:,}. Give it a sparser mask, such as A^2 or sample(M_g1, 32), or use a model with linear "
            "attention (score: kernel)."
        )


def edge_weights(structure: Structure, edges: np.ndarray) -> np.ndarray:
    weights = structure.topology.pair_weights
    assert weights is not None
    return weights[edges]


def reads_edges(algebra: Algebra, expert: ExpertOptions) -> bool:
    """Whether its mask is written with `A` or `E`."""
    return any(algebra.term(kind).functions & {Adjacency, Edges} for kind in expert.kinds)


def may_weigh(algebra: Algebra, expert: ExpertOptions) -> bool:
    """Whether it counts an edge by its weight, as far as that shows without a graph."""
    multiplies = any(algebra.term(kind).multiplies for kind in expert.kinds)
    return expert.weighs_edges and reads_edges(algebra, expert) and not multiplies


def disjoint_kinds(structure: Structure, expert: ExpertOptions, draw: int = 0) -> list[Tiles]:
    """The entries of each kind. A pair belongs to the first kind that has it."""
    kinds: list[Tiles] = []
    taken: Tiles = {}
    for number, expression in enumerate(expert.kinds):
        if kinds:
            taken = unite(taken, kinds[-1])
        # A set without rows, such as `label` where there are no classes, has no part in any plan.
        tiles = {pair: tile for pair, tile in structure.mask(expression, draw).tiles.items() if all(tile.shape)}
        kinds.append(subtract(tiles, taken))
        if not any(tile.nnz for tile in kinds[-1].values()):
            _refuse_if_always_empty(structure, expert, number)
    return kinds


def _refuse_if_always_empty(structure: Structure, expert: ExpertOptions, number: int) -> None:
    algebra = structure.builder.algebra
    kinds = expert.kinds[: number + 1]
    if not always_empty(algebra, kinds):
        return
    if always_empty(algebra, kinds[-1:]):
        raise InputError(f"the mask {kinds[-1]} has no entries, on any graph. Write another, or remove it.")
    raise InputError(
        f"the kind '{list(expert.mask)[number]}' has no entries: a pair belongs to the first kind that has it, "
        f"and those before it hold all of {kinds[-1]}. Write it before them."
    )
