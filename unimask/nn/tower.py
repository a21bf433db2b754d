"""A tower: input, `before` steps, layers, readout, `after` steps and head. This is the plain forward pass."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unimask.engine.linear import Source, States, dense
from unimask.engine.rows import Rows
from unimask.errors import InputError
from unimask.masks import REAL, Pairs
from unimask.masks.mask import spans
from unimask.nn.architecture import Architecture
from unimask.nn.chaining import build_chain
from unimask.nn.chains import Chain, Setting
from unimask.nn.features import Features
from unimask.nn.grammar import parse, uses
from unimask.nn.layout import TowerLayout
from unimask.nn.options import StepDefaults
from unimask.nn.passes import Pass
from unimask.nn.pooling import GRAPHS, pooled
from unimask.nn.starts import Embeddings, EncodingEncoders, PairStart, Start, start_of
from unimask.nn.step import Step, around_rows
from unimask.nn.structure import Structure
from unimask.nn.weights import Parts, Weights


class InputSizes(NamedTuple):
    """The widths of what a network takes."""

    features: int
    edge_features: int = 0
    label_features: int = 0  # of a label, where labels are an input
    node_categories: tuple[int, ...] = ()  # of each feature, where the data says so and the config does not
    edge_categories: tuple[int, ...] = ()
    per_graph: bool = False  # whether it gives a row for each graph, and not for each node
    real_rows_only: bool = False  # whether no supernode is read after the step that has it, as in a single layer


class Tower(nn.Module):
    """A network from the features to one embedding for each row: the real nodes', then each node set's."""

    def __init__(self, layout: TowerLayout, architecture: Architecture, sizes: InputSizes) -> None:
        super().__init__()
        options = layout.options
        self.layout = layout
        self.readout = options.readout
        self.node_sets = {name: nodes for name, nodes in architecture.algebra().nodes.items() if name in layout.sets}
        self._model_width = architecture.model.width
        self._real_rows_only = sizes.real_rows_only
        self.encodings = {} if options.reads == "features" else architecture.encodings

        categories = architecture.categories
        node_categories = categories.nodes or sizes.node_categories
        edge_categories = categories.edges or sizes.edge_categories
        node_width = categories.width or self._model_width
        self.node_embeddings = None
        if options.reads != "encodings":
            self.node_embeddings = _embeddings("nodes", node_categories, sizes.features, node_width)
        self.edge_embeddings = None
        if layout.reads_edge_features(self.node_sets):
            self.edge_embeddings = _embeddings("edges", edge_categories, sizes.edge_features, self._model_width)
        self._edge_features = self._model_width if self.edge_embeddings else sizes.edge_features
        own = node_width if self.node_embeddings else sizes.features
        own = 0 if options.reads == "encodings" else own
        self.features = own + sum(encoding.count for encoding in self.encodings.values())
        self.encoders = EncodingEncoders(self.encodings, self._setting(layout.key, options, entering=0, first=0))
        self.input = self._chain("input", own + self.encoders.width)
        self.maps_input = uses(parse(options.input), "linear") > 0
        self.tokens: Parts[Start] = Parts()
        for name, nodes in self.node_sets.items():
            if start := start_of(name, nodes, self.input.width, self._edge_features):
                self.tokens[name] = start
        self.pairs: Parts[PairStart] = Parts()
        for name in layout.pair_sets:
            pairs = architecture.nodes[name]
            assert isinstance(pairs, Pairs)
            self.pairs[name] = PairStart(
                name, pairs, self._model_width, self._edge_features, are_embedded=self.edge_embeddings is not None
            )
        self.labels = None
        if architecture.model.label_input and sizes.label_features:
            self.labels = nn.Embedding(sizes.label_features, self.input.width)

        self.before, first = self._stage("before", self.input.width, first=self.input.width)
        self.layers: list[Parts[Step]] = nn.ModuleList()  # type: ignore[assignment]
        widths = [first]
        for _ in range(options.layers):
            layer, width = self._stage("layer", widths[-1], first)
            if layer:
                self.layers.append(layer)
                widths.append(width)

        # The features themselves stay out of the readout.
        starts_from_features = not self.maps_input and not self.before and len(widths) > 1
        skipped = 1 if starts_from_features else 0
        self.read = [number + skipped for number in self.readout.reads(len(widths) - skipped)]
        fused = self.readout.width([widths[number] for number in self.read])
        if fused is None:
            raise InputError(f"{layout.key}.readout: the layers' widths differ, {widths}. Use 'concat' or 'last'.")
        self.fusion = Weights(self.readout.weights(fused, len(self.read)))
        self.after, width = self._stage("after", fused, first)
        self.per_graph = sizes.per_graph
        self.head = self._chain("head", width * len(layout.pooled) if self.per_graph else width)
        self.width = self.head.width
        self.steps = [step for stage in (self.before, *self.layers, self.after) for step in stage.values()]
        self.adds_first = any(step.layout.options.residual == "initial" for step in self.steps)
        for name in layout.pair_sets:
            users = [step for step in self.steps if step.pair_experts(name)]
            for expert in users[-1].pair_experts(name) if users else ():
                expert.drop_update()

    def forward(self, run: Pass) -> Tensor:
        """[rows, width], or [graphs, width]."""
        run = self.begin(run)
        return self.finish(self.states(run), run)

    def begin(self, run: Pass) -> Pass:
        """This tower's own view of a pass: with its embeddings as the features, and the first states of its pairs."""
        if self.node_embeddings or self.edge_embeddings:
            given = run.features
            x = given.x
            edge_attr = given.edge_attr
            if self.node_embeddings:
                x = self.node_embeddings(given, "x")
            if self.edge_embeddings and edge_attr is not None:
                edge_attr = self.edge_embeddings(given, "edge_attr")
            run = replace(run, features=Features(given.structure, given.encodings, x, edge_attr))
        if self.pairs:
            run = replace(run, pair_states={name: start(None, run) for name, start in self.pairs.items()})
        return run

    def encode(self, x: States, rows: Rows, run: Pass) -> States:
        """From the features and encodings of some rows through the `input` chain."""
        if self.encodings:
            x = self.encoders(x, rows, run)
        return run_alone(self.input, x, rows, run)

    def states(self, run: Pass) -> list[States]:
        """The state before the first layer, and after each."""
        rows = run.structure.rows(self.layout.sets)
        start = self.encode(run.inputs(self.layout.sets, self.layout.options.reads), rows, run)
        start = self.with_tokens_and_labels(start, rows, run)
        h = start
        for step in self.before.values():
            h = step(h, start, rows, run)
        states = [h]
        for layer in self.layers:
            for step in layer.values():
                h = step(h, states[0], rows, run)
            states.append(h)
        return states

    def finish(self, states: list[States], run: Pass) -> Tensor:
        """The readout of those states, the `after` steps and the head."""
        rows = run.structure.rows(self.layout.sets)
        h = self.readout.checked_fuse(self.fusion, [dense(states[number]) for number in self.read])
        for step in self.after.values():
            h = step(h, states[0], rows, run)
        if self.per_graph:
            return self._of_graphs(dense(h), rows, run)
        return dense(run_alone(self.head, h, rows, run))

    def _of_graphs(self, h: Tensor, rows: Rows, run: Pass) -> Tensor:
        structure = run.structure
        places = spans(rows.sizes)
        sets = [pooled(h[places[name]], name, self.layout.options.pool, structure) for name in self.layout.pooled]
        return dense(run_alone(self.head, torch.cat(sets, 1), self.output_rows(structure), run))

    def output_rows(self, structure: Structure) -> Rows:
        """What the rows of `forward` stand for."""
        if not self.per_graph:
            return structure.rows(self.layout.sets)
        return structure.keep("graphs", lambda: Rows.whole({GRAPHS: structure.topology.graphs}))

    def with_tokens_and_labels(self, h: States, rows: Rows, run: Pass) -> States:
        """The result of the `input` chain, with the supernodes' own first states, and each known label's vector."""
        for name, token in self.tokens.items():
            span = spans(rows.sizes)[name]
            h = dense(h).slice_scatter(token(dense(h)[span], run), 0, span.start, span.stop)
        if self.labels is not None and run.labels is not None:
            labels = F.pad(run.labels, (0, 0, 0, rows.count - len(run.labels)))
            h = dense(h).addmm(labels, self.labels.weight)
        return h

    def __repr__(self) -> str:
        embeddings = {"nodes": self.node_embeddings, "edges": self.edge_embeddings}
        lines = [f"({name}): {embedding!r}" for name, embedding in embeddings.items() if embedding]
        lines += [f"({name}): {chain!r}" for name, chain in self.encoders.chains.items() if chain]
        lines += [f"(input): {self.input!r}"] if self.input else []
        lines += [f"({name}): {start!r}" for name, start in (*self.tokens.items(), *self.pairs.items())]
        lines += [f"(labels): {self.labels!r}"] if self.labels else []
        lines += [f"(before.{name}): {step!r}" for name, step in self.before.items()]
        layers = Counter("\n".join(f"({name}): {step!r}" for name, step in layer.items()) for layer in self.layers)
        lines += [f"(layers): {count} x\n  " + text.replace("\n", "\n  ") for text, count in layers.items()]
        lines.append(f"(readout): {self.readout.by}")
        lines += [f"(after.{name}): {step!r}" for name, step in self.after.items()]
        if self.per_graph:
            lines.append(f"(pool): {self.layout.options.pool} of {', '.join(self.layout.pooled)}")
        lines += [f"(head): {self.head!r}"] if self.head else []
        return "Tower(\n  " + "\n".join(lines).replace("\n", "\n  ") + "\n)"

    def _setting(self, key: str, options: StepDefaults, entering: int, first: int) -> Setting:
        return Setting(
            key=key,
            norm=options.norm,
            residual=options.residual,
            dropout=options.dropout,
            width=self._model_width,
            input=entering,
            first=first,
        )

    def _chain(self, name: str, width: int) -> Chain:
        options = self.layout.options
        setting = self._setting(f"{self.layout.key}.{name}", options, entering=width, first=width)
        return build_chain(parse(getattr(options, name)), width, setting)

    def _stage(self, stage: str, width: int, first: int) -> tuple[Parts[Step], int]:
        """The steps of one stage, and the width that leaves them."""
        stateful = {REAL} | {name for name, nodes in self.node_sets.items() if nodes.starts != "centroid"}
        steps: Parts[Step] = Parts()
        for name, layout in self.layout.stage(stage).items():
            setting = self._setting(f"{layout.key}.block", layout.options, entering=width, first=first)
            step = Step(layout, setting, self.node_sets, self._edge_features)
            if layout.experts and not self._real_rows_only and not stateful <= layout.readers:
                setting.require_equal("a step that leaves some node sets as they are", width, step.width)
            steps[name] = step
            width = step.width
        return steps, width


def _embeddings(key: str, counts: tuple[int, ...], columns: int, width: int) -> Embeddings | None:
    if counts and len(counts) != columns:
        raise InputError(f"categories.{key}: has {len(counts)} counts for {columns} columns. Give one for each.")
    return Embeddings(counts, width) if any(counts) else None


def run_alone(chain: Chain, x: States, rows: Rows, run: Pass) -> States:
    """A chain outside any step, whose `add` and `times` read x itself."""
    if not chain:
        return x
    source = Source(x)
    return chain(x, around_rows(source, source, rows, run.structure.select(rows, rows), run))
