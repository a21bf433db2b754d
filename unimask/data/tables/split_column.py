"""Columns of the node table that say which nodes train, validate and test."""

import re

import numpy as np

from unimask.data.options import DataOptions
from unimask.data.splits import PARTS
from unimask.data.tables.columns import FEW, Cells, read_columns
from unimask.data.tables.table import TextTable, plain
from unimask.errors import InputError

PART_OF = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
SPLIT_NAME = re.compile(r"split(_?\d+)?")
MASK_NAME = re.compile(rf"(is_)?(?P<part>{'|'.join(PART_OF)})(?P<mask>_mask)?")


def split_column(nodes: TextTable, columns: list[Cells], options: DataOptions) -> Cells | None:
    """The column that gives the split, if one does."""
    if options.split in (None, "public"):
        found = sorted(filter(_names_parts, columns), key=lambda cells: plain(cells.name) != "split")
        return found[0] if found else None
    if isinstance(options.split, str) and options.split != "random":
        return read_columns(nodes, [nodes.find(options.split, "data.split")], options)[0]
    return None


def read_split(cells: Cells, labelled: np.ndarray) -> dict[str, np.ndarray]:
    """The mask of each part that a column names."""
    parts = _parts(cells)
    unknown = (parts == "?") & labelled
    if unknown.any():
        problem = f"is not train, val or test. Mend it, or empty it to leave the {cells.table.item} out."
        if not np.isin(parts, PARTS).any():
            problem += f" To split by its values, set data.split to {{by: {cells.name}}} or {{group: {cells.name}}}."
        raise cells.table.mistake(unknown.argmax(), cells.position, problem)
    masks = {part: parts == part for part in PARTS if part in parts}
    if not masks:
        raise InputError(f"{cells.table.place}, column '{cells.name}': names no part. Write train, val or test in it.")
    return masks


def like_splits(columns: list[Cells], in_use: dict[str, np.ndarray]) -> list[Cells]:
    """Other columns that hold a split. A name such as `is_valid` is not enough: the cells must agree."""
    found = [cells for cells in columns if _names_parts(cells)]
    parts = [(part, _parts(cells) == part) for cells in found for part in PARTS] + list(in_use.items())
    found += [cells for cells in columns if SPLIT_NAME.fullmatch(plain(cells.name)) and len(cells.levels[1]) <= FEW]

    masks = []
    for cells in columns:
        name = MASK_NAME.fullmatch(plain(cells.name))
        if name and np.isin(np.nan_to_num(cells.numbers.filled(2)), (0, 1)).all():
            masks.append((cells, name, cells.numbers.data == 1))
    for cells, name, mask in masks:
        part = PART_OF[name["part"]]
        repeats_a_part = any(part == other and np.array_equal(mask, rows) for other, rows in parts)
        has_a_partner = any(PART_OF[other["part"]] != part and not (mask & rows).any() for _, other, rows in masks)
        if name["mask"] or repeats_a_part or has_a_partner:
            found.append(cells)
    return list(dict.fromkeys(found))


def _parts(cells: Cells) -> np.ndarray:
    """Each node's part, '' for an empty cell and '?' for any other."""
    codes, levels = cells.levels
    return np.array([PART_OF.get(level, "?" if level else "") for level in levels])[codes]


def _names_parts(cells: Cells) -> bool:
    """Whether a column holds the names of the parts and little else."""
    if cells.is_plain_numbers:
        return False
    levels = cells.levels[1]
    parts = {PART_OF.get(level) for level in levels} - {None}
    others = sum(level not in PART_OF for level in levels if level)
    return "train" in parts and len(parts) > 1 and (others <= 1 or plain(cells.name) == "split")
