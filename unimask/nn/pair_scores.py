"""Scores that work on pairs: any function of a pair's query, key and state, and aggregations other than a sum."""

from typing import Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from unimask.engine.operands import Activation, Attended
from unimask.errors import InputError
from unimask.nn.pair_list import PairList
from unimask.nn.returned import check_shape
from unimask.nn.scoring import Score, Scored, Shape
from unimask.nn.weights import Named, Weights


class PairScore(Score):
    """A score with `pair`, any function of each entry, or `weigh`, any normalisation of a row, or both.

    Both are ordinary torch. The mask is listed, and `pair` holds a vector for each entry.
    """

    makes_vectors: ClassVar[bool] = False
    """Whether it reads `pairs.vectors`, which the expert's chain `pair` makes."""

    def weights(self, shape: Shape) -> Named:
        return {"query": shape.linear(), "key": shape.linear()}

    def pair(self, w: Weights, q: Tensor, k: Tensor, e: Tensor) -> Tensor:
        """[entries, heads], from q and k of [entries, heads, dim] and the state e of [entries, shape.state]."""
        return (q * k).sum(-1) * q.shape[-1] ** -0.5

    def weigh(self, scores: Tensor) -> Tensor:
        """In place of the softmax: weights from [rows, heads, entries] scores. Short rows are padded with -inf."""
        return scores.softmax(-1)

    def attend(self, w: Weights, pairs: PairList) -> Attended:
        """What the expert gives to the rows that read."""
        q = pairs.at_readers(pairs.readers.project(w.query))
        k = pairs.at_read(pairs.read.project(w.key))
        method = f"`pair` of the score '{self.by}'"
        scores = check_shape(self.pair(w, q, k, pairs.state), q.shape[:2], method=method, axes="entries, heads")
        return pairs.attend(Scored(), scores, weigh=self._checked_weigh if self._has_own_weights() else None)

    def check_weights(self, w: Weights) -> None:
        has_maps = all(isinstance(getattr(w, name, None), nn.Linear) for name in ("query", "key"))
        if not has_maps and (self.makes_vectors or type(self).attend is PairScore.attend):
            raise InputError(
                f"`weights` of the score '{self.by}' lacks the linear maps 'query' and 'key', which make q and k. "
                "Return {**super().weights(shape), ...}."
            )

    def reads_state(self) -> bool:
        """Whether code of its own gets the pair's state. With `weigh` alone, none does."""
        return not self.built_in() and (type(self).pair, type(self).attend) != (PairScore.pair, PairScore.attend)

    def takes_kinds(self) -> bool:
        """Whether several kinds can share its normalisation."""
        return not self._has_own_weights()

    def _has_own_weights(self) -> bool:
        return type(self).weigh is not PairScore.weigh

    def _checked_weigh(self, scores: Tensor) -> Tensor:
        method = f"`weigh` of the score '{self.by}'"
        return check_shape(self.weigh(scores), scores.shape, method=method, axes="rows, heads, entries")

    @classmethod
    def _check_methods(cls) -> None:
        if cls.score is not Score.score:
            raise InputError(
                f"class {cls.__name__}: `score` is never called on a PairScore. Define `pair` or `weigh`, or subclass "
                "unimask.Score."
            )


class VectorScore(PairScore, by="pair"):
    """softmax(a.p), where p is the expert's chain `pair` on q + k."""

    makes_vectors = True

    clamp: float | None = Field(None, gt=0)
    """Clamp each score to plus or minus this."""

    def weights(self, shape: Shape) -> Named:
        vectors = nn.init.xavier_uniform_(torch.empty(shape.heads, shape.dim))
        return {**super().weights(shape), "a": nn.Parameter(vectors)}

    def attend(self, w: Weights, pairs: PairList) -> Attended:
        scored = Scored(activation=Activation.CLAMP, bend=self.clamp) if self.clamp else Scored()
        return pairs.attend(scored, pairs.vectors_times(w.a))


class _Aggregation(PairScore):
    """A score with no softmax and no heads, which reduces each channel by itself."""

    normalise = "none"
    has_heads = False
    has_logits = False

    def weights(self, shape: Shape) -> Named:
        return {}

    def reduce(self, w: Weights, pairs: PairList) -> Tensor:
        """[readers, width]."""
        raise NotImplementedError

    def attend(self, w: Weights, pairs: PairList) -> Attended:
        out = self.reduce(w, pairs)[:, None]
        return Attended(out, total=out.new_ones(len(out), 1), lse=None)

    def takes_kinds(self) -> bool:
        return False


class Gate(_Aggregation, by="gate"):
    """sigmoid(p) over its row sum, for each channel, where p is the expert's chain `pair` on q + k."""

    makes_vectors = True

    def weights(self, shape: Shape) -> Named:
        return {"query": shape.linear(), "key": shape.linear()}

    def reduce(self, w: Weights, pairs: PairList) -> Tensor:
        gates = pairs.vectors.sigmoid()
        return pairs.sum_by_reader(gates * pairs.weighted_messages()) / (pairs.sum_by_reader(gates) + 1e-6)


class Maximum(_Aggregation, by="max"):
    """The largest value of each channel."""

    def reduce(self, w: Weights, pairs: PairList) -> Tensor:
        return pairs.reduced("max")


class Statistics(_Aggregation, by="statistics"):
    """Statistics of each channel of Query(h_u) + Value(h_v) over what u reads, side by side."""

    of: tuple[Literal["mean", "min", "max", "std"], ...] = Field(("mean", "min", "max", "std"), min_length=1)
    """Which, in order."""

    def weights(self, shape: Shape) -> Named:
        return {"query": nn.Linear(shape.features, shape.values, bias=False)}

    def width(self, values: int) -> int:
        return len(self.of) * values

    def reduce(self, w: Weights, pairs: PairList) -> Tensor:
        counts = pairs.row_counts[:, None]
        # The reader's own term is the same in all its entries, so it shifts three statistics and leaves the fourth.
        own = pairs.readers.linear(w.query.weight) * counts.sign()
        mean = pairs.reduced("sum") / counts.clamp(min=1)
        found: dict[str, Any] = {
            "mean": lambda: mean + own,
            "min": lambda: pairs.reduced("min") + own,
            "max": lambda: pairs.reduced("max") + own,
            "std": lambda: _deviation(pairs.sum_of_squares() / counts.clamp(min=1) - mean.square()),
        }
        return torch.cat([found[name]() for name in self.of], 1)


def _deviation(variance: Tensor) -> Tensor:
    """Zero for a variance so small that the root's slope would be huge."""
    return variance.clamp(min=1e-5).sqrt().where(variance > 1e-5, 0)
