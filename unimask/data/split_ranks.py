"""What a split sorts the nodes or graphs by: their times, groups or labels, as integers."""

from typing import TYPE_CHECKING

import numpy as np

from unimask.data.graph import Graph
from unimask.errors import InputError, suggest

if TYPE_CHECKING:
    from pandas import Series

NO_VALUE = ("", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "?", "\\n")
NUMBER_STRATA = 10


def time_ranks(graph: Graph, column: str) -> np.ndarray:
    """[nodes]: the rank of each node's time, or -1 without a time or a label."""
    import pandas as pd

    cells = _cells(graph, column, "by")
    times = cells
    if cells.dtype.kind not in "biufM":
        times = pd.to_numeric(cells, errors="coerce")
        if times.count() < cells.count():
            dates = pd.to_datetime(cells, format="ISO8601", utc=True, errors="coerce")
            times = max(times, dates, key=pd.Series.count)
    unread = cells[times.isna() & cells.notna()]
    if len(unread):
        raise InputError(
            f"data.split.by: {graph.level} {graph.ids[unread.index[0]]} has {unread.iloc[0]!r:.80} in '{column}', "
            "which is not a time. Write that column as numbers, or as dates such as 2024-01-31."
        )
    return _ranks(times, graph.items)


def group_ranks(graph: Graph, column: str, random: np.random.Generator) -> np.ndarray:
    """[nodes]: the place of each node's group in a random order, or -1 without a group or a label."""
    ranks = _ranks(_cells(graph, column, "group"), graph.items)
    grouped = ranks >= 0
    ranks[grouped] = random.permutation(ranks.max() + 1)[ranks[grouped]]
    return ranks


def strata(graph: Graph, nodes: np.ndarray) -> np.ndarray:
    """For each of these labelled nodes, its class, or the tenth of the values in which its number lies."""
    y = graph.y.numpy()[nodes]
    if graph.label_type == "class":
        return y
    if graph.label_type != "number" or len(graph.targets) != 1:
        raise InputError(
            f"data.split.stratify: needs one class or one number for each {graph.level}, but those of "
            f"{graph.name} have {len(graph.outputs)} labels each. Leave this key out."
        )
    smaller = np.searchsorted(np.sort(y[:, 0]), y[:, 0])
    return smaller * NUMBER_STRATA // max(len(y), 1)


def _cells(graph: Graph, column: str, key: str) -> "Series":
    """The labelled nodes' values in a column, by row, with missing ones as pandas marks them."""
    import pandas as pd

    if column not in graph.split_columns:
        raise InputError(
            f"data.split.{key}: {graph.name} has no column '{column}'. {suggest(column, graph.split_columns)}"
        )
    cells = pd.Series(graph.split_columns[column])[graph.labelled.numpy()]
    if cells.dtype.kind in "biufM":
        return cells
    text = cells.astype(str).str.strip()
    return text.mask(text.str.lower().isin(NO_VALUE))


def _ranks(cells: "Series", nodes: int) -> np.ndarray:
    ranks = np.full(nodes, -1)
    ranks[cells.index] = cells.factorize(sort=True)[0]
    return ranks
