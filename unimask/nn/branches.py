"""The links that hold a chain of their own."""

import torch
from torch import Tensor, nn

from unimask.engine.linear import States, dense
from unimask.nn.chains import Around, Chain, Link


class Branch(Link):
    """A link that joins x with the result of an inner chain."""

    def __init__(self, name: str, inner: Chain) -> None:
        super().__init__()
        self.inner = inner
        self.width = inner.width
        self.text = f"{name}{inner!r}"

    def kept(self, width: int) -> int:
        return self.inner.kept(width) + 2 * width


class SkipBranch(Branch):
    """x + C(x)."""

    def forward(self, x: States, around: Around) -> Tensor:
        inner = self.inner(x, around)
        return dense(x) + dense(inner)

    def kept(self, width: int) -> int:
        return self.inner.kept(width)


class TimesBranch(Branch):
    """x * C(h)."""

    def forward(self, x: States, around: Around) -> Tensor:
        inner = self.inner(around.input.take(around.rows), around)
        return dense(x) * dense(inner)


class PlusBranch(Branch):
    """x + C(h)."""

    def forward(self, x: States, around: Around) -> Tensor:
        inner = self.inner(around.input.take(around.rows), around)
        return dense(x) + dense(inner)

    def kept(self, width: int) -> int:
        return self.inner.kept(0)


class BlendBranch(Branch):
    """b x + (1 - b) C(x), with b the sigmoid of a learned vector."""

    def __init__(self, name: str, inner: Chain) -> None:
        super().__init__(name, inner)
        self.balance = nn.Parameter(torch.zeros(inner.width))

    def forward(self, x: States, around: Around) -> Tensor:
        return torch.lerp(dense(self.inner(x, around)), dense(x), self.balance.sigmoid())
