"""The built-in operations that a chain can name, and the links that they become."""

from typing import Any, ClassVar

import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from unimask.errors import InputError
from unimask.nn import branches, chains
from unimask.nn.chaining import Operation, build_chain
from unimask.nn.chains import Activate, Link, Setting
from unimask.nn.weights import Weights

WIDEST = 64  # linear(k) and ffn(k)
BEND, DROPOUT, RESIDUAL = range(3)  # the stages of `Activate`, in order


class MixHere(Operation, by="mix"):
    """The router over the experts. It stands once, in a block."""


class LinearMap(Operation, by="linear"):
    """A linear map with a bias."""

    k: float = Field(1.0, gt=0, le=WIDEST)
    """The width of the result, as a multiple of `model.width`."""

    def link(self, width: int, setting: Setting) -> Link:
        return chains.Linear(width, max(1, round(self.k * setting.width)))


def linear_to(width: int, setting: Setting) -> str:
    """How the map to this width is written, for a message."""
    return "'linear'" if width == setting.width else f"'linear({width / setting.width:g})'"


class Norm(Operation, by="norm"):
    """The norm that the option `norm` names."""

    def link(self, width: int, setting: Setting) -> Link | None:
        if setting.norm == "none":
            return None
        if setting.norm == "batch":
            return chains.BatchNorm(width)
        return chains.RowNorm(width, centre=setting.norm == "layer")


class Relu(Operation, by="relu"):
    """max(x, 0)."""

    def stage(self) -> int:
        return BEND

    def fill(self, link: Activate, setting: Setting) -> None:
        link.slopes = (1.0, 0.0)


class LeakyRelu(Relu, by="leaky_relu"):
    """x above zero, and a share of it below."""

    slope: float = 0.01
    """That share."""

    def fill(self, link: Activate, setting: Setting) -> None:
        link.slopes = (1.0, self.slope)


class Elu(Operation, by="elu"):
    """x above zero, and exp(x) - 1 below."""

    def apply(self, w: Weights, x: Tensor) -> Tensor:
        return F.elu(x)


class Gelu(Operation, by="gelu"):
    """x times the normal distribution function of x."""

    def apply(self, w: Weights, x: Tensor) -> Tensor:
        return F.gelu(x)


class Sigmoid(Operation, by="sigmoid"):
    """1 / (1 + exp(-x))."""

    def apply(self, w: Weights, x: Tensor) -> Tensor:
        return x.sigmoid()


class SignedRoot(Operation, by="signed_sqrt"):
    """sign(x) sqrt(|x|), which tames a product."""

    def apply(self, w: Weights, x: Tensor) -> Tensor:
        return x * x.abs().clamp(min=1e-12).rsqrt()  # whose slope at zero is finite


class DegreeScalers(Operation, by="degree_scalers"):
    """x, x log(1 + degree) and x / log(1 + degree), side by side."""

    def link(self, width: int, setting: Setting) -> Link:
        return chains.Scalers(width)


class DegreeGain(Operation, by="degree_gain"):
    """x (a + b log(1 + degree)), with learned vectors that start at 1 and 0."""

    def link(self, width: int, setting: Setting) -> Link:
        return chains.Gain(width)


class Scale(Operation, by="scale"):
    """c x."""

    c: float
    """The factor."""

    def stage(self) -> int:
        return BEND

    def fill(self, link: Activate, setting: Setting) -> None:
        link.slopes = (self.c, self.c)


class Dropout(Operation, by="dropout"):
    """Dropout, in training."""

    p: float | None = Field(None, ge=0, lt=1)
    """The rate. Left out: the option `dropout`."""

    def stage(self) -> int:
        return DROPOUT

    def fill(self, link: Activate, setting: Setting) -> None:
        link.rate = self._rate(setting)

    def text(self, setting: Setting) -> str:
        return f"dropout({self._rate(setting):g})"

    def _rate(self, setting: Setting) -> float:
        return setting.dropout if self.p is None else self.p


class Add(Operation, by="add"):
    """x + c R, where the option `residual` says what R is."""

    c: float = 1.0
    """The factor."""

    def stage(self) -> int:
        return RESIDUAL

    def fill(self, link: Activate, setting: Setting) -> None:
        link.adds = setting.residual
        link.share = self.c
        if setting.residual == "linear":
            link.residual = nn.Linear(setting.input, link.width)
        elif setting.residual != "none":
            added = setting.input if setting.residual == "identity" else setting.first
            setting.require_equal("'add'", link.width, added)

    def text(self, setting: Setting) -> str:
        return f"add({setting.residual})" if self.c == 1 else f"add({self.c:g} x {setting.residual})"


class FeedForward(Operation, by="ffn"):
    """linear(k), relu, dropout, linear, dropout."""

    k: float = Field(2.0, gt=0, le=WIDEST)
    """The inner width, as a multiple of `model.width`."""

    def spelled_out(self) -> list[Operation]:
        return [LinearMap(k=self.k), Relu(), Dropout(), LinearMap(), Dropout()]


class Nested(Operation):
    """An operation around a chain, written `{name: [...]}`."""

    branch: ClassVar[type[branches.Branch]]

    chain: tuple[Any, ...]
    """The inner chain, C."""

    def link(self, width: int, setting: Setting) -> Link | None:
        entering = self._inner_width(width, setting)
        if not entering:  # a pair's h, where it has no state and the edges have no features
            return None
        inner = build_chain(self.chain, entering, setting)
        if inner.width != width:
            raise InputError(
                f"{setting.key}: '{self.by}' needs equal widths, and has {width} and {inner.width}. "
                f"End its inner chain with {linear_to(width, setting)}."
            )
        return self.branch(self.by, inner)

    def _inner_width(self, width: int, setting: Setting) -> int:
        return width


class Skip(Nested, by="skip"):
    """x + C(x)."""

    branch = branches.SkipBranch

    def stage(self) -> int | None:
        return BEND if self.chain == (Relu(),) else None

    def fill(self, link: Activate, setting: Setting) -> None:
        link.slopes = (2.0, 1.0)  # x + relu(x)

    def text(self, setting: Setting) -> str:
        return "skip[relu]"


class OnInput(Nested):
    """An operation whose chain runs on h: the step's input, or in an expert's chains on pairs the pair's state."""

    def _inner_width(self, width: int, setting: Setting) -> int:
        return setting.input


class Times(OnInput, by="times"):
    """x * C(h), with h the step's input, or in an expert's chains on pairs the pair's state."""

    branch = branches.TimesBranch


class Plus(OnInput, by="plus"):
    """x + C(h), with h the step's input, or in an expert's chains on pairs the pair's state."""

    branch = branches.PlusBranch


class Blend(Nested, by="blend"):
    """b x + (1 - b) C(x), where b is the sigmoid of a learned vector that starts at 0."""

    branch = branches.BlendBranch
