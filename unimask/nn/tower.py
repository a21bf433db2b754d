"""A tower: input, `before` steps, layers, readout, `after` steps, head and classifier."""

from dataclasses import replace
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unimask.engine.linear import Source, States, dense
from unimask.engine.rows import Rows
from unimask.errors import InputError
from unimask.masks import REAL
from unimask.masks.mask import spans
from unimask.nn.architecture import TowerLayout
from unimask.nn.chains import Around, BatchNorm, Chain, Linear, Sizes
from unimask.nn.chunks import stacked
from unimask.nn.grammar import parse, uses
from unimask.nn.scene import Scene
from unimask.nn.step import Pass, Step
from unimask.nn.weights import Weights


class TowerOutput(NamedTuple):
    logits: Tensor
    embeddings: Tensor | None


class Tower(nn.Module):
    def __init__(self, name: str, layout: TowerLayout, scene: Scene) -> None:
        super().__init__()
        self.name, self.layout, self.readout, options = name, layout, layout.options.readout, layout.options
        self.features = scene.features(options.reads)
        sizes = Sizes(f"{layout.key}.input", options, scene.architecture.model.width, self.features, self.features)
        self.input = Chain(parse(options.input), self.features, sizes)
        self.tokens = [s for s in layout.sets if scene.starts(s) == "embedding"]
        counts = (getattr(scene.node_sets[s], "count", scene.size(s)) for s in self.tokens)
        self.embeddings = nn.ParameterList(torch.randn(count, self.input.width) for count in counts)
        shows_labels = scene.architecture.model.label_input
        self.labels = nn.Embedding(len(scene.graph.classes), self.input.width) if shows_labels else None
        self.before, width = self._stage("before", self.input.width, self.input.width, scene)
        self.layers, widths = nn.ModuleList(), [width]
        for _ in range(options.layers):
            layer, width = self._stage("layer", width, widths[0], scene)
            self.layers.extend([layer] if layer else [])
            widths.extend([width] if layer else [])
        self.maps_input = uses(parse(options.input), "linear") > 0
        # The features themselves stay out of the readout.
        skipped = int(not self.maps_input and not self.before and len(widths) > 1)
        self.read = [n + skipped for n in self.readout.reads(len(widths) - skipped)]
        fused = self.readout.width([widths[n] for n in self.read])
        if fused is None:
            raise InputError(f"{layout.key}.readout: the layers' widths differ, {widths}. Use 'concat' or 'last'.")
        self.fusion = Weights(self.readout.weights(fused, len(self.read)))
        self.after, width = self._stage("after", fused, widths[0], scene)
        self.head = Chain(
            parse(options.head), width, replace(sizes, key=f"{layout.key}.head", input=width, first=width)
        )
        self.classifier = Linear(self.head.width, len(scene.graph.classes))
        self._head_couples_rows = any(isinstance(module, BatchNorm) for module in self.head.modules())
        self.steps = [module for module in self.modules() if isinstance(module, Step)]
        self.reads_first = any(step.layout.options.residual == "initial" for step in self.steps)

    def _stage(self, stage: str, width: int, first: int, scene: Scene) -> tuple[nn.ModuleList, int]:
        steps, stateful = nn.ModuleList(), {s for s in self.layout.sets if scene.starts(s) != "centroid"}
        for layout in self.layout.steps.values():
            for _ in range(layout.options.repeat if layout.options.stage == stage else 0):
                sizes = Sizes(f"{layout.key}.block", layout.options, scene.architecture.model.width, width, first)
                steps.append(step := Step(layout, sizes, scene))
                if layout.experts and not stateful <= layout.readers:
                    sizes.require_equal("a step that leaves some node sets as they are", width, step.width)
                width = step.width
        return steps, width

    def forward(self, wanted: Rows, run: Pass, embeddings: bool) -> TowerOutput:
        scene, rows = run.scene, run.scene.rows(self.layout.sets)
        # Only the last step can leave rows out: every earlier state is still read through a mask.
        last = self.steps[-1] if run.states is None and (self.after or self.layers) else None
        skips = last is not None and last.can_skip_rows() and not (self.training and self._head_couples_rows)
        final = wanted if skips else rows
        folded = None if embeddings or last is None else self._foldable_residual(last, final)

        read = scene.select(rows if self.after else final, rows)
        # Without gradients, a state is let go as soon as the readout has its rows.
        early = not torch.is_grad_enabled() and run.states is None

        h = entering = Source(self._start(rows, run))
        first: Source | None = h

        def advance(h: Source, stage: nn.Module) -> Source:
            nonlocal entering
            for step in stage.children():
                entering, ends = h, step is last
                h = Source(step(h, first or h, rows, final if ends else rows, run, not ends or folded is None))
            return h

        h = advance(h, self.before)
        first, states = h if self.reads_first else None, list[Source]()
        for n, layer in enumerate(self.layers):
            if n in self.read or run.states is not None:
                states.append(Source(h.take(read)) if early else h)
            h = advance(h, layer)
        if run.states is not None:
            run.states[self.name] = [dense(state.states) for state in (*states, h)]
            states = [state for n, state in enumerate(states) if n in self.read]
        taken = [dense(state.states) if early else state.take(read) for state in states]
        taken += [dense(h.states)] if len(self.layers) in self.read else []
        h = advance(Source(self.readout.fuse(self.fusion, taken)), self.after)
        x = self.head(h.states, Around(h, h, scene.select(final, final), final.sizes[REAL]))
        logits = self.classifier(x)
        if folded is not None:  # C (x + R h + b) = C x + (C R) h + C b
            logits = logits + entering.map(
                scene.select(final, rows), *(self.classifier.weight @ p for p in folded.parameters())
            )
        kept = scene.select(wanted, final)
        return TowerOutput(Source(logits).take(kept), Source(x).take(kept) if embeddings else None)

    def _foldable_residual(self, last: Step, final: Rows) -> nn.Linear | None:
        """The last step's residual map, if nothing but sums lies between it and the classifier."""
        writes_all = not last.experts or final.nodes.keys() <= last.layout.readers
        linear = not self.head and (self.after or self.readout.adds_last)
        return last.post.last_residual() if writes_all and linear else None

    def _start(self, rows: Rows, run: Pass) -> States:
        scene, reads = run.scene, self.layout.options.reads

        def encode(chunk: Rows) -> States:
            features = Source(scene.inputs(self.layout.sets, reads) if chunk is rows else scene.inputs_of(chunk, reads))
            around = Around(features, features, scene.select(chunk, chunk), chunk.sizes.get(REAL, 0))
            return self.input(features.states, around)

        # Features that no map changes are their own first state, and need no copy.
        h = stacked(encode, run.chunks(rows) if self.maps_input else [rows], rows.count)
        for name, embedding in zip(self.tokens, self.embeddings, strict=True):
            span = spans(rows.sizes)[name]
            h = dense(h).slice_scatter(embedding[: rows.sizes[name]], 0, span.start, span.stop)
        if self.labels is not None and run.labels is not None:
            h = dense(h).addmm(F.pad(run.labels, (0, 0, 0, rows.count - len(run.labels))), self.labels.weight)
        return h
