"""Dense regions in O(N) time. Without a softmax or an activation, sum((q.k) v) = q.sum(k v) within a block."""

import torch

from unimask.engine.operands import Activation, Attended, Operands, Rule
from unimask.engine.patterns import Blocks, Pattern


def applies(pattern: Pattern, x: Operands, rule: Rule) -> bool:
    if not isinstance(pattern, Blocks) or pattern.listed or rule.softmax or rule.dropout:
        return False
    if rule.activation == Activation.ONE:
        return True
    return rule.activation == Activation.IDENTITY and pattern.count == 1 and x.reader is None and x.read is None


def attend(pattern: Pattern, x: Operands, rule: Rule) -> Attended:
    assert isinstance(pattern, Blocks)
    row_block, column_block = pattern.block_numbers
    row_weight = (row_block >= 0).to(x.v) * (1 if x.row_weight is None else x.row_weight)
    prior = (column_block >= 0).to(x.v) * (1 if x.prior is None else x.prior)
    if rule.activation == Activation.ONE:
        terms = torch.cat([x.v, torch.ones_like(x.v[..., :1])], -1) * prior[:, None, None]
        sums = terms.new_zeros(pattern.count, *terms.shape[1:]).index_put((column_block,), terms, accumulate=True)
        block = row_block.clamp(min=0)
        # Each is the form whose gradient adds in a fixed order on its device.
        both = (sums.index_select(0, block) if sums.is_cpu else sums[block]) * row_weight[:, None, None]
        return Attended(both[..., :-1], both[..., -1], None)
    assert x.q is not None and x.k is not None
    q = x.q * (rule.scale * row_weight)[:, None, None]
    k = x.k * prior[:, None, None]
    out = torch.einsum("uhk,hkd->uhd", q, torch.einsum("vhk,vhd->hkd", k, x.v))
    return Attended(out, (q * k.sum(0)).sum(-1), None)
