"""Dot attention between a few nodes and many, with the many's projections folded into the small side."""

from typing import NamedTuple

from torch import Tensor, nn

from unimask.engine.attention import attend_region
from unimask.engine.operands import Operands, Rule
from unimask.engine.patterns import Pattern
from unimask.nn.scoring import Side


class Maps(NamedTuple):
    """The three projections of dot attention."""

    query: nn.Linear
    key: nn.Linear
    value: nn.Linear


def few_keys(maps: Maps, readers: Side, read: Side, pattern: Pattern, rule: Rule) -> Tensor:
    """k.(W h + b) = (W'k).h + k.b: one thin map gives every score, and no query is formed."""
    weight, bias = _by_head(maps.query, readers.heads)
    k = read.project(maps.key) * rule.scale
    scores = readers.linear(_times(k, weight).flatten(0, 1), (k * bias).sum(2).flatten())
    x = Operands(read.project(maps.value), entry=scores.view(-1, readers.heads))
    return attend_region(pattern, x, rule).out


def few_readers(maps: Maps, readers: Side, read: Side, pattern: Pattern, rule: Rule) -> Tensor:
    """Each head of each reader attends to the states themselves: sum(a (W h + b)) = W sum(a h) + b sum(a)."""
    key, key_bias = _by_head(maps.key, readers.heads)
    value, value_bias = _by_head(maps.value, readers.heads)
    q = readers.project(maps.query)
    states = read.states()[:, None]
    folded = _times(q, key)
    offset = (q * key_bias).sum(2) * rule.scale
    x = Operands(states, q=folded.reshape(-1, 1, states.shape[2]), k=states, reader=offset.view(-1, 1))
    sums, total, _ = attend_region(pattern, x, rule)
    out = _times(sums.reshape(folded.shape), value.transpose(1, 2))
    return out.addcmul(total.reshape(-1, readers.heads, 1), value_bias)


def _by_head(linear: nn.Linear, heads: int) -> tuple[Tensor, Tensor]:
    """[heads, dim, features] and [heads, dim]."""
    return linear.weight.unflatten(0, (heads, -1)), linear.bias.view(heads, -1)


def _times(x: Tensor, matrices: Tensor) -> Tensor:
    """[nodes, heads, i] times each head's own [i, j] matrix."""
    return (x.transpose(0, 1) @ matrices).transpose(0, 1)
