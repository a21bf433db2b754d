"""A graph in an `.npz`."""

from pathlib import Path
from typing import Any

import numpy as np

from unimask.data.arrays import edge_features, from_arrays, reading_numpy
from unimask.data.encoder import Encoder
from unimask.data.graph import Graph
from unimask.data.keys import Keys
from unimask.data.mapped import read_member
from unimask.data.options import DataOptions
from unimask.data.split_forms import SplitForm
from unimask.errors import InputError

KEYS = {
    "edge_index": "edges",
    "x": "node_features",
    "y": "node_labels",
    "edge_attr": "edge_features",
    "edge_weight": "edge_weights",
    "edge_type": "edge_types",
    "train": "train_masks",
    "val": "val_masks",
    "test": "test_masks",
    "classes": "class_names",
    "targets": "target_names",
}


def from_npz(path: Path, options: DataOptions, encoder: Encoder | None) -> Graph:
    arrays = read_npz(path, options, encoder)
    return from_arrays(
        str(path), **arrays, label_type=options.label_type, encoder=encoder, keep_numbering=options.empty_classes
    )


def read_npz(path: Path, options: DataOptions, encoder: Encoder | None = None) -> dict[str, Any]:
    """The arguments of `from_arrays` that an `.npz` holds."""
    with reading_numpy(path) as file:
        present = getattr(file, "files", [])
        keys = Keys(str(path), present, lambda key: read_member(file, key), KEYS)
        if "edge_index" not in keys.found:
            raise InputError(
                f"{path}: has no 'edges', only {present}. The keys that it may have are {', '.join(KEYS.values())}."
            )
        edge_index = edges_of(keys)
        x = None if encoder and encoder.origin == "structure" else keys.get("x")
        y = None if encoder and x is not None else keys.get("y")
        nodes = count_nodes([x, y], edge_index)
        masks = {} if encoder else keys.masks(nodes)
        if not encoder:
            keys.refuse_near_misses(split_matters=options.wants_supplied_split, has_split=bool(masks))
        weights = keys.get("edge_weight")
        given = {"edge_attr": keys.get("edge_attr"), "edge_weight": weights, "edge_type": keys.get("edge_type")}
        columns = split_column(keys, options, nodes)
        return {
            "x": x,
            "edge_index": edge_index,
            "y": y,
            "nodes": nodes,
            "edge_attr": edge_features(str(path), edge_index.size // 2, encoder, **given),
            "edge_weight": weights,
            "classes": names_in(keys.get("classes")),
            "targets": names_in(keys.get("targets")),
            "masks": masks,
            "columns": columns,
            "notes": [] if encoder else keys.notes(used=columns),
        }


def edges_of(keys: Keys) -> np.ndarray:
    edges = np.asarray(keys.get("edge_index"))
    if edges.shape == (2, 2):  # either way round fits, so the name decides
        return edges if "index" in keys.found["edge_index"].lower() else edges.T
    return edges.T if edges.shape[-1:] == (2,) else edges


def count_nodes(per_node: list[np.ndarray | None], edge_index: np.ndarray) -> int:
    for rows in per_node:
        if rows is not None and rows.ndim:
            return len(rows)
    return int(edge_index.max()) + 1 if edge_index.size and edge_index.dtype.kind in "iu" else 0


def names_in(given: np.ndarray | None) -> list[str]:
    return [] if given is None else [str(name) for name in given.ravel()]


def split_column(keys: Keys, options: DataOptions, count: int, item: str = "node") -> dict[str, np.ndarray]:
    """The array that a split by time or by group names, as the graph's one column."""
    name = options.split.column if isinstance(options.split, SplitForm) else None
    if name is None or name not in keys.unread:
        return {}
    values = keys.read(name)
    if values.shape not in {(count,), (count, 1)}:
        raise InputError(
            f"{keys.place}: '{name}' has shape {values.shape}. Give one value for each of {count} {item}s."
        )
    return {name: values.ravel().astype(str) if values.dtype.kind == "S" else values.ravel()}
