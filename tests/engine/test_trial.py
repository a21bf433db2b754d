"""Kernels that cannot run, or that are wrong, give way to the torch back end. The GPU here is a stand-in."""

import sys
from unittest.mock import Mock

import pytest
import torch

from tests import small
from unimask import build_mask
from unimask.engine import attend, backends, precision, trial
from unimask.errors import InputError

CPU = torch.device("cpu")
CUDA = torch.device("cuda", 0)


@pytest.fixture(autouse=True)
def untried(monkeypatch):
    monkeypatch.setattr(backends, "_verdicts", {})


def assert_falls_back(caplog, reason):
    mask = build_mask("A", small.graph())
    x = torch.randn(40, 2, 8)
    random = torch.get_rng_state()
    for _ in range(2):
        assert torch.equal(attend(x, x, x, mask), attend(x, x, x, mask, backend="torch"))
    assert torch.equal(random, torch.get_rng_state())
    (line,) = caplog.messages
    assert reason in line and "torch back end" in line and "\n" not in line
    with pytest.raises(InputError, match=f"'fused', which cannot run on cpu: .*{reason}"):
        attend(x, x, x, mask, backend="fused")


def test_cpu_kernels_that_do_not_load(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "unimask.engine.cpu.attention", None)
    assert_falls_back(caplog, "ModuleNotFoundError")


def test_cpu_kernels_that_do_not_compile(monkeypatch, caplog):
    monkeypatch.setattr("unimask.engine.cpu.rowwise._transpose", Mock(side_effect=RuntimeError("LLVM failed\nat x")))
    assert_falls_back(caplog, "LLVM failed")


def test_no_triton(monkeypatch, caplog):
    monkeypatch.setitem(backends.PACKAGES, "cpu", "cuda")
    monkeypatch.delitem(sys.modules, "unimask.engine.cuda.attention", raising=False)
    monkeypatch.setitem(sys.modules, "triton", None)
    assert_falls_back(caplog, "triton")


@pytest.mark.parametrize(
    ("forward", "reason"),
    [
        (Mock(side_effect=RuntimeError("Failed to find C compiler.")), "C compiler"),
        (lambda pattern, x, *_: trial.plain_attention.attend(pattern, x, trial.RULE, None), "wrong numbers"),
    ],
)
def test_gpu_kernels_that_fail_or_are_wrong(forward, reason, monkeypatch, caplog):
    kernels = Mock(forward=forward, backward=lambda pattern, x, *_: x)
    monkeypatch.setitem(backends.PACKAGES, "cpu", "cuda")
    monkeypatch.setattr(backends.Fused, "of", lambda _: backends.Fused(kernels, kernels))
    assert_falls_back(caplog, reason)


@pytest.mark.parametrize(("hip", "card", "reason"), [("6.4", (9, 4), "ROCm"), (None, (7, 5), "the card has 7.5")])
def test_cards_that_triton_is_never_tried_on(hip, card, reason, monkeypatch, caplog):
    monkeypatch.setattr(torch.version, "hip", hip)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: card)
    assert backends.fused_for(CUDA) is None
    assert reason in caplog.text
    assert not precision.multiplies_bfloat16(CUDA)


def test_a_narrow_type_that_fails_leaves_the_kernels_to_float32(monkeypatch, caplog):
    monkeypatch.setattr(trial, "fault_of_kernels", lambda _, dtype: None if dtype is torch.float32 else "no")
    monkeypatch.setattr(backends.Fused, "of", lambda _: backends.Fused(None, None))
    assert backends.fused_for(CUDA, torch.bfloat16) is None
    assert backends.fused_for(CUDA) is not None
    assert "run in float32" in caplog.text


def test_a_device_without_kernels_runs_on_torch_in_silence(caplog):
    x = torch.empty(40, 2, 8, device="meta")
    assert attend(x, x, x, build_mask("A | M_g1", small.graph()), dropout=0.5).device == x.device
    assert not caplog.messages


def test_sound_kernels_pass_whatever_the_callers_modes(fused_back_end):
    with torch.inference_mode(), torch.autocast("cpu"):
        assert trial.fault_of_kernels(fused_back_end.device, torch.float32) is None
        assert trial.fault_of_device(fused_back_end.device) is None
