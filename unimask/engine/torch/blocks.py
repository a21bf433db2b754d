"""Attention over dense blocks, a stack at a time. Tensors here are [blocks, heads, rows, columns or dim]."""

from collections.abc import Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from unimask.engine.operands import EMPTY_ROW, Activation, Attended, Operands, Rule
from unimask.engine.torch import pieces
from unimask.engine.torch.dropout import DropoutDraw
from unimask.engine.torch.stacks import Stack, Stacked
from unimask.engine.transforms import plain_gradients, transformed


def attend(blocks: Stacked, only: bool, x: Operands, rule: Rule, draw: DropoutDraw | None, alone: bool) -> Attended:
    """With `only`, the listed pairs are the entries; else they are holes."""
    results = []
    for stack in blocks.stacks:
        gathered = _gathered(stack, x)
        if alone and stack.marks is None and _suits_torchs_attention(x, rule):
            y = _by_torchs_attention(stack, gathered, rule)
        else:
            y = _by_products(stack, only, gathered, rule, draw)
        results.append(y)
    outs, totals, lses = zip(*results, strict=True)
    lse = None if lses[0] is None else by_row(lses, blocks.slots, empty=EMPTY_ROW)
    return Attended(by_row(outs, blocks.slots, empty=0), by_row(totals, blocks.slots, empty=0), lse)


def by_row(results: Sequence[Tensor], slots: Tensor, empty: float) -> Tensor:
    """From the stacks' results back to [rows, heads, ...]."""
    rows = [result.transpose(1, 2).flatten(0, 1) for result in results]
    blank = rows[0].new_full((1, *rows[0].shape[1:]), empty)
    return torch.cat([*rows, blank]).index_select(0, slots)


def _gathered(stack: Stack, x: Operands) -> Operands:
    """The operands of a stack's nodes, shaped to broadcast. Those of entries stay as they are."""

    def at(nodes: Tensor, operand: Tensor) -> Tensor:
        padded = operand.index_select(0, nodes.flatten()).unflatten(0, tuple(nodes.shape))
        while padded.dim() < 4:
            padded = padded.unsqueeze(-1)
        return padded.transpose(1, 2)

    rows = stack.rows.nodes
    columns = stack.columns.nodes
    return x._replace(
        v=at(columns, x.v),
        q=None if x.q is None else at(rows, x.q),
        k=None if x.k is None else at(columns, x.k),
        reader=None if x.reader is None else at(rows, x.reader),
        read=None if x.read is None else at(columns, x.read).mT,
        prior=None if x.prior is None else at(columns, x.prior).mT,
        row_weight=None if x.row_weight is None else at(rows, x.row_weight),
    )


def _suits_torchs_attention(x: Operands, rule: Rule) -> bool:
    """It has the plain softmax of q.k alone, and keeps to linear memory only for these types and shapes."""
    if not rule.softmax or rule.activation != Activation.IDENTITY or rule.dropout or transformed():
        return False
    if x.q is None or any(term is not None for term in (x.reader, x.read, x.prior, x.row_weight)):
        return False
    fused_on_gpu = x.v.is_cuda and x.v.dtype == torch.float32 and x.v.shape[2] % 8 == 0
    return x.q.shape[2] == x.v.shape[2] and (x.v.is_cpu or fused_on_gpu)


def _by_torchs_attention(stack: Stack, x: Operands, rule: Rule) -> Attended:
    assert x.q is not None and x.k is not None
    padding = stack.columns.padding
    present = None if padding is None else ~padding[:, None, None, :]
    out = F.scaled_dot_product_attention(x.q, x.k, x.v, present, scale=rule.scale)

    def plain(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return _by_products(stack, False, Operands(v, q, k), rule, draw=None).out

    def differentiable(d_inputs: tuple[Tensor | None, ...], d_outputs: tuple[Tensor, ...]) -> tuple | None:
        """Torch's fused attention has no second derivative, so where one is wanted its gradients are replaced."""
        if not torch.is_grad_enabled():
            return None
        found = plain_gradients(plain, (x.q, x.k, x.v), d_outputs[:1])
        return *(None if old is None else new for old, new in zip(d_inputs, found, strict=False)), *d_inputs[3:]

    if out.grad_fn is not None and out.grad_fn.name().startswith("ScaledDotProduct"):
        out.grad_fn.register_hook(differentiable)
    return Attended(out, out.new_ones(out.shape[:3]), None)


def _by_products(stack: Stack, only: bool, x: Operands, rule: Rule, draw: DropoutDraw | None) -> Attended:
    height = stack.rows.nodes.shape[1]
    step = max(1, pieces.PIECE // (stack.columns.nodes.numel() * x.v.shape[1]))
    runs = [slice(first, min(first + step, height)) for first in range(0, height, step)]
    return pieces.in_pieces(partial(_attend_rows, stack, only, x, rule, draw), runs, dim=2)


def _attend_rows(stack: Stack, only: bool, x: Operands, rule: Rule, draw: DropoutDraw | None, rows: slice) -> Attended:
    """The same run of rows in each block of a stack."""
    blocks, heads, width, _ = x.v.shape
    shape = blocks, rows.stop - rows.start, width

    def at_marks(values: Tensor) -> Tensor:
        """[listed pairs, n] spread over [blocks, n, rows, columns], with zeros between."""
        marks = stack.marks
        assert marks is not None
        run = slice(marks.start[rows.start], marks.start[rows.stop])
        where = marks.block[run], marks.row[run] - rows.start, marks.column[run]
        values = values.index_select(0, marks.entry[run]) if values.dim() else values
        return values.new_zeros(*shape, *values.shape[1:] or [1]).index_put(where, values).movedim(3, 1)

    raw = x.v.new_zeros(()).expand(blocks, heads, *shape[1:])
    if x.q is not None and x.k is not None:
        raw = (rule.scale * x.q[:, :, rows]) @ x.k.mT
    if x.reader is not None:
        raw = raw + x.reader[:, :, rows]
    if x.read is not None:
        raw = raw + x.read
    if x.entry is not None:
        raw = raw + at_marks(x.entry)
    a = pieces.activated(raw, rule)

    absent = -torch.inf if rule.softmax else 0.0
    if stack.marks is not None:
        marked = at_marks(raw.new_ones(())) > 0
        a = a.masked_fill(~marked if only else marked, absent)
    if stack.columns.padding is not None:
        a = a.masked_fill(stack.columns.padding[:, None, None, :], absent)
    if rule.softmax:
        top = a.detach().amax(3).clamp(min=EMPTY_ROW)
        a = (a - top[..., None]).exp()
    if x.prior is not None:
        a = a * x.prior

    w = a
    if draw:
        nodes = stack.rows.nodes[:, None, rows, None], stack.columns.nodes[:, None, None, :]
        places = stack.rows.places[:, None, rows, None], stack.columns.places[:, None, None, :]
        w = w * draw.of_blocks(nodes, places, head=torch.arange(heads, device=w.device)[:, None, None])
    if x.row_weight is not None:
        w = w * x.row_weight[:, :, rows]
    if x.weight is not None:
        w = w * at_marks(x.weight[:, None])
    if rule.softmax:
        return pieces.close_softmax(w @ x.v, w.sum(3), norm=a.sum(3), top=top)
    return Attended(w @ x.v, w.sum(3), None)
