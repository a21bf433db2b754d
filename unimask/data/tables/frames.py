"""pandas frames and networkx graphs, to a node table and an edge table."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from duckdb import DuckDBPyConnection

from unimask.data.tables.table import TextTable
from unimask.errors import InputError


def tables_of_frames(db: DuckDBPyConnection, frames: Any) -> tuple[TextTable, TextTable]:
    pair = (frames.get("nodes"), frames.get("edges")) if isinstance(frames, Mapping) else frames
    if not (isinstance(pair, tuple | list) and len(pair) == 2 and all(isinstance(f, pd.DataFrame) for f in pair)):
        raise InputError(
            f"data: this {type(frames).__name__} is not a graph. Give a name, a path, a PyG Data, a networkx graph, "
            "pandas frames as (nodes, edges), a list of Data, or a frame with a column of SMILES."
        )
    nodes, edges = (frame.reset_index(allow_duplicates=True) if any(frame.index.names) else frame for frame in pair)
    # An index without a name comes last, as a column without one: it holds the ids if no other column does.
    index = None if any(pair[0].index.names) else nodes.index.to_flat_index().to_series()
    return table_of_frame(db, nodes, "the node frame", index), table_of_frame(db, edges, "the edge frame")


def tables_of_networkx(db: DuckDBPyConnection, graph: Any, place: str) -> tuple[TextTable, TextTable]:
    """The ids are in the column `id`, and the edges' ends in `source` and `target`."""
    links = list(graph.edges(data=True))
    if not graph.is_directed():
        links += [(target, source, data) for source, target, data in links if source != target]
    nodes = pd.DataFrame([data for _, data in graph.nodes(data=True)], index=range(len(graph)))
    nodes.insert(0, "id", np.array([str(node) for node in graph], object), allow_duplicates=True)
    edges = pd.DataFrame([data for *_, data in links], index=range(len(links)))
    for end, name in enumerate(("source", "target")):
        edges.insert(end, name, np.array([str(link[end]) for link in links], object), allow_duplicates=True)
    return table_of_frame(db, nodes, f"{place}'s nodes"), table_of_frame(db, edges, f"{place}'s edges")


def table_of_frame(
    db: DuckDBPyConnection, frame: pd.DataFrame, place: str, index: pd.Series | None = None
) -> TextTable:
    columns = [(str(name), values) for name, values in frame.items()]
    if index is not None:
        columns.append(("", index))
    if not columns:
        raise InputError(f"{place}: has no columns. Give it a source and a target column, even if they are empty.")
    db.register("frame", pd.DataFrame({f"c{n}": _cells(values) for n, (_, values) in enumerate(columns)}))
    names = [name for name, _ in columns]
    return TextTable(db, "frame", [], names, place, locate=lambda row: f"row {frame.index[row]}")


def _cells(values: pd.Series) -> pd.Series:
    """A column in a type whose text is what a user would write."""
    values = values.reset_index(drop=True)
    if values.dtype.kind == "f":
        known = values.dropna()
        # One missing value turns pandas' integers into floats, but 7.0 is still the id or the class 7.
        return values.astype("Int64") if ((known % 1 == 0) & (known.abs() < 2**53)).all() else values
    if values.dtype.kind in "iu":
        return values
    return values.astype(object).map(_text, na_action="ignore").astype(object).where(values.notna(), None)


def _text(value: Any) -> str:
    return str(value.tolist() if hasattr(value, "tolist") else value)
