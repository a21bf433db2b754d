"""Other ways to write a graph's edges in a table. Their first two columns would pass for a list of edges."""

import re

from unimask.data.tables.table import TextTable
from unimask.data.tables.values import canonical
from unimask.errors import InputError

WIDE = 20


def refuse_other_layouts(edges: TextTable, columns: list[int], nodes: int) -> None:
    if len(columns) < 3:
        return
    sample = edges.sample(columns[1:], rows=WIDE)
    cells = {canonical(cell) for column in sample for cell in column}
    if _is_matrix(edges.rows, len(columns), nodes, cells):
        layout = "an adjacency matrix"
    elif edges.rows == 2 and len(columns) > 5 and all(map(str.isdecimal, cells)):
        layout = "an edge_index with the sources in one row"
    elif not edges.headed and _is_ragged(sample):
        layout = "a list of each node's neighbours"
    else:
        return
    raise InputError(
        f"{edges.place}: has {edges.rows:,} rows and {len(columns):,} columns, and looks like {layout}. Write one row "
        "for each edge, with its source and its target. If it is such a list already, set data.source and data.target."
    )


def _is_matrix(rows: int, width: int, nodes: int, cells: set[str]) -> bool:
    """A header and a column of ids may or may not be there."""
    if abs(width - rows) > 1 or (width not in (nodes, nodes + 1) and width < WIDE):
        return False
    is_numeric = all(re.fullmatch(r"(?i)[-+\d.,e]*|true|false|nan?", cell) for cell in cells)
    return cells <= {"", "0", "1"} or (is_numeric and width > 5)


def _is_ragged(sample: list[list[str]]) -> bool:
    """Whether rows are filled from the left, and end at three or more places."""
    rows = [[bool(cell) for cell in row] for row in zip(*sample, strict=True)]
    return all(row == sorted(row, reverse=True) for row in rows) and len({sum(row) for row in rows}) >= 3
