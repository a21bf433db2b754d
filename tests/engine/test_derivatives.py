"""Derivatives that the kernels do not give themselves: higher ones, batched ones, and those of the fixed factors."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.autograd.functional import hessian

from tests import small
from tests.engine.test_attention import SCORES, random_operands, random_region
from unimask.engine import reference, remake, using_backend
from unimask.engine.attention import attend_region
from unimask.engine.linear import Source
from unimask.engine.operands import Operands
from unimask.engine.rows import Selection
from unimask.engine.rowwise import activate, mix, normalise, transposed


def second_derivatives(result, inputs):
    first = torch.autograd.grad(result.square().mean(), inputs, create_graph=True, materialize_grads=True)
    generator = torch.Generator().manual_seed(0)
    along = sum((d * torch.randn(d.shape, generator=generator).to(d)).sum() for d in first)
    return [*first, *torch.autograd.grad(along, inputs, materialize_grads=True)]


def assert_close(got, expected):
    size = max(float(tensor.detach().abs().max()) for tensor in expected)
    assert size > 0
    torch.testing.assert_close(got, expected, atol=2e-4 * size, rtol=1e-3)


def on_both(compute):
    """Its results on the kernels and on torch, from one seed."""
    for backend in "fused", "torch":
        torch.manual_seed(0)
        with using_backend(backend):
            result = compute()
        yield result


@pytest.mark.parametrize(("score", "form"), [("everything", "listed"), ("dot", "holes"), ("signed", "blocks")])
def test_second_derivatives_of_attention(back_end, score, form):
    torch.manual_seed(0)
    pattern, mask = random_region(np.random.default_rng(3), form, 13, 21, back_end.device)
    x = random_operands(score, mask, back_end.device)
    rule = SCORES[score][1]
    learned = [operand for operand in x if operand is not None and operand.requires_grad]
    both = attend_region(pattern, x, rule), reference.attend(torch.tensor(mask, device=back_end.device), x, rule)
    assert_close(*(second_derivatives(y.out + y.total[..., None], learned) for y in both))


@pytest.mark.parametrize(("score", "form"), [("everything", "listed"), ("everything", "only"), ("fixed", "blocks")])
@pytest.mark.parametrize("factor", ["prior", "row_weight", "weight"])
def test_a_learned_factor_gets_its_gradient(score, form, factor):
    torch.manual_seed(0)
    pattern, mask = random_region(np.random.default_rng(3), form, 13, 21)
    x = Operands(*(None if operand is None else operand.detach() for operand in random_operands(score, mask)))
    rule = SCORES[score][1]
    learned = x.prior if getattr(x, factor) is None else getattr(x, factor)
    learned.requires_grad_()
    both = attend_region(pattern, x, rule), reference.attend(torch.tensor(mask), x, rule)
    small.assert_same(both[0].out, both[1].out, [learned])


@pytest.mark.parametrize("gates_learn", [False, True])
def test_second_derivatives_of_maps_and_rowwise_operations(fused_back_end, gates_learn):
    def compute():
        source = Source(activate(normalise(x, weight[0], bias, True, 1e-5), (2, 1), 0.3, x))
        pieces = [source.map(None, transposed(weight), bias), source.map(some, weight), source.take(some)]
        return mix(pieces, x[:, :2] if gates_learn else x.detach()[:, :2], [every, some, some], [0, 1, 1])

    device = fused_back_end.device
    x, weight, bias = inputs = [torch.randn(s, device=device, requires_grad=True) for s in [(6, 16), (16, 16), 16]]
    every = Selection(np.arange(6), 6, device)
    some = Selection(np.array([0, 2, 5]), 6, device)
    assert_close(*(second_derivatives(y, inputs) for y in on_both(compute)))


@pytest.mark.parametrize(("name", "remade"), [("m3dphormer", False), ("m3dphormer", True), ("graphgps", False)])
def test_second_derivatives_of_a_model_with_dropout(name, remade, monkeypatch):
    graph = small.graph()
    model = small.model(name, replace(graph, x=graph.x * (graph.x > 1.5))).train()
    if remade:
        monkeypatch.setattr(remake, "LARGE", 1)
    assert_close(*(second_derivatives(y, list(model.parameters())) for y in on_both(model)))


def test_a_vectorised_hessian():
    def loss(scale):
        states = activate(normalise(x * scale.repeat(4), x[0], x[1], False, 1e-6), (1, 0), 0.2)
        q = Source(states).map(None, transposed(x[:16] * scale[0])).view(21, 2, 8)
        out = attend_region(pattern, Operands(q, q, q), SCORES["dot"][1]).out.flatten(1)
        return mix([out, states], out[:, :2]).square().mean()

    x = torch.randn(21, 16) / 2
    pattern, _ = random_region(np.random.default_rng(3), "listed", 21, 21)
    assert_close(*on_both(lambda: hessian(loss, torch.ones(4), vectorize=True)))


@pytest.mark.parametrize("name", ["m3dphormer", "graphgps", "gcn"])
def test_a_model_under_torch_func_and_afterwards(name):
    def loss(weights):
        return torch.func.functional_call(model, weights, ()).square().mean()

    model = small.model(name, small.graph())
    model()  # plans, with no backward pass yet
    weights = dict(model.named_parameters())
    got = torch.func.grad(loss)(weights)
    assert_close(list(got.values()), torch.autograd.grad(loss(weights), list(weights.values()), materialize_grads=True))
