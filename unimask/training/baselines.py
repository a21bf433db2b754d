"""Two scores that show whether the graph helps: one prediction for all, and the features without the edges."""

import math
from typing import Any
from weakref import WeakKeyDictionary

import torch

from unimask.config.options import Config
from unimask.data.graph import Graph, Split
from unimask.masks.topology import Cache
from unimask.training.loop import Trainer

Scores = dict[str, float | None]

# With no layers, the input chain feeds the classifier, and the expert that every model must have never runs.
_FEATURES_ONLY = {
    "width": 64,
    "layers": 0,
    "dropout": 0.5,
    "input": ["linear", "relu", "dropout"],
    "experts": {"unused": "I"},
}
# A graph is the sum of its nodes, so it knows how many it has of each kind.
_OF_COLLECTIONS = {"dropout": 0, "pool": "sum", "head": ["linear", "relu"]}
_STEPS = 200
_STEPS_OF_COLLECTIONS = 3000
_MOST_EPOCHS = 200
_FEWEST_EPOCHS = 3

_known: WeakKeyDictionary[Graph, Cache] = WeakKeyDictionary()  # every model of a study has the same baselines


def baselines(config: Config, graph: Graph, split: Split, seed: int, device: torch.device) -> Scores:
    """Their test scores, on the same split and with the same task, class weights and batch size as the model."""
    shared = config.train.model_dump(include={"class_weights", "batch_nodes", "batch_graphs"})
    key = repr((config.data.split, config.data.task, seed, shared))
    cache = _known.setdefault(graph, Cache())
    return dict(cache.remember(key, lambda: _scores(config, shared, graph, split, seed, device)))


def _scores(
    config: Config, shared: dict[str, Any], graph: Graph, split: Split, seed: int, device: torch.device
) -> Scores:
    if graph.is_collection:
        model = _FEATURES_ONLY | _OF_COLLECTIONS
        share = float(split.train.float().mean())
        batches = math.ceil(share * graph.topology.graphs / config.train.batch_graphs)
        train = _budget(_STEPS_OF_COLLECTIONS, batches) | {"lr": 0.003, "weight_decay": 1e-5}
    else:
        model = _FEATURES_ONLY
        batches = math.ceil(graph.nodes / (config.train.batch_nodes or graph.nodes))
        train = _budget(_STEPS, batches) | {"lr": 0.01, "weight_decay": 5e-4}
    blind = Config.model_validate(
        {"model": model, "train": train | shared, "data": {"task": config.data.task}, "engine": config.engine}
    )
    trainer = Trainer(blind, graph, split, seed, device)
    trainer.fit()
    task = trainer.task
    labels = graph.y[split.test]
    constant = task.constant(graph.y[split.train]).expand(len(labels), -1)
    return {
        task.constant_name: task.metric.score(constant, labels),
        "features_only": task.metric.score(trainer.predictions(split.test), labels),
    }


def _budget(steps: int, batches: int) -> dict[str, float]:
    epochs = min(max(steps // batches, _FEWEST_EPOCHS), _MOST_EPOCHS)
    return {"epochs": epochs, "patience": max(epochs // 10, _FEWEST_EPOCHS)}
