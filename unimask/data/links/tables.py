"""The edges in a table, with or without a table of nodes."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from duckdb import DuckDBPyConnection

from unimask.data.collections.sources import is_instance
from unimask.data.encoder import Encoder
from unimask.data.labels import no_labels
from unimask.data.links.build import NO_PART, Edges
from unimask.data.links.edge_lists import edge_list, nodes_of_edges
from unimask.data.options import DataOptions
from unimask.data.split_forms import SplitForm
from unimask.data.splits import PARTS
from unimask.data.tables.build import build
from unimask.data.tables.columns import read_columns
from unimask.data.tables.edge_columns import WEIGHT_NAMES
from unimask.data.tables.files import WHOLE_GRAPH_FORMATS, find_table, has_table
from unimask.data.tables.frames import table_of_frame, tables_of_frames
from unimask.data.tables.inputs import database, read_files, read_networkx
from unimask.data.tables.node_columns import NodeColumns, graph_columns
from unimask.data.tables.split_column import read_split, split_column
from unimask.data.tables.table import TextTable, some
from unimask.data.tables.text import format_of
from unimask.errors import InputError

LABEL_NAMES = ("label", "y", "edge_label", "is_edge", "exists")


class FeatureColumns(NodeColumns):
    """The columns of nodes that have no label and no split: each may be a feature."""

    def __init__(self, nodes: TextTable, options: DataOptions, ids: list[str], seeds: Sequence[int]) -> None:
        self.nodes = nodes
        self.options = options
        self.visible = read_columns(nodes, nodes.others([nodes.id_column]), options)
        self.hidden = []
        self.labels = no_labels(Encoder(), nodes.rows)
        self.notes = []
        self.masks = {}
        self.split_name = ""
        self._listed = self._listed_features()
        self._kept = [*(self._listed or ()), *nodes.find_if_there(options.keep)]


def from_tables(source: Any, options: DataOptions, encoder: Encoder | None) -> Edges:
    """`source` is a folder, a file, a frame of edges, a pair of frames, networkx, or None for what `options` names."""
    with database() as db:
        nodes, edges, options = _tables(db, source, options)
        if nodes is None:
            nodes, options = nodes_of_edges(edges, options, encoder)
        # Other columns would be scaled by statistics of all the edges, the held-out ones among them.
        weights = [edges.names[position] for position in edges.find_if_there(WEIGHT_NAMES)]
        of_graph = options.model_copy(update={"split": None, "edge_features": _allowed(weights, options)})
        graph = build(nodes, edges, of_graph, encoder, seeds=(), node_columns=FeatureColumns)
        learned = graph.encoder.model_copy(update={"edge_features": 0, "edge_columns": ()})

        edges.item = "edge"
        taken = edges.find_if_there([*learned.ends, *options.ignore, *filter(None, [learned.weight])])
        others = read_columns(edges, edges.others(taken), options)
        for cells in others:
            _refuse_listed_negatives(edges, cells.position, cells.numbers)
        parts = None
        used = []
        if cells_of_split := split_column(edges, others, options):
            parts = np.full(edges.rows, NO_PART)
            for part, mask in read_split(cells_of_split, np.ones(edges.rows, bool)).items():
                parts[mask] = PARTS.index(part)
            used.append(cells_of_split.position)
        columns = {}
        if isinstance(options.split, SplitForm) and (name := options.split.column):
            used.append(edges.find(name, "data.split"))
            columns[name] = graph_columns(read_columns(edges, used[-1:], options), options).get(edges.names[used[-1]])
        notes = [note for note in graph.notes if not note.startswith("edge columns found")]
        if unread := [cells.name for cells in others if cells.position not in used]:
            notes.append(f"edge columns not read: {some(unread)}")
        graph = replace(graph, edge_attr=None, encoder=learned, notes=tuple(notes))
        return Edges(graph, parts, {name: values for name, values in columns.items() if values is not None})


def _tables(
    db: DuckDBPyConnection, source: Any, options: DataOptions
) -> tuple[TextTable | None, TextTable, DataOptions]:
    if isinstance(source, dict) and list(source) == ["edges"]:
        source = source["edges"]
    if isinstance(source, list | tuple) and len(source) == 1:
        (source,) = source
    if isinstance(source, pd.DataFrame):
        return None, table_of_frame(db, source, "the edge frame"), options
    if path := _lone_edge_list(source, options):
        return None, edge_list(db, path, options), options
    if source is None or isinstance(source, Path):
        return read_files(db, source, options, None)
    if is_instance(source, "networkx", "Graph"):
        return read_networkx(db, source, options)
    return *tables_of_frames(db, source), options


def _lone_edge_list(source: Any, options: DataOptions) -> Path | None:
    if options.nodes:
        return None
    if source is None:
        return find_table(None, "edges", options.edges)
    if not isinstance(source, Path):
        return None
    if not source.is_dir():
        return None if format_of(source) in WHOLE_GRAPH_FORMATS else source
    has_edges = options.edges or has_table(source, "edges")
    return find_table(source, "edges", options.edges) if has_edges and not has_table(source, "nodes") else None


def _allowed(weights: list[str], options: DataOptions) -> list[str]:
    if options.edge_features:
        raise InputError("data.edge_features: of an edge table, the link task reads only the weight. Leave this out.")
    return [name for name in weights if name not in options.ignore]


def _refuse_listed_negatives(edges: TextTable, column: int, numbers: np.ma.MaskedArray) -> None:
    if column in edges.find_if_there(LABEL_NAMES) and set(np.unique(numbers.compressed())) == {0, 1}:
        problem = (
            "may mean that this pair is not linked, but each row is taken as an edge. Delete such rows, as negatives "
            "are drawn. If they are edges too, list the column in data.ignore."
        )
        raise edges.mistake((numbers.filled(1) == 0).argmax(), column, problem)
