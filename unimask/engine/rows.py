"""Which nodes a tensor has rows for, and where some of them stand among others."""

from collections.abc import Container, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from unimask.engine.transforms import lasting


@dataclass(frozen=True, eq=False)
class Selection:
    """Some rows of a tensor, in the forms that each way of reading them needs."""

    positions: np.ndarray  # ascending
    of: int  # how many rows there are to select from
    device: torch.device

    @cached_property
    def count(self) -> int:
        return len(self.positions)

    @cached_property
    def whole(self) -> bool:
        return self.count == self.of

    @cached_property
    def span(self) -> slice | None:
        """The rows as a slice, if they have no gaps: such rows need no copy."""
        first = int(self.positions[0]) if self.count else 0
        return None if self.count and self.positions[-1] - first >= self.count else slice(first, first + self.count)

    @cached_property
    @lasting()
    def index(self) -> Tensor:
        return torch.tensor(self.positions, dtype=torch.int64, device=self.device)

    @cached_property
    @lasting()
    def inverse(self) -> Tensor:
        """Each row's place among the selected ones, or -1."""
        return self.index.new_full((self.of,), -1).index_put_((self.index,), torch.arange(self.count).to(self.index))


@dataclass(frozen=True, eq=False)
class Rows:
    """Nodes by set, ascending within each. The sets keep the order of the mask, so real nodes come first."""

    nodes: Mapping[str, np.ndarray]

    @classmethod
    def whole(cls, sizes: Mapping[str, int]) -> "Rows":
        return cls({name: np.arange(size) for name, size in sizes.items()})

    @cached_property
    def sizes(self) -> dict[str, int]:
        return {name: len(nodes) for name, nodes in self.nodes.items()}

    @cached_property
    def count(self) -> int:
        return sum(self.sizes.values())

    def of_sets(self, names: Container[str]) -> "Rows":
        return Rows({name: nodes for name, nodes in self.nodes.items() if name in names})

    def pick(self, by_set: Mapping[str, np.ndarray], otherwise: float = 0) -> np.ndarray:
        """One number for each row, from arrays over whole sets."""
        parts = [by_set[s][nodes] if s in by_set else np.full(len(nodes), otherwise) for s, nodes in self.nodes.items()]
        return np.concatenate([np.zeros(0, int), *parts])

    def within(self, outer: "Rows", device: torch.device) -> Selection:
        positions, offset = [np.zeros(0, int)], 0
        for name, nodes in outer.nodes.items():
            if name in self.nodes:
                gapless = not len(nodes) or nodes[-1] == len(nodes) - 1
                positions.append(offset + (self.nodes[name] if gapless else nodes.searchsorted(self.nodes[name])))
            offset += len(nodes)
        return Selection(np.concatenate(positions), offset, device)
