"""What only the torch back end has: pieces, stacks, torch's own attention, and the kernels' dropout."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests import small
from tests.engine.test_attention import SCORES, assert_matches_reference, random_operands, random_region
from unimask.engine import reference, using_backend
from unimask.engine.attention import attend_region
from unimask.engine.operands import Operands, Rule
from unimask.engine.patterns import Blocks
from unimask.engine.rowwise import activate
from unimask.engine.torch import pieces

CPU = torch.device("cpu")
FORMS = ["listed", "only", "blocks", "holes"]


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []
        self.types = set()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **(kwargs or {}))
        self.names.append(op.overloadpacket.__name__)
        self.types.add(getattr(result, "dtype", None))
        return result


def molecules(count):
    block = np.repeat(np.arange(count), np.random.default_rng(0).integers(9, 33, count))
    return Blocks(block, block, count, CPU), block[:, None] == block


@pytest.mark.parametrize("form", FORMS)
def test_it_drops_what_the_kernels_drop(fused_back_end, form):
    pattern, mask = random_region(np.random.default_rng(3), form, 45, 70, fused_back_end.device)
    x = random_operands("dot", mask, fused_back_end.device)
    results = []
    for backend in "fused", "torch":
        torch.manual_seed(0)
        with using_backend(backend):
            out = attend_region(pattern, x, Rule(scale=0.35, dropout=0.4)).out
            results.append(activate(out.flatten(1).repeat(2, 1), (2, 1), 0.3))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("form", FORMS)
@using_backend("torch")
def test_small_pieces_change_nothing(form, monkeypatch):
    monkeypatch.setattr(pieces, "PIECE", 500)
    score = "everything" if form in ("listed", "only") else "dot"
    pattern, mask = random_region(np.random.default_rng(3), form, 45, 70)
    x = random_operands(score, mask)
    rule = SCORES[score][1]
    assert_matches_reference(attend_region(pattern, x, rule), x, mask, rule)


@using_backend("torch")
def test_a_large_block_keeps_no_number_for_each_pair(monkeypatch):
    monkeypatch.setattr(pieces, "PIECE", 100_000)
    block = np.zeros(600, int)
    x = Operands(*(torch.randn(600, 2, 8, requires_grad=True) for _ in range(3)))
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t.numel()) or t, lambda t: t):
        attend_region(Blocks(block, block, 1, CPU), x, Rule(dropout=0.5))
    assert sum(kept) < 600**2 / 10


@pytest.mark.parametrize("alone", [False, True])
@using_backend("torch")
def test_more_blocks_take_no_more_operations_and_no_float64(alone):
    counts = []
    for count in 16, 128:
        pattern, mask = molecules(count)
        x = random_operands("dot", mask)
        attend_region(pattern, x, Rule())  # plans
        with Operations() as operations:
            attend_region(pattern, x, Rule(dropout=0.0 if alone else 0.5), alone).out.sum().backward()
        counts.append(len(operations.names))
        assert any("scaled_dot_product" in name for name in operations.names) == alone
        assert torch.float64 not in operations.types
    assert counts[0] == counts[1]


@using_backend("torch")
def test_torchs_own_attention_has_first_and_second_derivatives():
    pattern, mask = molecules(5)
    x = random_operands("dot", mask, dtype=torch.float64)
    results = []
    for y in attend_region(pattern, x, Rule(), alone=True), reference.attend(torch.tensor(mask), x, Rule()):
        loss = y.out.square().sum()
        first = torch.autograd.grad(loss, x[:3], retain_graph=True)
        again = torch.autograd.grad(loss, x[:3], create_graph=True)
        second = torch.autograd.grad(sum(d.square().sum() for d in again), x[:3])
        results.append([y.out, y.total, first, again, second])
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("name", ["m3dphormer", "graphgps", "sgformer", "exphormer", "polynormer"])
def test_a_model_is_the_same_on_it_and_uses_no_custom_function(name, monkeypatch):
    model = small.model(name, small.graph()).train()
    torch.manual_seed(0)
    expected = model()
    monkeypatch.setattr(torch.autograd.Function, "apply", None)
    torch.manual_seed(0)
    with using_backend("torch"):
        got = model()
    small.assert_same(got, expected, model.parameters())


def test_the_engine_loads_no_compiler_for_it():
    script = """
import sys, numpy as np, scipy.sparse, torch
sys.modules["unimask.engine.cpu"] = sys.modules["unimask.engine.cuda"] = None
from unimask.engine import linear, rowwise, using_backend
with using_backend("torch"):
    rows = linear.SparseRows.of(scipy.sparse.csr_array(np.eye(40)), torch.device("cpu"), torch.float32)
    x = linear.linear(rows, weight := torch.ones(40, 40, requires_grad=True))
    x = rowwise.activate(rowwise.normalise(linear.linear(x, weight), weight[0], weight[1], True, 1e-5), (1, 0), 0.5)
    y = rowwise.mix([x, x], x)
y.sum().backward()
assert "torch._dynamo" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
