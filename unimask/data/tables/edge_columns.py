"""The edge table's other columns: edge features, and the one that is each edge's weight."""

from dataclasses import dataclass

import numpy as np

from unimask.data.encoder import Encoder
from unimask.data.options import DataOptions
from unimask.data.tables.coding import read_amounts
from unimask.data.tables.columns import Cells, infer_kind, read_columns
from unimask.data.tables.features import Encoded, learn_columns, replay_columns
from unimask.data.tables.table import TextTable, plain

WEIGHT_NAMES = ("weight", "weights", "edge_weight", "edgeweight")


@dataclass
class EdgeColumns:
    """What the edge table holds beside the ends, with a row for each of its own."""

    features: Encoded
    weight_name: str | None = None
    weights: np.ndarray | None = None


def learn_edge_columns(edges: TextTable, ends: list[int], options: DataOptions) -> EdgeColumns:
    if options.edge_features is None:
        ignored = edges.find_if_there(options.ignore)
        positions = edges.others([*ends, *ignored])
        chosen = edges.find_if_there(options.keep)
    else:
        positions = chosen = edges.find_all(options.edge_features, "data.edge_features")
    named = None if options.weight is None or options.weight is False else edges.find(options.weight, "data.weight")
    if named is not None and named not in positions:
        positions = [*positions, named]
    columns = read_columns(edges, positions, options)

    notes = []
    weight = next((cells for cells in columns if cells.position == named), None)
    if options.weight is None and (weight := _by_name(columns)) and (weight.numbers.data < 0).any():
        notes.append(f"'{weight.name}' has negative values, so it is no weight but an edge column like the others")
        weight = None
    if weight is None or not edges.rows:
        found = EdgeColumns(learn_columns(edges, columns, chosen, options, of_edges=True))
    else:
        features = learn_columns(edges, columns, [*chosen, weight.position], options, of_edges=True)
        found = EdgeColumns(features, weight.name, _weights(weight, notes))
    found.features.notes += notes
    return found


def replay_edge_columns(edges: TextTable, encoder: Encoder, options: DataOptions) -> EdgeColumns:
    features = replay_columns(edges, encoder.edge_columns, options)
    if encoder.weight is None:
        return EdgeColumns(features)
    (cells,) = read_columns(edges, [edges.find(encoder.weight, "the weights that the run was trained on")], options)
    return EdgeColumns(features, encoder.weight, _weights(cells, features.notes))


def _by_name(columns: list[Cells]) -> Cells | None:
    named = [cells for name in WEIGHT_NAMES for cells in columns if plain(cells.name.split(":")[0]) == name]
    return next((cells for cells in named if infer_kind(cells) == "number"), None)


def _weights(cells: Cells, notes: list[str]) -> np.ndarray:
    weights = read_amounts(cells, "number", 1)[:, 0]
    if (weights < 0).any():
        problem = "is negative, which a weight cannot be. Mend it, or train with data.weight set to false."
        raise cells.table.mistake((weights < 0).argmax(), cells.position, problem)
    if missing := np.count_nonzero(np.isnan(weights)):
        notes.append(f"'{cells.name}' is empty for {missing:,} edges, whose weight is taken as 1")
    return np.nan_to_num(weights, nan=1)
