"""What a backbone needs under a user's own `DistributedDataParallel`."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn


def has_ranks() -> bool:
    return dist.is_available() and dist.is_initialized()


def with_every_weight(h: Tensor, module: nn.Module) -> Tensor:
    """h, from which every weight gets a gradient if there are ranks.

    DDP waits for all of them, and an expert is skipped in a batch that gives it no entries.
    """
    if not (has_ranks() and torch.is_grad_enabled()):
        return h
    nothing = [weight.flatten()[:0] for weight in module.parameters() if weight.requires_grad]
    return h + torch.cat(nothing).sum() if nothing else h


def moments_over_ranks(x: Tensor, group: Any) -> tuple[Tensor, Tensor, int]:
    """The mean, the variance and the number of the rows of all ranks. Gradients flow back to each."""
    sums = _SumOverRanks.apply(torch.cat([x.sum(0).double(), x.new_tensor([len(x)], dtype=torch.float64)]), group)
    rows = int(sums[-1].detach())
    mean = (sums[:-1] / rows).to(x)
    return mean, _SumOverRanks.apply((x - mean).square().sum(0), group) / rows, rows


class _SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, group: Any) -> Tensor:
        ctx.group = group
        total = x.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total, group=group)
        return total

    @staticmethod
    def backward(ctx: Any, slope: Tensor) -> tuple[Tensor, None]:
        return _SumOverRanks.apply(slope, ctx.group), None
