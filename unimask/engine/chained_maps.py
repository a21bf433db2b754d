"""Linear maps in a row, with ReLU between them, as one step of autograd. On small inputs the steps are the cost."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from unimask.engine.memory import fresh
from unimask.engine.products import map_gradients, multiply
from unimask.engine.shared_maps import product
from unimask.engine.transforms import beyond_kernels, plain_gradients


def _plain(x: Tensor, *parameters: Tensor) -> Tensor:
    weight, bias, *later = parameters
    y = F.linear(x, weight, bias)
    return _plain(y.relu(), *later) if later else y


class ChainedMaps(torch.autograd.Function):
    """It takes x, then each map's weight and its bias, which may be None."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, *parameters: Any) -> Tensor:
        inputs = [x]
        for n in range(0, len(parameters) - 2, 2):
            inputs.append(product(inputs[-1], parameters[n], parameters[n + 1]).relu_())
        ctx.save_for_backward(*parameters, *inputs)
        return product(inputs[-1], *parameters[-2:])

    @staticmethod
    def backward(ctx: Any, d_y: Tensor) -> tuple[Tensor | None, ...]:
        needs_x, *needs = ctx.needs_input_grad
        saved = ctx.saved_tensors
        parameters = saved[: len(needs)]
        inputs = saved[len(needs) :]
        if beyond_kernels(d_y):
            return tuple(plain_gradients(_plain, [inputs[0], *parameters], [d_y]))
        d_parameters: list[Tensor | None] = [None] * len(needs)
        for number, x in reversed(list(enumerate(inputs))):
            n = 2 * number
            if needs[n] or needs[n + 1]:
                d_parameters[n : n + 2] = map_gradients(x, d_y, of_bias=needs[n + 1])
            if number or needs_x:
                d_y = multiply(d_y, parameters[n], out=fresh(x))
            if number:  # x came out of a ReLU
                torch.ops.aten.threshold_backward.grad_input(d_y, x, 0, grad_input=d_y)
        return d_y if needs_x else None, *d_parameters
