"""An expert: attention under one mask, with its own score and values."""

from typing import NamedTuple

from torch import Tensor, nn

from unimask.engine import pairwise
from unimask.engine.attention import attend_region, join
from unimask.engine.bundles import Fold
from unimask.engine.linear import Source
from unimask.engine.operands import Attended, Operands, Rule
from unimask.engine.patterns import Listed
from unimask.errors import InputError, at
from unimask.nn import folded
from unimask.nn.biases import Given
from unimask.nn.chains import Chain
from unimask.nn.options import ExpertOptions
from unimask.nn.passes import Pass
from unimask.nn.plans import BundlePlan, Part
from unimask.nn.plugin_scores import ready_for_kernels
from unimask.nn.scores import Dot, Sum
from unimask.nn.scoring import Scored, Shape, Side
from unimask.nn.weights import Parts, Weights


class Seen(NamedTuple):
    """What the experts of a step read."""

    states: Source  # of the plan's active rows
    member_counts: Tensor | None  # how many nodes each stands for, if a term reads that


class Expert(nn.Module):
    """out[u] = the sum over the v that u reads of a(u, v) Value(h[v]), with the heads side by side."""

    def __init__(self, key: str, options: ExpertOptions, features: int, width: int, edge_features: int = 0) -> None:
        super().__init__()
        heads = options.heads if options.score.has_heads else 1
        self.key = key
        self.options = options
        self.softmax = options.score.normalise == "softmax"
        values = features if options.values == "input" else width
        self.width = options.score.width(values)
        self.shape = Shape(
            features,
            heads,
            width // heads,
            kinds=len(options.kinds),
            edge_features=edge_features,
            values=values,
            state=width if options.state else edge_features,
        )
        self.score = Weights(options.score.weights(self.shape))
        options.score.check_weights(self.score)
        self.value = self.shape.linear() if options.values == "linear" else None
        with at(f"{key}.terms"):
            self.terms = Parts({term.by: Weights(term.weights(self.shape)) for term in options.terms})
        if options.values == "keys" and not hasattr(self.score, "key"):
            raise InputError(f"{key}.values: the score '{options.score.by}' has no key map. Use 'linear' or 'input'.")
        if values % heads:
            raise InputError(f"{key}.values: {heads} heads do not divide the input's width {features}. Use 'linear'.")
        if options.init == "glorot":
            for module in (*self.score.modules(), self.value):
                _glorot(module)

    def forward(self, seen: Seen, plan: BundlePlan, run: Pass) -> Tensor:
        """[the bundle's rows, width]."""
        readers, read = self.sides(seen, plan, run)
        if plan.fold is not Fold.NONE:
            return self._folded(readers, read, plan).flatten(1)
        scored = self.scored(readers, read)
        v = self.values(read, with_bias=self.softmax)
        if (sums := self._plain_sums(v, plan, run)) is not None:
            return sums
        results = []
        for part in plan.parts:
            x = self.operands(scored, v, (readers, read), seen, part, run)
            result = attend_region(part.pattern, x, self.rule(scored), alone=len(plan.parts) == 1)
            results.append(self.with_kind_offset(result, part))
        joined = join(results)
        if self.softmax:
            return joined.out.flatten(1)
        out = joined.out
        if self.options.score.normalise == "sum":
            own_values = v if scored.own is None or read.rows is readers.rows else self.values(readers, with_bias=False)
            out = _over_total(joined, scored.own, own_values, plan)
        return self._with_value_bias(out, plan).flatten(1)

    def sides(self, seen: Seen, plan: BundlePlan, run: Pass) -> tuple[Side, Side]:
        readers, read = (
            Side(seen.states, side.rows, self.shape.heads, side.degree, side.batch, run.structure.topology.graphs)
            for side in (plan.readers, plan.read)
        )
        return readers, read

    def scored(self, readers: Side, read: Side) -> Scored:
        score = self.options.score
        scored = score.score(self.score, readers, read)
        return scored if score.built_in() else ready_for_kernels(score, scored, readers.rows.count)

    def rule(self, scored: Scored) -> Rule:
        drops = self.training and self.options.score.normalise != "sum"
        return Rule(
            softmax=self.softmax,
            activation=scored.activation,
            bend=float(scored.bend),
            scale=float(scored.scale),
            dropout=self.options.attention_dropout if drops else 0.0,
        )

    def operands(
        self,
        scored: Scored,
        v: Tensor,
        sides: tuple[Side, Side],
        seen: Seen,
        part: Part,
        run: Pass,
        entry: Tensor | None = None,
    ) -> Operands:
        """What the kernels get for one part: the score's operands, after each of the terms."""
        x = Operands(
            v,
            q=scored.q,
            k=scored.k,
            reader=scored.reader,
            read=scored.read,
            entry=entry,
            prior=scored.prior,
            row_weight=scored.row_weight,
            weight=self.entry_factors(part, run),
        )
        readers, read = sides
        for term, prepared in part.terms:
            counts = None
            if term.reads_sizes and seen.member_counts is not None:
                counts = seen.member_counts[read.rows.index]
            given = Given(part.kind, prepared, counts, run.features, scored, readers, read, part.listed)
            with at(f"{self.key}.terms"):
                x = term.apply(self.terms[term.by], x, given)
        return x

    def entry_factors(self, part: Part, run: Pass) -> Tensor | None:
        """[entries]: what multiplies the weights after any softmax."""
        if part.edges is None or run.edge_mask is None:
            return part.weight
        kept = run.edge_mask.index_select(0, part.edges)
        return kept if part.weight is None else part.weight * kept

    def kind_offset(self, part: Part) -> Tensor | None:
        """What all of a row's scores of one kind share. It changes only that kind's part of the softmax."""
        total = None
        for term, prepared in part.terms:
            offset = term.offset(self.terms[term.by], part.kind, prepared)
            if offset is not None:
                total = offset if total is None else total + offset
        return total

    def with_kind_offset(self, result: Attended, part: Part) -> Attended:
        offset = self.kind_offset(part)
        return result if offset is None or result.lse is None else result._replace(lse=result.lse + offset)

    def values(self, side: Side, with_bias: bool) -> Tensor:
        """[nodes, heads, dim]."""
        linear = self.value_map
        v = side.states() if linear is None else side.linear(linear.weight, linear.bias if with_bias else None)
        return v.unflatten(1, (self.shape.heads, -1))

    def chains(self) -> list[Chain]:
        """Those that run on its entries."""
        return []

    def kept_per_entry(self) -> int:
        """The numbers that wait for the backward pass in each entry, if its terms have the mask listed."""
        return sum(2 * self.shape.heads for term in self.options.terms if term.lists(self.shape, has_edges=False))

    @property
    def value_map(self) -> nn.Linear | None:
        return self.score.key if self.options.values == "keys" else self.value

    def projections(self) -> tuple[int, int]:
        """How many tensors of its width it makes for the rows that read, and for those that are read."""
        has_queries = hasattr(self.score, "query") or self.options.score.normalise == "sum"
        queries = 1 if has_queries else 0
        values = 0 if self.value_map is None else 1
        return queries, queries + values

    def describe(self) -> str:
        options = self.options
        words = [f"mask={options.written_mask}", f"score={options.score.by}"]
        if options.score.has_heads:
            words.append(f"heads={self.shape.heads}")
        if options.values != "linear":
            words.append(f"values={options.values}")
        if options.terms:
            words.append(f"terms=[{', '.join(self.terms)}]")
        if options.weight:
            words.append(f"weight={options.weight}")
        if options.attention_dropout:
            words.append(f"attention_dropout={options.attention_dropout:g}")
        return ", ".join(words)

    def __repr__(self) -> str:
        return f"Expert({self.shape.features} -> {self.width}, {self.describe()})"

    def _plain_sums(self, v: Tensor, plan: BundlePlan, run: Pass) -> Tensor | None:
        """The result of `score: sum` by a kernel that has no scores to make, where there is one."""
        part = plan.parts[0]
        drops = self.training and self.options.attention_dropout
        if type(self.options.score) is not Sum or drops or part.terms or len(plan.parts) > 1:
            return None
        values = v.flatten(1)
        if not isinstance(part.pattern, Listed) or not pairwise.has_kernels(part.pattern, values):
            return None
        weight = self.entry_factors(part, run)
        if part.pattern.is_identity and weight is None and self.value_map is None:
            return values
        sums = pairwise.aggregate(part.pattern, values, weight=weight)
        return sums if self.value_map is None else self._with_value_bias(sums[:, None], plan).flatten(1)

    def _with_value_bias(self, out: Tensor, plan: BundlePlan) -> Tensor:
        """Scores without a softmax add it after the sum, to the rows that read."""
        if self.value_map is None:
            return out
        bias = self.value_map.bias.view(self.shape.heads, -1)
        if plan.every_row_reads:
            return out.add_(bias)
        return out.addcmul(plan.row_counts.sign()[:, None, None], bias)

    def _folded(self, readers: Side, read: Side, plan: BundlePlan) -> Tensor:
        assert isinstance(self.options.score, Dot) and self.value is not None
        maps = folded.Maps(self.score.query, self.score.key, self.value)
        rule = self.rule(self.options.score.form(self.shape.dim))
        attend = folded.few_keys if plan.fold is Fold.KEYS else folded.few_readers
        return attend(maps, readers, read, plan.parts[0].pattern, rule)


def _over_total(joined: Attended, own: Tensor | None, own_values: Tensor, plan: BundlePlan) -> Tensor:
    """The sums over the total of their weights, after each node that reads has added its `own` value."""
    out = joined.out
    total = joined.total
    if own is not None:
        own = (own * plan.row_counts.sign())[:, None]
        out = out.addcmul(own[..., None], own_values)
        total = total + own
    return out / total.where(total != 0, 1)[..., None]


def _glorot(module: nn.Module | None) -> None:
    if isinstance(module, nn.Linear):
        nn.init.xavier_uniform_(module.weight)
        if module.bias is not None:
            nn.init.zeros_(module.bias)
