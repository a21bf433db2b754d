"""Differentiable attention over one region, and the join of regions that share rows."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from unimask.engine import factored
from unimask.engine.backends import NARROW, Fused, fused_for
from unimask.engine.operands import LEARNED, Attended, Operands, Rule
from unimask.engine.patterns import Pattern
from unimask.engine.rowwise import autocasting, mix
from unimask.engine.torch import attention as plain
from unimask.engine.torch.dropout import new_seed
from unimask.engine.transforms import beyond_kernels, plain_gradients
from unimask.errors import InputError


def attend_region(pattern: Pattern, x: Operands, rule: Rule, alone: bool = False) -> Attended:
    """The sums of `operands.py` over one region. If it is `alone`, and so never joined, the lse may be left out."""
    if torch.compiler.is_compiling():  # the compiler cannot follow a pattern's arrays
        return torch.compiler.disable(attend_region)(pattern, x, rule, alone)
    if autocasting(x.v.device):  # which would round the scores and the sums
        with torch.autocast(x.v.device.type, enabled=False):
            return attend_region(pattern, x, rule, alone)
    _check(pattern, x)
    if factored.applies(pattern, x, rule):
        return _with_type(factored.attend(pattern, working(x, narrow=False), rule), x.v.dtype)
    seed = new_seed(x.v.device) if rule.dropout else None
    fused = None if _learns_a_factor(x) else fused_for(x.v.device)
    if fused is None:
        return _with_type(plain.attend(pattern, working(x, narrow=False), rule, seed, alone), x.v.dtype)
    y = _FusedAttention.apply(fused, pattern, rule, seed, *for_kernels(x))
    return _with_type(Attended(*y), x.v.dtype)


def join(parts: Sequence[Attended]) -> Attended:
    """The result over the union of disjoint regions. Under a softmax each counts by its share of the row's sum."""
    if len(parts) == 1:
        return parts[0]
    outs, totals, lses = zip(*parts, strict=True)
    if lses[0] is None:
        return Attended(sum(outs[1:], outs[0]), sum(totals[1:], totals[0]), None)
    logs = torch.stack(lses, -1)
    shares = logs.softmax(-1)
    out = mix([out.flatten(0, 1) for out in outs], shares.flatten(0, 1)).view_as(outs[0])
    total = (shares * torch.stack(totals, -1)).sum(-1)
    return _with_type(Attended(out, total, logs.logsumexp(-1)), outs[0].dtype)


def working(x: Operands, narrow: bool) -> Operands:
    """The operands in the type of the sums, which is at least float32. With `narrow`, q, k and v keep v's type."""
    wide = torch.float32 if x.v.dtype in NARROW else x.v.dtype
    if all(operand is None or operand.dtype is wide for operand in x):
        return x
    vectors = x.v.dtype if narrow else wide
    types = [vectors if name in ("q", "k", "v") else wide for name in x._fields]
    return Operands._make(None if t is None else t.to(dtype) for t, dtype in zip(x, types, strict=True))


def for_kernels(x: Operands) -> Operands:
    """The operands, contiguous and in types that their device's kernels take."""
    narrow = x.v.dtype in NARROW and fused_for(x.v.device, x.v.dtype) is not None
    return Operands._make(_contiguous(working(x, narrow)))


class _FusedAttention(torch.autograd.Function):
    """A device's kernels. They give first derivatives, and the torch back end gives the higher ones."""

    @staticmethod
    def forward(
        ctx: Any, fused: Fused, pattern: Pattern, rule: Rule, seed: Tensor | None, *operands: Tensor | None
    ) -> tuple[Tensor | None, ...]:
        y = fused.attention.forward(pattern, Operands._make(operands), rule, seed)
        ctx.call = fused, pattern, rule
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(seed, y.out if rule.softmax else None, y.total, y.lse, *operands)
        return tuple(y)

    @staticmethod
    def backward(ctx: Any, *d_results: Tensor | None) -> tuple[Tensor | None, ...]:
        fused, pattern, rule = ctx.call
        seed, out, total, lse, *operands = ctx.saved_tensors
        x = Operands(*operands)

        def twin(*operands: Tensor | None) -> Attended:
            y = plain.attend(pattern, working(Operands._make(operands), narrow=False), rule, seed)
            return _with_type(y, x.v.dtype)

        if beyond_kernels(*d_results):
            return None, None, None, None, *plain_gradients(twin, x, d_results)
        d_y = Attended._make(_contiguous(d_results))
        if d_y.out is None:
            d_y = d_y._replace(out=x.v.new_zeros(len(total), *x.v.shape[1:]))
        d_x = fused.attention.backward(pattern, x, rule, seed, Attended(out, total, lse), d_y)
        return None, None, None, None, *d_x


def _contiguous(tensors: Sequence[Tensor | None]) -> list[Any]:
    return [None if tensor is None else tensor.contiguous() for tensor in tensors]


def _with_type(y: Attended, dtype: torch.dtype) -> Attended:
    return y if y.out.dtype is dtype else y._replace(out=y.out.to(dtype))


def _learns_a_factor(x: Operands) -> bool:
    """Whether `prior`, `row_weight` or `weight` needs a gradient, which no kernel gives."""
    return torch.is_grad_enabled() and any(factor is not None and factor.requires_grad for factor in x[LEARNED:])


def _check(pattern: Pattern, x: Operands) -> None:
    """Kernels trust their shapes, and a plug-in's score may get them wrong."""
    rows, columns = pattern.shape
    _, heads, dim = x.v.shape
    key_dim = 0 if x.k is None else x.k.shape[-1]
    shapes = {
        "v": (columns, heads, dim),
        "q": (rows, heads, key_dim),
        "k": (columns, heads, key_dim),
        "reader": (rows, heads),
        "read": (columns, heads),
        "entry": (pattern.listed_entries, heads),
        "prior": (columns,),
        "row_weight": (rows,),
        "weight": (pattern.listed_entries,),
    }
    for name, operand in zip(x._fields, x, strict=True):
        if operand is not None and operand.shape != shapes[name]:
            raise InputError(f"a score gave '{name}' the shape {list(operand.shape)}. It must be {list(shapes[name])}.")
    if (x.q is None) != (x.k is None):
        raise InputError("a score gave one of 'q' and 'k'. Give both, or neither.")
