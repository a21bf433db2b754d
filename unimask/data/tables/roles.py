"""Which columns hold the ids, the ends of the edges, the label and the split, and what is in them."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from unimask.data.graph import UNLABELLED
from unimask.data.options import DataOptions
from unimask.data.splits import PARTS
from unimask.data.tables.columns import Cells
from unimask.data.tables.files import Rows
from unimask.data.tables.label_columns import LABEL_NAMES
from unimask.data.tables.table import Table, plain
from unimask.errors import InputError

ID_NAMES = ("id", "node_id", "node")
END_NAMES = (("source", "target"), ("src", "dst"), ("from", "to"))
PART_OF = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
SPLIT_NAME = re.compile(rf"split(_?\d+)?|(is_)?({'|'.join(PART_OF)})(_mask)?")
NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")


def is_node_header(rows: Rows, options: DataOptions) -> bool:
    first = rows[0]
    labels = options.label if isinstance(options.label, list) else [options.label]
    given = [name for name in (options.id, *labels) if isinstance(name, str)]
    if {plain(name) for name in (*ID_NAMES, *LABEL_NAMES[:-1], *given)} & set(map(plain, first)):
        return True
    below = [[row[column] for row in rows[1:] if column < len(row) and row[column]] for column in range(len(first))]
    over_numbers = [
        name for name, cells in zip(first, below, strict=True) if name and cells and all(map(NUMBER.fullmatch, cells))
    ]
    if over_numbers:
        return not all(NUMBER.fullmatch(name) or plain(name) in ("na", "nan") for name in over_numbers)
    return not any(name in cells for name, cells in zip(first, below, strict=True))


def is_edge_header(rows: Rows, nodes: Table, options: DataOptions) -> bool:
    """A row that names a node is an edge. So is one of numbers, whose unknown ids are then reported."""
    names = set(map(plain, rows[0]))
    if any(names >= set(map(plain, ends)) for ends in (*END_NAMES, (options.source, options.target))) and not any(
        isinstance(end, int) for end in (options.source, options.target)
    ):
        return True
    ends = rows[0][:2]
    is_node = any(np.isin(nodes.text(column), ends).any() for column in _id_columns(nodes, options, None)) and all(ends)
    return not (is_node or all(map(NUMBER.fullmatch, ends)))


def _id_columns(nodes: Table, options: DataOptions, trained: str | None) -> list[int]:
    """The columns that may hold the ids, likeliest first. One without a name is a saved row index."""
    if options.id is not None:
        return [nodes.find(options.id, "data.id")]
    first = next((column for column in range(len(nodes.names)) if column not in nodes.unnamed), None)
    likely = [nodes.named([trained or ""]), first, nodes.named(ID_NAMES), min(nodes.unnamed, default=None)]
    return [column for column in dict.fromkeys(likely) if column is not None]


def end_columns(edges: Table, options: DataOptions) -> list[int]:
    pairs = ([edges.named([name]) for name in pair] for pair in END_NAMES)
    usual = next((pair for pair in pairs if None not in pair), range(len(edges.names)))
    given = {"data.source": options.source, "data.target": options.target}
    chosen = [None if name is None else edges.find(name, option) for option, name in given.items()]
    spare = [column for column in usual if column is not None and column not in (*chosen, *edges.unnamed)]
    ends = [spare.pop(0) if column is None and spare else column for column in chosen]
    if None in ends or ends[0] == ends[1]:
        raise InputError(
            f"{edges.place}: needs two columns, for each edge's source and target. "
            f"Set data.source and data.target. {edges.hint()}"
        )
    return [column for column in ends if column is not None]


def link(
    nodes: Table, edges: Table, ends: list[int], options: DataOptions, trained: str | None
) -> tuple[int, list[str], np.ndarray]:
    """The column of the ids, the ids, and the edges as rows of the node table."""
    mistakes = []
    for column in _id_columns(nodes, options, trained):
        try:
            return column, _ids(nodes, column), np.stack([_rows(edges, end, nodes, column) for end in ends])
        except InputError as mistake:
            mistakes.append((nodes.named(ID_NAMES) != column, mistake))
    raise min(mistakes, key=lambda entry: entry[0])[1]


def _ids(nodes: Table, column: int) -> list[str]:
    ids = nodes.text(column)
    if (ids == "").any():
        raise nodes.mistake((ids == "").argmax(), column, "is no id. Give the node one, or set data.id.")
    if (repeated := pd.Index(ids, dtype=object).duplicated()).any():
        earlier = nodes.where((ids == ids[repeated.argmax()]).argmax())
        problem = f"is a repeated id, first seen on {earlier}. Keep one row for each node, or set data.id."
        raise nodes.mistake(repeated.argmax(), column, problem)
    return ids.tolist()


def refuse_totals(nodes: Table, column: int, ids: list[str], edge_index: np.ndarray) -> None:
    """A spreadsheet's last row would pass for a node, and distort the scale of every number."""
    if plain(ids[-1]).strip(":") in ("total", "totals", "grand_total") and len(ids) - 1 not in edge_index:
        raise nodes.mistake(len(ids) - 1, column, "looks like a row of totals. Delete it, or rename the node.")


def _rows(edges: Table, end: int, nodes: Table, column: int) -> np.ndarray:
    rows = edges.rows_in(end, nodes, column)
    if unknown := int((rows < 0).sum()):
        others = f", nor are {unknown - 1:,} more of this column" * (unknown > 1)
        problem = (
            f"is not an id in column '{nodes.names[column]}' of {nodes.place}{others}. Add the node or remove the edge."
        )
        raise edges.mistake(rows.argmin(), end, problem)
    return rows


def is_split(cells: Cells) -> bool:
    """Whether a column holds the names of the parts and little else."""
    if cells.is_plain_numbers:
        return False
    levels = cells.levels[1]
    parts = {PART_OF.get(level) for level in levels} - {None}
    others = sum(level not in PART_OF for level in levels if level)
    return "train" in parts and len(parts) > 1 and (others <= 1 or plain(cells.name) == "split")


def read_split(cells: Cells, labelled: np.ndarray) -> dict[str, np.ndarray]:
    codes, levels = cells.levels
    parts = np.array([PART_OF.get(level, level and "?") for level in levels])[codes]
    if (unknown := (parts == "?") & labelled).any():
        problem = "is not train, val or test. Mend it, or empty it to leave the node out."
        raise cells.table.mistake(unknown.argmax(), cells.position, problem)
    if not (masks := {part: mask for part in PARTS if (mask := parts == part).any()}):
        raise InputError(f"{cells.table.place}, column '{cells.name}': names no part. Write train, val or test in it.")
    return masks


def mirrors(cells: Cells, y: np.ndarray) -> bool:
    """Whether a column has one value for each class, and the other way round."""
    labelled = y != UNLABELLED
    codes, found = pd.factorize(cells.groups[labelled], use_na_sentinel=False)
    return len(found) == y.max() + 1 == len(pd.unique(codes * len(found) + y[labelled])) < labelled.sum()


def is_label_copy(mirror: Cells, y: np.ndarray, classes: Sequence[str], label: str) -> bool:
    """Whether a column that mirrors the label is the label again, as against a perfect but honest feature."""
    labelled = y != UNLABELLED
    spelling = np.array([name.casefold() for name in classes], object)[y[labelled]]
    codes, levels = mirror.levels
    return bool(
        any(word in plain(mirror.name) for word in (*plain(label).split("_"), *LABEL_NAMES) if len(word) > 2)
        or (np.array(levels, object)[codes[labelled]] == spelling).all()
        or (not labelled.all() and ((mirror.text != "") == labelled).all())
    )
