"""Choosing a device, against stand-ins for the GPUs."""

from unittest.mock import Mock

import pytest
import torch

from unimask.engine import backends, trial
from unimask.errors import InputError
from unimask.training import devices
from unimask.training.devices import pick_device

pytestmark = pytest.mark.skipif(torch.accelerator.is_available(), reason="the stand-ins are for a machine without GPUs")


@pytest.fixture(autouse=True)
def untried(monkeypatch):
    monkeypatch.setattr(backends, "_verdicts", {})
    yield
    devices._fault.cache_clear()
    devices._first_gpu_or_cpu.cache_clear()


@pytest.fixture
def gpu(monkeypatch):
    """PyTorch reports a GPU, on which nothing runs."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (6, 1))


@pytest.mark.parametrize(
    ("name", "message"), [("tpu", "is unknown"), ("cuda:x", "is unknown"), ("gpu", "no CUDA"), ("mps", "no Apple GPU")]
)
def test_mistakes(name, message):
    with pytest.raises(InputError, match=message):
        pick_device(name)


def test_a_gpu_that_is_counted_and_cannot_start(monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert pick_device("auto").type == "cpu"
    for name, message in ("cuda", "driver too old"), ("cuda:0", "driver too old"), ("cuda:256", "finds 1 CUDA"):
        with pytest.raises(InputError, match=message):
            pick_device(name)


def test_a_gpu_that_cannot_run_torch(gpu, caplog):
    assert pick_device("auto").type == pick_device("auto").type == "cpu"
    (line,) = caplog.messages
    assert "runs on the CPU" in line
    with pytest.raises(InputError, match="does not work"):
        pick_device("cuda")


@pytest.mark.parametrize(("backend", "lines"), [("auto", 1), ("torch", 0)])
def test_a_gpu_without_kernels_is_used_through_torch(gpu, backend, lines, monkeypatch, caplog):
    monkeypatch.setattr(trial, "fault_of_device", lambda _: None)
    assert pick_device("auto", backend).type == "cuda"
    assert caplog.text.count("torch back end") == len(caplog.messages) == lines


def test_a_gpu_that_its_kernels_have_broken(gpu, monkeypatch):
    monkeypatch.setattr(trial, "fault_of_device", Mock(side_effect=[None, "an illegal memory access"]))
    assert pick_device("auto").type == "cpu"


def test_mps_is_used_when_asked_for_and_sound(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    with pytest.raises(InputError, match="does not work"):
        pick_device("mps")
    devices._fault.cache_clear()
    monkeypatch.setattr(trial, "fault_of_device", lambda _: None)
    assert (pick_device("mps").type, pick_device("auto").type) == ("mps", "cpu")
