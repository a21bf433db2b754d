"""`summary`: a config's network under the config's own names, built without its weights."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from itertools import groupby
from pathlib import Path
from typing import Any

from torch import nn

from unimask.config.files import Overrides
from unimask.config.load import LOCATION, load_config
from unimask.data import split
from unimask.diagnostics.sample import Sample
from unimask.diagnostics.survey import bind, union_of_kinds
from unimask.errors import at
from unimask.masks import REAL, Builder
from unimask.nn.link_decoder import LinkDecoder
from unimask.nn.mixture import Mixture
from unimask.nn.skeleton import without_weights
from unimask.nn.step import Step
from unimask.nn.tower import Tower
from unimask.nn.weights import Parts
from unimask.tasks import Binding, LinkBinding, LinkModel, Model


@dataclass(frozen=True)
class Part:
    """A piece of a tower, such as its input chain or a step. The fields are the keys of the JSON."""

    name: str
    does: str
    parameters: int
    """Of one copy, with its experts."""
    in_width: int | None = None
    """None for a part that the state does not pass through."""
    out_width: int | None = None
    stage: str | None = None
    """Of a step: `before`, `layer` or `after`."""
    layers: list[int] = field(default_factory=list)
    """The layers, from 1, that each have a copy of this step."""
    router: str | None = None
    experts: list[dict[str, Any]] = field(default_factory=list)


def summary(config: str | Path | Mapping[str, Any], data: Any = None, *, overrides: Overrides = None) -> dict[str, Any]:
    """What `unimask summary --json` prints. Where no graph is named, the sizes are the demo's and no mask is built."""
    loaded, graph = load_config(config, data, overrides).with_graph()
    resolved = loaded.config
    names_graph = data is not None or any(getattr(resolved.data, key) for key in LOCATION)
    binding = bind(resolved, graph, split(graph, resolved.data, 0), 0)
    with without_weights():
        model = Model(binding)
        decoder = LinkModel(binding, model).decoder if isinstance(binding, LinkBinding) else None
    towers = [
        {
            "name": name,
            "parameters": _count(tower, model.head.classifiers[name]),
            "parts": [asdict(part) for part in _parts(tower, model.head.classifiers[name])],
        }
        for name, tower in model.backbone.towers.items()
    ]
    sample = Sample.of(graph).graph
    builder = sample.builder(resolved.algebra()) if graph.is_collection else binding.builder
    fuse = {"by": resolved.model.fuse, "parameters": _count(model.head.confidence)}
    decoders = [{"name": "link", "parameters": _count(decoder), "parts": _of_decoder(decoder)}] if decoder else []
    return {
        "model": resolved.name,
        "data": graph.name,
        "names_graph": names_graph,
        "preset": loaded.preset,
        "label_type": graph.label_type,
        "level": graph.level,
        "graphs": graph.topology.graphs,
        "sampled_graphs": sample.topology.graphs,
        "nodes": graph.nodes,
        "features": binding.sizes.features,
        "outputs": binding.task.width(graph),
        "parameters": _count(model, decoder),
        "encodings": {name: encoding.count for name, encoding in resolved.encodings.items()},
        "node_sets": _node_sets(binding, builder, counted=names_graph),
        "masks": _masks(binding, builder, counted=names_graph),
        "towers": towers + decoders,
        "fuse": fuse if len(towers) > 1 else None,
    }


def _count(*modules: nn.Module | None) -> int:
    return sum(weight.numel() for module in modules if module is not None for weight in module.parameters())


def _node_sets(binding: Binding, builder: Builder, counted: bool) -> list[dict[str, Any]]:
    return [
        {"name": name, "by": builder.algebra.nodes[name].by, "size": builder.size(name) if counted else None}
        for name in binding.used_sets
        if name != REAL
    ]


def _masks(binding: Binding, builder: Builder, counted: bool) -> list[dict[str, Any]]:
    masks = []
    for name, expert in binding.architecture.experts().items():
        with at(f"model.experts.{name}"):
            entries = builder.mask(union_of_kinds(expert)).nnz if counted else None
        masks.append({"expert": name, "mask": expert.written_mask, "entries": entries})
    return masks


def _parts(tower: Tower, classifier: nn.Linear) -> Iterator[Part]:
    """In the order of the forward pass."""
    options = tower.layout.options
    embeddings = {"nodes": tower.node_embeddings, "edges": tower.edge_embeddings}
    for name, embedding in embeddings.items():
        if embedding is not None:
            yield Part(f"categories.{name}", f"embeddings of {list(embedding.counts)}", _count(embedding))
    for name, chain in tower.encoders.chains.items():
        if chain:
            yield Part(f"encodings.{name}", repr(chain), _count(chain))
    encoded = sum(encoding.count for encoding in tower.encodings.values())
    width = tower.input.width
    entering = tower.features - encoded + tower.encoders.width
    yield Part("input", _as_written(options.input), _count(tower.input), entering, width)
    for name, start in (*tower.tokens.items(), *tower.pairs.items()):
        yield Part(f"nodes.{name}", "their first states", _count(start))
    if tower.labels is not None:
        yield Part("label_input", "added to the first state", _count(tower.labels))

    yield from _steps(tower.before, width)
    widths = [_leaving(tower.before, width)]
    layers = []
    for layer in tower.layers:
        layers.append(_steps(layer, widths[-1]))
        widths.append(_leaving(layer, widths[-1]))
    for steps, equal in groupby(enumerate(layers, 1), lambda pair: pair[1]):
        numbers = [number for number, _ in equal]
        yield from (replace(step, layers=numbers) for step in steps)

    width = tower.readout.width([widths[number] for number in tower.read]) or 0
    yield Part("readout", tower.readout.by, _count(tower.fusion), widths[-1], width)
    yield from _steps(tower.after, width)
    width = _leaving(tower.after, width)
    if tower.per_graph:
        pooled = tower.layout.pooled
        yield Part("pool", f"{options.pool} of {', '.join(pooled)}", 0, width, width * len(pooled))
        width *= len(pooled)
    if tower.head:
        yield Part("head", _as_written(options.head), _count(tower.head), width, tower.width)
    yield Part("classifier", "[linear]", _count(classifier), tower.width, classifier.out_features)


def _of_decoder(decoder: LinkDecoder) -> list[dict[str, Any]]:
    return [asdict(Part(name, does, _count(*modules))) for name, does, modules in decoder.describe()]


def _as_written(chain: Any) -> str:
    if isinstance(chain, list):
        return f"[{', '.join(map(_as_written, chain))}]"
    if isinstance(chain, dict):
        return "".join(f"{{{name}: {_as_written(inner)}}}" for name, inner in chain.items())
    return str(chain)


def _leaving(stage: Parts[Step], entering: int) -> int:
    return stage.values()[-1].width if stage else entering


def _steps(stage: Parts[Step], width: int) -> list[Part]:
    parts = []
    for name, step in stage.items():
        part = Part(
            name=name,
            does=_as_written(step.layout.options.block),
            in_width=width,
            out_width=step.width,
            parameters=_count(step),
            stage=step.layout.options.stage,
            router=step.layout.options.router.by if len(step.layout.experts) > 1 else None,
            experts=_experts(step.mix) if step.mix else [],
        )
        parts.append(part)
        width = step.width
    return parts


def _experts(mix: Mixture) -> list[dict[str, Any]]:
    return [
        {
            "name": name,
            "mask": expert.options.written_mask,
            "score": expert.options.score.by,
            "heads": expert.shape.heads,
            "terms": list(expert.terms),
            "then": _as_written(expert.options.then) if expert.options.then else None,
            "in_width": expert.shape.features,
            "out_width": mix.then[name].width,
            "parameters": _count(expert, mix.then[name]),
        }
        for name, expert in mix.experts.items()
    ]
