"""A node table and an edge table to a graph."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from unimask.data.arrays import from_arrays
from unimask.data.encoder import Encoder
from unimask.data.graph import Graph, has_label
from unimask.data.labels import Labels
from unimask.data.options import DataOptions
from unimask.data.table_options import Column
from unimask.data.tables import roles
from unimask.data.tables.columns import Cells, read_columns
from unimask.data.tables.features import learn_columns, read_feature_file, replay_columns
from unimask.data.tables.label_columns import label_columns
from unimask.data.tables.labels import read_labels
from unimask.data.tables.table import Table, plain
from unimask.errors import InputError, suggest


class Columns(dict[str, np.ndarray]):
    """Columns by their own names, found whatever the capitals and spacing."""

    def __missing__(self, name: str) -> np.ndarray:
        return {plain(key): values for key, values in self.items()}[plain(name)]

    def __contains__(self, name: object) -> bool:
        return plain(name) in map(plain, self)


@dataclass
class Answers:
    """What a model must not see as input: the labels, the split, and the columns that hold them."""

    labels: Labels | None = None
    masks: dict[str, np.ndarray] = field(default_factory=dict)
    split_name: str = ""
    hidden: set[int | None] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)


def build(nodes: Table, edges: Table, options: DataOptions, encoder: Encoder | None) -> Graph:
    if not nodes.rows:
        raise InputError(f"{nodes.place}: is empty below its header. Give it one row for each node.")
    ends = roles.end_columns(edges, options)
    id_column, ids, edge_index = roles.link(nodes, edges, ends, options, encoder.id if encoder else None)
    nodes.id_column = id_column
    roles.refuse_totals(nodes, id_column, ids, edge_index)
    columns = read_columns(nodes, nodes.others([id_column]), options)
    if encoder:
        answers = Answers(hidden={nodes.named([name]) for name in encoder.hidden or roles.LABEL_NAMES})
    else:
        _check_types(nodes, edges, options)
        answers = _read_answers(nodes, columns, id_column, options)
    columns = [cells for cells in columns if cells.position not in answers.hidden]
    x, learned, node_notes = _node_features(nodes, columns, ids, options, encoder)
    if encoder:
        edge_attr, edge_notes = replay_columns(edges, encoder.edge_columns, options), list[str]()
    else:
        others = read_columns(edges, edges.others(ends), options)
        edge_attr, learned["edge_columns"], edge_notes = learn_columns(
            edges, others, options.edge_features, "edge features", options
        )
    source, target = (edges.names[end] for end in ends)
    graph = from_arrays(
        nodes.place,
        x,
        edge_index,
        answers.labels.y if answers.labels else None,
        nodes=nodes.rows,
        label_type=answers.labels.label_type if answers.labels else None,
        classes=answers.labels.classes if answers.labels else (),
        targets=answers.labels.targets if answers.labels else (),
        edge_attr=edge_attr if edge_attr.shape[1] else None,
        masks=answers.masks,
        split_name=answers.split_name,
        encoder=encoder,
        given_ids=ids,
        columns=Columns({cells.name: cells.groups for cells in columns if not cells.is_empty}),
        notes=[
            *nodes.notes,
            *edges.notes,
            f"nodes: {nodes.rows:,}, with ids in '{nodes.names[id_column]}'",
            f"edges: {edges.rows:,} rows, from '{source}' to '{target}'",
            *edge_notes,
            *answers.notes,
            *node_notes,
        ],
    )
    if encoder:
        return graph
    hidden = tuple(name for position, name in enumerate(nodes.names) if position in answers.hidden)
    learned |= {"id": nodes.names[id_column], "hidden": hidden}
    return replace(graph, encoder=graph.encoder.model_copy(update=learned))


def _check_types(nodes: Table, edges: Table, options: DataOptions) -> None:
    for name in options.types:
        if nodes.named([name]) is None and edges.named([name]) is None:
            raise InputError(f"data.types: no table has a column '{name}'. {suggest(name, nodes.names + edges.names)}")


def _listed(options: DataOptions) -> list[Column] | None:
    """The columns that `data.features` lists."""
    if isinstance(options.features, str):
        return None if options.feature_file else list(options.features.split(","))
    return options.features


def _read_answers(nodes: Table, columns: list[Cells], id_column: int, options: DataOptions) -> Answers:
    positions = label_columns(nodes, columns, options)
    labels = read_labels(read_columns(nodes, positions, options), options)
    y, classes, label = labels.y, labels.classes, positions[0]
    answers = Answers(labels, hidden=set(positions), notes=list(labels.notes))
    columns = [cells for cells in columns if cells.position not in positions]

    if split := _split_column(nodes, columns, options):
        answers.masks, answers.split_name = roles.read_split(split, has_label(y)), f"column '{split.name}'"
        answers.hidden.add(split.position)
        answers.notes.append(f"split: from '{split.name}'")
    listed = {nodes.find(name, "data.features") for name in _listed(options) or ()}
    if leaks := [nodes.names[position] for position in listed if position in answers.hidden]:
        raise InputError(f"data.features: '{leaks[0]}' holds the label or the split, which would leak. Take it out.")

    for cells in columns:
        if cells.position in answers.hidden or cells.position in listed:
            continue
        if roles.SPLIT_NAME.fullmatch(plain(cells.name)) or roles.is_split(cells):
            answers.hidden.add(cells.position)
            answers.notes.append(f"left out, as it looks like a split: {cells.name}")
        elif y.ndim == 1 and roles.mirrors(cells, y):
            if roles.is_label_copy(cells, y, classes, nodes.names[label]):
                answers.hidden.add(cells.position)
                answers.notes.append(f"left out, as a copy of the label: {cells.name}")
            else:
                answers.notes.append(f"'{cells.name}' alone gives every label: is it known before the label is?")
    return answers


def _split_column(nodes: Table, columns: list[Cells], options: DataOptions) -> Cells | None:
    if options.split in (None, "public"):
        found = sorted(filter(roles.is_split, columns), key=lambda cells: plain(cells.name) != "split")
        return found[0] if found else None
    if isinstance(options.split, str) and options.split != "random":
        return read_columns(nodes, [nodes.find(options.split, "data.split")], options)[0]
    return None


def _node_features(
    nodes: Table, columns: list[Cells], ids: list[str], options: DataOptions, encoder: Encoder | None
) -> tuple[np.ndarray | None, dict[str, Any], list[str]]:
    """The features if there are any, what the encoder must keep of them, and notes."""
    if encoder and encoder.origin in ("columns", "structure"):
        return replay_columns(nodes, encoder.columns, options), {}, []
    if options.feature_file:
        x, tokens, notes = read_feature_file(Path(options.feature_file), ids, options, encoder)
        return x, {"origin": "tokens", "tokens": tokens} if tokens else {}, notes
    if encoder:
        raise InputError(
            f"{nodes.place}: the run was not trained on a table's columns. Name an .npy or JSON in data.features."
        )
    x, codes, notes = learn_columns(nodes, columns, _listed(options), "features", options)
    return x, {"origin": "columns", "columns": codes} if codes else {}, notes
