"""What listed entries and blocks share: the activation, the end of a softmax, and work in pieces of bounded memory."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from unimask.engine.operands import EMPTY_ROW, Activation, Attended, Rule
from unimask.engine.transforms import transformed

# Numbers in the largest tensor of a piece. Smaller ones would come from glibc's heap, which then grows piece by piece.
PIECE = 1 << 24
Piece = TypeVar("Piece")


def activated(raw: Tensor, rule: Rule) -> Tensor:
    match rule.activation:
        case Activation.LEAKY_RELU:
            return F.leaky_relu(raw, rule.bend)
        case Activation.CLAMP:
            return raw.clamp(-rule.bend, rule.bend)
        case Activation.TANH:
            return raw.tanh()
        case Activation.ONE:
            return torch.ones_like(raw)
    return raw


def close_softmax(out: Tensor, total: Tensor, norm: Tensor, top: Tensor) -> Attended:
    """From each row's sums of exp(score - top). An empty row gives zero, with no NaN in any derivative."""
    empty = norm == 0
    norm = norm.masked_fill(empty, 1)
    lse = (top + norm.log()).masked_fill(empty, EMPTY_ROW)
    return Attended(out / norm[..., None], total / norm, lse)


def in_pieces(compute: Callable[[Piece], Attended], pieces: Sequence[Piece], dim: int) -> Attended:
    """The pieces' results, side by side. The backward pass computes each again, so only one is held at a time."""
    if len(pieces) == 1:
        return compute(pieces[0])
    if transformed() or not torch.is_grad_enabled():  # torch.func has no checkpoints
        return concatenated([compute(piece) for piece in pieces], dim)
    results = [checkpoint(compute, piece, use_reentrant=False, preserve_rng_state=False) for piece in pieces]
    return concatenated(results, dim)


def concatenated(results: Sequence[Attended], dim: int) -> Attended:
    outs, totals, lses = zip(*results, strict=True)
    lse = None if lses[0] is None else torch.cat(lses, dim)
    return Attended(torch.cat(outs, dim), torch.cat(totals, dim), lse)
