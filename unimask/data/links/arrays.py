"""The edges in an `.npz` or a PyG `Data`, with any held-out pairs and negatives."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from unimask.data import npz, pyg
from unimask.data.arrays import checked_edges, edge_features, from_arrays, reading_numpy
from unimask.data.encoder import Encoder
from unimask.data.keys import Keys
from unimask.data.links.build import Edges
from unimask.data.links.graph import HeldOut, LinkGraph
from unimask.data.mapped import read_member
from unimask.data.options import DataOptions
from unimask.data.splits import PARTS
from unimask.errors import InputError

TEST_EDGES = "test_edges"
PAIR_KEYS = ("val_edges", TEST_EDGES, "val_negatives", "test_negatives")
_OF_GRAPH = ("edge_index", "x", "edge_attr", "edge_weight", "edge_type")


def from_npz(path: Path, options: DataOptions, encoder: Encoder | None) -> Edges:
    with reading_numpy(path) as file:
        keys = Keys(str(path), getattr(file, "files", []), lambda key: read_member(file, key), _documented(npz.KEYS))
        return _read(keys, options, encoder)


def from_data(data: Any, options: DataOptions, encoder: Encoder | None) -> Edges:
    given = data.to_dict()
    origin = given.get("origin_")
    if origin and origin.encoder.origin == "structure":
        del given["x"]  # they were computed from all the edges
    for key in {"edge_label_index", "pos_edge_label_index"} & set(given):
        raise InputError(
            f"Data: '{key}' is not read. Give the graph before RandomLinkSplit, or its held-out pairs as val_edges and "
            "test_edges."
        )
    names = [key for key in given if key not in pyg.SETTINGS]
    keys = Keys("Data", names, lambda key: pyg.as_array(given[key]), _documented(pyg.KEYS))
    nodes = len(data.x) if data.x is not None else given.get("num_nodes", 0)
    ids = pyg.one_per_row(given.get("ids"), nodes)
    per_node = {key: pyg.one_per_row(given[key], nodes) for key in keys.unread if key != "y" and not pyg.is_hidden(key)}
    return _read(
        keys,
        options,
        encoder,
        fewest_nodes=nodes,
        lists_both_ways=True,
        given_ids=None if ids is None else [str(name) for name in ids],
        columns={key: values for key, values in per_node.items() if values is not None},
    )


def links_to_pyg(graph: LinkGraph) -> Any:
    """A `Data` for `from_data`. With a supplied split, its edges are those that train, and the rest are pairs."""
    if not graph.splits:
        return pyg.to_pyg(graph.with_links())
    (split,) = graph.splits
    data = pyg.to_pyg(graph.with_links(split.train.numpy()))
    for part in "val", "test":
        held_out = graph.given.get(part) or HeldOut(graph.pairs_of(getattr(split, part).numpy()))
        for name, pairs in held_out._asdict().items():
            if pairs is not None:
                data[f"{part}_{name}"] = torch.tensor(pairs)
    return data


def _documented(keys: dict[str, str]) -> dict[str, str]:
    return {meaning: keys[meaning] for meaning in _OF_GRAPH} | {part: f"{part}_mask" for part in PARTS}


def _read(keys: Keys, options: DataOptions, encoder: Encoder | None, fewest_nodes: int = 0, **fields: Any) -> Edges:
    place = keys.place
    if "edge_index" not in keys.found:
        raise InputError(f"{place}: has no '{keys.documented['edge_index']}'. Give the edges to train on there.")
    edge_index = npz.edges_of(keys)
    pairs = {key: _pairs(keys, key) for key in PAIR_KEYS if key in keys.unread}
    x = None if encoder and encoder.origin == "structure" else keys.get("x")
    nodes = max(fewest_nodes, *(npz.count_nodes([x], ends) for ends in (edge_index, *pairs.values())))
    for key, ends in pairs.items():
        checked_edges(ends.reshape(-1, 2).T, nodes, f"{place}, '{key}'")
    given = _held_out(pairs, place)

    by_part = {"train": checked_edges(edge_index, nodes, place)} | {part: of.edges.T for part, of in given.items()}
    parts = np.repeat([PARTS.index(part) for part in by_part], [ends.shape[1] for ends in by_part.values()])
    listed = by_part["train"].shape[1]
    values = {meaning: keys.get(meaning) for meaning in ("edge_attr", "edge_weight", "edge_type")}
    columns = npz.split_column(keys, options, len(parts), "edge")
    graph = from_arrays(
        place,
        x,
        np.hstack(list(by_part.values())),
        None,
        nodes=nodes,
        edge_attr=_padded(edge_features(place, listed, encoder, **values), len(parts) - listed, fill=0),
        edge_weight=_padded(values["edge_weight"], len(parts) - listed, fill=1),
        encoder=encoder,
        notes=[] if encoder else keys.notes(used=[*pairs, *columns, *fields.get("columns", ())]),
        **fields,
    )
    return Edges(graph, parts if given else None, columns, given)


def _pairs(keys: Keys, key: str) -> np.ndarray:
    pairs = np.asarray(keys.read(key))
    if pairs.ndim == 2 and pairs.shape[1] != 2:
        pairs = pairs.T  # as an edge_index
    dimensions = (2, 3) if key.endswith("negatives") else (2,)
    if pairs.ndim not in dimensions or pairs.shape[-1] != 2 or not pairs.size or pairs.dtype.kind not in "iu":
        each = ", or (edges, K, 2) for each edge's own" if key.endswith("negatives") else ""
        raise InputError(
            f"{keys.place}: '{key}' is {pairs.dtype} of shape {np.shape(keys.read(key))}. "
            f"Give integers of shape (pairs, 2){each}."
        )
    return pairs.astype(np.int64)


def _held_out(pairs: dict[str, np.ndarray], place: str) -> dict[str, HeldOut]:
    given = {}
    for part in "val", "test":
        edges = pairs.get(f"{part}_edges")
        negatives = pairs.get(f"{part}_negatives")
        if edges is None and negatives is not None:
            raise InputError(f"{place}: has '{part}_negatives' but no '{part}_edges'. Give both, or neither.")
        if edges is None:
            continue
        if negatives is not None and negatives.ndim == 3 and len(negatives) != len(edges):
            raise InputError(
                f"{place}: '{part}_negatives' are for {len(negatives):,} edges, and '{part}_edges' has {len(edges):,}. "
                "Give a row for each edge, or one list of shape (K, 2) for all."
            )
        given[part] = HeldOut(edges, negatives)
    if list(given) == ["val"]:
        raise InputError(f"{place}: has 'val_edges' but no '{TEST_EDGES}'. Give both, or put them among the edges.")
    return given


def _padded(values: np.ndarray | None, rows: int, fill: float) -> np.ndarray | None:
    """With rows for the held-out pairs, which come without values."""
    if values is None or not rows:
        return values
    return np.concatenate([values, np.full((rows, *values.shape[1:]), fill, values.dtype)])
