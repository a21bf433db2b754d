"""How the engine would run a mask, and in how much memory."""

from dataclasses import dataclass

import numpy as np
import torch

from unimask.engine.bundles import Fold, bundles
from unimask.engine.options import Mode
from unimask.engine.planner import Region, regions
from unimask.engine.rows import Rows
from unimask.masks.tiles import Pair, Tiles
from unimask.nn.options import ExpertOptions
from unimask.nn.plans import needs_of
from unimask.nn.scoring import Shape

ENTRY_BYTES = 17  # a listed entry: 5 in the mask, 4 by row and 8 by column
_FOLDS = {
    Fold.KEYS: "many nodes read a few, so the keys fold into the query map",
    Fold.READERS: "a few nodes read many, so the key and value maps fold into them",
}


@dataclass(frozen=True)
class RegionFigures:
    reader: str
    read: str
    kind: str | None
    form: str
    entries: int
    density: float
    mode: str
    reason: str


def plan(
    kinds: dict[str | None, Tiles], sizes: dict[str, int], expert: ExpertOptions, width: int, mode: Mode
) -> tuple[list[RegionFigures], dict[str, int]]:
    """The regions of an expert's disjoint kinds on the CPU, and the bytes that one layer of it takes in training."""
    heads = expert.heads if expert.score.has_heads else 1
    needs, folding = needs_of(expert, Shape(width, heads, width // heads), mode, torch.device("cpu"))
    folds: dict[Pair, Fold] = {}
    if folding and mode == "auto":  # no other mode folds, and another might list a huge block
        rows = Rows.whole(sizes)
        planned = bundles(list(kinds.values()), rows, rows, needs, folding, trim=True)
        folds = {(*b.rows.nodes, *b.columns.nodes): b.fold for b in planned if b.fold is not Fold.NONE}  # type: ignore[misc]
    figures, pattern = [], 0
    for kind, tiles in kinds.items():
        for region in regions(tiles, needs):
            tile, fold = region.tile, folds.get(region.pair)
            how = ("folded", _FOLDS[fold]) if fold else (region.mode, region.reason)
            figures.append(RegionFigures(*region.pair, kind, _form(region), tile.nnz, region.density, *how))
            listed = tile.listed.nnz + tile.holes.nnz if how[0] == "dense" else tile.nnz
            pattern += ENTRY_BYTES * int(listed) + 12 * sum(tile.shape)
    return figures, {"pattern": pattern, "states": _state_bytes(list(kinds.values()), width)}


def _form(region: Region) -> str:
    groups = region.tile.groups
    if groups is None:
        return "listed"
    blocks = "one block" if groups.count == 1 else f"{groups.count:,} blocks"
    return f"{blocks} with holes" if region.tile.holes.nnz else blocks


def _state_bytes(kinds: list[Tiles], width: int) -> int:
    """A query and an output for each row that reads, a key and a value for each that is read, and their gradients."""
    used: dict[tuple[int, str], np.ndarray] = {}
    for pair, tile in (item for tiles in kinds for item in tiles.items()):
        for side, counts in enumerate([tile.row_counts(), tile.col_counts()]):
            used[side, pair[side]] = used.get((side, pair[side]), False) | (counts > 0)
    return 4 * 4 * width * sum(int(rows.sum()) for rows in used.values())
