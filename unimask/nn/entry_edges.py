"""The way from the entries of a mask to their edges' features."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from unimask.nn.features import Features
from unimask.nn.structure import Structure


class EntryEdges(NamedTuple):
    """For each entry, a row of a table of the edges' features. One past the last edge stands for no edge."""

    rows: Tensor
    are_stored: bool  # no edge repeats, so the table is `edge_attr` itself, and needs no means
    has_gaps: bool  # some entry is no edge
    is_one_to_one: bool  # each stored edge has exactly one entry, and each entry one stored edge

    @classmethod
    def of(cls, structure: Structure, edges: np.ndarray) -> "EntryEdges":
        """`edges` has each entry's place among the topology's `distinct_edges`."""
        distinct = structure.topology.distinct_edges
        count = distinct.count
        has_gaps = bool((edges == count).any())
        if count < len(distinct.of_stored):
            return cls(structure.index(edges), are_stored=False, has_gaps=has_gaps, is_one_to_one=False)
        stored = np.full(count + 1, count)
        stored[distinct.of_stored] = np.arange(count)
        is_one_to_one = not has_gaps and len(edges) == count and bool(np.bincount(edges, minlength=count).all())
        return cls(structure.index(stored[edges]), are_stored=True, has_gaps=has_gaps, is_one_to_one=is_one_to_one)

    def gather(self, features: Features, linear: Callable[[Tensor], Tensor] | None = None) -> Tensor:
        """[entries, width]: the features, or a map of them that has no bias. It runs where there are fewer rows."""
        table = features.stored_edges if self.are_stored else features.edge_means
        if linear is not None and len(self.rows) < len(table) // 2:
            return linear(self.gather(features))
        if linear is not None:
            table = linear(table)
        if self.are_stored and self.has_gaps:
            table = F.pad(table, (0, 0, 0, 1))
        return table.index_select(0, self.rows)
