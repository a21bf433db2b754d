"""A folder with `graphs.csv` beside `nodes.csv` and `edges.csv`, as a collection."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from unimask.data.collections.categories import GivenFeatures
from unimask.data.collections.copies import copies_of_graph_columns
from unimask.data.collections.graph_table import GraphTable, split_by
from unimask.data.collections.joined_tables import GRAPH_NAMES, JoinedTables
from unimask.data.collections.union import Union, assemble, pick_level
from unimask.data.encoder import Encoder, Level
from unimask.data.graph import Graph, Unread
from unimask.data.labels import Labels
from unimask.data.options import DataOptions
from unimask.data.ordering import edge_order
from unimask.data.splits import split
from unimask.data.tables.columns import Cells, read_columns
from unimask.data.tables.edge_columns import EdgeColumns, learn_edge_columns, replay_edge_columns
from unimask.data.tables.features import Encoded, learn_columns, replay_columns
from unimask.data.tables.files import find_table, has_table, read_table
from unimask.data.tables.inputs import database
from unimask.data.tables.label_columns import LABEL_NAMES
from unimask.data.tables.node_columns import Columns, NodeColumns, graph_columns
from unimask.data.tables.table import TextTable, some
from unimask.errors import InputError


def holds_collection(folder: Path, options: DataOptions, encoder: Encoder | None) -> bool:
    """New graphs to predict on need no `graphs.csv`."""
    if encoder:
        return encoder.is_of_collection or (has_table(folder, "graphs") and encoder.origin == "columns")
    return has_table(folder, "graphs") or options.task == "graph"


def from_folder(folder: Path, options: DataOptions, encoder: Encoder | None, seeds: Sequence[int]) -> Graph:
    if options.feature_file:
        raise InputError("data.features: a collection takes its features from nodes.csv. Name its columns instead.")
    if encoder and encoder.origin not in ("columns", "constant"):
        raise InputError(f"{folder}: the run was not trained on tables of nodes. Give it data in the form it knows.")
    with database() as db:

        def read(name: str, given: str | None) -> TextTable:
            return read_table(db, find_table(folder, name, given), name, options, lambda rows: True)

        graphs = read("graphs", None) if has_table(folder, "graphs") or not encoder else None
        joined = JoinedTables(graphs, read("nodes", options.nodes), read("edges", options.edges), options)
        if graphs:
            graphs.item = "graph"
        level = encoder.level if encoder else _level(graphs, joined.nodes, options)
        tables = CollectionTables(str(folder), graphs, joined, level, options, *joined.orders(options))
        if encoder:
            return _for_predicting(tables, encoder)
        return _with_graph_labels(tables, seeds) if level == "graph" else _with_node_labels(tables, seeds)


def _level(graphs: TextTable | None, nodes: TextTable, options: DataOptions) -> Level:
    assert graphs is not None
    names = LABEL_NAMES if options.label is None else options.label
    if isinstance(names, str):
        names = [names, *names.split(",")]
    of_nodes = bool(nodes.find_if_there(names))
    of_graphs = bool(graphs.find_if_there(names)) or not of_nodes
    if not of_graphs and options.label is None and options.task != "node":
        others = [cells.name for cells in GraphTable(graphs, [graphs.id_column], options).possible_labels()]
        if others and options.task != "graph":
            raise InputError(
                f"{nodes.place}: has labels, and so may {graphs.place}, in '{others[0]}'. "
                "Set data.task to node or graph."
            )
        of_graphs = bool(others)
    return pick_level(graphs.place, options, None, graph_labels=of_graphs, node_labels=of_nodes)


@dataclass
class CollectionTables:
    """The three tables, and the order in which their rows enter the collection."""

    place: str
    graphs: TextTable | None
    joined: JoinedTables
    level: Level
    options: DataOptions
    graph_rows: np.ndarray
    node_rows: np.ndarray

    @property
    def item_rows(self) -> np.ndarray:
        return self.graph_rows if self.level == "graph" else self.node_rows

    def collection(
        self,
        labels: Labels | Encoder,
        visible: Sequence[Cells],
        features: Encoded | None = None,
        edge_columns: EdgeColumns | None = None,
        *,
        notes: Sequence[str] = (),
        **fields: Any,
    ) -> Graph:
        """From labels, columns and features in the order of their tables. Without features, it serves to split."""
        joined = self.joined
        union = Union(self.place, joined.sizes[self.graph_rows], self.node_rows.argsort()[joined.edge_index])
        if features and edge_columns:
            union = self._with_features(union, features, edge_columns)
            notes = [*joined.nodes.notes, *joined.edges.notes, *notes, *edge_columns.features.notes, *features.notes]
        if isinstance(labels, Labels):
            labels = replace(labels, y=labels.y[self.item_rows])
        empty = np.flatnonzero(joined.sizes == 0).tolist()
        if empty:
            notes = [*notes, f"left out, as they have no nodes: graphs {some(joined.graph_ids[empty].tolist())}"]
        if self.level == "graph":
            fields["unread"] = tuple(Unread(row, joined.graph_ids[row], "it has no nodes") for row in empty)
        ids = joined.graph_ids if self.level == "graph" else joined.full_ids()
        by = split_by(self.graphs, self.options) if self.graphs else {}
        return assemble(
            union,
            self.level,
            labels,
            notes=notes,
            given_ids=ids[self.item_rows].tolist(),
            rows=torch.from_numpy(self.item_rows),
            columns=_in_order(graph_columns(visible, self.options), self.node_rows),
            item_columns=_in_order(by, self.graph_rows),
            **fields,
        )

    def training_rows(self, graph: Graph, seeds: Sequence[int]) -> list[np.ndarray]:
        """The different sets of training items that these seeds give, as rows of their table."""
        trains = (self.item_rows[split(graph, self.options, seed).train.numpy()] for seed in seeds)
        return list({train.tobytes(): train for train in trains}.values())

    def learned(self, graph: Graph, features: Encoded, edge_columns: EdgeColumns, hidden: Sequence[int]) -> Graph:
        """With all that it takes to read other tables alike."""
        joined = self.joined
        update = {
            "origin": "columns" if features.codes else "constant",
            "graph_column": joined.nodes.names[joined.graph_column],
            "id": joined.nodes.names[joined.nodes.id_column],
            "ends": tuple(joined.edges.names[end] for end in joined.ends),
            "hidden": tuple(joined.nodes.names[position] for position in sorted(hidden)),
            "columns": features.codes,
            "edge_columns": edge_columns.features.codes,
            "weight": edge_columns.weight_name,
        }
        return replace(graph, encoder=graph.encoder.model_copy(update=update))

    def _with_features(self, union: Union, features: Encoded, edge_columns: EdgeColumns) -> Union:
        edge_attr = edge_columns.features.x
        order = np.arange(len(edge_attr))
        if self.options.node_order == "id":
            order = edge_order(union.edge_index, len(self.node_rows), [edge_attr] if edge_attr.size else [])
        return replace(
            union,
            edge_index=union.edge_index[:, order],
            nodes=GivenFeatures(numbers=features.x[self.node_rows]),
            edges=GivenFeatures(numbers=edge_attr[order]),
            edge_weight=None if edge_columns.weights is None else edge_columns.weights[order],
        )


def _in_order(columns: dict[str, np.ndarray], rows: np.ndarray) -> dict[str, np.ndarray]:
    return Columns({name: values[rows] for name, values in columns.items()})


def _for_predicting(tables: CollectionTables, encoder: Encoder) -> Graph:
    nodes = tables.joined.nodes
    options = tables.options
    visible = read_columns(nodes, nodes.others([nodes.id_column, *nodes.find_if_there(encoder.hidden)]), options)
    features = replay_columns(nodes, encoder.columns, options)
    return tables.collection(encoder, visible, features, replay_edge_columns(tables.joined.edges, encoder, options))


def _with_graph_labels(tables: CollectionTables, seeds: Sequence[int]) -> Graph:
    assert tables.graphs is not None
    joined = tables.joined
    nodes = joined.nodes
    options = tables.options
    graphs = GraphTable(tables.graphs, [tables.graphs.id_column], options)
    labels = graphs.labels()
    masks = {part: mask[tables.graph_rows] for part, mask in graphs.masks(labels).items()}
    given_split: dict[str, Any] = {"masks": masks, "split_name": graphs.split_name}
    trains = tables.training_rows(tables.collection(labels, [], **given_split), seeds)

    notes = graphs.notes()
    hidden = copies_of_graph_columns(nodes, joined.graph_of_node, joined.node_keys, graphs, labels, trains, notes)
    graph_of_edge = joined.graph_of_node[joined.edge_index[0]]
    of_edges = copies_of_graph_columns(joined.edges, graph_of_edge, joined.edge_keys, graphs, labels, trains, notes)
    edge_columns = learn_edge_columns(joined.edges, [*joined.edge_keys, *of_edges], options)

    visible = read_columns(nodes, nodes.others([nodes.id_column, *hidden]), options)
    chosen = nodes.find_if_there(options.keep)
    positions = nodes.others([*joined.node_keys, *hidden])
    if options.features is not None:
        positions = chosen = list(dict.fromkeys([*nodes.find_all(options.features, "data.features"), *chosen]))
    ignored = nodes.find_if_there(options.ignore)
    columns = read_columns(nodes, [position for position in positions if position not in ignored], options)
    features = learn_columns(nodes, columns, chosen, options)
    graph = tables.collection(labels, visible, features, edge_columns, notes=notes, **given_split)
    return tables.learned(graph, features, edge_columns, hidden)


def _with_node_labels(tables: CollectionTables, seeds: Sequence[int]) -> Graph:
    columns = NodesOfGraphs(tables, seeds)
    features = columns.features()
    edge_columns = learn_edge_columns(tables.joined.edges, tables.joined.edge_keys, tables.options)
    labels = replace(columns.labels, notes=())  # which are among the columns' notes
    graph = tables.collection(labels, columns.visible, features, edge_columns, notes=columns.notes, **columns.split())
    return tables.learned(graph, features, edge_columns, columns.hidden)


class NodesOfGraphs(NodeColumns):
    """The columns of a node table with labels, where the split may come from the table of graphs."""

    def __init__(self, tables: CollectionTables, seeds: Sequence[int]) -> None:
        assert tables.graphs is not None
        self.tables = tables
        options = tables.options
        names_column = isinstance(options.split, str) and tables.joined.nodes.named([options.split]) is not None
        of_graphs = options.model_copy(update={"split": "random"}) if names_column else options
        self.graphs = GraphTable(tables.graphs, [tables.graphs.id_column], of_graphs)
        of_nodes = {
            "ignore": [*options.ignore, *GRAPH_NAMES],
            "split": "random" if self.graphs.split_name else options.split,
        }
        super().__init__(tables.joined.nodes, options.model_copy(update=of_nodes), [], seeds)

    def split(self) -> dict[str, Any]:
        """The supplied split, as keywords of `assemble`."""
        rows = self.tables.graph_rows if self.graphs.split_name else self.tables.node_rows
        masks = {part: mask[rows] for part, mask in (self.graphs.masks(None) or self.masks).items()}
        return {"masks": masks, "split_name": self.graphs.split_name or self.split_name}

    def training_rows(self, ids: list[str], seeds: Sequence[int]) -> list[np.ndarray]:
        return self.tables.training_rows(self.tables.collection(self.labels, self.visible, **self.split()), seeds)
