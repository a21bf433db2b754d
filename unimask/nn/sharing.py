"""Calls with the same edges share their masks and plans, within one module and between modules.

Tensors are compared by content, with copies, so one that is changed in place is never taken for what it was.
"""

import threading
import weakref
from collections import deque
from collections.abc import Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from unimask.engine.transforms import lasting
from unimask.masks import Algebra, AttributedGraph, Builder
from unimask.nn.arguments import check_constant_weights, checked_topology
from unimask.nn.structure import Structure

MOST_GRAPHS = 32  # that are remembered, while the caller still holds their `edge_index`
MOST_STRUCTURES = 8  # for each: one for each algebra, seed and set of labels


class Attributes(NamedTuple):
    """What a mask such as `knn` may read besides the edges."""

    x: Tensor
    edge_attr: Tensor | None


class _Copies:
    """Some tensors as they were, any of which may be None."""

    def __init__(self, *tensors: Tensor | None) -> None:
        self.tensors = [None if tensor is None else tensor.detach().clone() for tensor in tensors]

    def equal(self, *tensors: Any) -> bool:
        return all(map(_equal, self.tensors, tensors))


def _equal(kept: Tensor | None, given: Any) -> bool:
    if kept is None or not isinstance(given, Tensor):
        return kept is given
    alike = (kept.device, kept.dtype, kept.layout) == (given.device, given.dtype, given.layout)
    return alike and torch.equal(kept, given)


class _KnownEdges:
    """One graph or batch that has been seen, and the structures on it."""

    def __init__(self, edge_index: Tensor, nodes: int, batch: Tensor | None, edge_weight: Tensor | None) -> None:
        self.topology = checked_topology(edge_index, nodes, batch, edge_weight)
        self.arguments = _Copies(edge_index, batch, edge_weight)
        self.holder = weakref.ref(edge_index)
        self.structures: deque[tuple[Hashable, _Copies, Structure]] = deque(maxlen=MOST_STRUCTURES)


_known: deque[_KnownEdges] = deque(maxlen=MOST_GRAPHS)
_lock = threading.Lock()


def shared_structure(
    algebra: Algebra,
    *,
    edge_index: Tensor,
    nodes: int,
    batch: Tensor | None,
    edge_weight: Tensor | None,
    attributes: Attributes | None,
    labels: Tensor | None,
    classes: int,
    seed: int,
    like: Tensor,
) -> Structure:
    """The structure for a call, on the device and in the type of `like`. With 0 `classes`, the labels tell."""
    check_constant_weights(edge_weight)
    x, edge_attr = attributes or (None, None)
    key = algebra.identity, classes, seed, like.device, like.dtype
    with _lock, lasting():
        known = _known_edges(edge_index, nodes, batch, edge_weight)
        for known_key, copies, structure in known.structures:
            if known_key == key and copies.equal(x, edge_attr, labels):
                return structure

        copies = _Copies(x, edge_attr, labels)
        x, edge_attr, labels = (None if tensor is None else tensor.cpu() for tensor in copies.tensors)
        graph = AttributedGraph(
            known.topology,
            x=torch.empty(nodes, 0) if x is None else x.float(),
            edge_attr=edge_attr,
            classes=tuple(map(str, range(classes))) if classes else None,
        )
        structure = Structure(Builder(algebra, graph, labels, seed), like.device, like.dtype)
        if attributes:  # learned features are new at each step, and must not pile up
            for stale in [entry for entry in known.structures if entry[0] == key]:
                known.structures.remove(stale)
        known.structures.appendleft((key, copies, structure))
        return structure


def _known_edges(edge_index: Tensor, nodes: int, batch: Tensor | None, edge_weight: Tensor | None) -> _KnownEdges:
    for known in _known:
        if known.topology.nodes == nodes and known.arguments.equal(edge_index, batch, edge_weight):
            known.holder = weakref.ref(edge_index)
            return known
    for forgotten in [known for known in _known if known.holder() is None]:
        _known.remove(forgotten)
    _known.appendleft(_KnownEdges(edge_index, nodes, batch, edge_weight))
    return _known[0]
