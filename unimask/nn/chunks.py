"""Evaluation in chunks: a step holds its input and its result for the whole graph, and all else for one chunk."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from unimask.engine.linear import Source, States, dense
from unimask.engine.memory import fresh
from unimask.engine.rows import Rows, Selection

MOST_CHUNKS = 16  # with more, a chunk's tensors would shrink further below the states that are held anyway
Chunk = TypeVar("Chunk")


def chunk_size(nodes: int, asked: int | None) -> int | None:
    """The rows of a chunk on a graph of this size, or None if it needs no chunks."""
    if not asked or asked >= nodes:
        return None
    return max(asked, -(-nodes // MOST_CHUNKS))


def split(rows: Rows, size: int) -> list[Rows]:
    """Consecutive runs of at most `size` rows, each within one node set."""
    if rows.count <= size:
        return [rows]
    filled = {name: nodes for name, nodes in rows.nodes.items() if len(nodes)}
    return [
        Rows({name: run}) for name, nodes in filled.items() for run in np.array_split(nodes, -(-len(nodes) // size))
    ]


def stacked(compute: Callable[[Chunk], States], chunks: Sequence[Chunk], count: int) -> States:
    """The `count` rows that the chunks give, without holding them twice."""
    if len(chunks) == 1:
        return compute(chunks[0])
    whole = None
    start = 0
    for chunk in chunks:
        piece = dense(compute(chunk))
        if whole is None:
            whole = fresh(piece, count, piece.shape[1])
        whole[start : start + len(piece)] = piece
        start += len(piece)
    assert whole is not None
    return whole


class _Map(NamedTuple):
    """A linear map that has been made, and the version that its result had then."""

    rows: Selection
    parameters: Tensor
    result: Tensor
    version: int


class Revisited(Source):
    """States that chunk after chunk reads. A map of whole node sets is made once, so time stays linear."""

    def __init__(self, states: States) -> None:
        super().__init__(states)
        self._maps: list[_Map] = []
        self._readers: list[str] = []
        self._chunk = 0

    def turn_to(self, chunk: Rows) -> None:
        """Let go of what the next chunk will not read again."""
        self.gathered.clear()
        if list(chunk.nodes) != self._readers:
            self._maps.clear()
        self._readers = list(chunk.nodes)
        self._chunk = chunk.count

    def map(self, rows: Selection | None, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        if rows is None or not rows.span or rows.count <= self._chunk:
            return super().map(rows, weight, bias)
        # By value, since a score may derive its weights anew for each chunk. It may also change a result in place.
        parameters = weight if bias is None else torch.cat([weight, bias[:, None]], 1)
        self._maps = [made for made in self._maps if made.result._version == made.version]
        for made in self._maps:
            if made.rows.span == rows.span and torch.equal(made.parameters, parameters):
                return made.result
        with torch.inference_mode(False), torch.no_grad():  # an inference tensor has no version
            result = super().map(rows, weight, bias)
        self._maps.append(_Map(rows, parameters, result, result._version))
        return result
