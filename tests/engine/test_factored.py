"""Linear attention over many blocks, such as the graphs of a batch."""

import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from tests.engine.test_attention import CPU, assert_matches_reference
from unimask.engine import factored, using_backend
from unimask.engine.attention import attend_region
from unimask.engine.operands import Operands, Rule
from unimask.engine.patterns import Blocks

RULE = Rule(softmax=False, scale=0.5)


def operands(rows, columns, device=CPU):
    v, q, k = (torch.randn(count, 2, 8, device=device, requires_grad=True) for count in (columns, rows, columns))
    return Operands(v, q, k, prior=torch.rand(columns, device=device), row_weight=torch.rand(rows, device=device))


@pytest.mark.parametrize("back_end", ["torch", "cuda"], indirect=True)
def test_blocks_of_any_sizes_equal_the_reference(back_end, monkeypatch):
    def check(seed, rows, columns, count):
        rng = np.random.default_rng(seed)
        shares = rng.dirichlet(np.ones(count + 1))
        row_block, column_block = (rng.choice(np.arange(-1, count), size, p=shares) for size in (rows, columns))
        mask = (row_block[:, None] == column_block) & (column_block >= 0)
        pattern = Blocks(row_block, column_block, count, back_end.device)
        x = operands(rows, columns, back_end.device)
        assert factored.applies(pattern, x, RULE) or not mask.any()
        assert_matches_reference(attend_region(pattern, x, RULE), x, mask, RULE)

    monkeypatch.setattr(factored, "WORTH_FACTORING", 0)
    back_end.check(check, few=[], rows=90, columns=90, count=7)


def test_the_work_grows_with_the_nodes_and_not_the_pairs():
    def multiplications(size):
        block = np.arange(3).repeat(size)
        with using_backend("torch"), FlopCounterMode(display=False) as counter:
            attend_region(Blocks(block, block, 3, CPU), operands(len(block), len(block)), RULE)
        return counter.get_total_flops()

    assert multiplications(800) == 4 * multiplications(200) > 0
