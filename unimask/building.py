"""The functions that build a module or a mask for a user's own training loop."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from unimask.api import ConfigLike, Device
from unimask.config.files import Overrides
from unimask.config.load import load_config, load_data
from unimask.data import DataOptions, Graph, load, split
from unimask.data.sorting import in_id_order
from unimask.errors import InputError
from unimask.masks import Algebra, Mask
from unimask.nn import Backbone
from unimask.nn.arguments import check_columns, check_count
from unimask.nn.backbone import build_towers
from unimask.nn.tower import InputSizes
from unimask.plugins import load_installed
from unimask.tasks import Binding, BoundModel, Model, Task, binding_for, completed
from unimask.training.devices import pick_device
from unimask.training.memory import check_weights_fit
from unimask.training.randomness import own_modes, seeded
from unimask.training.runs import seed_range

log = logging.getLogger(__name__)


@own_modes()
def build_backbone(
    config: ConfigLike,
    in_features: int | Sequence[int],
    edge_features: int | Sequence[int] = 0,
    *,
    classes: int | None = None,
    overrides: Overrides = None,
    seed: int | None = None,
) -> Backbone:
    """The network of a config without its classifier, for any graph: `net(x, edge_index, edge_attr, batch)`.

    A list in place of a width says that the columns are categories, and how many values each has: `[28]`.
    `classes` is the number of node classes in `y`; without it, each graph has as many as its `y` shows. A `seed` fixes
    the weights and the random masks. Without one, the weights come from torch's generator, as any module's do.
    """
    from unimask.nn.edge_mask import EdgeMask

    architecture = load_config(config, _NO_GRAPH, overrides).config
    features, node_categories = check_columns("in_features", in_features, fewest=1)
    edge_columns, edge_categories = check_columns("edge_features", edge_features, fewest=0)
    sizes = InputSizes(
        features=features,
        edge_features=edge_columns,
        node_categories=node_categories,
        edge_categories=edge_categories,
        label_features=check_count("classes", classes or 0, 0),
    )
    check_weights_fit(lambda: Backbone(architecture, sizes, build_towers(architecture, sizes)))
    with _drawing(seed):
        towers = build_towers(architecture, sizes)
    return Backbone(architecture, sizes, towers, seed=seed or 0, edge_mask=EdgeMask())


@own_modes()
def build_model(
    config: ConfigLike,
    data: Any = None,
    *,
    overrides: Overrides = None,
    seed: int | None = None,
    device: Device = "cpu",
) -> BoundModel:
    """A backbone and a head that are bound to some data: `model()` gives [nodes or graphs, outputs].

    It sees the labels of `model.train_mask`: the graph's `train_mask`, or what `data.split` asks for. With neither it
    sees none, since any node may be one that you test on. `seed` is as for `build_backbone`, and picks the split too.

    For links, `model(pairs)` gives a logit for each column of [2, pairs]. It sees the training edges, or all of them.
    """
    _refuse_learned_features(data)

    def read(source: Any, options: DataOptions) -> Graph:
        # The user's own loss reads their own `y`, so column i must be the label i.
        return load(source, options.model_copy(update={"empty_classes": True}), seeds=[seed or 0])

    loaded = load_config(config, data, overrides)
    Task.named(loaded.config.data.task)
    loaded, graph = loaded.with_graph(read)
    resolved = loaded.config
    if not graph.outputs and graph.level != "link":
        raise InputError(f"{graph.name}: has no labels, so the number of classes is unknown. Give it `y`.")
    has_split = graph.splits or resolved.data.split
    seen = torch.full((graph.items,), graph.level == "link")  # a network needs edges, and can do without labels
    if has_split:
        seen = split(graph, resolved.data, seed or 0).train
    task = Task.of(graph, resolved.data.task, graph.y[seen])
    device = pick_device(device, resolved.engine.backend)
    binding = binding_for(resolved, graph, task, graph.with_labels_of(seen).y, seed=seed or 0, device=device)
    if not has_split and not graph.is_collection:
        _say_that_labels_are_hidden(binding)
    check_weights_fit(lambda: Model(binding))
    with _drawing(seed):
        model = completed(Model(binding))
    model.train_mask = graph.in_given_order(seen)
    return model


def build_mask(
    expression: str,
    data: Any = None,
    *,
    nodes: Mapping[str, Any] | None = None,
    masks: Mapping[str, str] | None = None,
    seed: int = 0,
) -> Mask:
    """The mask of an expression, for `attend`. `nodes` and `masks` are those sections of a config."""
    load_installed()
    algebra = Algebra.written(nodes, masks)
    reads_labels = any(node_set.reads_labels for node_set in algebra.sets(expression).values())
    source, options = load_data(data)
    # The mask's rows are the user's, and its labels those that `run` would train on.
    in_rows = options.model_copy(update={"node_order": "rows"})
    graph = load(source if reads_labels else _without_labels(source), in_rows, seeds=[seed])
    train = None
    if reads_labels:
        in_run = in_id_order(graph) if options.node_order == "id" else graph
        train = in_run.in_given_order(split(in_run, options, seed).train)
    return graph.builder(algebra, train, seed).mask(expression)


_NO_GRAPH = Graph("", torch.empty(0, 0), torch.empty(2, 0, dtype=torch.int64), torch.empty(0, dtype=torch.int64), ())
"""Stands in for the data of a backbone, so that no data set's preset applies."""


def _drawing(seed: int | None) -> AbstractContextManager[None]:
    return nullcontext() if seed is None else seeded(seed_range(seed, 1)[0])


def _without_labels(source: Any) -> Any:
    """A `Data` without its labels and splits, which may be for graphs or for edges. Other sources stay as they are."""
    if not hasattr(source, "edge_index") or not hasattr(source, "to_dict"):
        return source
    from torch_geometric.data import Data

    kept = {key: value for key, value in source.to_dict().items() if not _is_label_or_split(key)}
    return Data(**kept | {"num_nodes": source.num_nodes})


def _is_label_or_split(key: str) -> bool:
    return key in ("y", "label", "labels", "split", "public_split") or key.endswith(("_mask", "_masks", "_idx"))


def _refuse_learned_features(data: Any) -> None:
    for name in "x", "edge_attr", "edge_weight":
        features = getattr(data, name, None)
        if isinstance(features, torch.Tensor) and features.requires_grad:
            raise InputError(
                f"build_model: the graph's {name} requires a gradient, and this model keeps a constant copy of it, so "
                f"what made it would never train. Use unimask.build_backbone, or give {name}.detach()."
            )


def _say_that_labels_are_hidden(binding: Binding) -> None:
    name = binding.graph.name
    if any(binding.supernode_labels(node_set) is not None for node_set in binding.used_sets):
        log.warning(f"{name} has no train_mask, so the label supernodes stay empty. Set one to fill them.")
    if binding.architecture.model.label_input:
        log.warning(f"{name} has no train_mask, so model.label_input has no label to show. Set one.")
