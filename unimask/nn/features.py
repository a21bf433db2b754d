"""What the rows of each node set start from: the nodes' features, and their encodings."""

from collections.abc import Mapping
from functools import cached_property, partial
from typing import Literal

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from unimask.engine.linear import SPARSE_BELOW, SparseRows, States
from unimask.engine.rows import Rows
from unimask.engine.transforms import lasting
from unimask.errors import InputError
from unimask.masks import REAL, Encoding, MaskEncoding
from unimask.masks.encodings import encode
from unimask.masks.pooling import mean_over
from unimask.masks.topology import Cache
from unimask.nn.structure import Structure

Reads = Literal["both", "features", "encodings"]


class Features:
    """The node and edge features of a whole graph. What follows from them is made once, and passes gradients back.

    A backbone makes one for each call. A model that is bound to a graph keeps one, and lets it go `sparse`.
    """

    def __init__(
        self,
        structure: Structure,
        encodings: Mapping[str, Encoding],
        x: Tensor,
        edge_attr: Tensor | None = None,
        sparse: bool = False,
    ) -> None:
        self.structure = structure
        self.encodings = encodings
        self.x = x
        self.edge_attr = edge_attr
        self.sparse = sparse
        self._kept = Cache()

    def of_sets(self, sets: tuple[str, ...], reads: Reads = "both") -> States:
        """All the rows of these node sets."""
        return self._kept.remember((sets, reads), partial(self._of_sets, sets, reads))

    def of_rows(self, rows: Rows, reads: Reads = "both") -> Tensor:
        """Some rows. No others are read, so memory-mapped features stay on disk."""
        blocks = []
        for name, nodes in rows.nodes.items():
            columns = self._kept.remember((name, reads), partial(self._columns, name, reads))
            index = torch.from_numpy(nodes).to(self.x.device)
            blocks.append(_joined([block.index_select(0, index) for block in columns], dim=1))
        return self._placed(_joined(blocks, dim=0))

    def categories(self, of: Literal["x", "edge_attr"], counts: tuple[int, ...]) -> Tensor:
        """Columns of categories as rows of one table, in which each column's follow those of the one before.

        A column whose count is 0 holds numbers, and is left out.
        """

        def build() -> Tensor:
            columns = [column for column, count in enumerate(counts) if count]
            values = getattr(self, of).detach()[:, columns].to(self.structure.device)
            limits = torch.tensor([counts[column] for column in columns], device=values.device)
            wrong = (values < 0) | (values >= limits) | (values != values.floor())
            if wrong.any():
                row, place = wrong.nonzero()[0].tolist()
                column = columns[place]
                raise InputError(
                    f"{of}: row {row} holds {float(values[row, place]):g} in column {column}, which has the "
                    f"categories 0 to {counts[column] - 1}. Give it a higher count."
                )
            return values.long() + limits.cumsum(0) - limits

        return self._kept.remember((of, counts), build)

    @cached_property
    def stored_edges(self) -> Tensor:
        """The features of each stored edge."""
        assert self.edge_attr is not None
        return self._placed(self.edge_attr)

    @cached_property
    def edge_means(self) -> Tensor:
        """The mean features of each of the topology's `distinct_edges`, then zeros for a pair that is no edge."""
        assert self.edge_attr is not None
        return self._placed(mean_over(self.structure.topology.distinct_edges.repeats, self.edge_attr))

    def _columns(self, name: str, reads: Reads) -> list[Tensor]:
        """A whole set's features, then each of its encodings."""
        builder = self.structure.builder
        with lasting():  # the builder keeps these, so they are made outside any transform of torch.func
            if name != REAL:
                builder.members(name)
            for encoding in self.encodings.values() if reads != "features" else ():
                if isinstance(encoding, MaskEncoding):
                    encoding.encode(builder, self.x)
        columns = []
        if reads != "encodings":
            columns.append(builder.features(name, self.x))
        if reads != "features":
            columns += encode(self.encodings, builder, self.x, name)
        return columns

    def _of_sets(self, sets: tuple[str, ...], reads: Reads) -> States:
        x = _joined([_joined(self._columns(name, reads), dim=1) for name in sets], dim=0)
        if not self.sparse:
            return self._placed(x)
        filled = x.numpy() != 0
        if np.count_nonzero(filled) > SPARSE_BELOW * x.numel():
            return self._placed(x)
        places = np.flatnonzero(filled)
        starts = places.searchsorted(np.arange(len(x) + 1) * x.shape[1])
        matrix = csr_array((x.numpy().ravel()[places], places % x.shape[1], starts), tuple(x.shape))
        return SparseRows.of(matrix, self.structure.device, self.structure.dtype)

    def _placed(self, x: Tensor) -> Tensor:
        return x.to(self.structure.device, self.structure.dtype)


def _joined(parts: list[Tensor], dim: int) -> Tensor:
    return torch.cat(parts, dim) if len(parts) > 1 else parts[0]
