"""One call of `attend`: its checks, and its mask as regions."""

from typing import NamedTuple, get_args

import numpy as np
import torch
from torch import Tensor

from unimask.engine.memory import cache_on
from unimask.engine.operands import Operands, Rule
from unimask.engine.options import Mode
from unimask.engine.patterns import Blocks, Listed, Pattern
from unimask.engine.planner import Needs, patterns
from unimask.engine.rows import Rows
from unimask.errors import InputError, suggest
from unimask.masks import Mask

MODES = get_args(Mode)


class PlannedRegion(NamedTuple):
    """A region of a mask, and which rows of a bias are its own."""

    pattern: Pattern
    entries: Tensor | None = None  # None if it has them all, in order

    def of(self, x: Operands) -> Operands:
        if x.entry is None or self.entries is None:
            return x
        return x._replace(entry=x.entry.index_select(0, self.entries))


def prepare(x: Operands, mask: Mask, dropout: float, mode: Mode) -> tuple[list[PlannedRegion], Rule]:
    """The regions and the rule for these operands, whose `entry` is the bias. Mistakes are refused."""
    assert x.q is not None and x.k is not None
    _check_vectors(x.q, x.k, x.v, mask)
    if x.entry is not None:
        _check_bias(x.entry, x.v, mask)
    if not 0 <= dropout < 1:
        raise InputError(f"attend: dropout is {dropout}. Give a rate from 0 up to, but not including, 1.")
    if mode not in MODES:
        raise InputError(f"attend: unknown mode '{mode}'. {suggest(str(mode), MODES)}")
    _, heads, dim = x.q.shape
    needs = Needs(mode, dim, x.q.device, per_entry=x.entry is not None, heads=heads)
    return _plan(mask, needs), Rule(scale=dim**-0.5, dropout=float(dropout))


@cache_on
def _plan(mask: Mask, needs: Needs) -> list[PlannedRegion]:
    rows = Rows.whole(mask.sizes)
    found = patterns(mask.tiles, rows, rows, needs)
    if not needs.per_entry or (len(found) == 1 and _entries_of(found[0]).matrix.has_sorted_indices):
        return [PlannedRegion(pattern) for pattern in found]
    # `mask.to_csr()` lists the entries by row and then by column, which is the order of their cells.
    cells = [_cells(pattern) for pattern in found]
    ordered = np.sort(np.concatenate(cells), kind="stable")
    places = [torch.tensor(ordered.searchsorted(own), device=needs.device) for own in cells]
    return [PlannedRegion(pattern, own) for pattern, own in zip(found, places, strict=True)]


def _entries_of(pattern: Pattern) -> Listed:
    listed = pattern.listed if isinstance(pattern, Blocks) else pattern
    assert listed is not None
    return listed


def _cells(pattern: Pattern) -> np.ndarray:
    """Where each entry would be in the flattened dense mask."""
    row, column = _entries_of(pattern).entries()
    return row.astype(np.int64) * pattern.shape[1] + column


def _check_vectors(q: Tensor, k: Tensor, v: Tensor, mask: Mask) -> None:
    if not isinstance(mask, Mask):
        raise InputError(f"attend: mask is a {type(mask).__name__}. Make it with unimask.build_mask.")
    if (
        q.dim() != 3
        or v.dim() != 3
        or q.shape != k.shape
        or v.shape[:2] != q.shape[:2]
        or q.shape[0] != mask.shape[0]
        or 0 in (*q.shape, *v.shape)
    ):
        raise InputError(
            f"attend: q, k and v are {list(q.shape)}, {list(k.shape)} and {list(v.shape)}. Each must be "
            f"[{mask.shape[0]}, heads, dim], with a row for every node of the mask's sets {mask.sizes}."
        )
    if not (q.dtype == k.dtype == v.dtype and q.device == k.device == v.device and v.is_floating_point()):
        found = ", ".join(f"{x.dtype} on {x.device}" for x in (q, k, v))
        raise InputError(f"attend: q, k and v are {found}. Give them one floating type and one device.")


def _check_bias(bias: Tensor, v: Tensor, mask: Mask) -> None:
    if not isinstance(bias, Tensor):
        raise InputError(f"attend: bias is a {type(bias).__name__}. Give a tensor of [entries, heads].")
    if bias.shape != (mask.nnz, v.shape[1]):
        raise InputError(
            f"attend: bias is {list(bias.shape)}. It must be [{mask.nnz}, {v.shape[1]}]: a row for each entry, "
            "in the order of mask.to_csr(), and a column for each head."
        )
    if not bias.is_floating_point() or bias.device != v.device:
        raise InputError(f"attend: bias is {bias.dtype} on {bias.device}. Give it a floating type, on {v.device}.")
