"""The kernels for linear maps, on any processor, against torch's products."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from tests.engine.test_derivatives import assert_close, second_derivatives
from unimask.engine import products
from unimask.engine.chained_maps import ChainedMaps
from unimask.engine.cpu import maps
from unimask.engine.linear import Source, linear
from unimask.engine.tape import Tape

pytestmark = pytest.mark.parametrize("back_end", ["cpu"], indirect=True)
ROWS = st.integers(1, 800)
WIDTHS = st.integers(1, 70) | st.sampled_from([80, 128, 129, 300])


@pytest.fixture(autouse=True)
def on_the_kernels(back_end, monkeypatch):
    monkeypatch.setattr(maps, "beat_torch", lambda: True)
    for limit in "FEWEST_ROWS", "NARROWEST", "FEWEST_PRODUCTS":
        monkeypatch.setattr(products, limit, 1)


def whole_numbers(*shapes):
    """Their sums are exact in any order."""
    return [torch.randint(-2, 3, shape).float().requires_grad_() for shape in shapes]


def assert_same(got, expected, inputs):
    (slope,) = whole_numbers(expected.shape)
    both = [[y, *torch.autograd.grad(y, inputs, slope)] for y in (got, expected)]
    torch.testing.assert_close(*both, atol=0, rtol=0)


def perceptron(x, first, bias, second):
    return F.linear(F.linear(x, first, bias).relu(), second)


def test_two_maps_of_one_tensor(monkeypatch):
    @given(ROWS, WIDTHS, WIDTHS, st.sampled_from([1, 2, 7]))
    def check(rows, features, width, threads):
        torch.manual_seed(rows)
        monkeypatch.setattr(maps, "get_num_threads", lambda: threads)
        inputs = whole_numbers((rows, features), (width, features), (width, features), (width,))
        x, first, second, bias = inputs
        source = Source(x)
        got = source.map(None, first, bias) + 2 * source.map(None, second)
        assert_same(got, F.linear(x, first, bias) + 2 * F.linear(x, second), inputs)

    check()


@pytest.mark.parametrize(
    "view", [lambda x: x.T, lambda x: x[::2, ::2], lambda x: x[3:, 5:], lambda x: x[:1].expand(40, 40)]
)
def test_any_layout(view):
    inputs = whole_numbers((40, 40), (40, 40), (80,))
    x = view(inputs[0])
    weight = view(inputs[1])
    bias = inputs[2][::2][: len(weight)]
    both = [[y, *torch.autograd.grad(y.sum(), inputs)] for y in (linear(x, weight, bias), F.linear(x, weight, bias))]
    torch.testing.assert_close(*both, atol=0, rtol=0)


def test_a_number_that_is_not_finite_stays_in_its_row():
    x = torch.ones(13, 17)
    x[12, 16] = torch.nan
    assert linear(x, torch.ones(19, 17)).isnan().any(1).tolist() == [False] * 12 + [True]


@pytest.mark.parametrize(("weight", "bias"), [((8, 9), (8,)), ((8, 16), (7,))])
def test_weights_of_a_wrong_shape_are_refused(weight, bias):
    with pytest.raises(RuntimeError):
        linear(torch.ones(20, 16), torch.ones(weight), torch.ones(bias))


def test_chained_maps():
    @given(ROWS, st.integers(1, 70), st.integers(1, 70), st.sets(st.integers(0, 3), max_size=3))
    def check(rows, width, inner, frozen):
        torch.manual_seed(rows)
        inputs = whole_numbers((rows, width), (inner, width), (inner,), (width, inner))
        inputs = [x.requires_grad_(number not in frozen) for number, x in enumerate(inputs)]
        assert_same(ChainedMaps.apply(*inputs, None), perceptron(*inputs), [x for x in inputs if x.requires_grad])

    check()


def test_second_derivatives_of_chained_maps():
    inputs = whole_numbers((20, 16), (24, 16), (24,), (16, 24))
    got = second_derivatives(ChainedMaps.apply(*inputs, None), inputs)
    assert_close(got, second_derivatives(perceptron(*inputs), inputs))


def test_a_tape_replays_them():
    inputs = whole_numbers((600, 16), (24, 16), (24,), (16, 24))

    def results(function):
        y = function()
        return [y, *torch.autograd.grad(y.sum(), inputs)]

    tape = Tape()
    replayed = tape.record(lambda: results(lambda: ChainedMaps.apply(*inputs, None)))
    for x in inputs:
        x.detach().add_(1)
    tape.replay()
    assert tape.complete
    torch.testing.assert_close(replayed, results(lambda: perceptron(*inputs)))
