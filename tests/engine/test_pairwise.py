"""The operations on listed entries, against dense statements of them."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array

from tests.engine.test_derivatives import assert_close, on_both, second_derivatives
from unimask.engine import using_backend
from unimask.engine.attention import attend_region
from unimask.engine.operands import Operands, Rule
from unimask.engine.pairwise import additive_scores, aggregate, at_columns, at_rows, by_entry, sum_by_row
from unimask.engine.patterns import Listed
from unimask.engine.tape import Tape
from unimask.errors import InputError

everywhere = pytest.mark.parametrize("back_end", ["torch", "cpu", "cuda"], indirect=True)  # Triton has no part in it
on_the_kernels = pytest.mark.parametrize("back_end", ["cpu"], indirect=True)


@st.composite
def masks(draw):
    """Random entries, or none, at times with an empty row and a hub on each side."""
    seed = draw(st.integers(0, 10**6))
    torch.manual_seed(seed)
    shape = draw(st.integers(1, 40)), draw(st.integers(1, 40))
    mask = np.random.default_rng(seed).random(shape) < draw(st.sampled_from([0.2, 0.05, 0.9, 0]))
    if draw(st.booleans()):
        mask[0] = True
        mask[:, -1] = True
        mask[-1] = False
    return mask


def listed(mask, device):
    return Listed(csr_array(mask), device), torch.tensor(mask, device=device)


def numbers(*shape, device, ties=False, dtype=torch.float32):
    x = torch.randn(shape, dtype=dtype)
    return (x.round() if ties else x).to(device).requires_grad_()


def spread(mask, values):
    """[entries, ...] as [rows, columns, ...]."""
    return values.new_zeros(*mask.shape, *values.shape[1:]).index_put((mask,), values)


def dense_aggregate(mask, v, entry=None, relu=False, reduce="sum", weight=None):
    messages = v.expand(len(mask), -1, -1)
    if entry is not None:
        messages = messages + spread(mask, entry)
    if relu:
        messages = messages.relu()
    if weight is not None:
        messages = messages * spread(mask, weight)[..., None]
    if reduce == "sum":
        return (messages * mask[..., None]).sum(1)
    sign = 1 if reduce == "max" else -1
    top = (sign * messages).where(mask[..., None], -torch.inf).amax(1)
    return (sign * top).where(mask.any(1, keepdim=True), 0)


def dense_scores(mask, q, k, a, slope, entry=None):
    inner = q[:, None] + k[None]
    if entry is not None:
        inner = inner + spread(mask, entry)
    return (a * F.leaky_relu(inner, slope)).sum(3)[mask]


def assert_same(got, expected, inputs):
    inputs = [x for x in inputs if x is not None and x.requires_grad]
    slope = torch.randn_like(expected)
    both = [[y, *torch.autograd.grad(y, inputs, slope)] for y in (got, expected)]
    torch.testing.assert_close(*both, atol=2e-4, rtol=1e-4)


@everywhere
@pytest.mark.parametrize(
    ("reduce", "relu", "extras"),
    [("sum", False, ""), ("sum", True, "entry weight"), ("max", False, ""), ("min", True, "entry weight")],
)
def test_aggregate(back_end, reduce, relu, extras):
    @given(masks(), st.booleans())
    def check(mask, ties):
        pattern, mask = listed(mask, back_end.device)
        count = pattern.listed_entries
        v = numbers(mask.shape[1], 16, device=mask.device, ties=ties)
        entry = numbers(count, 16, device=mask.device, ties=ties) if "entry" in extras else None
        weight = numbers(count, device=mask.device, ties=ties) if "weight" in extras else None
        options = {"entry": entry, "relu": relu, "reduce": reduce, "weight": weight}
        assert_same(aggregate(pattern, v, **options), dense_aggregate(mask, v, **options), [v, entry, weight])

    check()


@everywhere
@pytest.mark.parametrize("reduce", ["sum", "max"])
def test_aggregate_reads_entries_in_any_order(back_end, reduce):
    @given(masks())
    def check(mask):
        pattern, mask = listed(mask, back_end.device)
        v = numbers(mask.shape[1], 16, device=mask.device)
        entry = numbers(pattern.listed_entries, 16, device=mask.device)
        order = torch.randperm(len(entry), device=mask.device)
        got = aggregate(pattern, v, entry=entry, order=order, relu=True, reduce=reduce)
        assert_same(got, dense_aggregate(mask, v, entry[order], relu=True, reduce=reduce), [v, entry])

    check()


@everywhere
@pytest.mark.parametrize("with_entry", [False, True])
def test_additive_scores(back_end, with_entry):
    @given(masks(), st.booleans(), st.sampled_from([0.2, 0.0, 1.5]))
    def check(mask, ties, slope):
        pattern, mask = listed(mask, back_end.device)
        q, k = (numbers(count, 2, 8, device=mask.device, ties=ties) for count in mask.shape)
        a = numbers(2, 8, device=mask.device)
        entry = numbers(pattern.listed_entries, 2, 8, device=mask.device, ties=ties) if with_entry else None
        got = additive_scores(pattern, q, k, a, slope=slope, entry=entry)
        assert_same(got, dense_scores(mask, q, k, a, slope, entry), [q, k, a, entry])

    check()


@everywhere
def test_gathers_and_sums(back_end):
    @given(masks(), st.sampled_from([(16,), (2, 8), (2, 2, 4), ()]))
    def check(mask, inner):
        pattern, mask = listed(mask, back_end.device)
        row, column = mask.nonzero().T
        x, y, values = (numbers(count, *inner, device=mask.device) for count in (*mask.shape, len(row)))
        assert_same(at_rows(pattern, x), x[row], [x])
        assert_same(at_columns(pattern, y), y[column], [y])
        assert_same(sum_by_row(pattern, values), spread(mask, values).sum(1), [values])

    check()


@everywhere
def test_attention_over_a_message_per_entry(back_end):
    @given(masks())
    def check(mask):
        pattern, mask = listed(mask, back_end.device)
        messages = numbers(pattern.listed_entries, 2, 8, device=mask.device)
        scores = numbers(pattern.listed_entries, 2, device=mask.device)
        got = attend_region(by_entry(pattern), Operands(messages, entry=scores), Rule()).out
        weights = spread(mask, scores).where(mask[..., None], -1e9).softmax(1)
        assert_same(got, (weights[..., None] * spread(mask, messages)).sum(1), [messages, scores])
        assert by_entry(pattern) is by_entry(pattern)

    check()


def test_wrong_shapes_are_refused():
    pattern, _ = listed(np.eye(3, 4, dtype=bool), torch.device("cpu"))
    v = torch.ones(4, 16)
    with pytest.raises(InputError, match=r"'entry' the shape \[4, 16\]. It must be \[3, 16\]"):
        aggregate(pattern, v, entry=v)
    with pytest.raises(InputError, match=r"'x' the shape \[4, 16\]"):
        at_rows(pattern, v)
    with pytest.raises(InputError, match="unknown reduction 'mean'"):
        aggregate(pattern, v, reduce="mean")


def every_operation(nodes=30, heads=2, dim=8, dtype=torch.float32):
    """A function that calls each operation, and inputs for it."""

    def compute(v, entry, weight, a):
        q = v.view(nodes, heads, dim)
        scores = additive_scores(pattern, q, q.sin(), a, slope=0.2, entry=entry.view(-1, heads, dim))
        pairs = at_rows(pattern, v) * at_columns(pattern, v.cos()) * scores.sum(1, keepdim=True).tanh()
        options = {"entry": entry, "relu": True, "weight": weight}
        extreme = aggregate(pattern, v, reduce="max", **options)
        return sum_by_row(pattern, pairs) + aggregate(pattern, v, **options) + extreme

    torch.manual_seed(0)
    pattern, _ = listed(np.random.default_rng(0).random((nodes, nodes)) < 0.2, torch.device("cpu"))
    count = pattern.listed_entries
    shapes = [(nodes, heads * dim), (count, heads * dim), (count,), (heads, dim)]
    return compute, [numbers(*shape, device="cpu", dtype=dtype) for shape in shapes]


def with_gradients(compute, inputs):
    y = compute(*inputs)
    return [y, *torch.autograd.grad(y, inputs, y.detach().cos())]


@on_the_kernels
def test_odd_widths_in_float64(back_end):
    compute, inputs = every_operation(heads=3, dim=21, dtype=torch.float64)
    torch.testing.assert_close(*on_both(lambda: with_gradients(compute, inputs)), atol=1e-10, rtol=1e-10)


def test_second_derivatives():
    compute, inputs = every_operation()
    assert_close(*(second_derivatives(y, inputs) for y in on_both(lambda: compute(*inputs))))


def test_torch_func_and_batched_gradients():
    compute, inputs = every_operation()
    y, pull_back = torch.func.vjp(compute, *inputs)
    slopes = torch.randn(2, *y.shape)
    batched = torch.autograd.grad(compute(*inputs), inputs, slopes, is_grads_batched=True)
    expected = torch.autograd.grad(compute(*inputs), inputs, slopes[1])
    assert_close(pull_back(slopes[1]), expected)
    assert_close([d[1] for d in batched], expected)


def test_any_number_of_threads_gives_the_same_bits():
    def on_threads(count):
        torch.set_num_threads(count)
        scores = additive_scores(pattern, q, q, a, slope=0.2)
        top = aggregate(pattern, q.flatten(1), reduce="max")
        return [scores, top, *torch.autograd.grad([scores, top], [q, a], [scores.detach(), top.detach()])]

    pattern, _ = listed(np.random.default_rng(0).random((400, 400)) < 0.2, torch.device("cpu"))
    q = numbers(400, 2, 8, device="cpu")
    a = numbers(2, 8, device="cpu")
    before = torch.get_num_threads()
    try:
        torch.testing.assert_close(on_threads(1), on_threads(3), atol=0, rtol=0)
    finally:
        torch.set_num_threads(before)


def test_a_tape_replays_them():
    compute, inputs = every_operation()
    tape = Tape()
    replayed = tape.record(lambda: with_gradients(compute, inputs))
    with torch.no_grad():
        for x in inputs:
            x.normal_()
    tape.replay()
    assert tape.complete
    torch.testing.assert_close(replayed, with_gradients(compute, inputs), atol=0, rtol=0)


@pytest.mark.parametrize("backend", ["torch", "fused"])
@pytest.mark.parametrize("reduce", ["sum", "max", "min"])
def test_a_nan_reaches_the_rows_that_read_it(backend, reduce):
    pattern, _ = listed(np.array([[1, 1, 1], [1, 0, 1]], bool), torch.device("cpu"))
    v = torch.ones(3, 16)
    v[1] = torch.nan
    with using_backend(backend):
        out = aggregate(pattern, v, relu=True, reduce=reduce)
    assert out[0].isnan().all()
    assert not out[1].isnan().any()
