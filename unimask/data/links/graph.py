"""A graph whose items are its links."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from unimask.data.graph import Graph, Split
from unimask.data.links.features import features_from_edges, signatures
from unimask.data.links.negatives import FreePairs, pair_keys
from unimask.data.splits import PARTS

SUPPLIED = "supplied"
"""How the name of a split starts that came with the data."""
SETS_OF_NEGATIVES = 10
"""With one set for all the edges, the luck of its few best would decide the MRR, and so the epoch that is kept."""
TARGET_MARK = "target:"
"""Stands before the ids of the second kind of node, where each kind has numbers of its own."""


class HeldOut(NamedTuple):
    """The edges of one part of a split, and the pairs that they are ranked among."""

    edges: np.ndarray
    """[edges, 2]."""
    negatives: np.ndarray | None = None
    """[negatives, 2] for all the edges. Or [sets, negatives, 2], each for an equal share of them, or for one."""

    def changed(self, change: Callable[[np.ndarray], np.ndarray]) -> "HeldOut":
        """With a function applied to the edges and to the negatives."""
        return HeldOut(change(self.edges), None if self.negatives is None else change(self.negatives))

    def rows(self) -> tuple[np.ndarray, Tensor]:
        """[rows, 2] pairs and their [rows, 1] labels. Each edge is ranked among the next run of zeros."""
        assert self.negatives is not None
        sets = self.negatives.reshape(-1, *self.negatives.shape[-2:])
        set_of_edge = np.arange(len(self.edges)) * len(sets) // len(self.edges)
        order = np.concatenate([set_of_edge, np.arange(len(sets)).repeat(sets.shape[1])]).argsort(kind="stable")
        pairs = np.concatenate([self.edges, sets.reshape(-1, 2)])[order]
        return pairs, torch.from_numpy(order < len(self.edges)).float()[:, None]


@dataclass(frozen=True, eq=False, kw_only=True)
class LinkGraph(Graph):
    """A link is two nodes with all the edges between them, in either direction. So a split never parts those.

    `y` is 1 for each link, and the splits are masks over links. No model sees this graph: it sees `with_links(...)`.
    """

    whole: Graph = field(repr=False)
    """The nodes with their ids and columns, and every edge, held out or not."""
    link_of_edge: np.ndarray = field(repr=False)
    """[edges]. -1 for a self-loop, and for a repeat that belongs to another part or a later time than its link."""
    source_nodes: np.ndarray = field(repr=False)
    target_nodes: np.ndarray = field(repr=False)
    """The nodes that a link can start from, and end at: all of them, unless there are two kinds."""
    given: Mapping[str, HeldOut] = field(default_factory=dict, repr=False)
    """The validation and test pairs that came as arrays. They are scored as they are."""
    negatives: int
    """How many each edge is ranked among, in a part that came without any."""

    @property
    def split_columns(self) -> dict[str, np.ndarray]:
        return self.item_columns

    @cached_property
    def ids(self) -> list[str]:
        """For messages."""
        edges = np.flatnonzero(self.link_of_edge >= 0)
        first_edges = edges[np.unique(self.link_of_edge[edges], return_index=True)[1]]
        return [" - ".join(ends) for ends in self.node_ids[self._ends[first_edges]]]

    @cached_property
    def node_ids(self) -> np.ndarray:
        """[nodes]: as the user wrote them."""
        ids = np.array(self.whole.ids, object)
        if self.encoder.two_kinds:
            ids[self.target_nodes] = [name.removeprefix(TARGET_MARK) for name in ids[self.target_nodes]]
        return ids

    def with_links(self, links: np.ndarray | None = None) -> Graph:
        """The graph of the links in a Boolean mask (default: of every edge), with nothing derived from any other."""
        whole = self.whole
        edges = torch.from_numpy(np.arange(len(self._ends)) if links is None else self._edges_of(links))
        edge_index = whole.edge_index[:, edges]
        return replace(
            whole,
            name=self.name,
            x=self._features(edge_index.numpy()) if self.encoder.origin == "structure" else whole.x,
            edge_index=edge_index,
            edge_attr=None if whole.edge_attr is None else whole.edge_attr[edges],
            edge_weight=None if whole.edge_weight is None else whole.edge_weight[edges],
        )

    def pairs_of(self, links: np.ndarray | None = None) -> np.ndarray:
        """[pairs, 2]: the distinct edges of these links (default: all). Only a directed link can have two."""
        ends = self._ends if links is None else self._ends[self._edges_of(links)]
        keys = np.unique(pair_keys(ends[ends[:, 0] != ends[:, 1]], self.nodes, self.encoder.has_ordered_ends))
        return np.stack(np.divmod(keys, self.nodes), axis=1)

    def free_pairs(self, known: np.ndarray) -> FreePairs:
        """The pairs that could be links and are not `known`."""
        is_ordered = self.encoder.has_ordered_ends
        keys = np.sort(pair_keys(known, self.nodes, is_ordered))
        return FreePairs(self.source_nodes, self.target_nodes, np.append(keys, self.nodes**2), self.nodes, is_ordered)

    def held_out(self, split: Split, part: str, seed: int) -> HeldOut:
        """`val` or `test`. No test edge decides a validation negative, or it would help to choose the weights."""
        given = self.given.get(part) if split.name.startswith(SUPPLIED) else None
        found = given or HeldOut(self.pairs_of(getattr(split, part).numpy()))
        if found.negatives is not None:
            return found
        known = self.pairs_of(None if part == "test" else (split.train | split.val).numpy())
        random = np.random.default_rng([seed, 0, PARTS.index(part)])
        free = self.free_pairs(np.concatenate([known, found.edges])).required(self.name)
        sets = min(SETS_OF_NEGATIVES, len(found.edges))
        return found._replace(negatives=free.draw(sets * self.negatives, random).reshape(sets, -1, 2))

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(super().fingerprint.encode())
        digest.update(repr((self.encoder.directed, self.encoder.two_kinds, self.negatives)).encode())
        given = [pairs for held_out in self.given.values() for pairs in held_out if pairs is not None]
        for array in self.link_of_edge, self.source_nodes, self.target_nodes, *given:
            digest.update(repr(array.shape).encode() + array.tobytes())
        return digest.hexdigest()

    @property
    def _ends(self) -> np.ndarray:
        return self.whole.edge_index.numpy().T

    def _edges_of(self, links: np.ndarray) -> np.ndarray:
        return np.flatnonzero(np.append(links, False)[self.link_of_edge])

    def _features(self, edge_index: np.ndarray) -> Tensor:
        columns = [features_from_edges(edge_index, self.nodes, self.encoder.has_ordered_ends), self._signatures]
        return torch.from_numpy(np.hstack(columns))

    @cached_property
    def _signatures(self) -> np.ndarray:
        return signatures(self.whole.ids)
