"""Dense regions in O(N) time. Without a softmax or an activation, sum((q.k) v) = q.sum(k v) within a block."""

import numpy as np
import torch
from torch import Tensor

from unimask.engine.operands import Activation, Attended, Operands, Rule
from unimask.engine.patterns import Blocks, Pattern
from unimask.engine.torch.blocks import by_row
from unimask.engine.torch.indexing import rows_at
from unimask.engine.torch.stacks import Padded, stacked

# Pairs per member of a block. Blocks with fewer, such as molecules, are quicker pair by pair, which is O(N) too.
WORTH_FACTORING = 80


def applies(pattern: Pattern, x: Operands, rule: Rule) -> bool:
    if not isinstance(pattern, Blocks) or pattern.listed or rule.softmax or rule.dropout:
        return False
    if rule.activation == Activation.ONE:
        return True
    if rule.activation != Activation.IDENTITY or x.q is None or x.reader is not None or x.read is not None:
        return False
    return pattern.count == 1 or _has_large_blocks(pattern)


def _has_large_blocks(pattern: Blocks) -> bool:
    heights = np.diff(pattern.rows.start)
    widths = np.diff(pattern.columns.start)
    return bool(heights @ widths > WORTH_FACTORING * (heights.sum() + widths.sum()))


def attend(pattern: Pattern, x: Operands, rule: Rule) -> Attended:
    assert isinstance(pattern, Blocks)
    row_block, column_block = pattern.block_numbers
    row_weight = (row_block >= 0).to(x.v) * (1 if x.row_weight is None else x.row_weight)
    prior = (column_block >= 0).to(x.v) * (1 if x.prior is None else x.prior)
    if rule.activation == Activation.ONE:
        return _block_sums(pattern, x.v, row_weight, prior)
    assert x.q is not None and x.k is not None
    q = x.q * (rule.scale * row_weight)[:, None, None]
    k = x.k * prior[:, None, None]
    if pattern.count == 1:
        return _one_block(q, k, x.v)
    return _many_blocks(pattern, q, k, x.v)


def _block_sums(pattern: Blocks, v: Tensor, row_weight: Tensor, prior: Tensor) -> Attended:
    """For weights that ignore the states."""
    row_block, column_block = pattern.block_numbers
    terms = torch.cat([v, torch.ones_like(v[..., :1])], -1) * prior[:, None, None]
    sums = terms.new_zeros(pattern.count, *terms.shape[1:]).index_put((column_block,), terms, accumulate=True)
    both = rows_at(sums, row_block.clamp(min=0)) * row_weight[:, None, None]
    return Attended(both[..., :-1], both[..., -1], None)


def _one_block(q: Tensor, k: Tensor, v: Tensor) -> Attended:
    out = torch.einsum("uhk,hkd->uhd", q, torch.einsum("vhk,vhd->hkd", k, v))
    return Attended(out, (q * k.sum(0)).sum(-1), None)


def _many_blocks(pattern: Blocks, q: Tensor, k: Tensor, v: Tensor) -> Attended:
    """One batched product for each stack of blocks, such as the graphs of a batch that are about one size."""
    blocks = stacked(pattern)
    outs = []
    totals = []
    for stack in blocks.stacks:
        queries = _padded(q, stack.rows)
        keys = _padded(k, stack.columns)
        if stack.columns.padding is not None:
            keys = keys.masked_fill(stack.columns.padding[:, None, :, None], 0)
        outs.append(queries @ (keys.mT @ _padded(v, stack.columns)))
        totals.append((queries * keys.sum(2, keepdim=True)).sum(3))
    return Attended(by_row(outs, blocks.slots, empty=0), by_row(totals, blocks.slots, empty=0), None)


def _padded(x: Tensor, side: Padded) -> Tensor:
    """[nodes, heads, dim] to [blocks, heads, size, dim]."""
    return rows_at(x, side.nodes.flatten()).unflatten(0, tuple(side.nodes.shape)).transpose(1, 2)
