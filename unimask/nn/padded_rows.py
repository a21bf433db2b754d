"""A function of each row's scores, such as sparsemax, on rows of any length."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from unimask.engine.memory import cache_on
from unimask.engine.patterns import Listed
from unimask.engine.transforms import lasting


class _Bucket(NamedTuple):
    """The rows whose lengths round up to one power of two, so that padding at most doubles them."""

    entries: Tensor  # [rows, length], with any entry where a row is padded
    present: Tensor  # [rows, length]


def weigh_by_row(pattern: Listed, scores: Tensor, weigh: Callable[[Tensor], Tensor]) -> Tensor:
    """[entries, heads] weights. `weigh` takes and gives [rows, heads, length], and short rows are padded with -inf."""
    weights = torch.zeros_like(scores)
    for entries, present in _buckets(pattern):
        padded = scores[entries].masked_fill(~present[..., None], -torch.inf).transpose(1, 2)
        weighed = weigh(padded)
        weights = weights.index_copy(0, entries[present], weighed.transpose(1, 2)[present])
    return weights


@cache_on
@lasting()
def _buckets(pattern: Listed) -> list[_Bucket]:
    starts = pattern.matrix.indptr.astype(np.int64)
    lengths = np.diff(starts)
    powers = np.frexp(lengths)[1]
    buckets = []
    for power in np.unique(powers[lengths > 0]):
        rows = np.flatnonzero(powers == power)
        places = np.arange(lengths[rows].max())
        present = places < lengths[rows, None]
        entries = starts[rows, None] + places * present
        buckets.append(_Bucket(*(torch.as_tensor(array, device=pattern.device) for array in (entries, present))))
    return buckets
