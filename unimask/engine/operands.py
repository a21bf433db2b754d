"""What every back end computes. For each entry (u, v) and head:

raw    = scale * q[u].k[v] + reader[u] + read[v] + entry[u, v]
a      = prior[v] * activation(raw),  or with a softmax  prior[v] * exp(activation(raw)) / its sum over row u
w      = dropout(a) * row_weight[u] * weight[u, v]
out[u] = sum of w * v[v],  total[u] = sum of w,  lse[u] = the logarithm of the softmax's sum

An operand that is None drops out.
"""

from enum import IntEnum
from typing import NamedTuple

from torch import Tensor

EMPTY_ROW = -1e29  # the lse of a row with no entries; finite, so that joining two such rows gives no NaN
HEAD_STEP = 0x3779B97F  # keeps the heads' dropout apart in the CPU's blocks


class Activation(IntEnum):
    IDENTITY = 0
    LEAKY_RELU = 1  # `Rule.bend` is its slope below zero
    CLAMP = 2  # to [-bend, bend]
    TANH = 3
    ONE = 4  # for weights that ignore the states


class Rule(NamedTuple):
    softmax: bool = True
    activation: Activation = Activation.IDENTITY
    bend: float = 0.0
    scale: float = 1.0
    dropout: float = 0.0


class Operands(NamedTuple):
    v: Tensor  # [columns, heads, dim]
    q: Tensor | None = None  # [rows, heads, key dim]
    k: Tensor | None = None  # [columns, heads, key dim]
    reader: Tensor | None = None  # [rows, heads]
    read: Tensor | None = None  # [columns, heads]
    entry: Tensor | None = None  # [listed entries, heads]
    # The kernels give the rest no gradient, so a call that needs one runs on the torch back end.
    prior: Tensor | None = None  # [columns]
    row_weight: Tensor | None = None  # [rows]
    weight: Tensor | None = None  # [listed entries]


LEARNED = Operands._fields.index("prior")  # how many operands get a gradient from the kernels


class Attended(NamedTuple):
    out: Tensor  # [rows, heads, dim]
    total: Tensor  # [rows, heads]
    lse: Tensor | None  # [rows, heads], with a softmax
