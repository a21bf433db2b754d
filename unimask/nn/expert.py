"""An expert: attention under one mask, with its own score and values."""

import torch
from torch import Tensor, nn

from unimask.engine.attention import attend_region, join
from unimask.engine.bundles import Fold
from unimask.engine.linear import Source
from unimask.engine.operands import Activation, Operands, Rule
from unimask.errors import InputError
from unimask.nn.options import ExpertOptions
from unimask.nn.plans import BundlePlan, Part
from unimask.nn.scores import Dot, Scored, Shape, Side
from unimask.nn.weights import Weights


def _glorot(linear: nn.Linear) -> None:
    nn.init.xavier_uniform_(linear.weight)
    if linear.bias is not None:
        nn.init.zeros_(linear.bias)


class Expert(nn.Module):
    def __init__(self, key: str, options: ExpertOptions, features: int, width: int, edge_features: int) -> None:
        super().__init__()
        self.key, self.options, self.softmax = key, options, options.score.normalise == "softmax"
        heads, kinds, terms = options.heads if options.score.has_heads else 1, len(options.kinds), options.terms
        self.width = features if options.values == "input" else width
        self.shape = Shape(features, heads, width // heads)
        self.score = Weights(options.score.weights(self.shape))
        self.value = self.shape.linear() if options.values == "linear" else None
        self.kind_bias = nn.Parameter(torch.zeros(kinds, heads)) if "kind_bias" in terms else None
        self.kind_scale = nn.Parameter(torch.ones(kinds, heads, self.shape.dim)) if "kind_scale" in terms else None
        if options.values == "keys" and not hasattr(self.score, "key"):
            raise InputError(f"{key}.values: the score '{options.score.by}' has no key map. Use 'linear' or 'input'.")
        if self.width % heads:
            raise InputError(f"{key}.values: {heads} heads do not divide the input's width {features}. Use 'linear'.")
        if "edge" in terms and not edge_features:
            raise InputError(f"{key}.terms: 'edge' needs edge columns, and this graph has none. Add some, or drop it.")
        self.edge = nn.Linear(edge_features, heads, bias=False) if "edge" in terms else None
        for linear in (*self.score.modules(), self.value) if options.init == "glorot" else ():
            if isinstance(linear, nn.Linear):
                _glorot(linear)

    def forward(self, states: Source, plan: BundlePlan, member_counts: Tensor | None) -> Tensor:
        """[the bundle's rows, width]."""
        readers, read = self.sides(states, plan)
        if plan.fold is not Fold.NONE:
            return (self._few_keys if plan.fold is Fold.KEYS else self._few_readers)(readers, read, plan).flatten(1)
        scored, v = self.options.score.score(self.score, readers, read), self._values(read)
        results = []
        for part in plan.parts:
            y = attend_region(part.pattern, self.operands(scored, v, plan, part, member_counts), self.rule(scored))
            offset = self.kind_offset(part)
            results.append(y._replace(lse=y.lse + offset) if y.lse is not None and isinstance(offset, Tensor) else y)
        out, total, _ = join(results)
        if self.options.score.normalise == "sum":
            if scored.own is not None:
                own = (scored.own * plan.row_counts.sign())[:, None]
                values = v if read.rows is readers.rows else self._values(readers)
                out, total = out.addcmul(own[..., None], values), total + own
            out = out / total.where(total != 0, 1)[..., None]
        if not self.softmax and self._value_map is not None:  # these scores add the value bias after the sum
            bias = self._value_map.bias.view(self.shape.heads, -1)
            out = out.add_(bias) if plan.every_row_reads else out.addcmul(plan.row_counts.sign()[:, None, None], bias)
        return out.flatten(1)

    def sides(self, states: Source, plan: BundlePlan) -> tuple[Side, Side]:
        heads = self.shape.heads
        return Side(states, plan.readers, heads, plan.row_degree), Side(states, plan.read, heads, plan.column_degree)

    def rule(self, scored: Scored) -> Rule:
        dropout = self.options.attention_dropout * self.training * (self.options.score.normalise != "sum")
        return Rule(self.softmax, scored.activation, float(scored.bend), float(scored.scale), dropout)

    def operands(
        self, scored: Scored, v: Tensor, plan: BundlePlan, part: Part, member_counts: Tensor | None
    ) -> Operands:
        q, prior, entry = scored.q, scored.prior, None
        if self.kind_scale is not None:
            if q is None:
                raise InputError(f"{self.key}.terms: 'kind_scale' scales queries, and this score has none. Use 'dot'.")
            q = q * self.kind_scale[part.kind]
        if "key_size" in self.options.terms:
            assert member_counts is not None
            prior = member_counts[plan.read.index] * (1 if prior is None else prior)
        if self.edge is not None:
            if scored.activation == Activation.ONE:
                raise InputError(f"{self.key}.terms: this score has no term to add 'edge' to. Use 'additive' or 'dot'.")
            entry = self.edge(part.edges)
        return Operands(v, q, scored.k, scored.reader, scored.read, entry, prior, scored.row_weight, part.weight)

    def kind_offset(self, part: Part) -> Tensor | float:
        """What all of a row's scores of one kind share. It changes only that kind's part of the softmax."""
        bias = 0.0 if self.kind_bias is None else self.kind_bias[part.kind]
        return bias if part.balance is None else bias + part.balance

    @property
    def _value_map(self) -> nn.Linear | None:
        return self.score.key if self.options.values == "keys" else self.value

    def _values(self, side: Side) -> Tensor:
        linear = self._value_map
        v = side.states() if linear is None else side.linear(linear.weight, linear.bias if self.softmax else None)
        return v.unflatten(1, (self.shape.heads, -1))

    def _by_head(self, linear: nn.Linear) -> tuple[Tensor, Tensor]:
        return linear.weight.view(self.shape.heads, self.shape.dim, -1), linear.bias.view(self.shape.heads, -1)

    def _folded_rule(self) -> Rule:
        assert isinstance(self.options.score, Dot)
        return self.rule(self.options.score.form(self.shape.dim))

    def _few_keys(self, readers: Side, read: Side, plan: BundlePlan) -> Tensor:
        """k.(W h + b) = (W'k).h + k.b: one thin map gives every score, and no query is formed."""
        rule, (weight, bias) = self._folded_rule(), self._by_head(self.score.query)
        k = read.project(self.score.key) * rule.scale
        scores = readers.linear((k.transpose(0, 1) @ weight).transpose(0, 1).flatten(0, 1), (k * bias).sum(2).flatten())
        x = Operands(self._values(read), entry=scores.view(-1, self.shape.heads))
        return attend_region(plan.parts[0].pattern, x, rule).out

    def _few_readers(self, readers: Side, read: Side, plan: BundlePlan) -> Tensor:
        """Each head of each reader attends to the states themselves: sum(a (W h + b)) = W sum(a h) + b sum(a)."""
        assert self.value is not None
        (key, key_bias), (value, value_bias) = self._by_head(self.score.key), self._by_head(self.value)
        rule, q, states = self._folded_rule(), readers.project(self.score.query), read.states()[:, None]
        folded, offset = (q.transpose(0, 1) @ key).transpose(0, 1), (q * key_bias).sum(2) * rule.scale
        x = Operands(states, folded.reshape(-1, 1, self.shape.features), states, offset.view(-1, 1))
        sums, total, _ = attend_region(plan.parts[0].pattern, x, rule)
        out = (sums.view_as(folded).transpose(0, 1) @ value.transpose(1, 2)).transpose(0, 1)
        return out.addcmul(total.view(-1, self.shape.heads, 1), value_bias)
