"""Products of a constant sparse matrix with features, which pass gradients to the features."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse import csr_array
from torch import Tensor


class _Product(torch.autograd.Function):
    """Its gradient is the same product with the transpose, so it has derivatives of every order."""

    @staticmethod
    def forward(matrix: csr_array, x: Tensor) -> Tensor:
        if not x.shape[1]:
            return x.new_zeros(matrix.shape[0], 0)
        index = torch.as_tensor(matrix.indices.astype(np.int64), device=x.device)
        starts = torch.as_tensor(matrix.indptr[:-1].astype(np.int64), device=x.device)
        weights = torch.as_tensor(matrix.data, dtype=x.dtype, device=x.device)
        return F.embedding_bag(index, x.detach(), starts, mode="sum", per_sample_weights=weights)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[csr_array, Tensor], output: Tensor) -> None:
        ctx.matrix = inputs[0]

    @staticmethod
    def backward(ctx: Any, d_y: Tensor) -> tuple[None, Tensor]:
        return None, weighted_sums(ctx.matrix.T.tocsr(), d_y)


def weighted_sums(matrix: csr_array, x: Tensor) -> Tensor:
    """matrix @ x."""
    return _Product.apply(matrix, x)


def mean_over(members: csr_array, x: Tensor) -> Tensor:
    """For each row of `members`, the mean of those rows of x; zero where it has none."""
    counts = np.diff(members.indptr)
    shares = np.repeat(1 / np.maximum(counts, 1), counts)
    return weighted_sums(csr_array((shares, members.indices, members.indptr), members.shape), x)
