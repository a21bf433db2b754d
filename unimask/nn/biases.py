"""Biases: what an expert's `terms` add to its score, from an entry's kind, a supernode's size or the pair itself."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from pydantic import PositiveFloat
from torch import Tensor, nn

from unimask.engine.bundles import Bundle
from unimask.engine.operands import Activation, Operands
from unimask.engine.patterns import Listed
from unimask.errors import InputError
from unimask.masks import REAL
from unimask.masks.mask import degrees
from unimask.masks.tiles import Tiles
from unimask.nn.entry_edges import EntryEdges
from unimask.nn.features import Features
from unimask.nn.scores import Dot
from unimask.nn.scoring import Score, Scored, Shape, Side
from unimask.nn.structure import Structure
from unimask.nn.weights import Named, Weights
from unimask.options import Component


@dataclass(frozen=True)
class Region:
    """The entries of one kind that one kernel runs, as a bias sees them while a plan is made."""

    structure: Structure
    bundle: Bundle
    tiles: Tiles  # of the whole kind
    listed: Listed | None  # None where the entries are not listed, which a `per_entry` bias never meets
    reverses_edges: bool  # whether an entry takes the edge that leaves its reader first

    @cached_property
    def ends(self) -> tuple[np.ndarray, np.ndarray]:
        """For each entry, the real node that reads and the one that is read. A supernode is -1."""
        assert self.listed is not None
        ids = {REAL: self.structure.ids(REAL)}
        rows, columns = self.listed.entries()
        return self.bundle.rows.pick(ids, -1)[rows], self.bundle.columns.pick(ids, -1)[columns]

    @cached_property
    def edges(self) -> np.ndarray:
        """For each entry, its place among the topology's `distinct_edges`."""
        return self.structure.topology.distinct_edges.between(*self.ends, reverse=self.reverses_edges)

    @cached_property
    def entry_edges(self) -> EntryEdges:
        return EntryEdges.of(self.structure, self.edges)


class Given(NamedTuple):
    """What a bias sees in a forward pass."""

    kind: int
    prepared: Any  # what its `prepare` gave for this region
    member_counts: Tensor | None  # [read]: how many nodes each stands for, if the bias `reads_sizes`
    features: Features
    scored: Scored
    readers: Side
    read: Side
    listed: Listed | None  # the entries, if the term `lists` them


class Bias(Component):
    """An addition to the score. It changes the kernels' operands in `apply`, or a whole kind's scores in `offset`."""

    needs_softmax: ClassVar[bool] = False
    per_entry: ClassVar[bool] = False
    """Whether each entry has a value of its own, so that the mask must be listed."""
    over_all_pairs: ClassVar[bool] = False
    """Whether a mask of more than `MOST_PAIRS` entries in full blocks is refused."""
    reads_sizes: ClassVar[bool] = False
    reads_edge_features: ClassVar[bool] = False
    compares_kinds: ClassVar[bool] = False
    """Whether it does nothing to a mask of one kind."""
    runs_first: ClassVar[bool] = False
    """Whether it replaces operands, and would undo the terms before it. The others run in written order."""

    def check_score(self, score: Score) -> None:
        """Refuses a score that it cannot go with."""
        if self.needs_softmax and score.normalise != "softmax":
            raise InputError(f"'{self.by}' needs a softmax, and '{score.by}' has none. Use 'dot' or 'additive'.")
        if self.per_entry and not score.has_logits:
            raise InputError(f"the score '{score.by}' has no term to add '{self.by}' to. Use 'additive' or 'dot'.")

    def lists(self, shape: Shape, has_edges: bool) -> bool:
        """Whether a kind must be listed for it. `has_edges` says whether any of the kind's entries is an edge."""
        return self.per_entry

    def applies(self, shape: Shape, has_edges: bool) -> bool:
        """Whether it does anything to such a kind."""
        return not self.reads_edge_features or self.lists(shape, has_edges)

    def weights(self, shape: Shape) -> Named:
        return {}

    def prepare(self, region: Region) -> Any:
        """What follows from the graph alone. It is made once for each plan."""
        return None

    def apply(self, w: Weights, x: Operands, given: Given) -> Operands:
        return x

    def offset(self, w: Weights, kind: int, prepared: Tensor) -> Tensor | None:
        """What all of a row's scores of one kind share: [heads] or [readers, 1]."""
        return None


class KindBias(Bias, by="kind_bias"):
    """Adds a learned number for each kind and head."""

    needs_softmax = True
    compares_kinds = True

    def weights(self, shape: Shape) -> Named:
        return {"bias": nn.Parameter(torch.zeros(shape.kinds, shape.heads))}

    def offset(self, w: Weights, kind: int, prepared: Tensor) -> Tensor:
        return w.bias[kind]


class KindScale(Bias, by="kind_scale"):
    """Multiplies the query by a learned vector for each kind."""

    def weights(self, shape: Shape) -> Named:
        return {"scale": nn.Parameter(torch.ones(shape.kinds, shape.heads, shape.dim))}

    def apply(self, w: Weights, x: Operands, given: Given) -> Operands:
        if x.q is None:
            raise InputError("'kind_scale' scales queries, and this score has none. Use 'dot'.")
        return x._replace(q=x.q * w.scale[given.kind])


class KindMaps(Bias, by="kind_maps"):
    """Gives each kind after the first a query map and a key map of its own."""

    compares_kinds = True
    runs_first = True

    def check_score(self, score: Score) -> None:
        if not isinstance(score, Dot):  # whatever else it does to its queries and keys would be lost
            raise InputError(f"'kind_maps' replaces the maps of the score 'dot', and this is '{score.by}'. Use 'dot'.")

    def weights(self, shape: Shape) -> Named:
        return {name: nn.ModuleList(shape.linear() for _ in range(shape.kinds - 1)) for name in ("query", "key")}

    def apply(self, w: Weights, x: Operands, given: Given) -> Operands:
        if not given.kind:
            return x
        return x._replace(q=given.readers.project(w.query[given.kind - 1]), k=given.read.project(w.key[given.kind - 1]))


class KindWeights(Bias, by="kind_weights"):
    """Multiplies each kind's weights by a fixed number before the softmax divides by their sum."""

    needs_softmax = True
    compares_kinds = True

    of: tuple[PositiveFloat, ...]
    """A number for each kind."""

    def weights(self, shape: Shape) -> Named:
        if len(self.of) != shape.kinds:
            raise InputError(f"'kind_weights' has {len(self.of)} numbers for {shape.kinds} kinds. Give one for each.")
        return {}

    def prepare(self, region: Region) -> Tensor:
        return region.structure.tensor(np.log(self.of))

    def offset(self, w: Weights, kind: int, prepared: Tensor) -> Tensor:
        return prepared[kind]


class KindBalance(Bias, by="kind_balance"):
    """Subtracts the log of the row's entries of that kind."""

    needs_softmax = True
    compares_kinds = True

    def prepare(self, region: Region) -> Tensor:
        counts = region.bundle.rows.pick(degrees([region.tiles], of_rows=True))
        return -region.structure.tensor(counts.clip(1)).log()[:, None]

    def offset(self, w: Weights, kind: int, prepared: Tensor) -> Tensor:
        return prepared


class KeySize(Bias, by="key_size"):
    """Adds the log of the member count of the supernode that is read."""

    needs_softmax = True
    reads_sizes = True

    def apply(self, w: Weights, x: Operands, given: Given) -> Operands:
        assert given.member_counts is not None
        return x._replace(prior=given.member_counts if x.prior is None else given.member_counts * x.prior)


class Edge(Bias, by="edge"):
    """Adds a linear map of the edge's columns for each head, before any LeakyReLU, tanh or clamp."""

    per_entry = True
    reads_edge_features = True

    def weights(self, shape: Shape) -> Named:
        if not shape.edge_features:
            raise InputError("'edge' needs edge columns, and this graph has none. Add some, or drop it.")
        return {"map": nn.Linear(shape.edge_features, shape.heads, bias=False)}

    def prepare(self, region: Region) -> EntryEdges:
        return region.entry_edges

    def apply(self, w: Weights, x: Operands, given: Given) -> Operands:
        return added_to_entries(x, given.prepared.gather(given.features, w.map), given)


def added_to_entries(x: Operands, term: Tensor, given: Given) -> Operands:
    """The operands with [entries, heads] more in each score."""
    if given.scored.activation == Activation.ONE:
        raise InputError("this score has no term to add to. Use 'additive' or 'dot'.")
    return x._replace(entry=term if x.entry is None else x.entry + term)
