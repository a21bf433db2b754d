"""A node table and an edge table to a graph."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from unimask.data.arrays import from_arrays
from unimask.data.encoder import Encoder
from unimask.data.graph import Graph
from unimask.data.options import DataOptions
from unimask.data.tables.columns import read_columns
from unimask.data.tables.edge_columns import EdgeColumns, learn_edge_columns, replay_edge_columns
from unimask.data.tables.feature_files import FileFeatures, read_feature_file
from unimask.data.tables.features import Encoded, replay_columns
from unimask.data.tables.label_columns import LABEL_NAMES
from unimask.data.tables.links import Links, link
from unimask.data.tables.node_columns import NodeColumns, graph_columns
from unimask.data.tables.table import TextTable
from unimask.errors import InputError, suggest


def build(
    nodes: TextTable,
    edges: TextTable,
    options: DataOptions,
    encoder: Encoder | None,
    seeds: Sequence[int],
    node_columns: type[NodeColumns] = NodeColumns,
) -> Graph:
    """A graph to train on with these seeds, or with the `encoder` of a trained run, one to predict on."""
    if not nodes.rows:
        raise InputError(f"{nodes.place}: is empty below its header. Give it one row for each node.")
    links = link(nodes, edges, options, encoder)
    links.notes[:0] = [*nodes.notes, *edges.notes]
    if encoder:
        return _for_predicting(nodes, edges, links, options, encoder)
    _check_names(nodes, edges, options)
    return _for_training(node_columns(nodes, options, links.ids, seeds), edges, links, options)


def _for_training(columns: NodeColumns, edges: TextTable, links: Links, options: DataOptions) -> Graph:
    nodes = columns.nodes
    features = columns.features()
    features.notes[:0] = columns.notes
    file = _feature_file(nodes, links, options, None)
    edge_columns = learn_edge_columns(edges, links.ends, options)
    graph = _assemble(
        nodes.place,
        links,
        features,
        file,
        edge_columns,
        y=columns.labels.y,
        label_type=columns.labels.label_type,
        classes=columns.labels.classes,
        targets=columns.labels.targets,
        masks=columns.masks,
        split_name=columns.split_name,
        columns=graph_columns(columns.visible, options),
    )
    learned = {
        "id": nodes.names[nodes.id_column],
        "ends": tuple(edges.names[end] for end in links.ends),
        "hidden": tuple(nodes.names[position] for position in sorted(columns.hidden)),
        "columns": features.codes,
        "edge_columns": edge_columns.features.codes,
        "weight": edge_columns.weight_name,
    }
    if file and file.tokens:
        learned |= {"origin": "tokens", "tokens": file.tokens}
    elif features.codes and not (file and file.x.size):
        learned["origin"] = "columns"
    return replace(graph, encoder=graph.encoder.model_copy(update=learned))


def _for_predicting(nodes: TextTable, edges: TextTable, links: Links, options: DataOptions, encoder: Encoder) -> Graph:
    file = None
    if encoder.origin in ("array", "tokens"):
        file = _feature_file(nodes, links, options, encoder)
        if file is None:
            raise InputError(
                f"{nodes.place}: the run was not trained on a table's columns. Name an .npy or JSON in data.features."
            )
    hidden = nodes.find_if_there(encoder.hidden or LABEL_NAMES)
    visible = read_columns(nodes, nodes.others([nodes.id_column, *hidden]), options)
    return _assemble(
        nodes.place,
        links,
        replay_columns(nodes, encoder.columns, options),
        file,
        replay_edge_columns(edges, encoder, options),
        y=None,
        encoder=encoder,
        columns=graph_columns(visible, options),
    )


def _check_names(nodes: TextTable, edges: TextTable, options: DataOptions) -> None:
    keys = {"data.types": list(options.types), "data.keep": options.keep, "data.ignore": options.ignore}
    for key, names in keys.items():
        for name in names:
            if not nodes.find_if_there([name]) and not edges.find_if_there([name]):
                raise InputError(f"{key}: no table has a column '{name}'. {suggest(name, nodes.names + edges.names)}")


def _feature_file(nodes: TextTable, links: Links, options: DataOptions, encoder: Encoder | None) -> FileFeatures | None:
    if not options.feature_file:
        return None
    return read_feature_file(Path(options.feature_file), links.ids, nodes.listed_rows, options, encoder)


def _assemble(
    place: str, links: Links, features: Encoded, file: FileFeatures | None, edge_columns: EdgeColumns, **fields: Any
) -> Graph:
    x = features.x
    notes = [*links.notes, *edge_columns.features.notes, *features.notes]
    if file:
        x = np.hstack([x, file.x]) if x.size else file.x  # alone, a large file stays mapped
        notes.append(file.note)
    edge_attr = edge_columns.features.x
    return from_arrays(
        place,
        x,
        links.edge_index,
        nodes=len(links.ids),
        edge_attr=edge_attr if edge_attr.shape[1] else None,
        edge_weight=edge_columns.weights,
        given_ids=links.ids,
        notes=notes,
        **fields,
    )
