"""Small problems with known answers, which a device and its kernels must solve before they are trusted."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from unimask.engine.backends import NARROW, PACKAGES, Fused, first_line
from unimask.engine.operands import Operands, Rule
from unimask.engine.patterns import Blocks, Listed, Pattern
from unimask.engine.torch import attention as plain_attention
from unimask.engine.torch import rowwise as plain_rowwise

NODES = 40
HEADS = 2
DIM = 16
RULE = Rule(scale=DIM**-0.5, dropout=0.25)
OLDEST_CARD = (8, 0)  # the compute capability that Triton asks for
# As shares of a result's largest number. The first leaves room for TF32 products, which the caller may have allowed.
TOLERANCE = 0.005
NARROW_TOLERANCE = 0.05
CPU = torch.device("cpu")


class Unfit(Exception):
    """A device or its kernels ran into no error, and still must not be used."""


def fault_of_kernels(device: torch.device, dtype: torch.dtype) -> str | None:
    """Why the device's fused kernels cannot be used, or None if they agree with the torch back end."""
    if PACKAGES[device.type] == "cpu":
        return _fault(_try_cpu_kernels)
    return _fault(partial(_try_gpu_kernels, device, dtype))


def fault_of_device(device: torch.device) -> str | None:
    """Why the torch back end cannot be used on a device, or None if it agrees with itself on the CPU."""
    return _fault(partial(_try_torch, device))


def _fault(attempt: Callable[[], None]) -> str | None:
    # A new thread is free of the caller's modes: no_grad, autocast, torch.func and the like.
    with ThreadPoolExecutor(1) as thread:
        error = thread.submit(attempt).exception()
    if error is None:
        return None
    return str(error) if isinstance(error, Unfit) else first_line(error)


def _try_cpu_kernels() -> None:
    """The test suite covers their arithmetic. What varies by machine is whether a kernel compiles and loads."""
    (x,) = _random([(3, 5)], CPU)
    _compare("a transpose", [Fused.of("cpu").rowwise.Transpose.apply(x)], [x.T])


def _try_gpu_kernels(device: torch.device, dtype: torch.dtype) -> None:
    if device.type == "cuda":
        _require_a_card_for_triton(device)
    fused = Fused.of(PACKAGES[device.type])
    _try_attention(fused, device, dtype)
    _try_rowwise(fused, device, dtype)


def _require_a_card_for_triton(device: torch.device) -> None:
    """Asked beforehand, since a compiler that meets a target it does not know may end the process."""
    if torch.version.hip:
        raise Unfit("they are written for NVIDIA cards, and this is ROCm")
    major, minor = torch.cuda.get_device_capability(device)
    if (major, minor) < OLDEST_CARD:
        raise Unfit(f"they need compute capability {OLDEST_CARD[0]}, and the card has {major}.{minor}")


def _try_attention(fused: Fused, device: torch.device, dtype: torch.dtype) -> None:
    *inputs, slope = _random([(NODES, HEADS, DIM)] * 4, device, dtype)
    x = Operands(*inputs)
    seed = torch.tensor([1], device=device)
    for pattern in _patterns(device):
        with torch.no_grad():
            y = fused.attention.forward(pattern, x, RULE, seed)
            d = fused.attention.backward(pattern, x, RULE, seed, y, y._replace(out=slope, total=None, lse=None))
        wide = [tensor.float() for tensor in inputs]
        expected = plain_attention.attend(pattern, Operands(*wide), RULE, seed).out
        _compare("attention", [y.out, d.v, d.q, d.k], _with_gradients(expected, wide, slope))


def _try_rowwise(fused: Fused, device: torch.device, dtype: torch.dtype) -> None:
    *inputs, slope = _random([(NODES, DIM), (DIM,), (DIM,), (NODES, 2), (NODES, DIM)], device, dtype)
    places = [torch.arange(NODES, device=device)] * 2
    x, weight, bias, gates = inputs
    normed = fused.rowwise.Norm.apply(x, weight, bias, True, 1e-5)
    activated = fused.rowwise.Activate.apply(x, (1.0, 0.0), 0.0, None)
    got = fused.rowwise.Mix.apply(gates, [0, 1], places, normed, activated)
    x, weight, bias, gates = wide = [tensor.float() for tensor in inputs]
    normed = plain_rowwise.normalise(x, weight, bias, centre=True, eps=1e-5)
    expected = plain_rowwise.mix([normed, x.relu()], gates, [0, 1], places)
    _compare("row-wise operations", _with_gradients(got, inputs, slope), _with_gradients(expected, wide, slope))


def _try_torch(device: torch.device) -> None:
    def results(on: torch.device) -> Iterator[Tensor]:
        *inputs, slope = _random([(NODES, HEADS, DIM)] * 4, on)
        for pattern in _patterns(on):
            y = plain_attention.attend(pattern, Operands(*inputs), RULE._replace(dropout=0.0), seed=None)
            yield from _with_gradients(y.out, inputs, slope)

    _compare("attention", list(results(device)), list(results(CPU)))


def _patterns(device: torch.device) -> list[Pattern]:
    """Listed entries with a hub and an empty row, and two blocks with holes."""
    entries = np.random.default_rng(0).random((NODES, NODES)) < 0.1
    entries[0] = True
    entries[1] = False
    block = np.arange(NODES) % 2
    holes = Listed(csr_array(np.eye(NODES, dtype=bool)), device)
    return [Listed(csr_array(entries), device), Blocks(block, block, 2, device, holes)]


def _random(shapes: list[tuple[int, ...]], device: torch.device, dtype: torch.dtype = torch.float32) -> list[Tensor]:
    """From NumPy, so that a trial leaves torch's generators, and so the run, as they were."""
    random = np.random.default_rng(0)
    arrays = [random.standard_normal(shape, np.float32) for shape in shapes]
    return [torch.tensor(array, dtype=dtype, device=device, requires_grad=True) for array in arrays]


def _with_gradients(result: Tensor, inputs: Sequence[Tensor], slope: Tensor) -> list[Tensor]:
    return [result, *torch.autograd.grad(result, inputs, slope.to(result.dtype))]


def _compare(what: str, got: Sequence[Tensor], expected: Sequence[Tensor]) -> None:
    for ours, right in zip(got, expected, strict=True):
        tolerance = NARROW_TOLERANCE if ours.dtype in NARROW else TOLERANCE
        error = (ours.cpu().float() - right.cpu()).abs().max()
        if not error <= tolerance * right.cpu().abs().max():
            raise Unfit(f"wrong numbers in a trial of {what}")
