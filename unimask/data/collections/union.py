"""The arrays of many graphs, side by side, to a checked collection. Every source of collections ends here."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from unimask.data.arrays import check_width, checked_edges, from_arrays, matrix
from unimask.data.collections.categories import GivenFeatures
from unimask.data.encoder import Encoder, Level, Vocabularies
from unimask.data.graph import Graph, has_label
from unimask.data.labels import Labels, no_labels
from unimask.data.mapped import as_tensor
from unimask.data.options import DataOptions
from unimask.data.splits import supplied
from unimask.errors import InputError
from unimask.masks.topology import graph_of_rows


@dataclass(frozen=True)
class Union:
    """Graphs as one graph, whose nodes stand graph after graph. Its edges may be in any order."""

    place: str
    """What errors call the source."""
    sizes: np.ndarray
    edge_index: np.ndarray
    nodes: GivenFeatures = field(default_factory=GivenFeatures)
    edges: GivenFeatures = field(default_factory=GivenFeatures)
    edge_weight: np.ndarray | None = None

    def count(self, level: Level) -> int:
        """The count of graphs, or of nodes."""
        return len(self.sizes) if level == "graph" else int(self.sizes.sum())


def pick_level(
    place: str, options: DataOptions, encoder: Encoder | None, *, graph_labels: bool, node_labels: bool
) -> Level:
    """What is predicted, given which labels a source has."""
    if encoder:
        return encoder.level
    if options.task == "graph" and node_labels and not graph_labels:
        raise InputError(f"data.task: {place} has labels for its nodes, and none for its graphs. Leave this key out.")
    if options.task == "node" and graph_labels and not node_labels:
        raise InputError(f"data.task: {place} has labels for its graphs, and none for its nodes. Leave this key out.")
    if options.task == "node":
        return "node"
    return "graph" if graph_labels or options.task == "graph" else "node"


def grouped(union: Union, graph_of_node: np.ndarray) -> tuple[Union, np.ndarray | None]:
    """Puts nodes that are in any order graph after graph. It also gives their old rows, if any moved."""
    if (graph_of_node[1:] >= graph_of_node[:-1]).all():
        return union, None
    order = graph_of_node.argsort(kind="stable")
    edge_index = order.argsort()[checked_edges(union.edge_index, len(order), union.place)]
    nodes = union.nodes.checked(len(order), f"{union.place}: the features").take(order)
    return replace(union, edge_index=edge_index, nodes=nodes), order


def assemble(
    union: Union,
    level: Level,
    labels: Labels | Encoder,
    *,
    masks: dict[str, np.ndarray] | None = None,
    split_name: str = "supplied",
    notes: Sequence[str] = (),
    **fields: Any,
) -> Graph:
    """A collection to train on with these labels, or with the encoder of a trained run, one to predict on.

    `masks` are over what has the labels; for node labels they may be over the graphs too. Other keywords are fields
    of `Graph`.
    """
    union = _checked(union)
    trained = labels if isinstance(labels, Encoder) else None
    if isinstance(labels, Encoder):
        encoder = labels
        labels = no_labels(encoder, union.count(level))
    else:
        encoder = _learn(union, level, labels)
    notes = [*notes, *labels.notes]
    if encoder.origin == "constant":
        union = replace(union, nodes=GivenFeatures(np.zeros((union.count("node"), 1), np.int8)))
        notes.append("features: none given, so all nodes start alike. Only the edges and encodings tell them apart")

    x = None
    if encoder.origin != "structure":
        x = _matrix(union.nodes, encoder.features, encoder.node_values, "nodes", union.place, notes)
    edge_attr = None
    if encoder.edge_features:
        edges = union.edges
        if trained and not union.edge_index.size:  # such as a lone atom, whose source need not know the columns
            edges = GivenFeatures(numbers=np.zeros((0, encoder.edge_features), np.float32))
        edge_attr = _matrix(edges, encoder.edge_features, encoder.edge_values, "edges", union.place, notes)
    graph = from_arrays(
        union.place,
        x,
        union.edge_index,
        None,
        nodes=union.count("node"),
        edge_attr=edge_attr,
        edge_weight=union.edge_weight,
        encoder=encoder,
        notes=notes,
        sizes=union.sizes,
        level=level,
        **fields,
    )
    if trained or not masks:
        return replace(graph, y=as_tensor(labels.y))
    if level == "node":
        masks = {part: _over_nodes(mask, union) for part, mask in masks.items()}
    splits = supplied(masks, has_label(labels.y), union.place, split_name, graph.given_ids, item=level)
    return replace(graph, y=as_tensor(labels.y), splits=splits, given_masks=masks)


def _checked(union: Union) -> Union:
    """With features of the right shapes, and the edges graph after graph."""
    place = union.place
    if not len(union.sizes):
        raise InputError(f"{place}: there are no graphs. Give at least one.")
    if not union.sizes.all():
        raise InputError(f"{place}: graph {union.sizes.argmin()} has no nodes. Give it one, or leave it out.")
    edge_index = checked_edges(union.edge_index, union.count("node"), place)
    count = edge_index.shape[1]
    nodes = union.nodes.checked(union.count("node"), f"{place}: the features")
    edges = union.edges.checked(count, f"{place}: the edge features")
    weights = None if union.edge_weight is None else matrix(union.edge_weight, count, f"{place}: the edge weights")

    sources, targets = graph_of_rows(union.sizes)[edge_index]
    if (sources != targets).any():
        edge = int((sources != targets).argmax())
        raise InputError(
            f"{place}: edge {edge} joins two graphs, {sources[edge]} and {targets[edge]}. "
            "Number the nodes through all the graphs, or remove the edge."
        )
    if (sources[1:] < sources[:-1]).any():
        order = sources.argsort(kind="stable")
        edge_index = edge_index[:, order]
        edges = edges.take(order)
        weights = None if weights is None else weights[order]
    return Union(place, union.sizes.astype(np.int64), edge_index, nodes, edges, weights)


def _learn(union: Union, level: Level, labels: Labels) -> Encoder:
    has_features = union.nodes.width > 0
    return Encoder(
        origin="array" if has_features else "constant",
        level=level,
        features=union.nodes.width if has_features else 1,
        node_values=union.nodes.vocabularies() if has_features else ((0,),),
        edge_features=union.edges.width,
        edge_values=union.edges.vocabularies(),
        label_type=labels.label_type,
        classes=labels.classes,
        targets=labels.targets,
    )


def _matrix(
    given: GivenFeatures, width: int, vocabularies: Vocabularies, rows: str, place: str, notes: list[str]
) -> np.ndarray:
    """The features of the nodes or the edges. It adds a note if some are new to the run."""
    check_width(given.width, width, "features" if rows == "nodes" else "edge features", place)
    x, unseen = given.encoded(vocabularies, place)
    if unseen:
        notes.append(f"features: {unseen:,} of {len(x):,} {rows} have a category that the run has never seen")
    return x


def _over_nodes(mask: np.ndarray, union: Union) -> np.ndarray:
    return mask.repeat(union.sizes, axis=-1) if mask.shape[-1:] == union.sizes.shape else mask
