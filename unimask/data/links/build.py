"""An ordinary graph, and what is known of its edges, to a `LinkGraph`."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from unimask.data.encoder import Encoder
from unimask.data.graph import Graph
from unimask.data.labels import no_labels
from unimask.data.links.graph import SUPPLIED, HeldOut, LinkGraph
from unimask.data.links.kinds import find_kinds
from unimask.data.links.negatives import pair_keys
from unimask.data.options import DataOptions
from unimask.data.ordering import edge_order
from unimask.data.sorting import in_id_order
from unimask.data.split_forms import ByTime
from unimask.data.split_ranks import time_ranks
from unimask.data.splits import PARTS, supplied
from unimask.errors import InputError

NO_PART = -1


@dataclass(frozen=True)
class Edges:
    """A graph with all its edges, held out or not, and what its source says of each."""

    graph: Graph
    parts: np.ndarray | None = None
    """[edges]: each one's place in `PARTS`, or NO_PART. None where no split is supplied."""
    columns: Mapping[str, np.ndarray] = field(default_factory=dict)
    """The column that `data.split` names, with a value for each edge."""
    given: Mapping[str, HeldOut] = field(default_factory=dict)


def link_graph(edges: Edges, options: DataOptions, encoder: Encoder | None) -> LinkGraph:
    """With the `encoder` of a trained run, it is directed and has two kinds of node if that run's graph had."""
    if options.node_order == "id":
        edges = _with_nodes_in_id_order(edges)
    graph = _without_labels(edges.graph)
    kinds = find_kinds(graph, encoder.two_kinds if encoder else options.two_kinds)
    if encoder is None:
        learned = {"level": "link", "directed": options.directed, "two_kinds": kinds is not None}
        encoder = graph.encoder.model_copy(update=learned | {"classes": (), "targets": ()})
    edge_index = graph.edge_index.numpy()
    given = edges.given
    if kinds:
        edge_index = kinds.oriented(edge_index.T).T
        given = {part: held_out.changed(kinds.oriented) for part, held_out in given.items()}
    edges = _with_edges_in_order(replace(edges, graph=graph), edge_index)
    whole = replace(edges.graph, encoder=encoder)

    link_of_edge = _number_links(whole)
    if edges.parts is not None and options.wants_supplied_split:
        link_of_edge = _keep_lowest(link_of_edge, -edges.parts)  # the part that is held out longest
    if isinstance(options.split, ByTime):
        link_of_edge = _keep_lowest(link_of_edge, _times(edges, options.split.by))
    counted = np.flatnonzero(link_of_edge >= 0)
    first_edges = counted[np.unique(link_of_edge[counted], return_index=True)[1]]
    links = len(first_edges)
    masks = {}
    if edges.parts is not None and options.wants_supplied_split:
        masks = {part: edges.parts[first_edges] == n for n, part in enumerate(PARTS) if n in edges.parts}

    everyone = np.arange(whole.nodes)
    found = LinkGraph(
        name=whole.name,
        x=whole.x,
        edge_index=whole.edge_index,
        edge_attr=whole.edge_attr,
        edge_weight=whole.edge_weight,
        columns=whole.columns,
        y=torch.ones(links, 1),
        classes=(),
        label_type="link",
        level="link",
        item_columns={name: values[first_edges] for name, values in edges.columns.items()},
        splits=supplied(masks, np.ones(links, bool), whole.name, SUPPLIED, item="link"),
        encoder=encoder,
        notes=(*whole.notes, f"links: {links:,}, {kinds.note if kinds else _direction(encoder)}"),
        own=whole.own,
        whole=whole,
        link_of_edge=link_of_edge,
        source_nodes=kinds.sources if kinds else everyone,
        target_nodes=kinds.targets if kinds else everyone,
        given=given,
        negatives=options.negatives,
    )
    return replace(found, x=found.with_links().x)


def _direction(encoder: Encoder) -> str:
    return "directed" if encoder.directed else "taken as undirected. If their direction counts, set data.directed"


def _without_labels(graph: Graph) -> Graph:
    if graph.is_collection:
        raise InputError(f"data.task: is link, and {graph.name} is a collection. Give the edges of one graph.")
    y = torch.from_numpy(no_labels(Encoder(), graph.nodes).y)
    notes = [note for note in graph.notes if not note.startswith("features: none given")]
    if graph.encoder.origin == "structure":
        notes.append("features: none given, so they are computed from the training edges and a hash of each id")
    unsplit = replace(graph, splits=(), given_masks={}, public=None, notes=tuple(notes))
    return replace(unsplit, y=y, label_type="class", classes=(), targets=(), metric="")


def _with_nodes_in_id_order(edges: Edges) -> Edges:
    graph = edges.graph
    bare = replace(graph, edge_index=graph.edge_index[:, :0], edge_attr=None, edge_weight=None, rows=None)
    nodes = in_id_order(bare)
    if nodes.rows is None:
        return edges
    row = nodes.rows.argsort()
    graph = replace(nodes, edge_index=row[graph.edge_index], edge_attr=graph.edge_attr, edge_weight=graph.edge_weight)
    given = {part: held_out.changed(row.numpy().take) for part, held_out in edges.given.items()}
    return replace(edges, graph=graph, given=given)


def _with_edges_in_order(edges: Edges, edge_index: np.ndarray) -> Edges:
    """With these ends, sorted by them."""
    graph = edges.graph
    order = edge_order(edge_index, graph.nodes, [])
    graph = replace(
        graph,
        edge_index=torch.from_numpy(np.ascontiguousarray(edge_index[:, order])),
        edge_attr=None if graph.edge_attr is None else graph.edge_attr[order],
        edge_weight=None if graph.edge_weight is None else graph.edge_weight[order],
    )
    columns = {name: values[order] for name, values in edges.columns.items()}
    return replace(edges, graph=graph, parts=None if edges.parts is None else edges.parts[order], columns=columns)


def _number_links(graph: Graph) -> np.ndarray:
    """[edges]: the link of each, or -1 for a self-loop."""
    ends = graph.edge_index.numpy().T
    joins_two = ends[:, 0] != ends[:, 1]
    if not joins_two.any():
        raise InputError(f"{graph.name}: no edge joins two nodes, so there is no link to learn from. Give some.")
    link_of_edge = np.full(len(ends), -1)
    link_of_edge[joins_two] = np.unique(pair_keys(ends[joins_two], graph.nodes, False), return_inverse=True)[1]
    return link_of_edge


def _keep_lowest(link_of_edge: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Takes from each link the edges whose rank is not the lowest in it."""
    lowest = np.full(link_of_edge.max() + 2, ranks.max())  # the last is for the edges of no link
    np.minimum.at(lowest, link_of_edge, ranks)
    return np.where(ranks == lowest[link_of_edge], link_of_edge, -1)


def _times(edges: Edges, column: str) -> np.ndarray:
    """[edges]: the rank of each one's time. One without a time comes last."""
    graph = edges.graph
    count = graph.edge_index.shape[1]
    by_edge = replace(graph, y=torch.ones(count, 1), level="link", columns=dict(edges.columns), given_ids=None)
    ranks = time_ranks(by_edge, column)
    return np.where(ranks < 0, count, ranks)
