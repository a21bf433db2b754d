"""A table of pairs that comes alone: a graph's edges, or the pairs to score."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from duckdb import DuckDBPyConnection

from unimask.data.encoder import Encoder
from unimask.data.links.graph import TARGET_MARK, LinkGraph
from unimask.data.options import DataOptions
from unimask.data.tables.ends import AMOUNT_NAME, KIND_WORDS, SAMPLE_ROWS, EndChooser, are_two_kinds
from unimask.data.tables.files import read_table
from unimask.data.tables.frames import table_of_frame
from unimask.data.tables.headers import Headers
from unimask.data.tables.ids import ROW_NUMBER_NAME, Claim, IdColumn
from unimask.data.tables.inputs import database
from unimask.data.tables.table import TextTable, plain, words
from unimask.data.tables.values import canonical
from unimask.errors import InputError

UNKNOWN = -1
DATE = re.compile(r"\d{4}-\d\d-\d\d|\d\d?[./]\d\d?[./]\d{4}")


def edge_list(db: DuckDBPyConnection, path: Path, options: DataOptions, ids: Sequence[str] = ()) -> TextTable:
    """Any `ids` that are known help to tell a first row from a header."""
    headers = Headers(options.model_copy(update={"id": None}), None)
    nodes = _table_of_ids(db, ids, str(path))
    edges = read_table(db, path, "edges", options, lambda rows: headers.of_edges(rows, nodes))
    edges.notes += [f"{path.name}: {note}" for note in headers.edge_notes]
    return edges


def nodes_of_edges(edges: TextTable, options: DataOptions, encoder: Encoder | None) -> tuple[TextTable, DataOptions]:
    """A table of the nodes that the edges name, and the options that join the two."""
    if not edges.rows:
        raise InputError(f"{edges.place}: is empty below its header. Give it one row for each edge.")
    source, target = _ends(edges, _likely_ids(edges), options, encoder)
    settings: dict[str, Any] = {"id": "id", "source": edges.names[source], "target": edges.names[target]}
    if encoder.two_kinds if encoder else _numbers_each_kind(edges, source, target, options):
        settings["two_kinds"] = True
        edges.db.execute(f"UPDATE {edges.sql} SET c{target} = ? || c{target}", [TARGET_MARK])
    ids = pd.unique(np.concatenate([edges.text(source), edges.text(target)]))
    return _table_of_ids(edges.db, ids[ids != ""], edges.place), options.model_copy(update=settings)


def read_pairs(pairs: Any, graph: LinkGraph, options: DataOptions) -> np.ndarray:
    """[pairs, 2]: the nodes that a file, a frame or a list of pairs names by their ids."""
    options = DataOptions(encoding=options.encoding)
    with database() as db:
        if isinstance(pairs, str | Path):
            if not Path(pairs).is_file():
                raise InputError(f"--pairs: '{pairs}' is not a file. Give a table with a source and a target column.")
            table = edge_list(db, Path(pairs), options, pd.unique(graph.node_ids))
        else:
            table = table_of_frame(db, _as_frame(pairs), "the pairs")
        source, target = _ends(table, pd.unique(graph.node_ids), options, graph.encoder)
        ends = [_nodes(table, source, graph, graph.source_nodes), _nodes(table, target, graph, graph.target_nodes)]
        return np.column_stack(ends)


def _likely_ids(edges: TextTable) -> np.ndarray:
    """A sample of the first two columns that could be ends, and of any that has many cells in common with another."""
    columns = edges.others([])
    samples = [set(cells) - {""} for cells in edges.sample(columns, SAMPLE_ROWS)]
    possible = [
        cells
        for column, cells in zip(columns, samples, strict=True)
        if not AMOUNT_NAME.search(plain(edges.names[column]))
        and not ROW_NUMBER_NAME.fullmatch(plain(edges.names[column]))
        and not all(map(DATE.match, cells))
    ]
    uses = Counter(cell for cells in possible for cell in cells)
    alike = [cells for cells in possible if 10 * sum(uses[cell] > 1 for cell in cells) > len(cells)]
    return np.array(sorted(set().union(*possible[:2], *alike)), object)


def _as_frame(pairs: Any) -> pd.DataFrame:
    if isinstance(pairs, pd.DataFrame):
        return pairs
    rows = np.asarray(pairs, object)
    if rows.ndim != 2 or rows.shape[1] != 2:
        raise InputError(f"pairs: has the shape {rows.shape}. Give a file, a frame, or ids of shape (pairs, 2).")
    return pd.DataFrame(rows, columns=["source", "target"])


def _nodes(table: TextTable, column: int, graph: LinkGraph, allowed: np.ndarray) -> np.ndarray:
    """The node of each cell. One that is no id as it stands may still be an equal number, as 34.0 is 34."""
    by_id = dict(zip(graph.node_ids[allowed], allowed, strict=True))
    codes, cells = pd.factorize(table.text(column))
    if not all(cell in by_id for cell in cells):
        by_id = {canonical(name): node for name, node in by_id.items()} | by_id
    nodes = np.array([by_id.get(cell, by_id.get(canonical(cell), UNKNOWN)) for cell in cells], np.int64)[codes]
    if (nodes == UNKNOWN).any():
        kind = " of the kind that stands in this column" if graph.encoder.two_kinds else ""
        problem = f"is no node of {graph.name}{kind}. Mend it, or give a graph that has it with --data."
        raise table.mistake((nodes == UNKNOWN).argmax(), column, problem)
    return nodes


def _table_of_ids(db: DuckDBPyConnection, ids: Any, place: str) -> TextTable:
    return table_of_frame(db, pd.DataFrame({"id": ids}, dtype=object), place)


def _ends(edges: TextTable, ids: np.ndarray, options: DataOptions, encoder: Encoder | None) -> list[int]:
    known = IdColumn(_table_of_ids(edges.db, ids, edges.place), 0, Claim.CHOSEN)
    return EndChooser(edges, [known], options).choose(encoder)


def _numbers_each_kind(edges: TextTable, source: int, target: int, options: DataOptions) -> bool:
    """Whether an id in one column is another node than the same id in the other, as user 7 is not movie 7."""
    if options.two_kinds is not None:
        return options.two_kinds
    names = [edges.names[source], edges.names[target]]
    shared = set(edges.text(source)) & set(edges.text(target))
    if not shared:
        return True
    if not are_two_kinds(names, ""):
        return False
    if all(KIND_WORDS.intersection(words(name)) for name in names):
        edges.notes.append(f"'{names[0]}' and '{names[1]}' have ids of their own; else set data.two_kinds=false")
        return True
    raise InputError(
        f"{edges.place}: '{names[0]}' and '{names[1]}' look like two kinds of node, yet both hold the id "
        f"{min(shared)[:80]!r}. Set data.two_kinds to true if that is two nodes, and to false if it is one."
    )
