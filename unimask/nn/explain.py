"""What a model does in evaluation: its gates, its states, and the attention weights that the kernels never store."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from unimask.engine import reference
from unimask.engine.bundles import Fold
from unimask.engine.linear import dense
from unimask.engine.operands import Operands
from unimask.engine.patterns import Listed, Pattern
from unimask.errors import InputError
from unimask.masks import REAL
from unimask.nn.backbone import Backbone
from unimask.nn.expert import Expert, Seen
from unimask.nn.mixture import Mixture
from unimask.nn.pair_expert import PairExpert
from unimask.nn.passes import Pass
from unimask.nn.plans import BundlePlan, StepPlan

if TYPE_CHECKING:
    from pandas import DataFrame

MAX_WEIGHTS = 20_000_000  # of one expert in one step, over all heads
_ROWS_AT_ONCE = 32


class Explainable(Protocol):
    """A model that knows its graph, as that of `build_model` does."""

    @property
    def backbone(self) -> Backbone: ...

    def begin(self) -> Pass: ...


class Mixed(NamedTuple):
    """What one step's experts saw."""

    mixture: Mixture
    seen: Seen
    plan: StepPlan
    run: Pass
    gates: Tensor | None  # of its output rows; None for a lone expert


class Entries(NamedTuple):
    """Attention weights. Rows and columns count among the step's active rows, whose real nodes come first."""

    row: Tensor
    column: Tensor
    weight: Tensor  # [entries, heads]


class Explanation:
    """One evaluation of a model by its plain forward pass, kept for questions. Nodes are row numbers."""

    def __init__(self, model: Explainable) -> None:
        self.steps: dict[str, Mixed] = {}
        """What each step with experts saw, by a name such as `layer 2`."""
        self.states: dict[str, list[Tensor]] = {}
        """Each tower's states of the real nodes, before the first layer and after each."""
        self.embeddings: dict[str, Tensor] = {}
        """What each tower's classifier reads, for the real nodes or for the graphs."""
        backbone = model.backbone
        with ExitStack() as stack:
            stack.enter_context(torch.no_grad())
            stack.enter_context(backbone.running())
            stack.callback(backbone.train, backbone.training)
            backbone.eval()
            for name, mix in _mixtures(backbone):
                stack.enter_context(mix.register_forward_pre_hook(partial(self._note, name)))
            run = model.begin()
            self.nodes = run.structure.size(REAL)
            for name, tower in backbone.towers.items():
                own = tower.begin(run)
                states = tower.states(own)
                self.embeddings[name] = tower.finish(states, own)[: self.nodes]
                self.states[name] = [dense(h)[: self.nodes] for h in states]

    def _note(self, name: str, mixture: Mixture, arguments: tuple[Seen, Any, StepPlan, Pass]) -> None:
        seen, _, plan, run = arguments
        as_it_is = replace(run, pair_states=dict(run.pair_states))
        self.steps[name] = Mixed(mixture, seen, plan, as_it_is, mixture.gates(seen, plan))

    def gates(self) -> dict[tuple[str, str], np.ndarray]:
        """Each real node's gate, by (step, expert), for the steps that mix several experts."""
        return {
            (name, expert): gates[: self.nodes].cpu().numpy()
            for name, mixed in self.steps.items()
            if mixed.gates is not None and REAL in mixed.plan.out.nodes
            for expert, gates in zip(mixed.plan.experts, mixed.gates.unbind(1), strict=True)
        }

    def attention(self, nodes: Sequence[int]) -> "DataFrame":
        """A row per `step`, `expert`, `node`, entry and `head`. The entry is row `read` of the node set `set`."""
        import pandas as pd

        chosen = np.unique(np.asarray(nodes))
        if len(chosen) and (chosen.dtype.kind not in "iu" or chosen[0] < 0 or chosen[-1] >= self.nodes):
            raise InputError(f"attention: give nodes as row numbers from 0 to {self.nodes - 1:,}.")
        frames = []
        for name, mixed in self.steps.items():
            active = mixed.plan.active
            sets = np.repeat(list(active.sizes), list(active.sizes.values()))
            within = np.concatenate(list(active.nodes.values()))
            for expert in mixed.plan.experts if REAL in mixed.plan.out.nodes else ():
                row, column, weight = (part.cpu().numpy() for part in expert_weights(mixed, expert, chosen))
                entry, head = np.indices(weight.shape).reshape(2, -1)
                read = {"set": sets[column[entry]], "read": within[column[entry]], "head": head}
                table = {"step": name, "expert": expert, "node": row[entry], **read, "weight": weight.ravel()}
                frames.append(pd.DataFrame(table))
        empty = pd.DataFrame(columns=["step", "expert", "node", "set", "read", "head", "weight"])
        return pd.concat(frames or [empty], ignore_index=True)


@torch.no_grad()
def expert_weights(mixed: Mixed, name: str, rows: np.ndarray) -> Entries:
    """The weights with which these active rows sum an expert's values, by row and then by column."""
    expert = mixed.mixture.experts[name]
    structure = mixed.run.structure
    pieces = [piece for plan in mixed.plan.experts[name] for piece in _of_bundle(expert, mixed, plan, rows)]
    none = torch.zeros(0, dtype=torch.int64, device=structure.device)
    nothing = Entries(none, none, none.new_zeros(0, expert.shape.heads, dtype=structure.dtype))
    row, column, weight = (torch.cat(part) for part in zip(nothing, *pieces, strict=True))
    # A score that adds each node's own value may add it to an entry that is there already.
    pairs, place = (row * mixed.plan.active.count + column).unique(return_inverse=True)
    summed = weight.new_zeros(len(pairs), weight.shape[1]).index_add_(0, place, weight)
    return Entries(pairs // mixed.plan.active.count, pairs % mixed.plan.active.count, summed)


def _of_bundle(expert: Expert, mixed: Mixed, plan: BundlePlan, wanted: np.ndarray) -> Iterator[Entries]:
    chosen = np.flatnonzero(np.isin(plan.readers.rows.positions, wanted))
    if not len(chosen):
        return
    if (count := int(plan.row_counts[chosen].sum()) * expert.shape.heads) > MAX_WEIGHTS:
        raise InputError(
            f"attention: {expert.key} has {count:,} weights for these nodes, and the limit is {MAX_WEIGHTS:,}. "
            "Ask for fewer nodes at a time."
        )
    if isinstance(expert, PairExpert):
        yield from _of_pairs(expert, mixed, plan, chosen)
        return
    # A folded bundle computes the same scores by another road, so the plain one serves for it too.
    sides = expert.sides(mixed.seen, plan, mixed.run)
    scored = expert.scored(*sides)
    no_values = plan.row_counts.new_zeros(plan.read.rows.count, expert.shape.heads, 0)
    operands = [expert.operands(scored, no_values, sides, mixed.seen, part, mixed.run) for part in plan.parts]
    repeats = expert.shape.heads if plan.fold is Fold.READERS else 1  # its pattern has a row for each head
    for rows in np.array_split(chosen, -(-len(chosen) // _ROWS_AT_ONCE)):
        found, logs = [], []
        for part, x in zip(plan.parts, operands, strict=True):
            columns, present, listed = _window(part.pattern, rows * repeats)
            inside = torch.as_tensor(present, device=no_values.device)
            weights, lse = reference.weights(inside, _cut(x, rows, columns, listed), expert.rule(scored))
            found.append((inside, plan.read.rows.index[columns], weights))
            offset = expert.kind_offset(part)
            if lse is not None:
                logs.append(lse if offset is None else lse + offset.expand(plan.readers.rows.count, lse.shape[1])[rows])
        readers = plan.readers.rows.index[rows]
        shares = torch.stack(logs).softmax(0) if logs else no_values.new_ones(len(found), len(rows), 1)
        if expert.options.score.normalise == "sum":
            own = None if scored.own is None else (scored.own * plan.row_counts.sign())[rows, None]
            total = sum((weights.sum(1) for *_, weights in found), 0 if own is None else own)
            assert isinstance(total, Tensor)
            shares = shares / total.where(total != 0, 1)
            if own is not None:
                yield Entries(*(part[own[:, 0] != 0] for part in (readers, readers, own * shares[0])))
        for (inside, read, weights), share in zip(found, shares, strict=True):
            u, v = inside.nonzero(as_tuple=True)
            yield Entries(readers[u], read[v], weights[u, v] * share[u])


def _of_pairs(expert: PairExpert, mixed: Mixed, plan: BundlePlan, chosen: np.ndarray) -> Iterator[Entries]:
    for part, weights in zip(plan.parts, expert.entry_weights(mixed.seen, plan, mixed.run), strict=True):
        assert part.listed is not None
        rows, columns = part.listed.entries()
        kept = np.flatnonzero(np.isin(rows, chosen))
        yield Entries(plan.readers.rows.index[rows[kept]], plan.read.rows.index[columns[kept]], weights[kept])


def _window(pattern: Pattern, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The columns that these rows may read, the dense mask between the two, and the places of its listed entries."""
    marks = pattern if isinstance(pattern, Listed) else pattern.listed
    starts = np.zeros(pattern.shape[0] + 1, int) if marks is None else marks.matrix.indptr
    listed = np.concatenate([np.arange(starts[row], starts[row + 1]) for row in rows])
    if isinstance(pattern, Listed) or pattern.only:
        assert marks is not None
        columns = np.unique(marks.matrix.indices[listed])
        return columns, marks.matrix[rows][:, columns].toarray(), listed
    columns = np.flatnonzero(np.isin(pattern.column_block, pattern.row_block[rows]) & (pattern.column_block >= 0))
    present = pattern.row_block[rows, None] == pattern.column_block[columns]
    return columns, present if marks is None else present & ~marks.matrix[rows][:, columns].toarray(), listed


def _cut(x: Operands, rows: np.ndarray, columns: np.ndarray, listed: np.ndarray) -> Operands:
    index = dict.fromkeys(["q", "reader", "row_weight"], rows) | dict.fromkeys(["entry", "weight"], listed)
    return x._replace(**{name: t[index.get(name, columns)] for name, t in x._asdict().items() if t is not None})


def _mixtures(backbone: Backbone) -> Iterator[tuple[str, Mixture]]:
    """The mix of each step that has one, under a name for people, in the order in which they run."""
    for tower_name, tower in backbone.towers.items():
        layers = {f"layer {number}": layer for number, layer in enumerate(tower.layers, 1)}
        for stage, steps in ({"before": tower.before} | layers | {"after": tower.after}).items():
            for step_name, step in steps.items():
                words = [tower_name, stage] if len(backbone.towers) > 1 else [stage]
                if len(tower.layout.steps) > 1 or len(steps) > 1:
                    words.append(step_name.replace("#", " "))
                if step.mix is not None:
                    yield ", ".join(words), step.mix
