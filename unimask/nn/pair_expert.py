"""An expert that computes something for each pair: a score, a message, or the pair's next state."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from unimask.engine.attention import join
from unimask.engine.operands import Attended, Operands, Rule
from unimask.engine.patterns import Listed
from unimask.errors import InputError
from unimask.nn.chaining import build_chain
from unimask.nn.chains import Chain, Setting
from unimask.nn.expert import Expert, Seen
from unimask.nn.grammar import parse
from unimask.nn.operations import linear_to
from unimask.nn.options import ExpertOptions
from unimask.nn.pair_list import PairChains, PairList, Shuffled
from unimask.nn.pair_scores import PairScore
from unimask.nn.passes import Pass
from unimask.nn.plans import BundlePlan, Part
from unimask.nn.scoring import Scored, Side


class PairExpert(Expert):
    """With e the state of the pair in which u reads v, or else its edge's features:

    p = pair(q[u] + k[v]; e),  out[u] = the sum over v of a(u, v) message(Value(h[v]); p or e),  e' = update(p; e)
    """

    def __init__(self, key: str, options: ExpertOptions, features: int, setting: Setting, edge_features: int) -> None:
        super().__init__(key, options, features, setting.width, edge_features)
        state = self.shape.state
        makes_vectors = options.makes_vectors

        def chain(name: str, width: int, beside: int) -> Chain:
            around = replace(setting, key=f"{key}.{name}", input=beside, first=beside)
            built = build_chain(parse(getattr(options, name)), width, around)
            if built.width != width:
                raise InputError(
                    f"{around.key}: must keep its width, and turns {width} into {built.width}. "
                    f"End it with {linear_to(width, setting)}."
                )
            return built

        self.pair = chain("pair", setting.width, beside=state) if makes_vectors else None
        self.message = chain("message", self.shape.values, beside=setting.width if makes_vectors else state)
        self.update = chain("update", setting.width if makes_vectors else self.shape.values, beside=state)
        if self.update:
            replace(setting, key=f"{key}.update").require_equal("a pair's new state", state, self.update.width)

    def forward(self, seen: Seen, plan: BundlePlan, run: Pass) -> Tensor:
        lists = self._pair_lists(seen, plan, run)
        out = self._attend(lists, plan)
        for part, pairs in zip(plan.parts, lists, strict=True) if self.update else ():
            assert self.options.state is not None
            run.pair_updates.append((self.options.state, part.state_rows, pairs.new_state()))
        return out

    @torch.enable_grad()
    def entry_weights(self, seen: Seen, plan: BundlePlan, run: Pass) -> list[Tensor]:
        """For each part, [entries, heads]: how much of each message reaches its reader, as a mean over channels."""
        lists = self._pair_lists(seen, plan, run)
        for pairs in lists:
            pairs.holds_messages = True
            pairs.messages = pairs.messages.detach().requires_grad_()
        total = self._attend(lists, plan).sum() * self.shape.values / self.width
        slopes = torch.autograd.grad(total, [pairs.messages for pairs in lists])
        return [slope.unflatten(1, (self.shape.heads, -1)).mean(2) for slope in slopes]

    def drop_update(self) -> None:
        """For the last expert on its pairs: nothing reads their new states, so those weights would never train."""
        self.update = Chain([], self.update.input_width)

    def chains(self) -> list[Chain]:
        return [chain for chain in (self.pair, self.message, self.update) if chain]

    def kept_per_entry(self) -> int:
        score = self.options.score
        vectors = 2 if isinstance(score, PairScore) and (score.makes_vectors or not score.built_in()) else 0
        widths = (vectors + len(self.chains())) * self.shape.values
        return super().kept_per_entry() + widths + sum(chain.kept(self.shape.values) for chain in self.chains())

    def describe(self) -> str:
        words = [super().describe()]
        if self.options.state:
            words.append(f"state={self.options.state}")
        chains = {"pair": self.pair, "message": self.message, "update": self.update}
        return ", ".join(words + [f"{name}={chain!r}" for name, chain in chains.items() if chain])

    def _attend(self, lists: list[PairList], plan: BundlePlan) -> Tensor:
        score = self.options.score
        results: list[Attended] = []
        for part, pairs in zip(plan.parts, lists, strict=True):
            if isinstance(score, PairScore):
                result = score.attend(self.score, pairs)
            else:
                result = pairs.attend(self._scored_without_own(pairs))
            results.append(self.with_kind_offset(result, part))
        joined = join(results)
        if score.normalise == "sum":
            return (joined.out / joined.total.where(joined.total != 0, 1)[..., None]).flatten(1)
        return joined.out.flatten(1)

    def _scored_without_own(self, pairs: PairList) -> Scored:
        scored = self.scored(pairs.readers, pairs.read)
        if scored.own is not None:
            raise InputError(f"{self.key}.message: a node's own value is no entry's. Leave out the score's `own`.")
        return scored

    def _pair_lists(self, seen: Seen, plan: BundlePlan, run: Pass) -> list[PairList]:
        readers, read = self.sides(seen, plan, run)
        values = self.values(read, with_bias=True)
        maps = (self.score.query, self.score.key) if self.pair is not None else (None, None)
        chains = PairChains(self.pair, self.message, self.update, *maps)
        lists = []
        for part in plan.parts:
            assert isinstance(part.pattern, Listed) and part.entries is not None
            pairs = PairList(
                pattern=part.pattern,
                entries=part.entries,
                readers=readers,
                read=read,
                row_counts=plan.row_counts,
                values=values,
                weight=self.entry_factors(part, run),
                chains=chains,
                find_state=partial(self._state, part, run),
                shuffled_state=_shuffled_state(part, run),
                with_terms=partial(self._with_terms, values, (readers, read), seen, part, run),
            )
            if self.options.values == "keys":
                pairs.keys = values
            lists.append(pairs)
        return lists

    def _state(self, part: Part, run: Pass) -> Tensor:
        assert part.entries is not None
        if self.options.state:
            states = run.pair_states[self.options.state]
            return states if part.state_rows is None else states.index_select(0, part.state_rows)
        if part.state_edges is not None:
            return part.state_edges.gather(run.features)
        return torch.empty(part.entries.count, 0, dtype=run.structure.dtype, device=run.structure.device)

    def _with_terms(
        self,
        values: Tensor,
        sides: tuple[Side, Side],
        seen: Seen,
        part: Part,
        run: Pass,
        scored: Scored,
        scores: Tensor | None,
    ) -> tuple[Operands, Rule]:
        return self.operands(scored, values, sides, seen, part, run, entry=scores), self.rule(scored)


def _shuffled_state(part: Part, run: Pass) -> Shuffled | None:
    edges = part.state_edges
    return Shuffled(run.features.stored_edges, edges.rows) if edges is not None and edges.is_one_to_one else None
