"""How rows get their first state where features alone do not give it: tokens, rings, pairs, categories, encodings."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from unimask.engine.linear import Source, States, dense
from unimask.engine.rows import Rows
from unimask.masks import REAL, Encoding, Learned, NodeSet, Pairs, Rings, paths
from unimask.nn.chaining import build_chain
from unimask.nn.chains import Around, Setting
from unimask.nn.features import Features
from unimask.nn.grammar import parse
from unimask.nn.passes import Pass
from unimask.nn.structure import Structure
from unimask.nn.weights import Parts


class Start(nn.Module):
    """The first state of one set's supernodes, given what the `input` chain made of their features."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name


class TokenStart(Start):
    """A learned vector for each token. Every graph has a copy."""

    def __init__(self, name: str, nodes: Learned, width: int) -> None:
        super().__init__(name)
        self.embedding = nn.Parameter(torch.randn(nodes.count, width))

    def forward(self, from_features: Tensor, run: Pass) -> Tensor:
        return self.embedding.index_select(0, run.structure.slots(self.name))

    def extra_repr(self) -> str:
        return f"{len(self.embedding)} learned"


class RingStart(Start):
    """The members' mean, plus a learned vector for the ring's length."""

    def __init__(self, name: str, nodes: Rings, width: int) -> None:
        super().__init__(name)
        self.embedding = nn.Parameter(torch.randn(nodes.longest + 1, width))

    def forward(self, from_features: Tensor, run: Pass) -> Tensor:
        structure = run.structure
        lengths = structure.keep(("lengths", self.name), lambda: structure.index(structure.member_counts(self.name)))
        return from_features + self.embedding.index_select(0, lengths)


class PairStart(Start):
    """A linear map of whether the pair is an edge, of its walk probabilities, and of its edge's features."""

    def __init__(self, name: str, nodes: Pairs, width: int, edge_features: int, are_embedded: bool = False) -> None:
        super().__init__(name)
        self.walks = nodes.walks
        self.of_structure = nn.Linear(nodes.walks + 2 if nodes.walks else 1, width)
        self.of_edge: nn.Module | None = None
        if edge_features:  # embeddings are any linear map of their categories already
            self.of_edge = nn.Identity() if are_embedded else nn.Linear(edge_features, width, bias=False)

    def forward(self, from_features: Tensor | None, run: Pass) -> Tensor:
        edges, columns = run.structure.keep(("pair columns", self.name), partial(self._describe, run.structure))
        state = self.of_structure(columns)
        if self.of_edge is None:
            return state
        return state + self.of_edge(run.features.edge_means).index_select(0, edges)

    def _describe(self, structure: Structure) -> tuple[Tensor, Tensor]:
        readers, read = structure.pair_ends(self.name)
        distinct = structure.topology.distinct_edges
        reverse = structure.builder.algebra.pair_terms[self.name].reverses_edges
        edges = distinct.between(readers, read, reverse=reverse)
        columns = [(edges < distinct.count)[:, None]]
        if self.walks:
            columns.append(paths.walk_chances(structure.topology, readers, read, self.walks))
        return structure.index(edges), structure.tensor(np.hstack(columns))


def start_of(name: str, nodes: NodeSet, width: int, edge_features: int) -> Start | None:
    if isinstance(nodes, Learned):
        return TokenStart(name, nodes, width)
    if isinstance(nodes, Rings):
        return RingStart(name, nodes, width)
    if isinstance(nodes, Pairs):
        return PairStart(name, nodes, width, edge_features)
    return None


class Embeddings(nn.Module):
    """The sum of a learned vector for each column's category, and of a linear map of the columns of numbers."""

    def __init__(self, counts: tuple[int, ...], width: int) -> None:
        """`counts` has 0 for a column of numbers."""
        super().__init__()
        self.counts = counts
        self.numbers = [column for column, count in enumerate(counts) if not count]
        # The sum has a variance of 1, however many columns there are.
        spread = (len(counts) - len(self.numbers)) ** -0.5
        self.weight = nn.Parameter(torch.empty(sum(counts), width).normal_(std=spread))
        self.of_numbers = nn.Linear(len(self.numbers), width, bias=False) if self.numbers else None

    def forward(self, features: Features, of: Literal["x", "edge_attr"]) -> Tensor:
        rows = features.categories(of, self.counts)
        out = self.weight.index_select(0, rows.flatten())
        if rows.shape[1] > 1:
            out = out.unflatten(0, rows.shape).sum(1)
        if self.of_numbers is None:
            return out
        return out + self.of_numbers(getattr(features, of)[:, self.numbers].to(out))

    def extra_repr(self) -> str:
        return f"{list(self.counts)} -> {self.weight.shape[1]}"


class EncodingEncoders(nn.Module):
    """What happens to each encoding's columns before the `input` chain: its changes in training, then its encoder."""

    def __init__(self, encodings: Mapping[str, Encoding], setting: Setting) -> None:
        super().__init__()
        self.encodings = encodings
        self.chains = Parts(
            {
                name: build_chain(
                    parse(encoding.encoder),
                    encoding.count,
                    replace(setting, key=f"encodings.{name}.encoder", input=encoding.count, first=encoding.count),
                )
                for name, encoding in encodings.items()
            }
        )
        self.width = sum(chain.width for chain in self.chains.values())

    def forward(self, x: States, rows: Rows, run: Pass) -> States:
        """x has the encodings as its last columns."""
        changes = self.training and any(encoding.changes_in_training() for encoding in self.encodings.values())
        if not changes and not any(self.chains.values()):
            return x
        structure = run.structure
        counts = [encoding.count for encoding in self.encodings.values()]
        features, *blocks = dense(x).split([dense(x).shape[1] - sum(counts), *counts], 1)
        encoded = [features]
        for (name, encoding), columns in zip(self.encodings.items(), blocks, strict=True):
            if self.training and encoding.changes_in_training():
                columns = encoding.in_training(columns, structure.batch_of(rows), structure.topology.graphs)
            source = Source(columns.contiguous())
            around = Around(source, source, rows=structure.select(rows, rows), real=rows.sizes.get(REAL, 0))
            encoded.append(dense(self.chains[name](source.states, around)))
        return torch.cat(encoded, 1)
