"""The row-wise operations around attention: fused where a device has a kernel that fits, and else in torch."""

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor

from unimask.engine.backends import Fused, fused_for, torch_only
from unimask.engine.rows import Selection
from unimask.engine.torch import rowwise as plain
from unimask.engine.transforms import lasting
from unimask.errors import InputError

WIDEST = 1024  # a kernel holds a row in registers and on the stack


def autocasting(device: torch.device) -> bool:
    kind = device.type
    return kind != "meta" and torch.is_autocast_enabled(kind)


def _fused(x: Tensor, *others: Tensor | None) -> Fused | None:
    """The kernels for these tensors, if they have a type that the kernels take. Autocast chooses its own types."""
    if torch_only() or autocasting(x.device) or x.dtype not in (torch.float32, torch.bfloat16):
        return None
    if any(other is not None and other.dtype not in (x.dtype, torch.float32) for other in others):
        return None
    return fused_for(x.device, x.dtype)


def normalise(x: Tensor, weight: Tensor, bias: Tensor, centre: bool, eps: float) -> Tensor:
    """Layer norm or, without `centre`, RMS norm."""
    if x.shape[1] <= WIDEST and (fused := _fused(x, weight, bias)):
        return fused.rowwise.Norm.apply(x.contiguous(), weight.contiguous(), bias.contiguous(), centre, eps)
    return plain.normalise(x, weight, bias, centre, eps)


def activate(x: Tensor, slopes: tuple[float, float], rate: float, extra: Tensor | None = None) -> Tensor:
    """dropout(x times one slope above zero and another below) + extra. ReLU has the slopes (1, 0)."""
    if slopes != (1, 1) or rate:
        if x.numel() >= plain.FEWEST_ACTIVATED and (fused := _fused(x, extra)):
            return fused.rowwise.Activate.apply(x, (float(slopes[0]), float(slopes[1])), float(rate), extra)
        x = plain.activate(x, slopes, rate)
    return x if extra is None else x + extra


def mix(
    pieces: Sequence[Tensor],
    gates: Tensor | None = None,
    rows: Sequence[Selection] | None = None,
    owners: Sequence[int] | None = None,
) -> Tensor:
    """The sum of the pieces, each at its `rows` (default: all) and times its owner's column of `gates`."""
    first = pieces[0]
    if owners is None:
        owners = range(len(pieces))
    if gates is None and (rows is None or all(r.whole for r in rows)) and (len(pieces) == 1 or _is_small(first)):
        return sum(pieces[1:], first)
    count = rows[0].of if rows else first.shape[0]
    if gates is not None and (gates.dim() != 2 or gates.shape[0] != count or gates.shape[1] <= max(owners)):
        raise InputError(
            f"a router gave gates of the shape {list(gates.shape)}. Give {count} rows and a column per expert."
        )
    if first.shape[1] <= WIDEST and (fused := _fused(*pieces, gates)):
        places = [r.inverse for r in rows] if rows else [_every_row(count, first.device)] * len(pieces)
        gates = None if gates is None else gates.contiguous()
        return fused.rowwise.Mix.apply(gates, owners, places, *(piece.contiguous() for piece in pieces))
    if not rows:
        return plain.mix(pieces, gates, owners, places=[None] * len(pieces))
    return plain.mix(pieces, gates, owners, places=[None if r.whole else r.inverse for r in rows])


def _is_small(x: Tensor) -> bool:
    """Whether torch's own operation is done before a kernel has been launched."""
    return x.is_cpu and x.numel() < 1 << 17


def _every_row(count: int, device: torch.device) -> Tensor:
    # A CUDA graph keeps no hold on what it reads, so a GPU takes nothing from a cache that may drop it.
    return _every_row_on_cpu(count) if device.type == "cpu" else torch.arange(count, device=device)


@lru_cache(32)
@lasting()
def _every_row_on_cpu(count: int) -> Tensor:
    return torch.arange(count, device="cpu")


def add_rows(target: Tensor, rows: Selection, source: Tensor) -> None:
    """target[rows] += source, outside autograd."""
    if rows.span:
        target[rows.span] += source
    elif target.shape[1] <= WIDEST and (fused := _fused(target, source)):
        fused.rowwise.add_rows(target, rows.index, source)
    else:
        target.index_add_(0, rows.index, source.to(target.dtype))


def transposed(x: Tensor) -> Tensor:
    """x.T, laid out by row where a kernel does that faster than torch would."""
    fused = _fused(x)
    if fused and hasattr(fused.rowwise, "Transpose"):
        return fused.rowwise.Transpose.apply(x)
    return x.T
