"""Biases from the pair itself: how far apart its nodes are, the walks between them, and its edge's features."""

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from unimask.engine import pairwise
from unimask.engine.operands import Activation, Operands
from unimask.errors import InputError
from unimask.masks import Topology, paths
from unimask.nn.biases import Bias, Given, Region, added_to_entries
from unimask.nn.entry_edges import EntryEdges
from unimask.nn.returned import check_shape
from unimask.nn.scoring import Shape
from unimask.nn.weights import Named, Weights


class PairBias(Bias):
    """A learned term for each entry and head. A new one is a subclass with `weights`, `describe` and `bias`."""

    per_entry = True
    over_all_pairs = True

    def describe(self, topology: Topology, readers: np.ndarray, read: np.ndarray) -> np.ndarray:
        """[entries, ...]: numbers or classes for each pair of real nodes. A supernode is -1. It runs once a graph."""
        raise NotImplementedError(f"the bias '{self.by}' must define describe(self, topology, readers, read)")

    def bias(self, w: Weights, described: Tensor) -> Tensor:
        """[entries, heads]."""
        raise NotImplementedError(f"the bias '{self.by}' must define bias(self, w, described)")

    def prepare(self, region: Region) -> Tensor:
        described = np.asarray(self.describe(region.structure.topology, *region.ends))
        entries = len(region.ends[0])
        if described.shape[:1] != (entries,) or described.dtype.kind not in "biuf":
            raise InputError(
                f"`describe` of the bias '{self.by}' gave {described.dtype} of shape {list(described.shape)}. "
                f"Return numbers of [entries, ...], here [{entries}, ...]."
            )
        return region.structure.index(described) if described.dtype.kind in "iu" else region.structure.tensor(described)

    def apply(self, w: Weights, x: Operands, given: Given) -> Operands:
        shape = len(given.prepared), given.readers.heads
        method = f"`bias` of the bias '{self.by}'"
        term = check_shape(self.bias(w, given.prepared), shape, method=method, axes="entries, heads")
        return added_to_entries(x, term, given)


class Distance(PairBias, by="distance"):
    """Adds a learned number for each head and shortest-path distance."""

    longest: int = Field(16, ge=1, le=256)
    """Farther pairs share one number with those that no path joins. Pairs with a supernode have another."""

    def weights(self, shape: Shape) -> Named:
        return {"table": nn.Parameter(torch.randn(self.longest + 3, shape.heads))}

    def describe(self, topology: Topology, readers: np.ndarray, read: np.ndarray) -> np.ndarray:
        return paths.distances(topology, readers, read, self.longest)

    def bias(self, w: Weights, described: Tensor) -> Tensor:
        return w.table.index_select(0, described)


class Walks(PairBias, by="walks"):
    """Adds a linear map of the chances that a random walk from the reader is at the other node after each step."""

    steps: int = Field(8, ge=1, le=64)
    """The longest walk."""

    def weights(self, shape: Shape) -> Named:
        return {"map": nn.Linear(self.steps + 1, shape.heads, bias=False)}

    def describe(self, topology: Topology, readers: np.ndarray, read: np.ndarray) -> np.ndarray:
        return paths.walk_chances(topology, readers, read, self.steps)

    def bias(self, w: Weights, described: Tensor) -> Tensor:
        return w.map(described)


class _FromEdgeFeatures(Bias):
    """A term that adds nothing, and lists nothing, where the graph has no edge features."""

    reads_edge_features = True
    over_all_pairs = True

    def lists(self, shape: Shape, has_edges: bool) -> bool:
        return has_edges and shape.edge_features > 0


class Path(_FromEdgeFeatures, by="path"):
    """Adds the mean, over the edges on a shortest path, of a linear map of each one's features for its place there."""

    longest: int = Field(4, ge=1, le=16)
    """The number of edges that count, from the reader on."""

    def lists(self, shape: Shape, has_edges: bool) -> bool:
        return shape.edge_features > 0

    def weights(self, shape: Shape) -> Named:
        if not shape.edge_features:
            return {}
        return {"map": nn.Linear(shape.edge_features, self.longest * shape.heads, bias=False)}

    def prepare(self, region: Region) -> Tensor:
        """[entries, longest]: rows of the table of terms. The last edge's rows, which stand for none, are zeros."""
        topology = region.structure.topology
        edges = paths.path_edges(topology, *region.ends, self.longest)
        edges = np.where(edges < 0, topology.distinct_edges.count, edges)
        return region.structure.index(edges * self.longest + np.arange(self.longest))

    def apply(self, w: Weights, x: Operands, given: Given) -> Operands:
        table = w.map(given.features.edge_means).unflatten(1, (self.longest, -1)).flatten(0, 1)
        lengths = (given.prepared < len(table) - self.longest).sum(1, keepdim=True)
        sums = sum(table.index_select(0, rows) for rows in given.prepared.unbind(1))
        return added_to_entries(x, sums / lengths.clamp(min=1), given)


class EdgeKey(_FromEdgeFeatures, by="edge_key"):
    """Adds a linear map of the edge's features to the key."""

    def weights(self, shape: Shape) -> Named:
        if not shape.edge_features:
            return {}
        return {"map": nn.Linear(shape.edge_features, shape.heads * shape.dim, bias=False)}

    def prepare(self, region: Region) -> EntryEdges:
        return region.entry_edges

    def apply(self, w: Weights, x: Operands, given: Given) -> Operands:
        if x.q is None or x.k is None or given.scored.activation == Activation.ONE:
            raise InputError(f"'{self.by}' changes keys, and this score has none. Use 'dot'.")
        assert given.listed is not None
        e = given.prepared.gather(given.features, w.map).unflatten(1, x.k.shape[1:])
        products = pairwise.at_rows(given.listed, x.q) * self._added_to_key(e, x.k, given)
        return added_to_entries(x, products.sum(-1) * given.scored.scale, given)

    def _added_to_key(self, e: Tensor, k: Tensor, given: Given) -> Tensor:
        return e


class EdgeScale(EdgeKey, by="edge_scale"):
    """Multiplies the key by 1 plus a linear map of the edge's features."""

    def _added_to_key(self, e: Tensor, k: Tensor, given: Given) -> Tensor:
        assert given.listed is not None
        return e * pairwise.at_columns(given.listed, k)
