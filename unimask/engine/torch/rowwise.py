"""The row-wise operations of `engine/rowwise.py`, in ordinary torch."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from unimask.engine.torch.dropout import DropoutDraw, new_seed
from unimask.engine.transforms import plain_gradients

FEWEST_ACTIVATED = 32  # numbers that the kernels take at a time. Smaller tensors are torch's under every back end


def normalise(x: Tensor, weight: Tensor, bias: Tensor, centre: bool, eps: float) -> Tensor:
    if centre:
        return F.layer_norm(x, weight.shape, weight, bias, eps)
    return F.rms_norm(x.to(weight.dtype), weight.shape, weight, eps) + bias


def activate(x: Tensor, slopes: tuple[float, float], rate: float) -> Tensor:
    above, below = slopes
    x = torch.where(x > 0, x * above, x * below)
    if not rate:
        return x
    if x.dtype != torch.float32 or x.numel() < FEWEST_ACTIVATED:  # no kernel's draw to match
        return F.dropout(x, rate)
    return x * DropoutDraw(new_seed(x.device), rate, x.dtype).of_numbers(x.numel()).view(x.shape)


def mix(
    pieces: Sequence[Tensor], gates: Tensor | None, owners: Sequence[int], places: Sequence[Tensor | None]
) -> Tensor:
    """`places` has, for each row of the result, the piece's row or -1. It is None for a piece that has every row."""
    terms = []
    for piece, owner, place in zip(pieces, owners, places, strict=True):
        if place is not None:
            piece = F.pad(piece, (0, 0, 1, 0)).index_select(0, place + 1)  # a first row of zeros, for the -1
        terms.append(piece if gates is None else piece * gates[:, owner, None])
    return sum(terms[1:], terms[0])


def norm_gradients(x: Tensor, weight: Tensor, centre: bool, eps: float, d_y: Tensor) -> list[Tensor | None]:
    """Of x, the weight and the bias, in differentiable form."""

    def plain(x: Tensor, weight: Tensor) -> Tensor:
        return normalise(x.to(weight.dtype), weight, torch.zeros_like(weight), centre, eps).to(x.dtype)

    return [*plain_gradients(plain, (x, weight), [d_y]), d_y.sum(0)]


def mix_gradients(
    pieces: Sequence[Tensor], gates: Tensor | None, owners: Sequence[int], places: Sequence[Tensor], d_y: Tensor
) -> tuple[Tensor | None, tuple[Tensor, ...]]:
    """Of the gates and of each piece, in differentiable form. `pieces` is empty if the gates are not learned."""
    d_pieces = []
    for owner, place in zip(owners, places, strict=True):
        d_rows = d_y if gates is None else d_y * gates[:, owner, None]
        d_pieces.append(d_rows.index_select(0, (place >= 0).nonzero().flatten()))
    if not pieces:
        return None, tuple(d_pieces)
    (d_gates,) = plain_gradients(lambda gates: mix(pieces, gates, owners, places), [gates], [d_y])
    return d_gates, tuple(d_pieces)
