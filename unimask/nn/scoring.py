"""What a score is: how much a node takes from each node that it reads.

A score works on nodes, never on pairs. It returns the operands from which the kernels make each pair's weight
(`engine/operands.py`), so every score, a plug-in's too, runs fused.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, get_args

from torch import Tensor, nn

from unimask.engine.linear import Source
from unimask.engine.operands import Activation
from unimask.engine.rows import Selection
from unimask.errors import InputError, suggest
from unimask.nn.weights import Named, Weights
from unimask.options import Component

Normalise = Literal["softmax", "sum", "none"]


class Shape(NamedTuple):
    """The sizes of an expert."""

    features: int  # of the states that it reads
    heads: int
    dim: int
    kinds: int = 1
    edge_features: int = 0
    values: int = 0  # the width of what is summed
    state: int = 0  # the width of a pair's state: the model's, or else that of the edge features

    def linear(self) -> nn.Linear:
        """A map from the states to all heads."""
        return nn.Linear(self.features, self.heads * self.dim)


@dataclass(frozen=True)
class Side:
    """The nodes that read, or those that are read."""

    source: Source
    rows: Selection
    heads: int
    degree: Tensor  # each node's entries in the mask, on this side, and at least 1
    batch: Tensor | None = None  # each node's graph, if there are several
    graphs: int = 1

    def states(self) -> Tensor:
        return self.source.take(self.rows)

    def linear(self, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        """[nodes, len(weight)]."""
        return self.source.map(self.rows, weight, bias)

    def project(self, linear: nn.Linear) -> Tensor:
        """[nodes, heads, dim]."""
        return self.linear(linear.weight, linear.bias).unflatten(1, (self.heads, -1))

    def sum_over_graph(self, values: Tensor) -> Tensor:
        """For each node, the sum of [nodes, ...] values over the nodes of its graph."""
        if self.batch is None:
            return values.sum(0, keepdim=True).expand_as(values)
        sums = values.new_zeros(self.graphs, *values.shape[1:]).index_add(0, self.batch, values)
        return sums.index_select(0, self.batch)


class Scored(NamedTuple):
    """score(u, v) = activation(scale * q[u].k[v] + reader[u] + read[v]), per head. What is None drops out."""

    q: Tensor | None = None  # [readers, heads, any width]
    k: Tensor | None = None
    reader: Tensor | None = None  # [readers, heads]
    read: Tensor | None = None
    scale: float | Tensor = 1.0  # a tensor has one number, or one for each head
    activation: Activation = Activation.IDENTITY
    bend: float = 0.0
    row_weight: Tensor | None = None  # [readers]: a factor on a row's weights
    prior: Tensor | None = None  # [read]: the same on a column's, before any softmax
    own: Tensor | None = None  # [readers]: under `normalise = "sum"`, a weight on each node's own value


class Score(Component):
    """A new score is a subclass, `class Cosine(Score, by="cosine")`, with `weights` and `score`."""

    normalise: ClassVar[Normalise] = "softmax"
    """What becomes of a row's scores: a softmax, a division by their sum, or nothing."""
    has_heads: ClassVar[bool] = True
    """False for a score with one weight for the whole width, which ignores `heads`."""
    weighs_edges: ClassVar[bool] = False
    """Whether an edge's weight multiplies its entry, and `degree` sums those weights."""
    has_logits: ClassVar[bool] = True
    """False where no number for each entry is learned, so that a term has nothing to add to."""
    sums_factor: ClassVar[bool] = False
    """Whether a full block takes O(N) time, which the planner must know."""
    kept_states: ClassVar[int] = 0
    """How many tensors of the expert's width it keeps for the backward pass, besides its projections."""

    def __init_subclass__(cls, **keywords: Any) -> None:
        if cls.normalise not in get_args(Normalise):
            hint = suggest(str(cls.normalise), get_args(Normalise))
            raise InputError(f"the score {cls.__name__} has an unknown normalise, {cls.normalise!r}. {hint}")
        cls._check_methods()
        super().__init_subclass__(**keywords)

    @classmethod
    def _check_methods(cls) -> None:
        """Refuses one that nothing would call."""
        for name in "pair", "weigh":
            if callable(vars(cls).get(name)):
                raise InputError(
                    f"class {cls.__name__}: `{name}` is never called on a Score. Subclass unimask.PairScore, or "
                    "give the method another name."
                )

    def check_weights(self, w: Weights) -> None:
        """Refuses weights that lack what its inherited methods read."""

    def weights(self, shape: Shape) -> Named:
        """The score's modules and parameters. One called `key` can serve as the value map (`values: keys`)."""
        return {}

    def score(self, w: Weights, readers: Side, read: Side) -> Scored:
        raise NotImplementedError(f"the score '{self.by}' must define score(self, w, readers, read)")

    def width(self, values: int) -> int:
        """Of the expert's result, for values of this width."""
        return values

    def rowwise(self) -> bool:
        """Whether each node's operands depend on its own state alone, so that unused nodes can be skipped."""
        return True
