"""`attend` as a pair of torch operators, which torch.compile keeps in its graph without looking inside.

Eager calls do not come this way: an operator costs more per call, and its first call imports the compiler.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from unimask.engine.attention import for_kernels, join, working
from unimask.engine.backends import Fused, fused_for, using_backend
from unimask.engine.calls import PlannedRegion, prepare
from unimask.engine.operands import Attended, Operands, Rule
from unimask.engine.torch import attention as plain
from unimask.engine.torch.dropout import new_seed
from unimask.engine.transforms import plain_gradients
from unimask.masks.handles import Handled, holding, owner_of

# It may draw dropout, and it plans on the host.
TAGS = (torch.Tag.nondeterministic_seeded, torch.Tag.cudagraph_unsafe)


@dataclass(eq=False)
class _Choices(Handled):
    """What a forward pass chose and drew, which its backward pass follows."""

    regions: list[PlannedRegion]
    seeds: list[Tensor | None]
    rule: Rule
    fused: Fused | None
    dtype: torch.dtype  # in which q, k and v are read

    def operands(self, q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None) -> Operands:
        v, q, k = (x.to(self.dtype).contiguous() for x in (v, q, k))
        return working(Operands(v, q, k, entry=None if bias is None else bias.contiguous()), narrow=True)

    def forward(self, x: Operands) -> Attended:
        results = []
        for region, seed in zip(self.regions, self.seeds, strict=True):
            if self.fused:
                results.append(self.fused.attention.forward(region.pattern, region.of(x), self.rule, seed))
            else:
                results.append(plain.attend(region.pattern, region.of(x), self.rule, seed))
        return join(results)

    def backward(self, x: Operands, out: Tensor, lse: Tensor, d_out: Tensor) -> Operands:
        """Given the joined result, each region's kernel finds its own part of the gradients."""
        assert self.fused
        y = Attended(out.to(self.dtype).contiguous(), torch.zeros_like(lse), lse)
        d_y = Attended._make([d_out.to(self.dtype).contiguous(), None, None])
        parts = [
            self.fused.attention.backward(region.pattern, region.of(x), self.rule, seed, y, d_y)
            for region, seed in zip(self.regions, self.seeds, strict=True)
        ]
        d_v, d_q, d_k = (sum(terms[1:], terms[0]) for terms in zip(*(d[:3] for d in parts), strict=True))
        if x.entry is None or self.regions[0].entries is None:
            return Operands(d_v, d_q, d_k, entry=parts[0].entry)
        d_bias = torch.empty_like(x.entry)
        for region, d in zip(self.regions, parts, strict=True):
            d_bias[region.entries] = d.entry
        return Operands(d_v, d_q, d_k, entry=d_bias)

    def backward_in_torch(self, x: Operands, d_out: Tensor) -> Operands:
        with torch.inference_mode(False), using_backend("torch"):  # the first brings autograd back inside an operator
            leaves = [None if operand is None else operand.detach().requires_grad_() for operand in x]
            with torch.no_grad():  # so that the gradients have no graph of their own
                found = plain_gradients(lambda *x: self.forward(Operands._make(x)).out, leaves, [d_out.to(self.dtype)])
        return Operands._make(found)


@torch.library.custom_op("unimask::attend", mutates_args=(), tags=TAGS)
def attend(
    q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, mask: Tensor, dropout: float, mode: str, backend: str
) -> tuple[Tensor, Tensor, Tensor]:
    """From a mask's handle: the result, its lse, and a handle on the choices."""
    x = Operands(v, q, k, entry=bias)
    with using_backend(backend), torch.autocast(v.device.type, enabled=False):  # type: ignore[arg-type]
        regions, rule = prepare(x, owner_of(mask), dropout, mode)  # type: ignore[arg-type]
        seeds = [new_seed(v.device) if dropout else None for _ in regions]
        x = for_kernels(x)
        choices = _Choices(regions, seeds, rule, fused_for(v.device), x.v.dtype)
        y = choices.forward(x)
    assert y.lse is not None
    return y.out.to(v.dtype).contiguous(), y.lse.contiguous(), holding(choices)


@attend.register_fake
def _shapes(q: Tensor, k: Tensor, v: Tensor, *_: Any) -> tuple[Tensor, Tensor, Tensor]:
    lse = v.new_empty(v.shape[:2], dtype=torch.promote_types(v.dtype, torch.float32))
    return v.new_empty(v.shape), lse, torch.empty(1, dtype=torch.int64, device="cpu")


@torch.library.custom_op("unimask::attend_backward", mutates_args=(), tags=TAGS[1:])
def _attend_backward(
    q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, out: Tensor, lse: Tensor, handle: Tensor, d_out: Tensor
) -> list[Tensor]:
    """The gradients of q, k, v and any bias."""
    choices = owner_of(handle)
    x = choices.operands(q, k, v, bias)
    with torch.autocast(v.device.type, enabled=False):
        d = choices.backward(x, out, lse, d_out) if choices.fused else choices.backward_in_torch(x, d_out)
    pairs = (q, d.q), (k, d.k), (v, d.v), (bias, d.entry)
    return [gradient.to(given.dtype).contiguous() for given, gradient in pairs if given is not None]


@_attend_backward.register_fake
def _gradient_shapes(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, *_: Tensor) -> list[Tensor]:
    return [given.new_empty(given.shape) for given in (q, k, v, bias) if given is not None]


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*inputs[:4], *output)


def _differentiate(ctx: Any, d_out: Tensor, *_: Tensor | None) -> tuple[Tensor | None, ...]:
    d_q, d_k, d_v, *d_bias = _attend_backward(*ctx.saved_tensors, d_out)
    return d_q, d_k, d_v, d_bias[0] if d_bias else None, None, None, None, None


attend.register_autograd(_differentiate, setup_context=_save)
