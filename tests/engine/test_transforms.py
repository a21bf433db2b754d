"""`attend` with a bias, and under torch.compile, torch.func and autocast."""

import copy
import gc
import pickle

import pytest
import torch
from hypothesis import given
from torch.autograd.functional import vhp

from tests import small
from tests.engine.test_api import MODES, expressions, mask_of
from unimask import build_mask
from unimask.engine import attend, reference
from unimask.engine.operands import Operands, Rule
from unimask.errors import InputError
from unimask.masks.handles import owner_of

backends = pytest.mark.parametrize("backend", ["fused", "torch"])


def inputs_for(mask, dtype=torch.float32):
    """q, k, v and a bias."""
    shapes = [(mask.shape[0], 2, 8)] * 3 + [(mask.nnz, 2)]
    return [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]


def plain(mask, q, k, v, bias=None):
    return reference.attend(mask.to_dense(), Operands(v, q, k, entry=bias), Rule(scale=8**-0.5)).out


@pytest.mark.parametrize(("mode", "backend"), [*((mode, "fused") for mode in MODES), ("dense", "torch")])
@given(expression=expressions)
def test_a_bias_equals_the_reference(mode, backend, expression):
    mask = mask_of(expression)
    q, k, v, bias = inputs = inputs_for(mask)
    got = attend(q, k, v, mask, mode=mode, bias=bias, backend=backend)
    small.assert_same(got, plain(mask, *inputs), inputs if mask.nnz else inputs[:3], tolerance=2e-5)


@backends
@pytest.mark.parametrize("mode", ["sparse", "dense"])
def test_a_bias_is_in_the_order_of_to_csr_and_minus_infinity_hides_an_entry(mode, backend):
    mask = mask_of("(M_c3 - A) | M_g2 | M_g3 | M_c1")
    q, k, v, _ = inputs_for(mask)
    listed = mask.to_csr()
    last = torch.tensor(listed.indptr[1:] - 1).long()
    bias = torch.full((mask.nnz, 2), -torch.inf).index_fill(0, last, 0).requires_grad_()
    out = attend(q, k, v, mask, mode=mode, bias=bias, backend=backend)
    reads = torch.tensor(listed.indptr[1:] > listed.indptr[:-1])
    torch.testing.assert_close(out[reads], v[torch.tensor(listed.indices).long()[last]][reads])
    assert all(d.isfinite().all() for d in torch.autograd.grad(out.sum(), (q, k, v, bias)))


def test_mistakes():
    mask = mask_of("A")
    q, k, v, bias = inputs_for(mask)
    with pytest.raises(InputError, match=rf"must be \[{mask.nnz}, 2\]"):
        attend(q, k, v, mask, bias=bias[1:])
    with pytest.raises(InputError, match="floating type"):
        attend(q, k, v, mask, bias=bias.long())
    with pytest.raises(InputError, match="Did you mean 'torch'"):
        attend(q, k, v, mask, backend="toch")


@backends
@pytest.mark.parametrize("expression", ["A | M_g2", "M_g1"])
def test_a_hessian_vector_product(expression, backend):
    mask = mask_of(expression)
    x = inputs_for(mask)[0]
    along = torch.randn_like(x)
    got = vhp(lambda x: attend(x, x, 2 * x, mask, mode="dense", backend=backend).square().sum(), x, along)[1]
    expected = vhp(lambda x: plain(mask, x, x, 2 * x).square().sum(), x, along)[1]
    torch.testing.assert_close(got, expected, atol=2e-3, rtol=1e-3)


def test_gradgradcheck_with_dropout():
    def seeded(q, k, v):
        torch.manual_seed(0)
        return attend(q, k, v, mask, dropout=0.3, mode="sparse")

    mask = build_mask("A - I", small.graph(8))
    inputs = [torch.randn(8, 1, 2, dtype=torch.float64, requires_grad=True) for _ in range(3)]
    assert torch.autograd.gradgradcheck(seeded, inputs, fast_mode=True)
    assert torch.autograd.gradcheck(seeded, inputs, fast_mode=True, check_forward_ad=True)


@pytest.mark.parametrize("mode", ["sparse", "dense"])
def test_torch_func_and_then_the_kernels_on_the_same_plan(mode):
    def ours(x, bias):
        return attend(x, x, x, mask, mode=mode, bias=bias).square().mean((1, 2))[:3]

    def theirs(x, bias):
        return plain(mask, x, x, x, bias).square().mean((1, 2))[:3]

    mask = mask_of("M_c3 | M_g2")
    x, _, _, bias = inputs_for(mask)
    for transform, arguments in [
        (lambda f: torch.func.grad(lambda *x: f(*x).sum(), (0, 1)), (x, bias)),
        (torch.func.jacrev, (x, bias)),
        (lambda f: torch.func.vmap(f, (0, None)), (torch.stack([x, 2 * x]), bias)),
        (lambda f: torch.func.vmap(f, (None, 0)), (x, torch.stack([bias, 2 * bias]))),
    ]:
        torch.testing.assert_close(transform(ours)(*arguments), transform(theirs)(*arguments), atol=1e-5, rtol=1e-4)
    small.assert_same(ours(x, bias), theirs(x, bias), [x, bias])


@backends
def test_a_plan_from_inference_mode_serves_training(backend):
    mask = mask_of("M_c3 | M_g2")
    q, k, v, bias = inputs = inputs_for(mask)
    with torch.inference_mode():
        attend(q, k, v, mask, mode="dense", bias=bias, backend=backend)
    small.assert_same(attend(q, k, v, mask, mode="dense", bias=bias, backend=backend), plain(mask, *inputs), inputs)


@backends
def test_autocast_rounds_the_inputs_and_the_result_alone(backend):
    mask = mask_of("M_c3 | A")
    q, k, v, _ = inputs_for(mask)
    with torch.autocast("cpu"):
        got = attend(q, k.bfloat16(), v, mask, mode="dense", backend=backend)
    expected = plain(mask, *(x.bfloat16().float() for x in (q, k, v))).bfloat16()
    small.assert_same(got, expected, (q, k, v), tolerance=0.008)


@pytest.mark.parametrize("name", ["m3dphormer", "graphgps", "sgformer"])
def test_a_model_runs_under_autocast(name):
    model = small.model(name, small.graph())
    with torch.autocast("cpu"):
        got = model()
    small.assert_same(got.float(), model(), model.parameters(), tolerance=0.15)


@pytest.mark.parametrize(("backend", "biased"), [("fused", False), ("fused", True), ("torch", True)])
def test_one_compiled_graph_serves_masks_of_any_size(backend, biased):
    def layer(q, k, v, bias, mask):
        return attend(2 * q, k, v, mask, 0.2, "dense", bias=bias if biased else None, backend=backend).tanh()

    torch.compiler.reset()
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    for nodes, expression in (30, "A"), (41, "A^2"), (52, "(M_c3 - I) | A"):
        mask = mask_of(expression, small.graph(nodes))
        inputs = inputs_for(mask)
        torch.manual_seed(0)
        expected = layer(*inputs, mask)
        torch.manual_seed(0)
        with torch.compiler.set_stance("default" if nodes < 50 else "fail_on_recompile"):
            got = compiled(*inputs, mask)
        del mask
        gc.collect(0)
        small.assert_same(got, expected, inputs)


def test_a_copy_of_a_mask_has_its_own_handle():
    mask = mask_of("A")
    for other in mask, copy.deepcopy(mask), pickle.loads(pickle.dumps(mask)):
        assert owner_of(other.handle) is other
