"""The buffer pool and torch's precision flag, as threads and a user's own loop meet them."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from tests import small
from unimask import build_mask
from unimask.engine import attend, memory, pooled, using_backend
from unimask.engine.precision import precision


def test_only_pooled_code_takes_from_the_pool(monkeypatch):
    monkeypatch.setattr(memory, "_shared", pool := memory.Pool())
    mask = build_mask("A", small.graph(2000))
    x = torch.randn(2000, 2, 8, requires_grad=True)
    (expected,) = torch.autograd.grad(attend(x, x, x, mask).sum(), x)
    with pooled(), using_backend("torch"):
        memory.fresh(x)
    assert pool.held == 0
    with pooled():
        loss = attend(x, x, x, mask).sum()
    assert pool.held > 0
    with ThreadPoolExecutor(1) as other:
        (got,) = other.submit(torch.autograd.grad, loss, x).result()
    assert torch.equal(got, expected)


def test_a_buffer_comes_back_and_no_python_runs_when_it_does():
    class Owner:
        pass

    calls = []
    owner = Owner()
    cached = memory.cache_on(lambda _: memory.fresh(torch.zeros(1), 1 << 16))
    with pooled(memory.Pool()):
        address = cached(owner).data_ptr()
        sys.setprofile(lambda frame, event, _: calls.append(frame) if event == "call" else None)
        del owner
        sys.setprofile(None)
        assert memory.fresh(torch.zeros(1), 1 << 16).data_ptr() == address
    assert not calls


def test_threads_never_get_the_same_buffer():
    def work(number):
        with pooled(pool):
            for size in range(200):
                mine = memory.fresh(torch.zeros(1), (1 << 14) + 999 * (size % 7)).fill_(number)
                assert (mine == number).all()

    pool = memory.Pool(free=0)
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(work, range(3)))
    pool.release()
    assert pool.held == 0


@pytest.mark.parametrize("names", [("float32", "tf32"), ("tf32", "float32")])
def test_runs_that_overlap_get_the_finer_precision_and_restore_the_flag(names):
    products = torch.backends.cuda.matmul
    before = products.fp32_precision
    first, second = map(precision, names)
    with ThreadPoolExecutor(1) as other:
        first.__enter__()
        other.submit(second.__enter__).result()
        together = products.fp32_precision
        first.__exit__(None, None, None)
        other.submit(second.__exit__, None, None, None).result()
    assert (together, products.fp32_precision) == ("ieee", before)
