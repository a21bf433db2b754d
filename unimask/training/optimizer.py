"""Fused Adam and the learning rate of each epoch."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

from unimask.config.training import TrainOptions

_MOMENTS = ("mean", "square", "steps")


class Adam:
    """`torch.optim.Adam` through its functional form: the class imports torch's compiler, which takes seconds."""

    def __init__(self, groups: list[dict[str, Any]], names: Mapping[Any, str], decoupled: bool) -> None:
        """`names` has the name of each weight, under which its moments are saved."""
        self.groups = [(list(group["params"]), group["weight_decay"]) for group in groups]
        self.decoupled = decoupled
        self.moments = {
            weight: (torch.zeros_like(weight), torch.zeros_like(weight), weight.new_zeros(()))
            for weights, _ in self.groups
            for weight in weights
        }
        self.names = [names[weight] for weight in self.moments]

    def zero_grad(self) -> None:
        for weight in self.moments:
            weight.grad = None

    @torch.no_grad()
    def step(self, lr: float | Tensor) -> None:
        for weights, decay in self.groups:
            rows = [(weight, weight.grad, *self.moments[weight]) for weight in weights if weight.grad is not None]
            if not rows:
                continue
            used, gradients, means, squares, steps = map(list, zip(*rows, strict=True))
            adam(
                used,
                gradients,
                means,
                squares,
                [],
                steps,
                fused=True,
                decoupled_weight_decay=self.decoupled,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=lr,
                weight_decay=decay,
                eps=1e-8,
                maximize=False,
            )

    def state(self) -> dict[str, Tensor]:
        """The live tensors, by name: copy into them to restore a state."""
        return {
            f"{weight}/{name}": tensor
            for weight, moments in zip(self.names, self.moments.values(), strict=True)
            for name, tensor in zip(_MOMENTS, moments, strict=True)
        }


def learning_rate(options: TrainOptions, epoch: int) -> float:
    """The rate of an epoch, counted from 1."""
    warmup = options.warmup or 0
    if epoch <= warmup:
        return options.lr * epoch / warmup
    if options.schedule == "cosine":
        return options.lr * (1 + math.cos(math.pi * (epoch - warmup - 1) / (options.epochs - warmup))) / 2
    return options.lr
