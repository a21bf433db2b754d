"""A collection in an `.npz`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from unimask.data.arrays import edge_features, reading_numpy
from unimask.data.collections.categories import GivenFeatures
from unimask.data.collections.union import Union, assemble, grouped, pick_level
from unimask.data.encoder import Encoder
from unimask.data.graph import Graph
from unimask.data.keys import Keys
from unimask.data.labels import read_labels
from unimask.data.mapped import read_member
from unimask.data.npz import KEYS, count_nodes, edges_of, names_in, split_column
from unimask.data.options import DataOptions
from unimask.data.ordering import moves_nothing
from unimask.errors import InputError

OWN_KEYS = ("graph_of_node", "graph_labels", "node_categories", "edge_categories")


def holds_collection(path: Path) -> bool:
    with reading_numpy(path) as file:
        return any(key in OWN_KEYS for key in getattr(file, "files", []))


def from_npz(path: Path, options: DataOptions, encoder: Encoder | None) -> Graph:
    with reading_numpy(path) as file:
        documented = KEYS | {key: key for key in OWN_KEYS}
        keys = Keys(str(path), getattr(file, "files", []), lambda key: read_member(file, key), documented)
        return _read(keys, options, encoder)


def _read(keys: Keys, options: DataOptions, encoder: Encoder | None) -> Graph:
    place = keys.place
    if "edge_index" not in keys.found:
        raise InputError(f"{place}: has no 'edges'. Give an array of shape (edges, 2), which may be empty.")
    if encoder and encoder.origin == "molecules":
        raise InputError(f"{place}: the run was trained on SMILES. Give a table with a column of them.")
    edge_index = edges_of(keys)
    nodes = GivenFeatures(keys.get("node_categories"), keys.get("x"))
    graph_of_node = _graph_of_node(keys, nodes, edge_index)
    weights = keys.get("edge_weight")
    given = {"edge_attr": keys.get("edge_attr"), "edge_weight": weights, "edge_type": keys.get("edge_type")}
    edge_categories = keys.get("edge_categories")
    numbers = edge_features(place, edge_index.size // 2, numbers_only(encoder), **given)
    numbered, sizes = np.unique(graph_of_node, return_counts=True)
    union = Union(place, sizes, edge_index, nodes, GivenFeatures(edge_categories, numbers), weights)
    union, order = grouped(union, graph_of_node)
    ids = None if moves_nothing(numbered) else numbered.astype(str).tolist()

    graph_key = _key_of_graph_labels(keys, union)
    has_node_labels = "y" in keys.found and graph_key != "y"
    level = pick_level(place, options, encoder, graph_labels=graph_key is not None, node_labels=has_node_labels)
    fields: dict[str, Any] = {"given_ids": ids}
    if level == "node":
        fields = {} if order is None else {"given_ids": order.astype(str).tolist(), "rows": torch.from_numpy(order)}
    item_columns = split_column(keys, options, len(sizes), item="graph")
    if encoder:
        return assemble(union, level, encoder, item_columns=item_columns, **fields)

    labels = read_labels(
        keys.get(graph_key or "graph_labels") if level == "graph" else keys.get("y"),
        union.count(level),
        place,
        label_type=options.label_type,
        classes=names_in(keys.get("classes")),
        targets=names_in(keys.get("targets")),
        keep_numbering=options.empty_classes,
        item=level,
    )
    over_nodes = level == "node" and _masks_are_over_nodes(keys, union)
    masks = keys.masks(union.count("node" if over_nodes else "graph"))
    keys.refuse_near_misses(split_matters=options.wants_supplied_split, has_split=bool(masks))
    if level == "node" and order is not None:
        labels = replace(labels, y=labels.y[order])
        masks = {part: mask[..., order] if over_nodes else mask for part, mask in masks.items()}
    notes = keys.notes(used=item_columns)
    return assemble(union, level, labels, masks=masks, notes=notes, item_columns=item_columns, **fields)


def numbers_only(encoder: Encoder | None) -> Encoder | None:
    """The encoder as it would be without the edges' categories."""
    if encoder is None or not encoder.edge_values:
        return encoder
    return encoder.model_copy(update={"edge_features": encoder.edge_values.count(None)})


def _graph_of_node(keys: Keys, nodes: GivenFeatures, edge_index: np.ndarray) -> np.ndarray:
    graphs = keys.get("graph_of_node")
    if graphs is None:
        if "graph_labels" in keys.found and len(np.atleast_1d(keys.get("graph_labels"))) > 1:
            raise InputError(f"{keys.place}: has 'graph_labels'. Give the graph of each node in 'graph_of_node' too.")
        return np.zeros(count_nodes([nodes.categories, nodes.numbers, keys.get("y")], edge_index), np.int64)
    if graphs.dtype.kind not in "iu" or graphs.shape[1:] not in {(), (1,)} or not graphs.ndim:
        raise InputError(
            f"{keys.place}: 'graph_of_node' is {graphs.dtype} of shape {graphs.shape}. Give one integer for each node."
        )
    return graphs.ravel()


def _key_of_graph_labels(keys: Keys, union: Union) -> str | None:
    """A key such as `y` or `labels` does not say whose labels it holds, so its length does."""
    if "graph_labels" in keys.found:
        return "graph_labels"
    says_nodes = "node" in keys.found.get("y", "node").lower()
    return "y" if not says_nodes and np.shape(keys.get("y"))[:1] == union.sizes.shape else None


def _masks_are_over_nodes(keys: Keys, union: Union) -> bool:
    if len(union.sizes) == 1:
        return True
    return any(union.count("node") in np.shape(keys.get(part)) for part in ("train", "val", "test"))
