"""Graph transformers as short YAML files of attention masks, run by one shared engine."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from unimask.api import load_graph, load_run, predict, run
    from unimask.building import build_backbone, build_mask, build_model
    from unimask.diagnostics.inspecting import inspect
    from unimask.diagnostics.network import summary
    from unimask.engine import attend
    from unimask.errors import InputError
    from unimask.masks import Encoding, MaskEncoding, MaskFunction, NodeSet
    from unimask.nn import Activation, Bias, Operation, PairBias, PairScore, Readout, Router, Score, Scored
    from unimask.plugins import load_plugin
    from unimask.studies.comparing import compare
    from unimask.studies.tuning import tune
    from unimask.tasks import LossTerm, Metric, Task

__all__ = [
    "Activation",
    "Bias",
    "Encoding",
    "InputError",
    "LossTerm",
    "MaskEncoding",
    "MaskFunction",
    "Metric",
    "NodeSet",
    "Operation",
    "PairBias",
    "PairScore",
    "Readout",
    "Router",
    "Score",
    "Scored",
    "Task",
    "attend",
    "build_backbone",
    "build_mask",
    "build_model",
    "compare",
    "inspect",
    "load_graph",
    "load_plugin",
    "load_run",
    "predict",
    "run",
    "summary",
    "tune",
]

# Importing torch takes seconds, so each name is fetched from its module on first use.
_HOMES = {
    "api": ["load_graph", "load_run", "predict", "run"],
    "building": ["build_backbone", "build_mask", "build_model"],
    "diagnostics.inspecting": ["inspect"],
    "diagnostics.network": ["summary"],
    "engine": ["attend"],
    "errors": ["InputError"],
    "masks": ["Encoding", "MaskEncoding", "MaskFunction", "NodeSet"],
    "nn": ["Activation", "Bias", "Operation", "PairBias", "PairScore", "Readout", "Router", "Score", "Scored"],
    "plugins": ["load_plugin"],
    "studies.comparing": ["compare"],
    "studies.tuning": ["tune"],
    "tasks": ["LossTerm", "Metric", "Task"],
}
_PACKAGES = ("engine", "masks", "nn", "tasks")


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("unimask")
    if name in _PACKAGES:
        return import_module(f"unimask.{name}")
    for home, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(import_module(f"unimask.{home}"), name)
            return globals()[name]
    raise AttributeError(f"module 'unimask' has no attribute '{name}'")


def __dir__() -> list[str]:
    return [*__all__, *_PACKAGES, "__version__"]
