"""Which rows an expert projects for a mask, and where a projection folds into the small side instead."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from unimask.engine.patterns import Listed, Pattern
from unimask.engine.planner import Needs, assemble, patterns
from unimask.engine.rows import Rows
from unimask.masks import Tile
from unimask.masks.mask import Pair, Tiles

WORTH_A_GATHER = 0.85  # when more of a set than this is used, projecting the rest is cheaper than picking rows
WORTH_A_FOLD = 1 << 23  # multiplications saved, below which a fold's extra small operations cost more


class Fold(Enum):
    NONE = auto()
    KEYS = auto()  # many rows read a few: the keys go into the query map, which then gives the scores
    READERS = auto()  # a few rows read many: each head attends to the states, and the sums are projected


class Folding(NamedTuple):
    """The shape of an expert with linear queries, keys and values."""

    features: int
    heads: int


@dataclass(frozen=True, eq=False)
class Bundle:
    """Regions that share their projections. No row is in two bundles of an expert."""

    rows: Rows
    columns: Rows
    parts: list[tuple[int, Pattern]]  # with the kind of their entries
    fold: Fold = Fold.NONE

    def at_entries(self, pattern: Listed, blocks: Mapping[Pair, csr_array]) -> np.ndarray:
        """The numbers that arrays over whole sets hold at a pattern's entries."""
        inside = [(u, v) for u, v in blocks if u in self.rows.nodes and v in self.columns.nodes]
        cut = {(u, v): blocks[u, v][self.rows.nodes[u]][:, self.columns.nodes[v]] for u, v in inside}
        return assemble(cut, self.rows, self.columns)[pattern.entries()] if pattern.matrix.nnz else np.zeros(0)


def bundles(
    kinds: Sequence[Tiles],
    wanted: Rows,
    sets: Rows,
    needs: Needs,
    folding: Folding | None,
    trim: bool,
    listed_kinds: Container[int] = (),
) -> list[Bundle]:
    """Plan the `wanted` rows of disjoint masks over `sets`. Without `trim`, node sets are projected whole.

    The `listed_kinds` are listed entry by entry, as all are under `needs.per_entry`.
    """
    kinds = [
        {(u, v): t.take(wanted.nodes[u], slice(None)) for (u, v), t in k.items() if u in wanted.nodes} for k in kinds
    ]
    folds = {pair: _fold(pair, kinds[0], folding, needs) for pair in kinds[0]} if folding and len(kinds) == 1 else {}
    folds = {pair: fold for pair, fold in folds.items() if fold is not Fold.NONE}
    found = []
    for pair, fold in folds.items():
        assert folding
        rows, columns, (cut,) = _used([{pair: kinds[0][pair]}], wanted, sets, trim=fold is Fold.READERS)
        entries = cut[pair].to_csr()
        entries = entries if fold is Fold.KEYS else entries[np.arange(rows.count).repeat(folding.heads)]
        found.append(Bundle(rows, columns, [(0, Listed(entries, needs.device))], fold))
    kinds = [{pair: tile for pair, tile in tiles.items() if pair not in folds} for tiles in kinds]
    if any(kinds):
        rows, columns, cuts = _used(kinds, wanted, sets, trim)
        parts = []
        for kind, cut in enumerate(cuts):
            own_needs = needs._replace(per_entry=True) if kind in listed_kinds else needs
            parts += [(kind, pattern) for pattern in patterns(cut, rows, columns, own_needs)]
        found.append(Bundle(rows, columns, parts))
    return found


def _fold(pair: Pair, tiles: Tiles, folding: Folding, needs: Needs) -> Fold:
    (rows, columns), entries, width = tiles[pair].shape, tiles[pair].nnz, folding.heads * needs.dim
    if needs.mode != "auto" or any(other != pair and other[0] == pair[0] for other in tiles):
        return Fold.NONE
    saved = rows * folding.features * (width - folding.heads * columns)
    if entries == rows * columns > 0 and folding.heads * columns < width and saved > WORTH_A_FOLD:
        return Fold.KEYS
    if any(other != pair and other[1] == pair[1] for other in tiles):
        return Fold.NONE
    # A gathered multiplication costs about 8 in a matrix product.
    used = int(np.count_nonzero(tiles[pair].col_counts()))
    saved = 2 * folding.features * ((used - rows) * width - 8 * folding.heads * entries)
    return Fold.READERS if saved > WORTH_A_FOLD else Fold.NONE


def _used(kinds: Sequence[Tiles], wanted: Rows, sets: Rows, trim: bool) -> tuple[Rows, Rows, list[Tiles]]:
    """The rows and columns to project, and the tiles cut to them."""

    def kept(side: int, among: Rows) -> dict[str, np.ndarray]:
        used: dict[str, np.ndarray] = {}
        for pair, tile in (item for tiles in kinds for item in tiles.items()):
            used[pair[side]] = used.get(pair[side], False) | ((Tile.row_counts, Tile.col_counts)[side](tile) > 0)
        few = {name: trim and used[name].sum() < WORTH_A_GATHER * len(used[name]) for name in used}
        return {s: np.flatnonzero(used[s]) if few[s] else np.arange(len(used[s])) for s in among.nodes if s in used}

    rows, columns = kept(0, wanted), kept(1, sets)
    cuts = [{(u, v): tile.take(rows[u], columns[v]) for (u, v), tile in tiles.items()} for tiles in kinds]
    return Rows({name: wanted.nodes[name][places] for name, places in rows.items()}), Rows(columns), cuts
