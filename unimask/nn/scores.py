"""The built-in scores on nodes."""

from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from unimask.engine.operands import Activation
from unimask.nn.scoring import Score, Scored, Shape, Side
from unimask.nn.weights import Named, Weights


class Dot(Score, by="dot"):
    """softmax(q.k / sqrt(head width))."""

    clamp: float | None = Field(None, gt=0)
    """Clamp each score to plus or minus this."""

    def weights(self, shape: Shape) -> Named:
        return {"query": shape.linear(), "key": shape.linear()}

    def score(self, w: Weights, readers: Side, read: Side) -> Scored:
        q = readers.project(w.query)
        return self.form(q.shape[2])._replace(q=q, k=read.project(w.key))

    def form(self, dim: int) -> Scored:
        return Scored(
            scale=dim**-0.5, activation=Activation.CLAMP if self.clamp else Activation.IDENTITY, bend=self.clamp or 0.0
        )


def _both_sides(readers: Side, read: Side, weight: Tensor, bias: Tensor | None) -> tuple[Tensor, ...]:
    """The first half of a map on the readers and the second on the read, in one pass if they are the same nodes."""
    if readers.rows is read.rows:
        return readers.linear(weight, bias).chunk(2, 1)
    weights, biases = weight.chunk(2), (None, None) if bias is None else bias.chunk(2)
    return readers.linear(weights[0], biases[0]), read.linear(weights[1], biases[1])


class Additive(Score, by="additive"):
    """softmax(LeakyReLU(a1.t_u + a2.t_v)), with t a linear map of the states."""

    slope: float = 0.2
    """Of the LeakyReLU, below zero."""

    def weights(self, shape: Shape) -> Named:
        vectors = torch.stack([nn.init.xavier_uniform_(torch.empty(shape.heads, shape.dim)) for _ in range(2)])
        return {"key": shape.linear(), "a": nn.Parameter(vectors)}

    def score(self, w: Weights, readers: Side, read: Side) -> Scored:
        # a.(W h + b) = (a W) h + a.b: one number per head, without ever forming t.
        _, heads, dim = w.a.shape
        weight = (w.a[..., None] * w.key.weight.view(heads, dim, -1)).sum(2).flatten(0, 1)
        reader, other = _both_sides(readers, read, weight, (w.a * w.key.bias.view(heads, dim)).sum(2).flatten())
        return Scored(reader=reader, read=other, activation=Activation.LEAKY_RELU, bend=self.slope)


class _RandomFeatures(nn.Module):
    """Positive features whose dot product estimates exp(q.k / sqrt(dim)). The directions are drawn once."""

    directions: Tensor

    def __init__(self, dim: int, count: int) -> None:
        super().__init__()
        self.register_buffer("directions", torch.randn(dim, count))

    def forward(self, x: Tensor) -> Tensor:
        x = x * x.shape[-1] ** -0.25
        # The floor keeps a long vector, all of whose features underflow, from reading nothing.
        return (x @ self.directions - x.square().sum(-1, keepdim=True) / 2).exp() + 1e-6


class LinearAttention(Score, by="kernel"):
    """Linear attention: f(q).f(k) over its row sum, in O(N) on a full rectangle. It takes no attention dropout."""

    normalise = "sum"
    kept_states = 6  # its feature maps and its normalisation are separate operations

    map: Literal["sigmoid", "unit", "cosine", "random"] = "sigmoid"
    """f: a sigmoid; x over its norm across the graph, or in each head; or random features of the softmax."""
    random_features: int = Field(32, ge=1, le=1024)
    """Their number, for `map: random`."""
    offset: float = Field(0.0, ge=0)
    """Added to every f(q).f(k)."""
    tied: bool = False
    """Use the key map for the queries too."""
    self: bool = False
    """Add each node's own value, weighted by the number of its entries."""

    def weights(self, shape: Shape) -> Named:
        weights: dict[str, nn.Module] = {"key": shape.linear()}
        if not self.tied:
            weights["query"] = shape.linear()
        if self.map == "random":
            weights["random"] = _RandomFeatures(shape.dim, self.random_features)
        return weights

    def score(self, w: Weights, readers: Side, read: Side) -> Scored:
        k = self._features(w, read, w.key)
        if not self.tied:
            q = self._features(w, readers, w.query)
        elif readers.rows is read.rows:
            q = k
        else:
            q = self._features(w, readers, w.key)
        return Scored(q, k, own=readers.degree if self.self else None)

    def rowwise(self) -> bool:
        return self.map != "unit"

    def _features(self, w: Weights, side: Side, linear: nn.Linear) -> Tensor:
        mapped = self._mapped(w, side, side.project(linear))
        return F.pad(mapped, (0, 1), value=self.offset**0.5) if self.offset else mapped

    def _mapped(self, w: Weights, side: Side, x: Tensor) -> Tensor:
        if self.map == "random":
            return w.random(x)
        if self.map == "sigmoid":
            return x.sigmoid()
        if self.map == "cosine":
            return F.normalize(x, dim=-1)
        squares = side.sum_over_graph(x.square().sum((1, 2)))
        return x * squares.clamp(min=1e-24).rsqrt()[:, None, None]


class FixedWeights(Score):
    """A score whose weights come from the mask and its edges, with no softmax and no heads."""

    normalise = "none"
    has_heads = False
    has_logits = False
    weighs_edges = True
    sums_factor = True


class Mean(FixedWeights, by="mean"):
    """1 / d_u: the mean of what a node reads."""

    def score(self, w: Weights, readers: Side, read: Side) -> Scored:
        return Scored(activation=Activation.ONE, row_weight=1 / readers.degree)


class Sum(FixedWeights, by="sum"):
    """1: the sum of what a node reads."""

    def score(self, w: Weights, readers: Side, read: Side) -> Scored:
        return Scored(activation=Activation.ONE)


class Degree(FixedWeights, by="degree"):
    """1 / sqrt(d_u d_v), from the mask's row and column counts."""

    def score(self, w: Weights, readers: Side, read: Side) -> Scored:
        return Scored(activation=Activation.ONE, row_weight=readers.degree.rsqrt(), prior=read.degree.rsqrt())


class Signed(Degree, by="signed"):
    """`degree` times tanh(a.[h_u, h_v]), so a node can also subtract a neighbour."""

    has_logits = True
    weighs_edges = False
    sums_factor = False

    def weights(self, shape: Shape) -> Named:
        return {"a": nn.Linear(shape.features, 2, bias=False)}

    def score(self, w: Weights, readers: Side, read: Side) -> Scored:
        reader, other = _both_sides(readers, read, w.a.weight, None)
        return super().score(w, readers, read)._replace(reader=reader, read=other, activation=Activation.TANH)
