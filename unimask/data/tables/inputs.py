"""The ways in: files, pandas frames and networkx graphs. `seeds` are those of the runs that will train on the graph."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import duckdb

from unimask.data.encoder import Encoder
from unimask.data.graph import Graph
from unimask.data.options import DataOptions
from unimask.data.tables.build import build
from unimask.data.tables.files import find_table, inside, read_table, whole_graph_file
from unimask.data.tables.frames import tables_of_frames, tables_of_networkx
from unimask.data.tables.graph_files import GRAPH_FORMATS, read_graph_file
from unimask.data.tables.headers import Headers
from unimask.data.tables.table import TextTable
from unimask.data.tables.text import format_of


def database() -> duckdb.DuckDBPyConnection:
    # Left alone, duckdb downloads extensions, spills into the working folder and draws on stdout.
    db = duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": ""})
    return db.execute("SET enable_progress_bar = false")


def from_files(source: Path | None, options: DataOptions, encoder: Encoder | None, seeds: Sequence[int]) -> Graph:
    """The graph in a folder or a file, or else in the tables that `options` names."""
    with database() as db:
        return build(*read_files(db, source, options, encoder), encoder, seeds)


def from_frames(frames: Any, options: DataOptions, encoder: Encoder | None, seeds: Sequence[int]) -> Graph:
    with database() as db:
        return build(*tables_of_frames(db, frames), options, encoder, seeds)


def from_networkx(graph: Any, options: DataOptions, encoder: Encoder | None, seeds: Sequence[int]) -> Graph:
    with database() as db:
        return build(*read_networkx(db, graph, options), encoder, seeds)


def read_files(
    db: duckdb.DuckDBPyConnection, source: Path | None, options: DataOptions, encoder: Encoder | None
) -> tuple[TextTable, TextTable, DataOptions]:
    """The node table, the edge table, and the options that suit them."""
    folder = source if source is None or source.is_dir() else source.parent
    if options.feature_file and (features := inside(folder, options.feature_file)):
        options = options.model_copy(update={"features": str(features)})
    whole = whole_graph_file(source, options)
    if whole and format_of(whole) in GRAPH_FORMATS:
        return read_networkx(db, read_graph_file(whole, options.encoding), options, place=str(whole))

    nodes_path = whole or find_table(folder, "nodes", options.nodes)
    edges_path = whole or find_table(folder, "edges", options.edges)
    holds_both = nodes_path == edges_path
    headers = Headers(options, encoder)
    nodes = read_table(db, nodes_path, "nodes", options, headers.of_nodes, holds_both=holds_both)
    edges = read_table(
        db, edges_path, "edges", options, lambda rows: headers.of_edges(rows, nodes), holds_both=holds_both
    )
    edges.notes += [f"{edges_path.name}: {note}" for note in headers.edge_notes]
    return nodes, edges, options


def read_networkx(
    db: duckdb.DuckDBPyConnection, graph: Any, options: DataOptions, place: str = "the graph"
) -> tuple[TextTable, TextTable, DataOptions]:
    roles = {"id": "id", "source": "source", "target": "target"}
    options = options.model_copy(update={key: name for key, name in roles.items() if getattr(options, key) is None})
    return *tables_of_networkx(db, graph, place), options
