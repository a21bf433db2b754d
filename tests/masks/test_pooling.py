import numpy as np
import pytest
import torch
from scipy.sparse import csr_array
from torch.autograd import gradcheck, gradgradcheck

from unimask.masks.pooling import mean_over, weighted_sums


@pytest.mark.parametrize("shape", [(4, 6), (1, 1), (0, 3), (3, 0)])
@pytest.mark.parametrize("density", [0, 0.4, 1])
def test_weighted_sums_equal_the_dense_product_with_both_derivatives(shape, density):
    random = np.random.default_rng(0)
    dense = random.standard_normal(shape) * (random.random(shape) < density)
    x = torch.arange(3.0 * shape[1], dtype=torch.float64).sin().view(shape[1], 3).requires_grad_()
    torch.testing.assert_close(weighted_sums(csr_array(dense), x), torch.from_numpy(dense) @ x)

    def squared(x):
        return weighted_sums(csr_array(dense), x) ** 2

    assert gradcheck(squared, x) and gradgradcheck(squared, x)
    torch.testing.assert_close(
        torch.func.grad(lambda x: squared(x).sum())(x), 2 * torch.from_numpy(dense.T @ dense) @ x
    )


def test_the_mean_over_no_member_is_zero():
    members = csr_array(np.array([[True, True, False], [False, False, False]]))
    assert mean_over(members, torch.tensor([[1.0], [2.0], [9.0]])).tolist() == [[1.5], [0.0]]
