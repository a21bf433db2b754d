"""Checks of the tensors that a backbone is called with. Kernels trust their indices, so none may get past."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unimask.errors import InputError
from unimask.masks import UNLABELLED, Topology

MOST_CLASSES = 10_000


def check_count(name: str, given: Any, least: int) -> int:
    if isinstance(given, bool) or not isinstance(given, int | np.integer) or given < least:
        raise InputError(f"{name}: should be a whole number of {least} or more, not {given!r}.")
    return int(given)


def check_columns(name: str, given: int | Sequence[int], fewest: int) -> tuple[int, tuple[int, ...]]:
    """The number of columns, and the categories of each if they are given."""
    if not isinstance(given, list | tuple):
        return check_count(name, given, fewest), ()
    return check_count(name, len(given), fewest), tuple(check_count(name, count, 0) for count in given)


def check_features(x: Tensor, width: int, like: Tensor, are_categories: bool) -> Tensor:
    """x in the type of the weights, which under autocast may not be its own. Categories stay as they are."""
    if isinstance(x, Tensor) and x.dim() == 1 and are_categories:
        x = x[:, None]
    if not (isinstance(x, Tensor) and x.dim() == 2 and x.shape[1] == width):
        raise InputError(f"x: is {_described(x)}. Give a tensor of shape [nodes, {width}].")
    return _numbers("x", x, like, are_categories)


def check_edge_attr(edge_attr: Tensor | None, edges: int, width: int, like: Tensor, are_categories: bool) -> Tensor:
    if isinstance(edge_attr, Tensor) and edge_attr.dim() == 1:
        edge_attr = edge_attr[:, None]
    if not (isinstance(edge_attr, Tensor) and edge_attr.shape == (edges, width)):
        raise InputError(f"edge_attr: is {_described(edge_attr)}. Give a tensor of shape [{edges}, {width}].")
    return _numbers("edge_attr", edge_attr, like, are_categories)


def check_not_batch(edge_attr: Tensor | None, edge_index: Tensor, nodes: int) -> None:
    """Some of PyG's layers take `batch` third. Read as edge features and left unused, it would join the graphs."""
    if edge_attr is None or not (_is_whole(edge_attr) and _is_whole(edge_index)):
        return
    if edge_attr.shape == (nodes,) and edge_attr.shape != edge_index.shape[1:]:
        raise InputError("edge_attr: has a whole number for each node. If that is the batch, write batch=batch.")


def check_constant_weights(edge_weight: Any) -> None:
    if edge_weight is None:
        return
    if not isinstance(edge_weight, Tensor):
        raise InputError(f"edge_weight: is {_described(edge_weight)}. Give a tensor: torch.as_tensor(edge_weight).")
    if edge_weight.requires_grad:
        raise InputError("edge_weight: is a constant, and gets no gradient. Give learned numbers as `edge_attr`.")


def check_labels(y: Tensor, nodes: int, classes: int) -> Tensor:
    if not (_is_whole(y) and y.shape in {(nodes,), (nodes, 1)}):
        raise InputError(
            f"y: is {_described(y)}. Give a class for each of the {nodes} nodes, or -1 where it is unknown."
        )
    y = y.flatten().long()
    limit = classes or MOST_CLASSES
    wrong = (y < UNLABELLED) | (y >= limit)
    if wrong.any():
        raise InputError(f"y: holds {int(y[wrong][0])}. Number the classes from 0 to {limit - 1}, and give others -1.")
    return y


def checked_topology(edge_index: Tensor, nodes: int, batch: Tensor | None, edge_weight: Tensor | None) -> Topology:
    """A topology with its own copy of the arguments."""
    if not (_is_whole(edge_index) and edge_index.dim() == 2 and len(edge_index) == 2):
        raise InputError(f"edge_index: is {_described(edge_index)}. Give whole numbers of shape [2, edges].")
    edges = _copy(edge_index, np.int64)
    if edges.size and (edges.min() < 0 or edges.max() >= nodes):
        outside = (edges < 0) | (edges >= nodes)
        raise InputError(f"edge_index: names node {edges[outside][0]}, but x has the rows 0 to {nodes - 1}.")
    topology = Topology(edges, graph_sizes(batch, nodes), _weights(edge_weight, edges.shape[1]))
    check_graphs_apart(topology)
    return topology


def graph_sizes(batch: Tensor | None, nodes: int) -> np.ndarray:
    if batch is None:
        return np.array([nodes])
    if not (_is_whole(batch) and batch.shape == (nodes,)):
        raise InputError(f"batch: is {_described(batch)}. Give the graph of each of the {nodes} nodes.")
    graph = _copy(batch, np.int64)
    firsts = np.flatnonzero(graph[1:] != graph[:-1]) + 1
    if (graph[firsts] < graph[firsts - 1]).any():
        raise InputError("batch: is not in rising order. Give the nodes graph after graph, as PyG's Batch does.")
    return np.append(firsts, nodes) - np.append(0, firsts)


def check_graphs_apart(topology: Topology) -> None:
    if topology.graphs == 1:
        return
    sources, targets = topology.batch.take(topology.edge_index)
    if (sources != targets).any():
        edge = int((sources != targets).argmax())
        raise InputError(f"edge_index: edge {edge} joins two graphs of the batch. Remove it, or leave out `batch`.")


def _weights(edge_weight: Tensor | None, edges: int) -> np.ndarray | None:
    if edge_weight is None:
        return None
    if not (isinstance(edge_weight, Tensor) and edge_weight.shape == (edges,)):
        raise InputError(f"edge_weight: is {_described(edge_weight)}. Give a number for each of the {edges} edges.")
    weights = _copy(edge_weight.float(), np.float32)
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise InputError("edge_weight: must be finite and not negative. Give signed numbers as `edge_attr`.")
    return weights


def _numbers(name: str, values: Tensor, like: Tensor, are_categories: bool) -> Tensor:
    if values.device != like.device:
        raise InputError(f"{name}: is on {values.device}, and the module on {like.device}. Move one of them.")
    if are_categories:
        return values
    if not values.is_floating_point():
        size = "in_features" if name == "x" else "edge_features"
        raise InputError(
            f"{name}: is {values.dtype}. For categories, build the module with each column's count, as in "
            f"{size}=[28]. For numbers, give {name}.float()."
        )
    return values.to_dense().to(like.dtype)


def _copy(values: Tensor, dtype: type) -> np.ndarray:
    return np.array(values.as_subclass(Tensor).numpy(force=True), dtype)


def _is_whole(values: Any) -> bool:
    if not isinstance(values, Tensor) or values.layout != torch.strided:
        return False
    return not values.is_floating_point() and values.dtype != torch.bool


def _described(values: Any) -> str:
    if values is None:
        return "missing"
    if isinstance(values, Tensor):
        return f"{values.dtype} of shape {list(values.shape)}"
    return f"a {type(values).__name__}"
