"""A tower and its classifier with work left out. The results are those of `classifier(tower(run))`, to rounding.

- The last step computes only the rows that are wanted.
- Its residual map folds into the classifier.
- Without gradients, a state is let go as soon as the readout has its rows.
- With `chunk_rows`, each step runs on that many rows at a time.
"""

from typing import NamedTuple

from torch import Tensor, is_grad_enabled, nn

from unimask.engine.linear import Source, States, dense, take
from unimask.engine.rows import Rows
from unimask.nn.chains import Linear
from unimask.nn.chunks import Revisited, split, stacked
from unimask.nn.passes import Pass
from unimask.nn.plans import StepPlan
from unimask.nn.step import Step
from unimask.nn.tower import Tower, run_alone


class TowerOutput(NamedTuple):
    """Each has a row per wanted node."""

    logits: Tensor
    embeddings: Tensor | None


class LeanPass:
    """One pass of a tower for some of its rows."""

    def __init__(
        self, tower: Tower, run: Pass, wanted: Rows, *, embeddings: bool = False, chunk_rows: int | None = None
    ) -> None:
        self.tower = tower
        self.run = tower.begin(run)
        self.wanted = wanted
        self.embeddings = embeddings
        self.chunk_rows = chunk_rows
        self.rows = run.structure.rows(tower.layout.sets)
        # Only the last step can leave rows out: every earlier state is still read through a mask.
        self.last = tower.steps[-1] if tower.after or tower.layers else None
        self.final = wanted if self._can_skip_rows() else self.rows
        self.folded = None if embeddings else self._foldable_residual()
        self._entering_last: Source | None = None

    def outputs(self, classifier: Linear) -> TowerOutput:
        structure = self.run.structure
        x = run_alone(self.tower.head, self._last_state(), self.final, self.run)
        logits = classifier(x)
        if self.folded is not None:  # C (x + R h + b) = C x + (C R) h + C b
            assert self._entering_last is not None
            weight = classifier.weight @ self.folded.weight
            bias = classifier.weight @ self.folded.bias
            logits = logits + self._entering_last.map(structure.select(self.final, self.rows), weight, bias)
        kept = structure.select(self.wanted, self.final)
        return TowerOutput(take(logits, kept), take(x, kept) if self.embeddings else None)

    def _last_state(self) -> States:
        tower = self.tower
        read = self.run.structure.select(self.rows if tower.after else self.final, self.rows)
        h = Source(self._start())
        # Held only where a step adds it, since a large graph has no room for a state that nothing reads.
        first = h if tower.adds_first else None
        for step in tower.before.values():
            h = self._advance(step, h, first or h)
        first = h if tower.adds_first else None

        earlier = []
        for number, layer in enumerate(tower.layers):
            if number in tower.read:
                earlier.append(h if is_grad_enabled() else Source(h.take(read)))
            for step in layer.values():
                h = self._advance(step, h, first or h)
        states = [state.take(read) if is_grad_enabled() else dense(state.states) for state in earlier]
        if len(tower.layers) in tower.read:
            states.append(dense(h.states))

        h = Source(tower.readout.checked_fuse(tower.fusion, states))
        for step in tower.after.values():
            h = self._advance(step, h, first or h)
        return h.states

    def _start(self) -> States:
        tower = self.tower
        reads = tower.layout.options.reads

        def encode(chunk: Rows) -> States:
            if chunk is self.rows:
                return tower.encode(self.run.inputs(tower.layout.sets, reads), chunk, self.run)
            return tower.encode(self.run.features.of_rows(chunk, reads), chunk, self.run)

        # Features that no map changes are their own first state, and need no copy.
        chunks = self._chunks(self.rows) if tower.maps_input else [self.rows]
        return tower.with_tokens_and_labels(stacked(encode, chunks, self.rows.count), self.rows, self.run)

    def _advance(self, step: Step, h: Source, first: Source) -> Source:
        wanted = self.rows
        last_residual = True
        if step is self.last:
            wanted = self.final
            last_residual = self.folded is None
            self._entering_last = h
        chunks = self._chunks(wanted) if step.can_skip_rows() else [wanted]
        plans = [step.plan(self.rows, chunk, self.run, is_chunk=len(chunks) > 1) for chunk in chunks]
        seen = step.read(h, first, plans[0], self.run) if any(plan.out.count for plan in plans) else None
        if seen and len(plans) > 1:
            seen = seen._replace(states=Revisited(seen.states.states))

        def update(plan: StepPlan) -> States:
            if seen and isinstance(seen.states, Revisited):
                seen.states.turn_to(plan.out)
            return step.update(h, first, seen, plan, self.run, last_residual)

        return Source(stacked(update, plans, wanted.count))

    def _chunks(self, rows: Rows) -> list[Rows]:
        size = self.chunk_rows
        return self.run.structure.keep(("chunks", rows, size), lambda: split(rows, size)) if size else [rows]

    def _can_skip_rows(self) -> bool:
        head_needs_all = self.tower.training and self.tower.head.couples_rows()
        return self.last is not None and self.last.can_skip_rows() and not head_needs_all

    def _foldable_residual(self) -> nn.Linear | None:
        """The last step's residual map, if nothing but sums lies between it and the classifier."""
        tower = self.tower
        if self.last is None or tower.head or not (tower.after or tower.readout.adds_last):
            return None
        writes_all = self.last.mix is None or self.final.nodes.keys() <= self.last.layout.readers
        return self.last.post.last_residual() if writes_all else None
