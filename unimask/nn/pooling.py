"""One vector for each graph, from the states of its nodes or of its supernodes."""

from functools import partial
from typing import Literal

from torch import Tensor

from unimask.engine import pairwise
from unimask.engine.patterns import Listed
from unimask.masks import sparse
from unimask.nn.structure import Structure

Pool = Literal["mean", "sum", "max"]

GRAPHS = "graph"
"""What rows are called that each stand for a graph."""


def pooled(h: Tensor, name: str, how: Pool, structure: Structure) -> Tensor:
    """[graphs, width], from the states of one whole set. A graph that has no rows in it gets zeros."""
    pattern, counts = structure.keep(("pooling", name), partial(_rows_by_graph, structure, name))
    out = pairwise.aggregate(pattern, h, reduce="max" if how == "max" else "sum")
    return out / counts if how == "mean" else out


def _rows_by_graph(structure: Structure, name: str) -> tuple[Listed, Tensor]:
    sizes = structure.builder.sizes(name)
    matrix = sparse.from_sorted(sparse.offsets(sizes), structure.ids(name), (len(sizes), structure.size(name)))
    return Listed(matrix, structure.device), structure.tensor(sizes.clip(1))[:, None]
