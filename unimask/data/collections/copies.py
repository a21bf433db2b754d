"""A table of nodes or edges often repeats its graph's label or split in every row. Such columns are no features."""

import logging

import numpy as np

from unimask.data.collections.graph_table import GraphTable
from unimask.data.labels import Labels
from unimask.data.tables.columns import read_columns
from unimask.data.tables.leaks import Verdict, judge_columns
from unimask.data.tables.split_column import like_splits
from unimask.data.tables.table import TextTable, plain, some

log = logging.getLogger(__name__)


def copies_of_graph_columns(
    table: TextTable,
    graph_of_row: np.ndarray,
    keys: list[int],
    graphs: GraphTable,
    labels: Labels,
    trains: list[np.ndarray],
    notes: list[str],
) -> list[int]:
    """Their positions. `labels` and `trains` are over the graphs. It adds a note if there are any."""
    options = graphs.options
    spared = table.find_if_there([*options.keep, *options.ignore])
    present, first_rows = np.unique(graph_of_row, return_index=True)
    first_of_graph = np.full(len(labels.y), -1)
    first_of_graph[present] = first_rows
    columns = [cells for cells in read_columns(table, table.others([*keys, *spared]), options) if not cells.is_empty]
    uniform = [cells for cells in columns if (cells.levels[0] == cells.levels[0][first_of_graph[graph_of_row]]).all()]

    found = [cells for cells in uniform if plain(cells.name) in map(plain, graphs.hidden)] + like_splits(uniform, {})
    # One row speaks for its graph. With them all, any column would predict a row's label from its neighbours.
    rows = [first_of_graph[train][first_of_graph[train] >= 0] for train in trains]
    by_row = Labels(labels.y[graph_of_row], labels.label_type, labels.classes, labels.targets)
    names = [cells.name for cells in graphs.label_columns]
    verdicts = judge_columns([cells for cells in uniform if cells not in found], by_row, names, rows)
    leaks = [cells for cells, verdict in verdicts.items() if verdict == Verdict.LEAK]
    if leaks:
        log.warning(
            f"Left out, as each alone gives away the training labels: {some([cells.name for cells in leaks])}. "
            "List a column in data.keep if it is known before the label is."
        )
    copies = list(dict.fromkeys(found + leaks))
    if copies:
        notes.append(f"left out, as a copy of the graphs' label or split: {some([cells.name for cells in copies])}")
    return [cells.position for cells in copies]
