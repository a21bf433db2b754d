"""A step: a chain of row-wise operations around one mix of experts."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from unimask.engine.linear import Source, States, dense
from unimask.engine.remake import remaking
from unimask.engine.rows import Rows, Selection
from unimask.engine.rowwise import mix
from unimask.masks import REAL, KMeans
from unimask.masks.mask import spans
from unimask.nn.architecture import StepLayout
from unimask.nn.chains import Around, BatchNorm, Chain, Sizes
from unimask.nn.chunks import Revisited, stacked
from unimask.nn.codebook import Codebook
from unimask.nn.expert import Expert
from unimask.nn.grammar import Operation, parse
from unimask.nn.plans import StepPlan
from unimask.nn.scene import Scene
from unimask.nn.scores import Shape
from unimask.nn.weights import Weights


class Mixed(NamedTuple):
    """What one step's experts saw."""

    step: "Step"
    plan: StepPlan
    states: Source  # of the plan's active rows
    gates: Tensor | None  # of its output rows; None for a lone expert
    member_counts: Tensor | None


@dataclass
class Pass:
    """One forward pass."""

    scene: Scene
    draw: int = 0  # of the masks that are sampled afresh
    labels: Tensor | None = None  # [real nodes, classes]: one-hot where a label is an input of this pass
    gates: list[Tensor] = field(default_factory=list)
    trace: dict[str, Mixed] | None = None  # by each step's path, if asked for
    states: dict[str, list[Tensor]] | None = None  # each tower's, before and after each layer, if asked for
    plans: dict[object, StepPlan] = field(default_factory=dict)  # of this draw
    shown: dict[str, Tensor] | None = None  # what label supernodes show to each step, for `Scene.replay`, if asked for
    chunked: bool = False

    def chunks(self, rows: Rows) -> list[Rows]:
        return self.scene.chunks(rows) if self.chunked else [rows]


class Step(nn.Module):
    def __init__(self, layout: StepLayout, sizes: Sizes, scene: Scene) -> None:
        super().__init__()
        self.layout, self.router, self.path = layout, layout.options.router, ""
        block = parse(layout.options.block)
        middle = block.index(Operation("mix")) if layout.experts else -1
        self.pre = Chain(block[: max(middle, 0)], sizes.input, sizes)
        edge_features = 0 if scene.graph.edge_attr is None else scene.graph.edge_attr.shape[1]
        # Lists, since an expert may be called `train` or `a.b`, which a ModuleDict refuses.
        self.experts, self.then = nn.ModuleList(), nn.ModuleList()
        self.shapes, self.widths = dict[str, Shape](), list[int]()
        for name, options in layout.experts.items():
            expert = Expert(f"model.experts.{name}", options, self.pre.width, sizes.width, edge_features)
            then = Chain(parse(options.then), expert.width, replace(sizes, key=f"{expert.key}.then"))
            self.experts.append(expert)
            self.then.append(then)
            self.shapes[name] = expert.shape
            self.widths.append(then.width)
        for width in [] if self.router.concatenates else self.widths:
            sizes.require_equal(f"the router '{self.router.by}'", self.widths[0], width)
        self.gate = Weights(self.router.weights(self.pre.width, len(self.experts)) if len(self.experts) > 1 else {})
        mixed = sum(self.widths) if self.router.concatenates else max(self.widths, default=0)
        self.post = Chain(block[middle + 1 :], mixed or sizes.input, sizes)
        self.width, self.keeps_width = self.post.width, self.post.width == sizes.input
        self.centroids = {
            s: nodes for s, nodes in scene.node_sets.items() if s in layout.sets and isinstance(nodes, KMeans)
        }
        self.codebooks = nn.ModuleList(Codebook(k.count, self.pre.width, k.decay) for k in self.centroids.values())
        self.resamples = any(options.resample for options in layout.experts.values())
        self.is_rowwise = all(options.score.rowwise() for options in layout.experts.values())
        self._couples_rows = any(isinstance(m, BatchNorm) for part in (self.then, self.post) for m in part.modules())

    def can_skip_rows(self) -> bool:
        """Whether a row's result stays the same when other rows are not computed."""
        return self.is_rowwise and not (self.training and self._couples_rows)

    def forward(
        self, h: Source, first: Source, rows: Rows, wanted: Rows, run: Pass, last_residual: bool = True
    ) -> States:
        """The new state of the `wanted` ones among the tower's `rows`."""
        chunks = run.chunks(wanted) if self.can_skip_rows() else [wanted]
        plans = [self._plan(rows, chunk, run, len(chunks) > 1) for chunk in chunks]
        states, member_counts = h, None
        if self.experts and any(plan.out.count for plan in plans):
            states, member_counts = self._read(h, first, plans[0], run)
            states = Revisited(states.states) if len(plans) > 1 else states

        def update(plan: StepPlan) -> States:
            if isinstance(states, Revisited):
                states.turn_to(plan.out)
            if not plan.out.count:
                return self._unchanged(h, plan)
            around = Around(h, first, plan.out_in_tower, plan.out.sizes.get(REAL, 0))
            x = self._mix(states, member_counts, around, plan, run) if self.experts else h.pick(plan.out_in_tower)
            x = self.post(x, around if last_residual else replace(around, last_residual=False))
            if plan.out_in_wanted.whole:
                return x
            return self._unchanged(h, plan).index_copy(0, plan.out_in_wanted.index, dense(x))

        return stacked(update, plans, wanted.count)

    def _unchanged(self, h: Source, plan: StepPlan) -> Tensor:
        """The wanted rows, as they are if they read nothing. Where the width changes, those hold no state."""
        rows = plan.wanted_in_tower
        return h.take(rows) if self.keeps_width else plan.presence.present.new_zeros(rows.count, self.width)

    def _plan(self, rows: Rows, wanted: Rows, run: Pass, is_chunk: bool) -> StepPlan:
        key = self.layout, rows, wanted, *self.shapes.values()
        build = partial(StepPlan, run.scene, self.layout, rows, wanted, self.shapes, is_chunk=is_chunk)
        if not (run.draw and self.resamples):
            return run.scene.keep(key, build)
        return run.plans.get(key) or run.plans.setdefault(key, build(run.draw))

    def _read(self, h: Source, first: Source, plan: StepPlan, run: Pass) -> tuple[Source, Tensor | None]:
        """The states that the experts read, and how many nodes each stands for."""
        before = Around(h, first, plan.active_in_tower, plan.active.sizes.get(REAL, 0))
        u, member_counts = self._pin(self.pre(h.pick(plan.active_in_tower), before), plan, run.scene)
        for name, span in spans(plan.active.sizes).items():
            if run.shown is not None and name != REAL and run.scene.node_sets[name].reads_labels:
                run.shown[f"{self.path}/{name}"] = dense(u)[span].cpu().clone()
                if member_counts is not None:
                    run.shown[f"{self.path}/{name}/members"] = member_counts[span].cpu().clone()
        return h if u is h.states else Source(u), member_counts

    def _mix(self, states: Source, member_counts: Tensor | None, around: Around, plan: StepPlan, run: Pass) -> Tensor:
        gates = None
        if len(self.experts) > 1:
            gates = self.router.gates(self.gate, partial(states.map, plan.out_in_active), plan.presence)
            run.gates.extend([] if run.chunked else [gates[: around.real or None]])
        if run.trace is not None:
            run.trace[self.path] = Mixed(self, plan, states, gates, member_counts)
        pieces, everyone = [], plan.whole_out
        for n, (expert, then, bundles) in enumerate(zip(self.experts, self.then, plan.experts.values(), strict=True)):
            assert isinstance(expert, Expert) and isinstance(then, Chain)
            with remaking(plan.active.count * expert.width):
                own = [(expert(states, bundle, member_counts), bundle.out, n) for bundle in bundles]
            own = own or [(plan.presence.present.new_zeros(plan.out.count, expert.width), everyone, n)]
            if len(then):
                own = [(then(_mix(own, None), around), everyone, n)]
                gates = plan.presence.present if gates is None else gates
            pieces.append(own)
        if self.router.concatenates:
            return torch.cat([_mix(own, gates) for own in pieces], 1)
        return _mix([piece for own in pieces for piece in own], gates)

    def _pin(self, u: States, plan: StepPlan, scene: Scene) -> tuple[States, Tensor | None]:
        """Fill in the rows that hold no state of their own: centroids, and label supernodes that are replayed."""
        sized = any("key_size" in options.terms for options in self.layout.experts.values())
        member_counts = plan.member_counts.clone() if sized else None
        pinned = {} if scene.replay is None else {s: scene.replay.get(f"{self.path}/{s}") for s in plan.active.nodes}
        counts = {} if scene.replay is None else {s: scene.replay.get(f"{self.path}/{s}/members") for s in pinned}
        for name, codebook in zip(self.centroids, self.codebooks, strict=True):
            pinned[name], counts[name] = codebook(dense(u)[: plan.active.sizes.get(REAL)], plan.active.sizes[name])
        for name, span in spans(plan.active.sizes).items() if pinned else ():
            if (rows := pinned.get(name)) is not None:
                u = dense(u).slice_scatter(rows.to(dense(u)), 0, span.start, span.stop)
            if member_counts is not None and (count := counts.get(name)) is not None:
                member_counts[span] = count
        return u, member_counts


def _mix(pieces: list[tuple[Tensor, Selection, int]], gates: Tensor | None) -> Tensor:
    tensors, rows, owners = zip(*pieces, strict=True)
    return mix(tensors, gates, rows, owners)
