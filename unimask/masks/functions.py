"""The masks that expressions are made of."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import InstanceOf
from scipy.sparse import csr_array

from unimask.masks import sparse
from unimask.masks.attributed import AttributedGraph
from unimask.masks.dependencies import FromEdges
from unimask.masks.pairs import PairEnds
from unimask.masks.terms import Term
from unimask.masks.tiles import REAL, Groups, Pair, Tile, Tiles
from unimask.masks.topology import graph_of_rows
from unimask.options import Component

SetName = Annotated[str, "node set"]
"""The type of an argument that names a node set."""
MaskArgument = InstanceOf[Term]
"""The type of an argument that is a mask."""


@dataclass(frozen=True)
class Scope:
    """What a mask function may look at."""

    graph: AttributedGraph
    """Without any label."""
    sizes: Callable[[str], np.ndarray]
    """The rows that a node set has in each graph."""
    members: Callable[[str], csr_array]
    """[supernodes, real nodes] of a node set among the function's arguments."""
    pair_ends: Callable[[str], PairEnds]
    """The readers and the read nodes of a `pairs` set among the function's arguments."""
    tiles: Callable[[Term], Tiles]
    """Builds a mask among the function's arguments."""
    seed: list[int]

    def size(self, name: str) -> int:
        return int(self.sizes(name).sum())

    @cached_property
    def random(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)


class MaskFunction(Component):
    """A name in expressions. Its fields are its arguments, in order: numbers, `SetName`s and `MaskArgument`s.

    A new one is a subclass, `class Band(MaskFunction, by="band")`, with `build`.
    """

    named_in = ("nodes", "masks", "encodings", "model")

    seeded: ClassVar[bool] = False
    """Whether `scope.random` follows the run's seed. Otherwise it is fixed, and the mask is built once per graph."""
    redrawn: ClassVar[bool] = False
    """Whether `scope.random` follows the draw as well."""
    reads_attributes: ClassVar[bool] = True
    """Whether it may read features or columns. If not, calls with the same edges share its mask."""
    takes_batches: ClassVar[bool] = False
    """Whether `build` keeps the graphs of a batch apart. Otherwise it gets one graph at a time."""

    def build(self, scope: Scope) -> Any:
        """The entries: a dense or sparse matrix or a `Tile`, or a dict of those by pair if there are several."""
        raise NotImplementedError(f"the mask function '{self.by}' must define build(self, scope)")

    def pairs(self) -> Iterable[Pair]:
        """The (reader, read) node sets between which it can have entries."""
        return [(REAL, REAL)]

    def labelled(self, label_sets: set[str]) -> Iterable[Pair]:
        """The pairs whose entries may change with the labels: all, if any argument may."""
        masks = [value for _, value in self if isinstance(value, Term)]
        return self.pairs() if label_sets.intersection(self.sets()) or any(mask.labelled for mask in masks) else []

    def weighed_by(self) -> Term | None:
        """The argument whose path counts its entries keep. Otherwise each counts as the number that it holds."""
        return None

    def sets(self) -> Iterator[str]:
        yield from (value for name, value in self if self.takes_set(name))
        yield from (name for pair in self.pairs() for name in pair)

    @classmethod
    def takes_set(cls, field: str) -> bool:
        return "node set" in cls.model_fields[field].metadata


class Adjacency(FromEdges, MaskFunction, by="A"):
    """Each real node reads itself and its neighbours, with edges taken as undirected."""

    def build(self, scope: Scope) -> Tile:
        return Tile.of(scope.graph.topology.adjacency)


class Edges(FromEdges, MaskFunction, by="E"):
    """The edges as stored: a target reads its sources."""

    def build(self, scope: Scope) -> Tile:
        return Tile.of(scope.graph.topology.stored_edges)


class Identity(FromEdges, MaskFunction, by="I"):
    """Each node of a set reads itself."""

    nodes: SetName = REAL

    def pairs(self) -> list[Pair]:
        return [(self.nodes, self.nodes)]

    def labelled(self, label_sets: set[str]) -> list[Pair]:
        return []

    def build(self, scope: Scope) -> Tile:
        return Tile.of(sparse.identity(scope.size(self.nodes)))


class All(FromEdges, MaskFunction, by="all"):
    """Each node of one set reads each node of another, within its own graph."""

    readers: SetName
    read: SetName

    def pairs(self) -> list[Pair]:
        return [(self.readers, self.read)]

    def labelled(self, label_sets: set[str]) -> list[Pair]:
        return []

    def build(self, scope: Scope) -> Tile:
        rows = graph_of_rows(scope.sizes(self.readers))
        columns = graph_of_rows(scope.sizes(self.read))
        return Tile.blocks(Groups.of(rows, columns, scope.graph.topology.graphs), (len(rows), len(columns)))


class Member(FromEdges, MaskFunction, by="member"):
    """Each real node reads the supernodes of a set that it belongs to."""

    supernodes: SetName

    def pairs(self) -> list[Pair]:
        return [(REAL, self.supernodes)]

    def build(self, scope: Scope) -> Tile:
        return Tile.of(sparse.transpose(scope.members(self.supernodes)))


class PairEnd(Member):
    """As `member`, for one end of each pair in a `pairs` set."""

    end: ClassVar[int]
    """Its place in `PairEnds`."""

    def build(self, scope: Scope) -> Tile:
        nodes = scope.pair_ends(self.supernodes)[self.end]
        return Tile.of(sparse.transpose(sparse.indicator(nodes, scope.graph.nodes)))


class TargetEnd(PairEnd, by="target"):
    """Each real node reads the pairs of a set in which it is the reader."""

    end = 0


class SourceEnd(PairEnd, by="source"):
    """Each real node reads the pairs of a set in which it is the node that is read."""

    end = 1
