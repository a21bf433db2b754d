"""To and from PyTorch Geometric's `Data`."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from unimask.data.arrays import from_arrays, matrix
from unimask.data.encoder import Encoder, LabelType
from unimask.data.graph import Graph
from unimask.data.splits import PARTS, supplied
from unimask.errors import InputError

if TYPE_CHECKING:
    from torch_geometric.data import Data

EDGE_FEATURES = ("edge_attr", "edge_weight", "edge_type")
RESERVED = {"x", "y", "edge_index", "num_nodes", "name", "metric", "classes", "ids", "origin_", *EDGE_FEATURES}
REVEALING = {"label", "labels", "class", "target", "split", "public_split"}


def to_pyg(graph: Graph) -> "Data":
    """A copy that `from_pyg` turns back into the same graph."""
    from torch_geometric.data import Data

    data = Data(x=graph.x.clone(), edge_index=graph.edge_index.clone(), y=graph.y.clone())
    if graph.edge_attr is not None:
        data.edge_attr = graph.edge_attr.clone()
    if graph.edge_weight is not None:
        data.edge_weight = graph.edge_weight.clone()
    columns = {_attribute(name): name for name in graph.columns}
    for key, name in columns.items():
        values = graph.columns[name]
        data[key] = torch.tensor(values) if values.dtype.kind in "biuf" else values.tolist()
    if graph.splits:
        for part in PARTS:
            data[f"{part}_mask"] = torch.stack([getattr(split, part) for split in graph.splits], dim=1).squeeze(1)
    if graph.public:
        # Not under the usual names, which would turn off the fresh random split of each run.
        data.public_split = torch.stack(graph.public[:3], dim=1)
    if graph.given_ids:
        data.ids = list(graph.given_ids)
    data.name, data.metric, data.classes = graph.name, graph.metric, list(graph.classes)
    data.label_type = graph.label_type
    if graph.targets:
        data.targets = list(graph.targets)
    data.origin_ = Origin(graph, columns)
    return data


class Origin:
    """What a `Data` remembers of the graph that it was made from."""

    def __init__(self, graph: Graph, columns: dict[str, str]) -> None:
        self.fingerprint, self.own, self.columns = graph.fingerprint, graph.own, columns
        self.encoder, self.notes = graph.encoder, graph.notes
        self.weighted = graph.edge_weight is not None
        self.split_names = [split.name for split in graph.splits]

    def __repr__(self) -> str:
        return self.fingerprint[:8]


def _attribute(column: str) -> str:
    return f"column_{column}" if column in RESERVED or _is_hidden(column) else column


def _is_hidden(key: str) -> bool:
    return key.lower() in REVEALING or key.endswith(("_mask", "_masks")) or key.startswith("_")


def name_of(data: "Data") -> str:
    name = getattr(data, "name", None)
    return name if isinstance(name, str) else "graph"


def from_pyg(data: "Data", encoder: Encoder | None, *, label_type: LabelType | None, keep_numbering: bool) -> Graph:
    given = data.to_dict()
    if "edge_index" not in given:
        raise InputError("Data: has no edge_index. Give one of shape (2, edges), which may be empty.")
    origin: Origin | None = given.get("origin_")
    edge_index = _array(given["edge_index"])
    graph = from_arrays(
        "Data",
        _array(given["x"]) if "x" in given else None,
        edge_index,
        _array(given["y"]) if "y" in given and not encoder else None,
        nodes=data.num_nodes,
        classes=[str(name) for name in given["classes"]] if isinstance(given.get("classes"), list) else (),
        label_type=label_type or given.get("label_type"),
        targets=given.pop("targets") if isinstance(given.get("targets"), list) else (),
        keep_numbering=keep_numbering,
        edge_weight=_array(given.pop("edge_weight") if origin and origin.weighted else given["edge_weight"])
        if "edge_weight" in given
        else None,
        edge_attr=_edge_features(given, edge_index.shape[-1], encoder),
        masks={part: _array(given[f"{part}_mask"]).T for part in PARTS if f"{part}_mask" in given},
        encoder=encoder,
        name=name_of(data),
        metric=given["metric"] if isinstance(given.get("metric"), str) else "",
        own=origin.own if origin else True,
    )
    per_node = {key: values for key, value in given.items() if (values := _per_node(value, graph.nodes)) is not None}
    renamed = origin.columns if origin else {}
    graph = replace(
        graph,
        given_ids=[str(name) for name in per_node["ids"]] if "ids" in per_node else None,
        columns={
            renamed.get(key, key): values
            for key, values in per_node.items()
            if key in renamed or not (key in RESERVED or _is_hidden(key))
        },
    )
    if "public_split" in given and not encoder:
        masks = dict(zip(PARTS, _array(given["public_split"]).T, strict=True))
        graph = replace(graph, public=supplied(masks, graph.labelled.numpy(), "Data", "public")[0])
    # The tables' vocabularies describe these features only while nobody has changed them.
    if origin and not encoder and origin.fingerprint == graph.fingerprint:
        splits = tuple(split._replace(name=name) for split, name in zip(graph.splits, origin.split_names, strict=True))
        graph = replace(graph, encoder=origin.encoder, notes=origin.notes, splits=splits)
    return graph


def _array(value: Any) -> np.ndarray:
    if not isinstance(value, torch.Tensor):
        return np.asarray(value)
    dense = value.detach().cpu().to_dense()
    return (dense.float() if dense.dtype == torch.bfloat16 else dense).numpy()


def _per_node(value: Any, nodes: int) -> np.ndarray | None:
    if isinstance(value, torch.Tensor | np.ndarray) and value.shape in {(nodes,), (nodes, 1)}:
        return _array(value).ravel()
    if isinstance(value, list | tuple) and len(value) == nodes and all(map(np.isscalar, value)):
        return np.array(value, dtype=object if isinstance(value[0], str) else None)
    return None


def _edge_features(given: dict[str, Any], edges: int, encoder: Encoder | None) -> np.ndarray | None:
    blocks = [matrix(_array(given[key]), edges, f"Data: the {key} values") for key in EDGE_FEATURES if key in given]
    if "edge_type" in given:
        types = blocks.pop()[:, :1]
        others = sum(block.shape[1] for block in blocks)
        count = encoder.edge_features - others if encoder else int(types.max(initial=0)) + 1
        blocks.append(types == np.arange(count))
    return np.hstack(blocks) if blocks else None
