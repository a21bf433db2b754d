"""One form of a graph for any order of the user's rows."""

from dataclasses import replace

import torch

from unimask.data.graph import Graph, both_ways, columns_of_rows
from unimask.data.mapped import as_tensor, take_rows
from unimask.data.ordering import edge_order, id_order, moves_nothing
from unimask.data.structure import structural_features


def in_id_order(graph: Graph) -> Graph:
    """The same graph with its nodes sorted by id, and its edges by their ends: one form for any order of rows.

    A graph without ids, or one that is in order, is returned as it is. At the level of graphs, those are sorted.
    """
    if graph.level == "link":  # its nodes were sorted before its links were listed
        return graph
    if graph.given_ids and graph.level == "graph":
        return _with_graphs_sorted(graph)
    if not graph.given_ids or graph.is_collection:
        return graph
    return _with_edges_sorted(_with_nodes_sorted(graph))


def _with_graphs_sorted(graph: Graph) -> Graph:
    order = id_order(graph.ids)
    if moves_nothing(order):
        return graph
    rows = torch.from_numpy(order)
    return replace(
        graph.take_graphs(order),
        splits=tuple(split.reordered(rows) for split in graph.splits),
        given_masks=graph.given_masks,
        public=graph.public.reordered(rows) if graph.public else None,
        rows=rows if graph.rows is None else graph.rows[rows],
        unread=graph.unread,
    )


def _with_nodes_sorted(graph: Graph) -> Graph:
    order = id_order(graph.ids)
    if moves_nothing(order):
        return graph
    rows = torch.from_numpy(order)
    edge_index = rows.argsort()[graph.edge_index]
    if graph.encoder.origin == "structure":  # sums over neighbours, whose rounding follows their order
        x = structural_features(both_ways(edge_index.numpy(), graph.nodes), graph.nodes)
    else:
        x = take_rows(graph.x.numpy(), order)
    return replace(
        graph,
        x=as_tensor(x),
        edge_index=edge_index,
        y=graph.y[rows],
        columns=columns_of_rows(graph.columns, order),
        given_ids=[graph.ids[row] for row in order.tolist()],
        splits=tuple(split.reordered(rows) for split in graph.splits),
        public=graph.public.reordered(rows) if graph.public else None,
        rows=rows,
    )


def _with_edges_sorted(graph: Graph) -> Graph:
    values = [tensor.numpy() for tensor in (graph.edge_attr, graph.edge_weight) if tensor is not None]
    order = edge_order(graph.edge_index.numpy(), graph.nodes, values)
    if moves_nothing(order):
        return graph
    return replace(
        graph,
        edge_index=graph.edge_index[:, order],
        edge_attr=None if graph.edge_attr is None else as_tensor(take_rows(graph.edge_attr.numpy(), order)),
        edge_weight=None if graph.edge_weight is None else graph.edge_weight[order],
    )
