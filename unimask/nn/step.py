"""A step: a chain of row-wise operations around one mix of experts."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from torch import Tensor, nn

from unimask.engine.linear import Source, States, dense
from unimask.engine.rows import Rows, Selection
from unimask.masks import REAL, KMeans, NodeSet
from unimask.masks.mask import spans
from unimask.nn.chaining import build_chain
from unimask.nn.chains import Around, Setting
from unimask.nn.codebook import Codebook, Copies
from unimask.nn.expert import Seen
from unimask.nn.grammar import parse
from unimask.nn.layout import StepLayout
from unimask.nn.mixture import Mixture
from unimask.nn.operations import MixHere
from unimask.nn.pair_expert import PairExpert
from unimask.nn.passes import Pass
from unimask.nn.plans import Planner, StepPlan
from unimask.nn.weights import Parts


class Step(nn.Module):
    """h' = post(mix(pre(h))) for the node sets that read in its masks. The others keep their state.

    A step without experts is `post` alone, on every row.
    """

    def __init__(
        self, layout: StepLayout, setting: Setting, node_sets: Mapping[str, NodeSet], edge_features: int
    ) -> None:
        super().__init__()
        self.layout = layout
        self.path = ""  # its name in the backbone, under which the states of label supernodes are saved
        block = parse(layout.options.block)
        middle = block.index(MixHere()) if layout.experts else -1
        self.pre = build_chain(block[: max(middle, 0)], setting.input, setting)
        self.mix = Mixture(layout, self.pre.width, setting, edge_features) if layout.experts else None
        self.post = build_chain(block[middle + 1 :], self.mix.width if self.mix else setting.input, setting)
        self.codebooks: Parts[Codebook] = Parts()
        for name, nodes in node_sets.items():
            if name in layout.sets and isinstance(nodes, KMeans):
                self.codebooks[name] = Codebook(nodes.count, self.pre.width, nodes.decay)

        self.width = self.post.width
        self.keeps_width = self.width == setting.input
        self.shapes = {name: expert.shape for name, expert in self.mix.experts.items()} if self.mix else {}
        self.resamples = any(expert.resample for expert in layout.experts.values())
        # Pairs' states are updated for all rows at once, as later steps read them all.
        self.is_rowwise = all(expert.score.rowwise() and not expert.update for expert in layout.experts.values())
        later_chains = [self.post]
        if self.mix:
            for name, expert in self.mix.experts.items():
                later_chains += [self.mix.then[name], *expert.chains()]
        self._couples_rows = any(chain.couples_rows() for chain in later_chains)

    def forward(self, h: States, first: States, rows: Rows, run: Pass) -> States:
        """The new state of a tower's `rows`. `first` is the state that entered its first layer."""
        plan = self.plan(rows, rows, run)
        entering = Source(h)
        initial = entering if first is h else Source(first)
        seen = self.read(entering, initial, plan, run) if plan.out.count else None
        return self.update(entering, initial, seen, plan, run)

    def plan(self, rows: Rows, wanted: Rows, run: Pass, is_chunk: bool = False) -> StepPlan:
        """Equal steps share their plans, in this network or in any other on the same structure."""
        draw = run.draw if self.resamples else 0
        is_explained = run.edge_mask is not None
        key = self.layout.identity, rows, wanted, is_explained, *self.shapes.values()

        def build() -> StepPlan:
            planner = Planner(
                run.structure, self.layout, rows, wanted, draw=draw, is_chunk=is_chunk, is_explained=is_explained
            )
            return planner.plan(self.shapes)

        return run.drawn_plans.remember(key, build) if draw else run.structure.keep(key, build)

    def read(self, h: Source, first: Source, plan: StepPlan, run: Pass) -> Seen | None:
        """What the experts read, if there are any."""
        if self.mix is None:
            return None
        around = around_rows(h, first, plan.active, plan.active_in_tower, run)
        states = self.pre(h.pick(plan.active_in_tower), around)
        member_counts = plan.member_counts
        for name, (pinned, counts) in self._pinned(states, plan, run).items():
            span = spans(plan.active.sizes)[name]
            states = dense(states).slice_scatter(pinned.to(dense(states)), 0, span.start, span.stop)
            if member_counts is not None and counts is not None:
                member_counts = member_counts.slice_scatter(counts.to(member_counts), 0, span.start, span.stop)
        return Seen(h if states is h.states else Source(states), member_counts)

    def update(
        self, h: Source, first: Source, seen: Seen | None, plan: StepPlan, run: Pass, last_residual: bool = True
    ) -> States:
        """The new state of the rows that the plan wants."""
        if not plan.out.count:
            return self._unchanged(h, plan)
        around = around_rows(h, first, plan.out, plan.out_in_tower, run)
        x = self.mix(seen, around, plan, run) if self.mix else h.pick(plan.out_in_tower)
        x = self.post(x, around if last_residual else replace(around, last_residual=False))
        if plan.out_in_wanted.whole:
            return x
        return self._unchanged(h, plan).index_copy(0, plan.out_in_wanted.index, dense(x))

    def pair_experts(self, state: str) -> list[PairExpert]:
        """Those that keep their pairs' states in this node set."""
        experts = self.mix.experts.values() if self.mix else []
        return [expert for expert in experts if isinstance(expert, PairExpert) and expert.options.state == state]

    def can_skip_rows(self) -> bool:
        """Whether a row's result stays the same when other rows are not computed."""
        return self.is_rowwise and not (self.training and self._couples_rows)

    def __repr__(self) -> str:
        parts = {"pre": self.pre, "mix": self.mix, "post": self.post}
        lines = [f"({name}): {part!r}" for name, part in parts.items() if part]
        return "Step(\n  " + "\n".join(lines).replace("\n", "\n  ") + "\n)"

    def _unchanged(self, h: Source, plan: StepPlan) -> Tensor:
        """The wanted rows, as they are if they read nothing. Where the width changes, those hold no state."""
        rows = plan.wanted_in_tower
        return h.take(rows) if self.keeps_width else plan.presence.present.new_zeros(rows.count, self.width)

    def _pinned(self, states: States, plan: StepPlan, run: Pass) -> dict[str, tuple[Tensor, Tensor | None]]:
        """The states and member counts of the sets that hold none of their own: centroids, and saved supernodes."""
        pinned = {}
        for name in plan.active.nodes:
            key = f"{self.path}/{name}"
            if key in run.saved_supernodes:
                slots = run.structure.slots(name)
                counts = run.saved_supernodes.get(f"{key}/members")
                pinned[name] = run.saved_supernodes[key][slots], None if counts is None else counts[slots]
        for name, codebook in self.codebooks.items():
            copies = run.structure.keep(("centroids", name), partial(Copies.of, run.structure, name))
            pinned[name] = codebook(dense(states)[: plan.active.sizes.get(REAL)], copies)
        return pinned


def around_rows(h: Source, first: Source, rows: Rows, among_h: Selection, run: Pass) -> Around:
    """What a chain on these rows can read."""
    log_degrees = partial(run.structure.log_degrees, rows)
    return Around(h, first, rows=among_h, real=rows.sizes.get(REAL, 0), log_degrees=log_degrees)
