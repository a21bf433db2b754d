"""The hashes from which the kernels draw dropout, in torch, so that both back ends drop the same numbers.

Words are int32, whose products wrap as the kernels' unsigned ones do.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from unimask.engine.backends import PACKAGES
from unimask.engine.operands import HEAD_STEP

CUDA_TILE = 1024  # numbers that one program of a row-wise CUDA kernel takes


class DropoutDraw(NamedTuple):
    """One draw of dropout. Each method gives factors: 0 for what is dropped, and 1 / (1 - rate) for the rest."""

    seed: Tensor
    rate: float
    dtype: torch.dtype

    def of_pairs(self, row: Tensor, column: Tensor, head: Tensor) -> Tensor:
        """The indices broadcast, and `head` counts through all the heads."""
        return self._factors(row * head.numel() + head, column)

    def of_blocks(self, nodes: tuple[Tensor, Tensor], places: tuple[Tensor, Tensor], head: Tensor) -> Tensor:
        """The CPU's dense kernel knows a row and a column by their places among the blocks' members."""
        if self._as_cuda:
            return self.of_pairs(*nodes, head)
        return self._factors(head * HEAD_STEP + places[0], places[1])

    def of_numbers(self, count: int) -> Tensor:
        place = torch.arange(count, device=self.seed.device)
        if self._as_cuda:
            return self._factors(place // CUDA_TILE, place % CUDA_TILE)
        return self._factors(place, place.new_zeros(1))

    @property
    def _as_cuda(self) -> bool:
        return PACKAGES.get(self.seed.device.type) == "cuda"

    def _factors(self, first: Tensor, second: Tensor) -> Tensor:
        scramble = _scramble_as_cuda if self._as_cuda else _scramble_as_cpu
        word = scramble(scramble(first.int() ^ self.seed.int()) + second.int())
        uniform = _shifted(word, 8).to(self.dtype) * 2**-24
        return (uniform >= self.rate).to(self.dtype) * (1 / (1 - self.rate))


def new_seed(device: torch.device) -> Tensor:
    """It stays on the device, so that each replay of a tape or a CUDA graph draws a new one."""
    return torch.randint(1 << 31, (1,), device=device)


def _shifted(word: Tensor, bits: int) -> Tensor:
    """A shift to the right that fills with zeros."""
    return (word >> bits) & ((1 << (32 - bits)) - 1)


def _scramble_as_cpu(word: Tensor) -> Tensor:
    word = (word ^ _shifted(word, 16)) * 0x21F0AAAD
    return (word ^ _shifted(word, 15)) * 0x735A2D97


def _scramble_as_cuda(word: Tensor) -> Tensor:
    word = (word ^ _shifted(word, 16)) * 0x45D9F3B
    word = (word ^ _shifted(word, 16)) * 0x45D9F3B
    return word ^ _shifted(word, 16)
