"""Which columns of the node table hold the label."""

import numpy as np

from unimask.data.options import DataOptions
from unimask.data.tables.columns import Cells, mostly_readable
from unimask.data.tables.table import TextTable, words
from unimask.errors import InputError

LABEL_NAMES = ("label", "class", "target", "y")


def label_columns(nodes: TextTable, columns: list[Cells], options: DataOptions) -> list[int]:
    """The positions of the label's columns, among `columns`, which are all but the id."""
    if options.label is not None:
        positions = nodes.find_all(options.label, "data.label")
    elif not nodes.headed or all(name.isdigit() for name in nodes.names if name):
        positions = [len(nodes.names) - 1]
    else:
        positions = _by_name(nodes, columns)
    if not positions or not set(positions) <= {cells.position for cells in columns} | nodes.unnamed:
        raise InputError(
            f"{nodes.place}: has no label column. Call one label, class, target or y, or name it in data.label. "
            + nodes.hint()
        )
    return positions


def _by_name(nodes: TextTable, columns: list[Cells]) -> list[int]:
    # Neo4j writes a column's type after a colon, and calls the kind of a node :LABEL.
    named = [cells for name in LABEL_NAMES for cells in columns if cells.name.split(":")[0].casefold() == name]
    named += [cells for cells in columns if cells.name == ":LABEL"]
    if not named:
        return []
    usable = [cells for cells in named if not _is_coordinate(cells, columns)]
    if not usable:
        raise InputError(
            f"{nodes.place}: '{named[0].name}' may be the label, or a coordinate like 'x'. "
            f"Name the column to predict in data.label. {nodes.hint()}"
        )
    if _names_nodes(usable[0]):
        # Gephi and yEd call a node's display name its label.
        others = [cells for cells in usable if not _names_nodes(cells)]
        others = others or [cells for cells in columns if "class" in words(cells.name) and not _names_nodes(cells)]
        if len(others) == 1 or (others and others[0] in usable):
            return [others[0].position]
    return [usable[0].position]


def _is_coordinate(cells: Cells, columns: list[Cells]) -> bool:
    """Whether this is a `y` of many numbers beside an `x`, in a table that has something else to predict."""
    names = {other.name.casefold() for other in columns}
    is_y_beside_x = cells.name.casefold() == "y" and "x" in names and len(names) > 2
    return is_y_beside_x and cells.is_plain_numbers and _mostly_distinct(cells)


def _names_nodes(cells: Cells) -> bool:
    """Whether a column is empty, repeats the ids, or holds another text for nearly every node."""
    if cells.is_empty or repeats_ids(cells):
        return True
    has_sets = any(";" in level for level in cells.levels[1])
    return _mostly_distinct(cells) and not has_sets and not mostly_readable(cells.numbers)


def repeats_ids(cells: Cells) -> bool:
    table = cells.table
    is_long = table.rows > 10
    return is_long and _mostly_distinct(cells) and np.array_equal(cells.text, table.text(table.id_column))


def _mostly_distinct(cells: Cells) -> bool:
    filled = int(np.count_nonzero(cells.text != ""))
    return len(cells.levels[1]) > max(min(20, filled - 1), filled // 2, 2)
