"""Metrics that rank each held-out edge among its negatives. No shape depends on the values."""

from typing import ClassVar

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor

from unimask.tasks.metric import Metric


def ranks(predictions: Tensor, labels: Tensor) -> Tensor:
    """[rows]: 1, plus the row's negatives that score higher, plus half of those that tie.

    Both are [rows, 1]. An edge has the label 1, and its negatives are the next run of zeros.
    """
    scores = predictions[:, 0].contiguous()
    is_edge = labels[:, 0] == 1
    rows = len(scores)
    group = (is_edge & ~F.pad(is_edge, (1, 0))[:-1]).cumsum(0)
    # One ascending key holds both the group and the order of the scores.
    keys = group * rows + torch.searchsorted(scores.sort().values, scores)
    negatives = keys.masked_fill(is_edge, torch.iinfo(torch.int64).max).sort().values
    end_of_group = torch.searchsorted(negatives, (group + 1) * rows)
    higher = end_of_group - torch.searchsorted(negatives, keys, right=True)
    higher_or_tied = end_of_group - torch.searchsorted(negatives, keys)
    return 1 + (higher + higher_or_tied).double() / 2


class RankMetric(Metric):
    """The mean over the held-out edges of a share that follows from the rank."""

    label_types = ("link",)
    higher_is_better = True
    is_share = True

    def of_ranks(self, ranks: Tensor) -> Tensor:
        raise NotImplementedError

    def compute(self, predictions: Tensor, labels: Tensor) -> Tensor:
        is_edge = labels[:, 0] == 1
        return self.of_ranks(ranks(predictions, labels)).where(is_edge, 0).sum() / is_edge.sum()


class Mrr(RankMetric, by="mrr"):
    """The mean of 1 / rank."""

    title = "MRR"

    def of_ranks(self, ranks: Tensor) -> Tensor:
        return 1 / ranks


class Hits(RankMetric, by="hits"):
    """The share of edges whose rank is at most K. It is written `hits@K`."""

    k: PositiveInt = 10
    """The K."""

    usual: ClassVar[tuple[int, ...]] = (1, 10, 20, 50, 100)

    @classmethod
    def reported(cls) -> dict[str, Metric]:
        return {f"hits@{k}": cls(k=k) for k in cls.usual}

    @property
    def title(self) -> str:  # type: ignore[override]
        return f"Hits@{self.k}"

    def of_ranks(self, ranks: Tensor) -> Tensor:
        return (ranks <= self.k).double()
