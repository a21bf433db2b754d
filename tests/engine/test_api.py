"""`attend` under real masks, in every mode."""

import os
import subprocess
import sys
import tracemalloc
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from tests import small
from tests.masks.graphs import mask_on
from unimask import build_mask
from unimask.engine import attend, planner, reference
from unimask.engine.cpu import launch
from unimask.engine.operands import Operands, Rule
from unimask.errors import InputError

GRAPH = small.graph(90)
MODES = ["auto", "sparse", "dense", "paper"]
LEAVES = ["A", "E", "I", "A^2", "M_c1", "M_c2", "M_c3", "M_c4", "M_g1", "M_g2", "M_g3", "expander(4)"]
expressions = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: st.builds("({} {} {})".format, inner, st.sampled_from("|&-@"), inner),
    max_leaves=4,
)


def mask_of(expression, graph=GRAPH):
    return mask_on(expression, graph, small.training_nodes(graph), nodes={"cluster": {"by": "metis", "count": 3}})


def check(mask, mode, heads=2, dim=8):
    q, k, v = inputs = [torch.randn(mask.shape[0], heads, dim, requires_grad=True) for _ in range(3)]
    expected = reference.attend(mask.to_dense(), Operands(v, q, k), Rule(scale=dim**-0.5)).out
    small.assert_same(attend(q, k, v, mask, mode=mode), expected, inputs, tolerance=2e-5)


@pytest.mark.parametrize("mode", MODES)
@given(expression=expressions)
def test_every_mode_equals_the_reference(mode, expression):
    check(mask_of(expression), mode)


@pytest.mark.parametrize(("heads", "dim"), [(1, 1), (3, 5), (8, 4), (2, 33), (4, 32)])
def test_odd_shapes(heads, dim):
    check(mask_of("A | M_g2"), "sparse", heads, dim)


@pytest.mark.parametrize("mode", MODES)
def test_a_complete_graph_gives_plain_self_attention(mode):
    nodes = torch.arange(50)
    complete = replace(small.graph(50), edge_index=torch.combinations(nodes).T)
    q, k, v = inputs = [torch.randn(50, 2, 8, requires_grad=True) for _ in range(3)]
    expected = F.scaled_dot_product_attention(*(x.transpose(0, 1) for x in inputs)).transpose(0, 1)
    small.assert_same(attend(q, k, v, build_mask("A", complete), mode=mode), expected, inputs, tolerance=2e-5)


def test_float64_passes_gradcheck_with_dropout():
    mask = build_mask("A - I", small.graph(8))

    def seeded(*inputs):
        torch.manual_seed(0)
        return attend(*inputs, mask, dropout=0.3, mode="sparse")

    assert torch.autograd.gradcheck(
        seeded, [torch.randn(8, 1, 2, dtype=torch.float64, requires_grad=True) for _ in "qkv"]
    )


def test_auto_takes_each_kernel_where_it_wins():
    needs = planner.Needs("auto", 32, torch.device("cpu"))
    found = planner.regions(mask_of("M_c3 | A", small.graph(900)).tiles, needs)
    assert [(region.mode, region.tile.groups is None) for region in found] == [("dense", False), ("sparse", True)]


@pytest.mark.parametrize(("dim", "mode"), [(4, "sparse"), (32, "dense")])
def test_the_papers_rule(dim, mode):
    (region,) = planner.regions(mask_of("A").tiles, planner.Needs("paper", dim, torch.device("cpu")))
    assert 1 / 96 < region.density < 1 / 12
    assert region.mode == mode


def test_full_attention_with_dropout_takes_linear_memory():
    def allocated(nodes):
        mask, x = build_mask("M_g1", small.graph(nodes)), torch.randn(nodes, 2, 8, requires_grad=True)
        tracemalloc.start()  # sees NumPy's buffers, as the profiler sees torch's
        with torch.profiler.profile(profile_memory=True) as profile:
            attend(x, x, x, mask, dropout=0.5).sum().backward()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak + sum(max(event.self_cpu_memory_usage, 0) for event in profile.events())

    check(mask_of("M_g1"), "dense")  # compiles
    assert allocated(12_000) < 12_000**2 / 2  # less than half a byte for each pair


@pytest.mark.parametrize("openmp", [True, False])
def test_threads_change_no_bit_of_the_sparse_path(openmp, monkeypatch):
    mask, x = build_mask("A", small.graph(3000)), torch.randn(3000, 2, 8, requires_grad=True)
    if not openmp:
        monkeypatch.setattr(launch, "_openmp_team", lambda: None)
    before, results = torch.get_num_threads(), []
    for threads in 1, 3:
        torch.set_num_threads(threads)
        results.append((out := attend(x, x, x, mask), *torch.autograd.grad(out, x, x.detach())))
        assert torch.get_num_threads() == threads
    torch.set_num_threads(before)
    torch.testing.assert_close(*results, atol=0, rtol=0)


def test_kernels_are_right_on_a_generic_processor_and_come_from_the_disk_next_time(tmp_path):
    script = "from tests.engine.test_api import *; [check(mask_of('A | M_g2'), mode) for mode in ('sparse', 'dense')]"
    settings = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_DEBUG_CACHE": "1"}
    first, second = (
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | settings, text=True) for _ in range(2)
    )
    assert first.count("data saved") == second.count("data loaded") >= 6
    assert "data saved" not in second


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((5, 2, 8), {}, r"must be \[90, heads, dim\]"),
        ((90, 2, 8), {"dropout": 1}, "dropout is 1"),
        ((90, 2, 8), {"mode": "spars"}, "Did you mean 'sparse'"),
    ],
)
def test_mistakes(shape, options, message):
    with pytest.raises(InputError, match=message):
        attend(*torch.zeros(3, *shape), build_mask("A", GRAPH), **options)
