"""The listed entries of an expert in one forward pass, with all that can be computed for each.

Each quantity has a plain statement, by the expert's chains. Two common chains run in kernels that hold no vector for
each entry: `message: [{plus: C}, relu]`, and `pair: [{plus: C}, leaky_relu]`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from torch import Tensor, nn

from unimask.engine import pairwise
from unimask.engine.attention import attend_region
from unimask.engine.linear import Source, dense
from unimask.engine.operands import Activation, Attended, Operands, Rule
from unimask.engine.patterns import Listed
from unimask.engine.rows import Selection
from unimask.nn.branches import PlusBranch
from unimask.nn.chains import Activate, Around, Chain
from unimask.nn.padded_rows import weigh_by_row
from unimask.nn.scoring import Scored, Side


class PairChains(NamedTuple):
    """An expert's three chains on its entries, and the maps that the first starts from."""

    pair: Chain | None  # None for a score that makes no vectors
    message: Chain
    update: Chain
    query: nn.Linear | None
    key: nn.Linear | None


class Shuffled(NamedTuple):
    """A row for each entry, which a kernel reads where it lies: entry e has `values[order[e]]`."""

    values: Tensor | None
    order: Tensor | None = None  # None if they are in the entries' own order


@dataclass(eq=False)
class PairList:
    """One kind of an expert's entries, in row order."""

    pattern: Listed
    entries: Selection  # all of them
    readers: Side
    read: Side
    row_counts: Tensor
    values: Tensor  # [read, heads, dim]
    weight: Tensor | None  # [entries]: a factor after any softmax
    chains: PairChains
    find_state: Callable[[], Tensor]
    shuffled_state: Shuffled | None  # the same states, if they exist in another order
    with_terms: Callable[[Scored, Tensor | None], tuple[Operands, Rule]]  # the expert's operands, given entries' scores
    holds_messages: bool = False  # whether they must exist as a tensor, to be asked for their gradient

    @cached_property
    def state(self) -> Tensor:
        """[entries, state width]: each pair's state, or else its edge's features."""
        return self.find_state()

    @cached_property
    def vectors(self) -> Tensor:
        """[entries, width]: p, the chain `pair` on q + k."""
        assert self.chains.pair is not None
        q, k = self._queries_and_keys()
        return self._run(self.chains.pair, (self.at_readers(q) + self.at_read(k)).flatten(1), self.state)

    @cached_property
    def messages(self) -> Tensor:
        """[entries, width]: the chain `message` on the value of the node that is read."""
        v = self.at_read(self.values.flatten(1))
        return self._run(self.chains.message, v, self._beside_message()) if self.chains.message else v

    def new_state(self) -> Tensor:
        """The chain `update`, on p or else on the messages."""
        return self._run(self.chains.update, self.messages if self.chains.pair is None else self.vectors, self.state)

    def at_readers(self, x: Tensor) -> Tensor:
        return pairwise.at_rows(self.pattern, x)

    def at_read(self, x: Tensor) -> Tensor:
        return pairwise.at_columns(self.pattern, x)

    def sum_by_reader(self, values: Tensor) -> Tensor:
        return pairwise.sum_by_row(self.pattern, values)

    def weighted_messages(self) -> Tensor:
        return self.messages if self.weight is None else self.messages * self.weight[:, None]

    def vectors_times(self, a: Tensor) -> Tensor:
        """[entries, heads]: a.p, for a of [heads, dim]."""
        assert self.chains.pair is not None
        simple = _as_simple(self.chains.pair)
        needs_vectors = self.chains.message or self.chains.update
        if simple is None or needs_vectors:
            return (self.vectors.unflatten(1, a.shape) * a).sum(-1)
        q, k = self._queries_and_keys()
        entry = None if simple.plus is None else self._run(simple.plus, self.state, self.state).unflatten(1, a.shape)
        return pairwise.additive_scores(self.pattern, q, k, a, slope=simple.slope, entry=entry)

    def reduced(self, how: Literal["sum", "max", "min"], weight: Tensor | None = None) -> Tensor:
        """[readers, width]: each channel of the messages, reduced over each row."""
        weight = self.weight if weight is None else weight
        simple = self._simple_message
        if simple is None:
            return pairwise.aggregate(pairwise.by_entry(self.pattern), self.messages, reduce=how, weight=weight)
        entry, order = self._message_term
        v = self.values.flatten(1)
        relu = simple.slope == 0
        return pairwise.aggregate(self.pattern, v, entry=entry, order=order, relu=relu, reduce=how, weight=weight)

    def sum_of_squares(self) -> Tensor:
        if self.chains.message or self.holds_messages or self.weight is not None:
            return self.sum_by_reader(self.weighted_messages().square())
        return pairwise.aggregate(self.pattern, self.values.flatten(1).square())

    def attend(
        self, scored: Scored, scores: Tensor | None = None, weigh: Callable[[Tensor], Tensor] | None = None
    ) -> Attended:
        """The sum of the messages under a score's operands, plus these [entries, heads] scores."""
        x, rule = self.with_terms(scored, scores)
        if weigh is not None:
            assert x.entry is not None
            raw = x.entry if x.prior is None else x.entry + self.at_read(x.prior).log()[:, None]
            x = Operands(x.v, entry=weigh_by_row(self.pattern, raw, weigh), weight=x.weight)
            rule = Rule(softmax=False, dropout=rule.dropout)
        if not (self.chains.message or self.holds_messages):
            return attend_region(self.pattern, x, rule)
        if rule.activation == Activation.ONE and not rule.softmax and not rule.dropout:
            return self._plain_sum(x)
        # Each entry becomes a column of its own, with its message as the value.
        by_column = {name: getattr(x, name) for name in ("k", "read", "prior")}
        x = x._replace(**{name: self.at_read(t) for name, t in by_column.items() if t is not None})
        x = x._replace(v=self.messages.unflatten(1, self.values.shape[1:]))
        return attend_region(pairwise.by_entry(self.pattern), x, rule)

    def _plain_sum(self, x: Operands) -> Attended:
        weight = x.weight
        if x.prior is not None:
            weight = self.at_read(x.prior) if weight is None else weight * self.at_read(x.prior)
        out = self.reduced("sum", weight)
        if x.row_weight is not None:
            out = out * x.row_weight[:, None]
        out = out.unflatten(1, self.values.shape[1:])
        return Attended(out, total=out.new_ones(out.shape[:2]), lse=None)

    @cached_property
    def _simple_message(self) -> "_Simple | None":
        simple = _as_simple(self.chains.message)
        return simple if simple and simple.slope in (0, 1) and not self.holds_messages else None

    @cached_property
    def _message_term(self) -> Shuffled:
        assert self._simple_message is not None
        plus = self._simple_message.plus
        if plus is None:
            return Shuffled(None)
        if self.chains.pair is None and self.shuffled_state is not None:
            beside, order = self.shuffled_state
        else:
            beside, order = Shuffled(self._beside_message())
        assert beside is not None
        return Shuffled(self._run(plus, beside, beside), order)

    def _beside_message(self) -> Tensor:
        return self.state if self.chains.pair is None else self.vectors

    def _queries_and_keys(self) -> tuple[Tensor, Tensor]:
        assert self.chains.query is not None and self.chains.key is not None
        return self.readers.project(self.chains.query), self.keys

    @cached_property
    def keys(self) -> Tensor:
        assert self.chains.key is not None
        return self.read.project(self.chains.key)

    def _run(self, chain: Chain, x: Tensor, h: Tensor) -> Tensor:
        if not chain:
            return x
        source = Source(h)
        return dense(chain(x, Around(source, source, rows=self.entries, real=0)))


class _Simple(NamedTuple):
    """A chain that adds C(h), bends at zero, or both."""

    plus: Chain | None
    slope: float  # below zero


def _as_simple(chain: Chain) -> _Simple | None:
    links = chain.links
    plus = None
    if links and isinstance(first := links[0], PlusBranch):
        plus = first.inner
        links = links[1:]
        if not plus.is_function_of_x():
            return None
    if not links:
        return _Simple(plus, slope=1.0)
    bend = links[0]
    if len(links) > 1 or not isinstance(bend, Activate):
        return None
    only_bends = bend.slopes[0] == 1 and not bend.rate and bend.adds == "none"
    return _Simple(plus, slope=bend.slopes[1]) if only_bends else None
