"""What a step needs to know of a graph, worked out once: its rows, its patterns, and the constants on them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from unimask.engine.bundles import Fold, Folding, bundles
from unimask.engine.options import Mode
from unimask.engine.patterns import Listed, Pattern
from unimask.engine.planner import Needs
from unimask.engine.rows import Rows, Selection
from unimask.engine.rowwise import WIDEST
from unimask.errors import InputError, at
from unimask.masks import REAL
from unimask.masks.tiles import Pair, Tiles
from unimask.nn.biases import Bias, Region
from unimask.nn.entry_edges import EntryEdges
from unimask.nn.expert_masks import ExpertMask, edge_weights, reads_edges
from unimask.nn.layout import StepLayout
from unimask.nn.options import ExpertOptions
from unimask.nn.routers import Presence
from unimask.nn.scores import Dot
from unimask.nn.scoring import Shape
from unimask.nn.structure import Structure

FEW_ENTRIES = 4  # per row. Chunks whose rows have more would, between them, gather each column many times


class Part(NamedTuple):
    """One pattern, with the constants on its entries."""

    kind: int
    pattern: Pattern
    listed: Listed | None  # its entries, if they are listed
    weight: Tensor | None  # [entries]
    edges: Tensor | None  # [entries]: the edge of each, for an explainer's mask
    terms: list[tuple[Bias, Any]]  # those that apply to its kind, each with what it has prepared
    entries: Selection | None  # all of them, for chains on pairs
    state_rows: Tensor | None  # [entries]: where each one's state is; None if that is its own place
    state_edges: EntryEdges | None  # where their edges' features stand in for a state


class SidePlan(NamedTuple):
    """The rows of a bundle that read, or those that are read."""

    rows: Selection  # among the step's active rows
    degree: Tensor  # never 0
    batch: Tensor | None  # the graph of each, if there are several


@dataclass(frozen=True, eq=False)
class BundlePlan:
    """The parts of an expert's mask that share their projections."""

    fold: Fold
    readers: SidePlan
    read: SidePlan
    out: Selection  # the readers among the step's output rows
    row_counts: Tensor
    parts: list[Part]

    @cached_property
    def every_row_reads(self) -> bool:
        return bool(self.row_counts.all())


@dataclass(frozen=True, eq=False)
class StepPlan:
    """A step reads the `active` rows of its tower's, and gives new states to `out`: the wanted ones that read."""

    active: Rows
    out: Rows
    active_in_tower: Selection
    out_in_tower: Selection
    out_in_active: Selection
    out_in_wanted: Selection
    wanted_in_tower: Selection
    whole_out: Selection
    experts: dict[str, list[BundlePlan]]
    presence: Presence
    all_present: bool  # every row reads under every expert
    member_counts: Tensor | None  # how many nodes each active row stands for, if a term reads that


class Planner:
    """Makes the plan of one step, for the `wanted` ones among its tower's rows."""

    def __init__(
        self,
        structure: Structure,
        step: StepLayout,
        tower: Rows,
        wanted: Rows,
        *,
        draw: int = 0,
        is_chunk: bool = False,
        is_explained: bool = False,
    ) -> None:
        self.structure = structure
        self.step = step
        self.tower = tower
        self.wanted = wanted
        self.active = tower.of_sets(step.sets) if step.experts else tower
        self.out = wanted.of_sets(step.readers) if step.experts else wanted
        self.draw = draw
        self.is_chunk = is_chunk
        self.is_explained = is_explained
        self._selections: dict[tuple[bytes, int], Selection] = {}

    def plan(self, shapes: Mapping[str, Shape]) -> StepPlan:
        experts = {}
        present = np.zeros((self.out.count, len(shapes)), bool)
        for number, (name, expert) in enumerate(self.step.experts.items()):
            with at(f"model.experts.{name}"):
                mask = ExpertMask.of(self.structure, expert, self.draw)
                counts = self.out.pick(mask.row_counts)
                is_thin = counts.sum() <= FEW_ENTRIES * len(counts)
                experts[name] = self._bundles(expert, shapes[name], mask, is_thin)
            present[:, number] = counts > 0
        return StepPlan(
            active=self.active,
            out=self.out,
            active_in_tower=self._select(self.active, self.tower),
            out_in_tower=self._select(self.out, self.tower),
            out_in_active=self._select(self.out, self.active),
            out_in_wanted=self._select(self.out, self.wanted),
            wanted_in_tower=self._select(self.wanted, self.tower),
            whole_out=self._select(self.out, self.out),
            experts=experts,
            presence=Presence(self.structure.tensor(present)),
            all_present=bool(present.all()),
            member_counts=self._member_counts(),
        )

    def _select(self, rows: Rows, among: Rows) -> Selection:
        """Equal selections are one object, so that their rows are gathered once and chunks share them."""
        selection = rows.within(among, self.structure.device)
        if span := selection.span:
            return self.structure.share(("span", span.start, span.stop, selection.of), selection)
        return self._selections.setdefault((selection.positions.tobytes(), selection.of), selection)

    def _member_counts(self) -> Tensor | None:
        if not any(term.reads_sizes for expert in self.step.experts.values() for term in expert.terms):
            return None
        by_set = {name: self.structure.member_counts(name) for name in self.active.nodes}
        return self.structure.keep(
            ("member counts", *by_set), lambda: self.structure.tensor(self.active.pick(by_set).clip(1))
        )

    def _bundles(self, expert: ExpertOptions, shape: Shape, mask: ExpertMask, is_thin: bool) -> list[BundlePlan]:
        structure = self.structure
        needs_edges = self.is_explained and reads_edges(structure.builder.algebra, expert)
        needs, folding = needs_of(expert, shape, self.step.mode, structure.device, mask.is_weighted or needs_edges)
        has_edges = [
            any(term.reads_edge_features for term in expert.terms) and _has_edges(structure, tiles)
            for tiles in mask.kinds
        ]
        listed_kinds = [kind for kind, has in enumerate(has_edges) if any(t.lists(shape, has) for t in expert.terms)]
        trim = expert.score.rowwise() and (is_thin or not self.is_chunk)
        ordered_terms = sorted(expert.terms, key=lambda term: not term.runs_first)
        plans = []
        for bundle in bundles(mask.kinds, self.out, self.active, needs, folding, trim, listed_kinds):
            parts = []
            for kind, pattern in bundle.parts:
                terms = [term for term in ordered_terms if term.applies(shape, has_edges[kind])]
                region = Region(structure, bundle, mask.kinds[kind], _listed(pattern), mask.reverses_edges[kind])
                parts.append(self._part(expert, shape, mask, region, kind, pattern, terms, needs_edges))
            read = self._side(bundle.columns, mask.column_degrees)
            if self.is_chunk and read.rows.span:  # or each chunk would hold its own copy of whole sets' degrees
                read = structure.share(("read", read.rows, mask, *self.active.nodes), read)
            plan = BundlePlan(
                fold=bundle.fold,
                readers=self._side(bundle.rows, mask.row_degrees),
                read=read,
                out=self._select(bundle.rows, self.out),
                row_counts=structure.tensor(bundle.rows.pick(mask.row_counts)),
                parts=parts,
            )
            plans.append(plan)
        return plans

    def _side(self, rows: Rows, degrees: Mapping[str, np.ndarray]) -> SidePlan:
        structure = self.structure
        degree = rows.pick(degrees)
        batch = structure.batch_of(rows) if structure.topology.graphs > 1 else None
        return SidePlan(self._select(rows, self.active), structure.tensor(np.where(degree > 0, degree, 1)), batch)

    def _part(
        self,
        expert: ExpertOptions,
        shape: Shape,
        mask: ExpertMask,
        region: Region,
        kind: int,
        pattern: Pattern,
        terms: list[Bias],
        needs_edges: bool,
    ) -> Part:
        structure = self.structure
        factors = []
        if (weight := expert.weight) and region.listed:
            shares = structure.keep(("shares", weight), lambda: _shares(structure.counts(weight)))
            factors.append(region.bundle.at_entries(region.listed, shares))
        if mask.is_weighted:
            factors.append(edge_weights(structure, region.edges))
        entries = None
        state_rows = None
        state_edges = None
        if expert.works_on_pairs:
            entries = Selection(np.arange(pattern.listed_entries), pattern.listed_entries, structure.device)
            if expert.state:
                state_rows = _rows_of_pairs(structure, expert.state, region)
            elif shape.state:
                state_edges = region.entry_edges
        return Part(
            kind=kind,
            pattern=pattern,
            listed=region.listed,
            weight=structure.tensor(np.prod(factors, axis=0)) if factors else None,
            edges=structure.index(region.edges) if needs_edges else None,
            terms=[(term, term.prepare(region)) for term in terms],
            entries=entries,
            state_rows=state_rows,
            state_edges=state_edges,
        )


def _listed(pattern: Pattern) -> Listed | None:
    if isinstance(pattern, Listed):
        return pattern
    return pattern.listed if pattern.only else None


def _has_edges(structure: Structure, tiles: Tiles) -> bool:
    among_real = tiles.get((REAL, REAL))
    if among_real is None or not structure.is_whole:
        return among_real is not None
    edges = structure.topology.stored_edges
    return bool(among_real.select(edges).nnz or among_real.T.select(edges).nnz)


def _rows_of_pairs(structure: Structure, name: str, region: Region) -> Tensor | None:
    """For each entry, its row in a set of pairs. None if they are all the rows, in order."""
    nodes = structure.topology.nodes
    pairs = structure.pair_ends(name)
    if all(map(np.array_equal, pairs, region.ends)):
        return None
    keys = np.append(pairs[0] * nodes + pairs[1], nodes**2)
    readers, read = region.ends
    wanted = np.where((readers >= 0) & (read >= 0), readers * nodes + read, -1)
    rows = keys.searchsorted(wanted)
    if (keys[rows] != wanted).any():
        raise InputError(
            f"the mask has entries that are no pairs of '{name}'. Give nodes.{name}.of a mask that has them."
        )
    return structure.index(rows)


def needs_of(
    expert: ExpertOptions, shape: Shape, mode: Mode, device: torch.device, is_weighted: bool = False
) -> tuple[Needs, Folding | None]:
    """What the planner must know of an expert, and its shape if its projections can fold."""
    score = expert.score
    per_entry = is_weighted or expert.weight is not None or any(term.per_entry for term in expert.terms)
    if expert.works_on_pairs:  # each kind is then one list
        return Needs("sparse", shape.dim, device, per_entry=True, heads=shape.heads), None
    linear = score.normalise == "sum" or (score.sums_factor and score.built_in())
    plain = type(score) is Dot and expert.values == "linear" and not per_entry and not expert.terms
    folding = Folding(shape.features, shape.heads) if plain and shape.features <= WIDEST else None
    return Needs(mode, shape.dim, device, per_entry=per_entry, linear=linear, heads=shape.heads), folding


def _shares(counts: Mapping[Pair, csr_array]) -> dict[Pair, csr_array]:
    """Each count over the sum of its row."""
    sums: dict[str, np.ndarray] = {}
    for (reader, _), block in counts.items():
        sums[reader] = sums.get(reader, 0) + block.sum(1)
    return {pair: block.multiply(1 / sums[pair[0]].clip(1e-30)[:, None]).tocsr() for pair, block in counts.items()}
