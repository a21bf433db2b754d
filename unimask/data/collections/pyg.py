"""A collection in PyG's objects: a list of `Data`, a data set, a dict of these by part, or a `Batch`."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from unimask.data.arrays import edge_features
from unimask.data.collections.categories import GivenFeatures
from unimask.data.collections.data_lists import DataList
from unimask.data.collections.npz import numbers_only
from unimask.data.collections.scaffolds import SMILES
from unimask.data.collections.union import Union, assemble, pick_level
from unimask.data.encoder import Encoder
from unimask.data.graph import Graph
from unimask.data.keys import PART_OF, Keys
from unimask.data.labels import read_labels
from unimask.data.options import DataOptions
from unimask.data.pyg import KEYS, SETTINGS, as_array, is_hidden, label_settings, one_per_row
from unimask.data.splits import PARTS
from unimask.errors import InputError
from unimask.nn.arguments import graph_sizes

NODE_KEYS = ("x", "node_categories")
EDGE_KEYS = ("edge_attr", "edge_categories", "edge_weight", "edge_type")
DOCUMENTED = KEYS | {"node_categories": "node_categories", "edge_categories": "edge_categories"}


def from_batch(data: Any, options: DataOptions, encoder: Encoder | None) -> Graph:
    """The graphs in a `Data` with `batch` and `ptr`."""
    given = data.to_dict()
    sizes = graph_sizes(given.pop("batch"), data.num_nodes)
    if len(sizes) < len(given.pop("ptr")) - 1:
        raise InputError("Batch: one of its graphs has no nodes. Give it one, or leave it out.")
    return _from_joined("Batch", given, sizes, options, encoder)


def from_parts(parts: Mapping[str, Any], options: DataOptions, encoder: Encoder | None) -> Graph:
    """The graphs in a dict of `train`, `val` and `test`, in the dict's order."""
    names = [PART_OF.get(str(key).lower()) for key in parts]
    if None in names or len(set(names)) < len(names):
        raise InputError(f"data: this dict has the keys {', '.join(map(str, parts))}. Give train, val and test.")
    lists = [[graphs] if hasattr(graphs, "to_dict") else list(graphs) for graphs in parts.values()]
    part_of_graph = np.repeat(np.array(names), [len(graphs) for graphs in lists])
    masks = {part: part_of_graph == part for part in PARTS if part in part_of_graph}
    return from_list(chain.from_iterable(lists), options, encoder, masks)


def from_list(
    graphs: Any, options: DataOptions, encoder: Encoder | None, masks: dict[str, np.ndarray] | None = None
) -> Graph:
    """The graphs in a list of `Data`, or in a data set."""
    listed = DataList(graphs, "data")
    found = Keys(listed.place, listed.keys, lambda key: None, DOCUMENTED).found
    edge_index, edge_counts = listed.edge_index(found.get("edge_index"))
    given: dict[str, Any] = {found.get("edge_index", "edge_index"): edge_index}
    for meanings, counts in (NODE_KEYS, listed.sizes), (EDGE_KEYS, edge_counts):
        given |= {found[meaning]: listed.rows(found[meaning], counts) for meaning in meanings if meaning in found}
    if "y" in found:
        given[found["y"]] = None if encoder else _joined_labels(listed, found["y"], options)
    for key in listed.keys:
        if key not in given and key not in SETTINGS:
            values = listed.per_node(key)
            values = listed.per_graph(key) if values is None else values
            given[key] = () if values is None else values  # which is reported as not read
    given = {key: values for key, values in given.items() if values is not None}
    return _from_joined(listed.place, given, listed.sizes, options, encoder, masks)


def _joined_labels(listed: DataList, key: str, options: DataOptions) -> np.ndarray:
    """Where all graphs have n nodes and n labels, those are the nodes', unless `data.task` says otherwise."""
    of_graphs, of_nodes = listed.labels_fit(key)
    if of_nodes and not (of_graphs and options.task == "graph"):
        return listed.labels(key, listed.sizes)
    return listed.labels(key, np.ones_like(listed.sizes))


def _from_joined(
    place: str,
    given: dict[str, Any],
    sizes: np.ndarray,
    options: DataOptions,
    encoder: Encoder | None,
    masks: dict[str, np.ndarray] | None = None,
) -> Graph:
    """The collection in attributes that are joined as a `Batch` joins them."""
    origin = given.get("origin_")
    renamed = origin.columns if origin else {}
    names = [key for key in given if key not in SETTINGS and key not in renamed]
    keys = Keys(place, names, lambda key: as_array(given[key]), DOCUMENTED)
    union = _union(keys, sizes, encoder, origin)
    nodes = union.count("node")

    y = None if encoder else keys.get("y")
    label_rows = None if y is None else len(np.atleast_1d(y))
    if label_rows not in (None, nodes, len(sizes)):
        raise InputError(
            f"{place}: y has {label_rows} rows, for {len(sizes)} graphs with {nodes} nodes. Give each graph's y one "
            "row, as in the shape (1, targets), or a row for each node."
        )
    level = pick_level(place, options, encoder, graph_labels=label_rows == len(sizes), node_labels=label_rows == nodes)

    candidates = [key for key in given if key in renamed or (key in keys.unread and not is_hidden(key))]
    per_graph = _columns(given, candidates, len(sizes))
    per_node = _columns(given, candidates, nodes)  # the same ones, if each graph is one node
    ids = one_per_row(given.get("ids", given.get("id")), union.count(level))
    fields: dict[str, Any] = {
        "given_ids": None if ids is None else [str(name) for name in ids],
        "columns": {renamed.get(key, key): values for key, values in per_node.items()},
        "item_columns": {renamed.get(key, key): values for key, values in per_graph.items()},
        "lists_both_ways": True,
        "own": origin.own if origin else True,
    }
    if encoder:
        if encoder.origin == "molecules" and SMILES not in fields["item_columns"]:
            raise InputError(
                f"{place}: the run was trained on SMILES, and these features may be numbered in another way. "
                "Give a table of SMILES, or graphs from torch_geometric.utils.from_smiles."
            )
        return assemble(union, level, encoder, **fields)

    settings = label_settings(given, origin, y)
    labels = read_labels(
        y,
        union.count(level),
        place,
        label_type=options.label_type or settings.get("label_type"),
        classes=settings.get("classes", ()),
        targets=settings.get("targets", ()),
        keep_numbering=options.empty_classes,
        item=level,
    )
    if not masks:
        masks = keys.masks(union.count(level if _has_masks_over(nodes, keys) else "graph"))
        keys.refuse_near_misses(split_matters=options.wants_supplied_split, has_split=bool(masks))
    notes = keys.notes(used=[*per_node, *per_graph, "label_type", "targets"])
    graph = assemble(union, level, labels, masks=masks, notes=notes, **fields)
    if "metric" in settings and settings.get("label_type", graph.label_type) == graph.label_type:
        graph = replace(graph, metric=settings["metric"])
    return origin.restore(graph) if origin else graph


def _union(keys: Keys, sizes: np.ndarray, encoder: Encoder | None, origin: Any) -> Union:
    edge_index = keys.get("edge_index")
    if edge_index is None:
        raise InputError(f"{keys.place}: has no edge_index. Give one of shape (2, edges), which may be empty.")
    nodes = _features(keys.get("node_categories"), keys.get("x"))
    edges = _features(keys.get("edge_categories"), keys.get("edge_attr"))
    weights = keys.get("edge_weight")
    numbers = edge_features(
        keys.place,
        edge_index.size // 2,
        numbers_only(encoder),
        edge_attr=edges.numbers,
        edge_weight=None if origin and origin.has_feature_for(weights, edges.numbers) else weights,
        edge_type=keys.get("edge_type"),
    )
    return Union(keys.place, sizes, edge_index, nodes, replace(edges, numbers=numbers), weights)


def _features(categories: np.ndarray | None, values: np.ndarray | None) -> GivenFeatures:
    return GivenFeatures.by_type(values) if categories is None else GivenFeatures(categories, values)


def _columns(given: dict[str, Any], keys: list[str], rows: int) -> dict[str, np.ndarray]:
    return {key: values for key in keys if (values := one_per_row(given[key], rows)) is not None}


def _has_masks_over(nodes: int, keys: Keys) -> bool:
    """Whether the split, under any of its names, has a row for each node."""
    names = [keys.found[part] for part in PARTS if part in keys.found] or [key for key in keys.unread if key == "split"]
    return any(nodes in np.shape(keys.read(name)) for name in names)
