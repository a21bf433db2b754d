"""To and from PyTorch Geometric's `Data`. Both ways copy, so that a change to one never shows in the other."""

import hashlib
from dataclasses import replace
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
import torch

from unimask.data.arrays import edge_features, from_arrays
from unimask.data.collections.categories import decoded
from unimask.data.encoder import Encoder, LabelType, Vocabularies
from unimask.data.graph import Graph
from unimask.data.keys import Keys
from unimask.data.options import DataOptions
from unimask.data.splits import PARTS, supplied
from unimask.errors import InputError, suggest

if TYPE_CHECKING:
    from torch_geometric.data import Data

KEYS = {
    **{key: key for key in ("edge_index", "x", "y", "edge_attr", "edge_weight", "edge_type")},
    **{part: f"{part}_mask" for part in PARTS},
}
SETTINGS = {"num_nodes", "name", "metric", "classes", "ids", "origin_"}
REVEALING = {"label", "labels", "class", "target", "split", "public_split"}


def to_pyg(graph: Graph) -> "Data":
    """A copy that `from_pyg` turns back into the same graph."""
    from torch_geometric.data import Data

    data = Data(edge_index=graph.edge_index.clone(), y=graph.y.clone())
    data.update(_features(graph.x, graph.encoder.node_values, "x", "node_categories"))
    if graph.edge_attr is not None:
        data.update(_features(graph.edge_attr, graph.encoder.edge_values, "edge_attr", "edge_categories"))
    if graph.edge_weight is not None:
        data.edge_weight = graph.edge_weight.clone()
    if graph.splits:
        for part in PARTS:
            data[f"{part}_mask"] = torch.stack([getattr(split, part) for split in graph.splits], dim=1).squeeze(1)
    if graph.public:
        # Not under the usual names, which would turn off the fresh random split of each run.
        data.public_split = torch.stack(graph.public[:3], dim=1)
    if graph.given_ids:
        data.ids = list(graph.given_ids)
    data.name = graph.name
    data.metric = graph.metric
    data.label_type = graph.label_type
    data["targets" if graph.label_type == "number" else "classes"] = list(graph.outputs)
    if graph.sizes is not None:
        data.batch = torch.tensor(graph.topology.batch, dtype=torch.int64)
        data.ptr = torch.tensor([0, *graph.sizes.cumsum()])
    columns = {}
    for name, values in [*graph.columns.items(), *graph.item_columns.items()]:
        key = _attribute(name, data)
        data[key] = _as_attribute(values)
        columns[key] = name
    data.origin_ = Origin(graph, columns)
    return data


def _features(
    values: torch.Tensor, vocabularies: Vocabularies, key: str, key_of_categories: str
) -> dict[str, torch.Tensor]:
    """Categories go back to the integers that they came from. Beside numbers, they need an attribute of their own."""
    given = decoded(values.numpy(), vocabularies)
    if given.categories is None or given.numbers is None:
        return {key: torch.tensor(given.numbers if given.categories is None else given.categories)}
    return {key: torch.tensor(given.numbers), key_of_categories: torch.tensor(given.categories)}


class Origin:
    """What a `Data` remembers of the graph that it was made from."""

    def __init__(self, graph: Graph, columns: dict[str, str]) -> None:
        self.fingerprint = graph.fingerprint
        self.own = graph.own
        self.columns = columns
        """The name of the column that each attribute holds."""
        self.encoder = graph.encoder
        self.notes = graph.notes
        self.split_names = [split.name for split in graph.splits]
        self.weights = None if graph.edge_weight is None else _digest(graph.edge_weight.numpy())
        self.y_dtype = graph.y.numpy().dtype
        self.y_width = graph.y.shape[1:]
        self.label_settings = {
            "label_type": graph.label_type,
            "metric": graph.metric,
            "classes": list(graph.classes),
            "targets": list(graph.targets),
        }

    def restore(self, graph: Graph) -> Graph:
        """The source's vocabularies describe the features only while nobody has changed them."""
        if self.fingerprint != graph.fingerprint:
            return graph
        splits = tuple(split._replace(name=name) for split, name in zip(graph.splits, self.split_names, strict=True))
        return replace(graph, encoder=self.encoder, notes=self.notes, splits=splits)

    def has_feature_for(self, weights: np.ndarray | None, edge_attr: np.ndarray | None) -> bool:
        """Whether these weights are the graph's own, or some of them, which `edge_attr` already stands for."""
        if self.weights is None or weights is None:
            return False
        columns = () if edge_attr is None else edge_attr.T
        return _digest(weights) == self.weights or any(np.array_equal(column, weights) for column in columns)

    def outdated(self, y: np.ndarray) -> dict[str, Any]:
        """The settings that `to_pyg` wrote for labels of another form than `y`."""
        if y.shape[1:] == self.y_width and y.dtype.kind == self.y_dtype.kind:
            return {}
        had_classes = self.label_settings["label_type"] == "class"
        if had_classes and y.size == len(y) and y.dtype.kind in "biuf":
            known = y[~np.isnan(y)]
            if np.isin(known, np.arange(-1, len(self.label_settings["classes"]))).all():
                return {}  # the same classes, as floats or in a column
        return self.label_settings

    def __repr__(self) -> str:
        return self.fingerprint[:8]


def _digest(array: np.ndarray) -> str:
    return hashlib.sha256(array.tobytes()).hexdigest()


def _attribute(column: str, data: "Data") -> str:
    taken = column in data or column in SETTINGS or column in KEYS.values() or is_hidden(column)
    return f"column_{column}" if taken else column


def _as_attribute(values: np.ndarray) -> Any:
    if values.dtype.kind in "biuf":
        return torch.tensor(values)
    return values.copy() if values.dtype.kind == "M" else values.tolist()


def is_hidden(key: str) -> bool:
    return key.lower() in REVEALING or key.endswith(("_mask", "_masks")) or key.startswith("_")


def name_of(data: "Data") -> str:
    name = getattr(data, "name", None)
    return name if isinstance(name, str) else "graph"


def from_pyg(data: "Data", options: DataOptions, encoder: Encoder | None) -> Graph:
    given = data.to_dict()
    origin: Origin | None = given.get("origin_")
    renamed = origin.columns if origin else {}
    others = [key for key in given if key not in {*SETTINGS, *renamed, "public_split"}]
    keys = Keys("Data", others, lambda key: as_array(given[key]), KEYS)
    if "edge_index" not in keys.found:
        raise InputError("Data: has no edge_index. Give one of shape (2, edges), which may be empty.")
    edge_index = keys.get("edge_index")
    x = keys.get("x")
    y = keys.get("y")
    nodes = next((len(rows) for rows in (x, y) if rows is not None and rows.ndim), None) or data.num_nodes or 0
    settings = label_settings(given, origin, y)
    masks = {} if encoder else keys.masks(nodes)
    if not encoder:
        keys.refuse_near_misses(split_matters=options.wants_supplied_split, has_split=bool(masks))

    candidates = [key for key in given if key in renamed or (key in keys.unread and not is_hidden(key))]
    per_node = {key: values for key in candidates if (values := one_per_row(given[key], nodes)) is not None}
    ids = one_per_row(given.get("ids"), nodes)
    weights = keys.get("edge_weight")
    edge_attr = keys.get("edge_attr")
    graph = from_arrays(
        "Data",
        x,
        edge_index,
        y,
        nodes=nodes,
        label_type=options.label_type or settings.get("label_type"),
        classes=settings.get("classes", ()),
        targets=() if "targets" in per_node else settings.get("targets", ()),
        keep_numbering=options.empty_classes,
        edge_attr=edge_features(
            "Data",
            edge_index.size // 2,
            encoder,
            edge_attr=edge_attr,
            edge_weight=None if origin and origin.has_feature_for(weights, edge_attr) else weights,
            edge_type=keys.get("edge_type"),
        ),
        edge_weight=weights,
        masks=masks,
        encoder=encoder,
        notes=[] if encoder else keys.notes(used=[*per_node, "label_type", "targets"]),
        name=name_of(data),
        own=origin.own if origin else True,
        lists_both_ways=True,
        given_ids=None if ids is None else [str(name) for name in ids],
        columns={renamed.get(key, key): values for key, values in per_node.items()},
    )
    if "metric" in settings and settings.get("label_type", graph.label_type) == graph.label_type:
        graph = replace(graph, metric=settings["metric"])
    if encoder:
        return graph
    if "public_split" in given:
        masks = dict(zip(PARTS, as_array(given["public_split"]).T, strict=True))
        graph = replace(graph, public=supplied(masks, graph.labelled.numpy(), "Data", "public")[0])
    return origin.restore(graph) if origin else graph


def label_settings(given: dict[str, Any], origin: Origin | None, y: np.ndarray | None) -> dict[str, Any]:
    """The attributes that describe `y`, without those that describe a `y` which the user has since replaced."""
    settings: dict[str, Any] = {key: given[key] for key in ("label_type", "metric") if isinstance(given.get(key), str)}
    for key in ("classes", "targets"):
        if isinstance(given.get(key), list):
            settings[key] = [str(name) for name in given[key]]
    if (label_type := settings.get("label_type", "class")) not in get_args(LabelType):
        raise InputError(f"Data: label_type cannot be '{label_type}'. {suggest(label_type, get_args(LabelType))}")
    outdated = origin.outdated(y) if origin and y is not None and y.ndim else {}
    return {key: value for key, value in settings.items() if outdated.get(key) != value}


def as_array(value: Any) -> Any:
    """A NumPy copy, or a dict of them. A read-only memory-mapped file is not copied."""
    if isinstance(value, dict):
        return {key: as_array(inner) for key, inner in value.items()}
    if isinstance(value, np.memmap) and value.mode == "r":
        return value
    if isinstance(value, torch.Tensor):
        dense = value.detach().cpu().to_dense()
        value = (dense.float() if dense.dtype == torch.bfloat16 else dense).numpy()
    return np.array(value)


def one_per_row(value: Any, rows: int) -> np.ndarray | None:
    """The attribute as a column, if it has one value for each of these rows."""
    if isinstance(value, torch.Tensor | np.ndarray) and value.shape in {(rows,), (rows, 1)}:
        return np.ravel(as_array(value))
    if isinstance(value, list | tuple) and len(value) == rows and all(map(np.isscalar, value)):
        return np.array(value, dtype=object if isinstance(value[0], str) else None)
    return None
