"""Expressions become masks on one graph or batch, for one set of training labels and one seed."""

import zlib
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from unimask.errors import InputError, suggest
from unimask.masks import mask, pairs, partitions, sizing, sparse
from unimask.masks.algebra import Algebra
from unimask.masks.attributed import AttributedGraph
from unimask.masks.counts import Counts, PathCounter, ones, values_of
from unimask.masks.dependencies import Dependencies
from unimask.masks.diagonal import join_arrays, join_tiles
from unimask.masks.functions import MaskFunction, Scope
from unimask.masks.mask import Mask
from unimask.masks.nodesets import NodeSet, membership
from unimask.masks.terms import Term
from unimask.masks.tiles import REAL, Pair, Tile, Tiles
from unimask.masks.topology import Cache, T


class Known(NamedTuple):
    """What has been built before for the graphs of a batch."""

    sizes: dict[str, np.ndarray]
    members: dict[str, csr_array]
    derived: dict[Hashable, Any]


NOTHING_KNOWN = Known({}, {}, {})


class Builder:
    """Builds masks and node sets, each once. No mask joins two graphs: each means what it does on a graph alone.

    `labels` holds the classes of the training nodes, and UNLABELLED elsewhere. What depends on neither labels nor
    seed waits in the graph's or the topology's cache for the next builder.
    """

    def __init__(
        self,
        algebra: Algebra,
        graph: AttributedGraph,
        labels: Tensor | None = None,
        seed: int = 0,
        known: Known = NOTHING_KNOWN,
    ) -> None:
        self.algebra = algebra
        self.known = known
        self.graph = graph
        self.labelled_graph = replace(graph, labels=labels)
        self.seed = seed
        self.partitioner = partitions.partitioner()  # parts are cut when they are first needed, which may be later
        self._cache = Cache()
        self._latest_draw: dict[int, Cache] = {}

    def mask(self, expression: str, draw: int = 0) -> Mask:
        """`draw` reseeds `sample(...)` and nothing else. Only draw 0 and the latest other one are kept."""
        term = self.algebra.term(expression)
        names = [REAL, *(name for name in self.algebra.nodes if name in self.algebra.declared or name in term.sets)]
        sizes = {name: self.size(name) for name in names}

        def build() -> Mask:
            sizing.check_products(term, partial(self._tiles, draw=draw))
            tiles = self._tiles(term, draw)
            return Mask(sizes, {(u, v): tiles[u, v] for u in names for v in names if (u, v) in tiles}, term.written)

        return self._remember(("mask", term.written, tuple(sizes.items())), term, draw, build)

    def counts(self, expression: str, draw: int = 0) -> Counts:
        """The expression read as path counts: a float32 array for each of its pairs of node sets."""
        term = self.algebra.term(expression)

        def build() -> Counts:
            counts = PathCounter(partial(self._tiles, draw=draw), partial(self._values, draw=draw)).counts(term)
            if not all(np.isfinite(block.data).all() for block in counts.values()):
                raise InputError(f"mask {term.written} has more paths than float32 can count. Lower its powers.")
            return counts

        return self._remember("counts", term, draw, build)

    def derived(self, expression: str, name: Hashable, build: Callable[[], T]) -> T:
        """The result of `build()`, which follows from this expression alone, kept as long as its mask is."""
        if name in self.known.derived:
            return self.known.derived[name]
        return self._remember(name, self.algebra.term(expression), 0, build)

    def size(self, name: str) -> int:
        return int(self.sizes(name).sum())

    def sizes(self, name: str) -> np.ndarray:
        """[graphs]: how many rows a set has in each graph. They stand graph after graph."""
        if name == REAL:
            return self.graph.topology.sizes
        if name in self.known.sizes:
            return self.known.sizes[name]
        return self._cache.remember(("sizes", name), partial(self._sizes, name))

    def members(self, name: str) -> csr_array:
        """[supernodes, real nodes], Boolean. A real node is its own member."""
        if name == REAL:
            return sparse.identity(self.graph.nodes)
        if name in self.known.members:
            return self.known.members[name]
        nodes = self._nodes(name)
        if name in self.algebra.pair_terms:
            return self._of_pairs(name, "members", lambda: pairs.members_of(self.pair_ends(name), self.graph.nodes))

        def build() -> csr_array:
            if self._needs_graphs_alone(nodes):
                return join_arrays([builder.members(name) for builder in self._alone])
            with partitions.using(self.partitioner):
                return membership(nodes, self._seen_by(nodes))

        home = self._cache if nodes.reads_labels else self._shared_cache(nodes.reads_attributes)
        return home.remember(("members", nodes.identity, self.partitioner), build)

    def pair_ends(self, name: str) -> pairs.PairEnds:
        """[pairs] each, int64: the reader of each pair in a `pairs` set, and the node that it reads."""
        if name not in self.algebra.pair_terms:
            raise InputError(f"'{name}' is not a pairs set. {suggest(name, self.algebra.pair_terms)}")
        return self._of_pairs(name, "ends", lambda: pairs.ends_of(self._pair_tile(name)))

    def features(self, name: str, x: Tensor) -> Tensor:
        """[supernodes, x.shape[1]]: how the rows of a set start from the real nodes' x."""
        if name == REAL:
            return x
        nodes = self._nodes(name)
        if self._needs_graphs_alone(nodes) and type(nodes).features is not NodeSet.features:
            parts = zip(self._alone, self.graph.topology.spans, strict=True)
            return torch.cat([builder.features(name, x[span]) for builder, span in parts])
        return nodes.features(self._seen_by(nodes), partial(self.members, name), x)

    @cached_property
    def _alone(self) -> list["Builder"]:
        """A builder for each graph of the batch."""
        labels = self.labelled_graph.y
        graphs = zip(self.graph.alone, self.graph.topology.spans, strict=True)
        with partitions.using(self.partitioner):
            return [Builder(self.algebra, graph, labels[nodes], self.seed) for graph, nodes in graphs]

    def _needs_graphs_alone(self, part: NodeSet | MaskFunction) -> bool:
        return self.graph.topology.graphs > 1 and not part.takes_batches

    def _pair_tile(self, name: str) -> Tile:
        term = self.algebra.pair_terms[name]
        return self._of_pairs(name, "tile", lambda: pairs.checked_tile(name, term, partial(self._tiles, draw=0)))

    def _of_pairs(self, name: str, what: str, build: Callable[[], T]) -> T:
        return self._remember(("pairs", what), self.algebra.pair_terms[name], 0, build)

    def _sizes(self, name: str) -> np.ndarray:
        nodes = self._nodes(name)
        if name in self.algebra.pair_terms:
            first_pairs = sparse.offsets(self._pair_tile(name).row_counts())
            return np.diff(first_pairs[sparse.offsets(self.graph.topology.sizes)])
        if self._needs_graphs_alone(nodes):
            return np.array([builder.size(name) for builder in self._alone])
        known = nodes.sizes(self._seen_by(nodes))
        if known is not None:
            return np.asarray(known)
        if self.graph.topology.graphs > 1:
            raise InputError(f"the node set '{nodes.by}' has takes_batches = True. Define sizes(self, graph) too.")
        return np.array([self.members(name).shape[0]])

    def _nodes(self, name: str) -> NodeSet:
        if name not in self.algebra.nodes:
            raise InputError(f"unknown node set '{name}'. {suggest(name, [REAL, *self.algebra.nodes])}")
        return self.algebra.nodes[name]

    def _seen_by(self, nodes: NodeSet) -> AttributedGraph:
        return self.labelled_graph if nodes.reads_labels else self.graph

    def _home(self, needs: Dependencies, draw: int) -> Cache:
        """The longest-lived cache in which a term stays true."""
        if draw and needs.on_draw:
            if draw not in self._latest_draw:
                self._latest_draw = {draw: Cache()}
            return self._latest_draw[draw]
        if needs.on_seed or needs.on_labels:
            return self._cache
        return self._shared_cache(needs.on_attributes)

    def _shared_cache(self, reads_attributes: bool) -> Cache:
        return self.graph.cache if reads_attributes else self.graph.topology.cache

    def _remember(self, what: Hashable, term: Term, draw: int, build: Callable[[], T]) -> T:
        needs = self.algebra.dependencies(term)
        try:
            return self._home(needs, draw).remember((what, needs.key, self.partitioner), build)
        except sparse.TooLarge as refusal:
            raise sparse.TooLarge(refusal.entries, refusal.expression or term.written) from None

    def _tiles(self, term: Term, draw: int) -> Tiles:
        return self._remember("tiles", term, draw, partial(self._build, term, draw))

    def _build(self, term: Term, draw: int) -> Tiles:
        if term.function and self._needs_graphs_alone(term.function):
            built = [builder._tiles(term, draw) for builder in self._alone]
            return {pair: join_tiles([tiles[pair] for tiles in built]) for pair in built[0]}
        if term.function:
            return {pair: Tile.of_any(given) for pair, given in self._call(term, draw).items()}
        operands = [self._tiles(operand, draw) for operand in term.operands]
        if term.operator == ".T":
            return mask.transpose(*operands)
        if term.operator == "^":
            return mask.power(operands[0], term.exponent)
        return mask.OPERATORS[term.operator](*operands)

    def _values(self, term: Term, draw: int) -> Counts:
        """The numbers that a function gives its entries, for the pairs in which it gives any."""
        if not self._needs_graphs_alone(term.function):
            return values_of(self._call(term, draw), term)
        given = [builder._values(term, draw) for builder in self._alone]
        joined = {}
        for pair in {pair for values in given for pair in values}:
            plain = [ones(builder._tiles(term, draw)[pair]) for builder in self._alone]
            joined[pair] = join_arrays([values.get(pair, block) for values, block in zip(given, plain, strict=True)])
        return joined

    def _call(self, term: Term, draw: int) -> dict[Pair, Any]:
        """What a function builds for each of its pairs: a tile or a matrix."""
        function: MaskFunction = term.function

        def argument(name: str) -> str:
            if name not in function.sets():  # or the cache and the leak check would not know of it
                raise InputError(f"the mask function '{function.by}' reads '{name}'. Make that set an argument.")
            return name

        seed = self.seed if function.seeded or function.redrawn else 0
        entropy = [zlib.crc32(term.text.encode()), seed % 2**64, draw % 2**64 if function.redrawn else 0]
        scope = Scope(
            self.graph,
            sizes=self.sizes,
            members=lambda name: self.members(argument(name)),
            pair_ends=lambda name: self.pair_ends(argument(name)),
            tiles=partial(self._tiles, draw=draw),
            seed=entropy,
        )
        built = function.build(scope)
        built = built if isinstance(built, dict) else dict.fromkeys(term.pairs, built)
        shapes = {pair: tuple(np.shape(given)) for pair, given in built.items()}
        expected = {(u, v): (self.size(u), self.size(v)) for u, v in term.pairs}
        if shapes != expected:
            raise InputError(f"the mask function '{function.by}' gave the shapes {shapes}. It must give {expected}.")
        return built
