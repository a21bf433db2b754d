"""One suite for every back end: torch's, the CPU's, Triton's under its interpreter, and Triton's on a GPU."""

import os
import sys
from importlib import reload
from typing import NamedTuple

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from unimask.engine import backends, memory, pooled, using_backend

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it on import, so a process either interprets or compiles
    for name in "triton.language.standard", "triton.language":
        if name in sys.modules:  # an earlier test module has imported PyG, which imports Triton
            reload(sys.modules[name])
INTERPRETS = os.environ.get("TRITON_INTERPRET") == "1"


class BackEnd(NamedTuple):
    device: torch.device
    slow: bool

    def check(self, test, few, **most):
        """Run `test(seed, *sizes)` on random sizes up to `most` or, where that is slow, on a `few` chosen ones."""

        def seeded(seed, sizes):
            torch.manual_seed(seed)
            test(seed, *sizes)

        if self.slow:
            for seed, sizes in enumerate(few):
                seeded(seed, sizes)
        else:
            given(st.integers(0, 10**6), st.tuples(*(st.integers(1, size) for size in most.values())))(seeded)()


@pytest.fixture(params=["torch", "cpu", "interpreter", "cuda"])
def back_end(request, monkeypatch):
    yield from _use(request.param, monkeypatch)


@pytest.fixture(params=["cpu", "interpreter", "cuda"])
def fused_back_end(request, monkeypatch):
    yield from _use(request.param, monkeypatch)


@pytest.fixture(params=["interpreter", "cuda"])
def triton_back_end(request, monkeypatch):
    yield from _use(request.param, monkeypatch)


def _use(name, monkeypatch):
    if name == "cuda" and INTERPRETS:
        pytest.skip("needs a CUDA GPU, and TRITON_INTERPRET unset")
    if name == "interpreter":
        if not INTERPRETS:
            pytest.skip("where there is a GPU, set TRITON_INTERPRET=1 to interpret")
        pytest.importorskip("triton", reason="Triton is not installed")
        _interpret(monkeypatch)
    _poison_buffers(monkeypatch)
    with using_backend("torch" if name == "torch" else "fused"), pooled():
        yield BackEnd(torch.device("cuda" if name == "cuda" else "cpu"), name == "interpreter")


def _poison_buffers(monkeypatch):
    """A kernel that leaves part of a fresh buffer unwritten shows up as NaN."""

    def poisoned(make):
        def make_poisoned(*arguments, **options):
            tensor = make(*arguments, **options)
            return tensor.fill_(torch.nan) if tensor.is_floating_point() else tensor

        return make_poisoned

    def take(*arguments, take=memory.Pool.take):
        buffer = take(*arguments)
        buffer.fill(torch.nan)
        return buffer

    monkeypatch.setattr(memory, "SMALL", 16)
    monkeypatch.setattr(memory.Pool, "take", take)
    monkeypatch.setattr(torch, "empty_like", poisoned(torch.empty_like))
    monkeypatch.setattr(torch.Tensor, "new_empty", poisoned(torch.Tensor.new_empty))


def _interpret(monkeypatch):
    """Send CPU tensors to Triton. The interpreter pays by the step, so take many short segments at once."""
    from triton.runtime.interpreter import InterpretedFunction

    from unimask.engine.cuda import attention as cuda
    from unimask.engine.cuda import schedules

    def call(function, *arguments, usual=InterpretedFunction.__call__, **options):
        """The launch has patched the language for our functions. Doing it again at each call doubles the time."""
        if function.fn.__module__.startswith("unimask"):
            return function.rewrite()(*arguments, **options)
        return usual(function, *arguments, **options)

    monkeypatch.setattr(InterpretedFunction, "__call__", call)
    monkeypatch.setitem(backends.PACKAGES, "cpu", "cuda")
    monkeypatch.setattr(backends, "_verdict", lambda device, dtype: backends.Fused.of("cuda"))  # with no trial
    monkeypatch.setattr(cuda, "GATHER", 2048)
    monkeypatch.setattr(cuda, "MOST_TASKS", 256)
    monkeypatch.setattr(schedules, "SHORTEST", 3)
    monkeypatch.setattr(schedules, "FEWEST_TILES", 2)
