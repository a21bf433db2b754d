"""Attention over one region, in ordinary torch."""

from scipy.sparse import csr_array
from torch import Tensor

from unimask.engine.operands import Attended, Operands, Rule
from unimask.engine.patterns import Listed, Pattern
from unimask.engine.torch import blocks, listed
from unimask.engine.torch.dropout import DropoutDraw
from unimask.engine.torch.stacks import stacked


def attend(pattern: Pattern, x: Operands, rule: Rule, seed: Tensor | None, alone: bool = False) -> Attended:
    """`seed` draws the dropout, as it does in the kernels. A region that is `alone` may come without its lse."""
    draw = None if seed is None else DropoutDraw(seed, rule.dropout, x.v.dtype)
    if isinstance(pattern, Listed):
        return listed.attend(pattern, x, rule, draw)
    if stacked(pattern).stacks:
        return blocks.attend(stacked(pattern), pattern.only, x, rule, draw, alone)
    # No block has both rows and columns. An empty list gives zeros that still have gradients.
    return listed.attend(Listed(csr_array(pattern.shape, dtype=bool), pattern.device), x, rule, draw)
