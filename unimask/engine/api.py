"""`attend`: checked dot-product attention under any mask."""

import torch
from torch import Tensor

from unimask.engine import library
from unimask.engine.attention import attend_region, for_kernels, join
from unimask.engine.backends import NARROW, using_backend
from unimask.engine.calls import prepare
from unimask.engine.operands import Operands
from unimask.engine.options import Backend, Mode
from unimask.engine.rowwise import autocasting
from unimask.engine.transforms import transformed
from unimask.masks import Mask


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Mask,
    dropout: float = 0.0,
    mode: Mode = "auto",
    *,
    bias: Tensor | None = None,
    backend: Backend = "auto",
) -> Tensor:
    """softmax(q.k / sqrt(dim) + bias) over each row's entries, applied to v. A row with no entries gives zero.

    q, k, v and the result are [mask.shape[0], heads, dim]. `bias` is [mask.nnz, heads], in the order of
    `mask.to_csr()`. The mask is planned on first use, so keep it. Under autocast q, k, v and the result take its
    type, as in torch's own attention, and the sums stay float32.
    """
    if autocasting(v.device):
        q = _autocast(q)
        k = _autocast(k)
        v = _autocast(v)
    x = Operands(v, q, k, entry=bias)
    if not torch.compiler.is_compiling():
        return _attend(x, mask, dropout, mode, backend)
    if not transformed():
        return library.attend(q, k, v, bias, mask.handle, dropout, mode, backend)[0]
    return torch.compiler.disable(_attend)(x, mask, dropout, mode, backend)


def _attend(x: Operands, mask: Mask, dropout: float, mode: Mode, backend: Backend) -> Tensor:
    if backend != "auto":
        with using_backend(backend):
            return _attend(x, mask, dropout, mode, "auto")
    regions, rule = prepare(x, mask, dropout, mode)
    dtype = x.v.dtype
    if dtype in NARROW:  # widened once, so that regions are not rounded before they are joined
        x = for_kernels(x)
    out = join([attend_region(region.pattern, region.of(x), rule, alone=len(regions) == 1) for region in regions]).out
    return out if out.dtype is dtype else out.to(dtype)


def _autocast(x: Tensor) -> Tensor:
    if x.dtype is torch.float64 or not x.is_floating_point():
        return x
    return x.to(torch.get_autocast_dtype(x.device.type))
