"""What only the Triton back end has: chunks, narrow types, split hubs, its compiled form and its benchmark."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.engine.test_attention import (
    SCORES,
    as_form,
    assert_matches_reference,
    random_operands,
    random_region,
)
from tests.nn import test_fixtures
from unimask.engine.attention import attend_region
from unimask.engine.operands import Rule

pytest.importorskip("triton", reason="Triton is not installed")
ROOT = Path(__file__).parents[2]


def check(device, score, form, mask, tolerance=1e-5, **operands):
    torch.manual_seed(0)
    x, rule = random_operands(score, mask, device, **operands), SCORES[score][1]
    rule = rule if x.q is None else rule._replace(scale=x.q.shape[2] ** -0.5)
    assert_matches_reference(attend_region(as_form(form, mask, device), x, rule), x, mask, rule, tolerance)


def some(rows, columns):
    return np.random.default_rng(0).random((rows, columns)) < 0.7


@pytest.mark.parametrize(
    ("form", "widths"),
    [("listed", (1, 2100, 5)), ("listed", (1, 5, 1030)), ("only", (1, 130, 70)), ("listed", (4, 1, 1))],
)
def test_any_width_of_values_and_keys(triton_back_end, form, widths):
    check(triton_back_end.device, "everything", form, some(2, 5 if form == "listed" else 70), widths=widths)


@pytest.mark.parametrize(("form", "shape"), [("listed", (1, 90)), ("only", (300, 3))])
def test_hubs_of_many_segments(triton_back_end, form, shape):
    check(triton_back_end.device, "everything", form, some(*shape), widths=(1, 4, 4))


@pytest.mark.parametrize("form", ["listed", "only"])
def test_a_pattern_without_entries_gives_zeros(triton_back_end, form):
    check(triton_back_end.device, "everything", form, np.zeros((3, 2), bool))


@pytest.mark.parametrize("form", ["listed", "only"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.bfloat16, 2e-2), (torch.float64, 1e-12)])
def test_other_types(triton_back_end, form, dtype, tolerance):
    if triton_back_end.slow and (form, dtype) == ("only", torch.bfloat16):
        dtype = torch.float16  # the interpreter has no matrix product in bfloat16
    check(triton_back_end.device, "dot", form, some(5, 9), tolerance, dtype=dtype)


def test_bfloat16_accumulates_in_float32(triton_back_end, monkeypatch):
    """In bfloat16 itself, 256 + 1 is 256."""
    monkeypatch.setattr("unimask.engine.cuda.schedules.SHORTEST", 3)
    mask = np.ones((1, 41), bool)
    x = random_operands("fixed", mask, triton_back_end.device, torch.bfloat16)._replace(prior=None, row_weight=None)
    x.v.data.fill_(1)[0] = 256
    y = attend_region(as_form("listed", mask, triton_back_end.device), x, SCORES["fixed"][1])
    assert (y.out.dtype, y.total.dtype, y.out.unique().item()) == (torch.bfloat16, torch.float32, 296)


def test_rowwise_kernels_take_bfloat16(triton_back_end, monkeypatch):
    def results(x):
        y = kernels.Activate.apply(kernels.Norm.apply(x, weight, weight, True, 1e-5), (1.0, 0.5), 0.0, x)
        y = kernels.Mix.apply(gates, [0, 1], [torch.arange(70, device=x.device)] * 2, x, y)
        return y, *torch.autograd.grad(y.square().sum(), (x, weight, gates))

    torch.manual_seed(0)
    kernels, device = pytest.importorskip("unimask.engine.cuda.rowwise"), triton_back_end.device
    monkeypatch.setattr(kernels, "PARTIAL_SUMS", 2)  # so that a program takes several tiles
    x, weight, gates = (torch.rand(shape, device=device, requires_grad=True) for shape in [(70, 24), 24, (70, 2)])
    rounded = x.bfloat16()
    for narrow, wide in zip(results(rounded), results(rounded.float()), strict=True):
        assert (narrow - wide).norm() < 0.03 * wide.norm()


def test_the_schedule_of_blocks_grows_with_nodes_and_not_pairs():
    from unimask.engine.cuda.schedules import schedule
    from unimask.engine.patterns import Blocks

    one_block = np.zeros(200_000, int)
    plan = schedule(Blocks(one_block, one_block, 1, torch.device("cpu")), False)
    assert (len(plan.walk.segments), plan.spare) == (200_000, 0)


@pytest.mark.parametrize("triton_back_end", ["interpreter"], indirect=True)
@pytest.mark.parametrize(("score", "mode"), [("additive", "folded"), ("dot", "dense")])
def test_the_fixtures_match(triton_back_end, score, mode, monkeypatch):
    monkeypatch.setattr("unimask.engine.cuda.schedules.SHORTEST", 16)
    test_fixtures.test_matches_the_authors_numbers(score, mode, monkeypatch)


@pytest.mark.parametrize("triton_back_end", ["cuda"], indirect=True)
@pytest.mark.parametrize("form", ["listed", "holes"])
def test_a_gpu_repeats_its_bits_and_never_waits(triton_back_end, form):
    def results(seed):
        torch.manual_seed(seed)
        y = attend_region(pattern, x, Rule(dropout=0.3))
        return y.out, *torch.autograd.grad(y.out.square().sum(), x[:3])

    pattern, mask = random_region(np.random.default_rng(0), form, 3000, 2000, triton_back_end.device)
    x = random_operands("dot", mask, triton_back_end.device)
    first = results(1)
    torch.cuda.set_sync_debug_mode("error")
    try:
        again, other = results(1), results(2)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.testing.assert_close(first, again, atol=0, rtol=0)
    assert not torch.equal(first[0], other[0])


def test_operands_at_any_address_get_a_launch_of_their_own(triton_back_end):
    torch.manual_seed(0)
    mask, device = some(3, 3), triton_back_end.device
    pattern, x = as_form("listed", mask, device), random_operands("dot", mask, device)
    shifted = torch.cat([x.v.new_zeros(1), x.v.flatten()])[1:].view_as(x.v)
    for operands in x, x._replace(v=shifted):
        assert_matches_reference(attend_region(pattern, operands, Rule()), operands, mask, Rule())


def test_the_benchmark_runs(triton_back_end, monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    monkeypatch.setattr(sys, "argv", ["gpu.py", "--smoke"])
    runpy.run_path(str(ROOT / "benchmarks" / "gpu.py"), run_name="__main__")
    assert capsys.readouterr().out.count("| ring |") == 2
