"""Reading run folders of earlier formats. Their files are not rewritten: each is brought up to date as it is read.

Format 1 saved weights by position, as `towers.0.layers.1.0.experts.2.value.weight`.
"""

import re
from collections.abc import Iterable
from typing import Any

import torch

from unimask.config.options import Config
from unimask.masks import KMeans, Learned, partitions
from unimask.nn.layout import StepLayout, TowerLayout
from unimask.nn.weights import key_of
from unimask.training.files import FORMAT, Groups

_TERMS = {"kind_bias": "kind_bias.bias", "kind_scale": "kind_scale.scale", "edge.weight": "edge.map.weight"}
_STEP = re.compile(r"(before|after|layers\.\d+)\.(\d+)(.*)", re.DOTALL)
_WEIGHT_GROUPS = ("weights", "best", "average")


_MEANING_OF_FORMAT_1: dict[str, dict[str, Any]] = {
    "model": {"edge_weights": False, "edge_direction": "incoming", "label_degrees": True},
    "data": {"node_order": "rows", "label_type": "class", "empty_classes": True, "unlabelled": [], "weight": False},
}
"""The values under which options that came later change nothing."""
_UNFLIPPED = {"flip": False}


def manifest_from_format_1(manifest: dict[str, Any]) -> dict[str, Any]:
    config = manifest["config"]
    for section, options in _MEANING_OF_FORMAT_1.items():
        config[section] |= options
    if laplacian := (config.get("encodings") or {}).get("laplacian"):
        laplacian |= _UNFLIPPED
    added = {"ranks": 1, "partitioner": partitions.METIS, "metric": config["data"].get("metric")}
    return added | manifest | {"format": FORMAT, "began_in_format_1": True}


def with_meaning_of_format_1(config: Config) -> Config:
    """For the config of a command that resumes such a run."""
    sections = {
        section: getattr(config, section).model_copy(update=options)
        for section, options in _MEANING_OF_FORMAT_1.items()
    }
    encodings = {
        name: encoding.model_copy(update=_UNFLIPPED) if encoding.by == "laplacian" else encoding
        for name, encoding in config.encodings.items()
    }
    return config.model_copy(update=sections | {"encodings": encodings})


def tensors_from_format_1(groups: Groups, config: Config, parameters: Iterable[str] = ()) -> Groups:
    """The content of a weights file or a checkpoint. A checkpoint needs the names of the optimizer's `parameters`."""
    names = _Names(config)
    migrated = dict(groups)
    for group in groups.keys() & _WEIGHT_GROUPS:
        migrated[group] = {names.of_weight(name): tensor for name, tensor in groups[group].items()}
        migrated[group] |= {name: torch.empty(0) for name in names.markers()}
    if "supernodes" in groups:
        migrated["supernodes"] = {names.in_backbone(name): tensor for name, tensor in groups["supernodes"].items()}
    if "optimizer" in groups:
        order = _in_old_order(list(parameters))
        moments = {tuple(name.split(".")): tensor for name, tensor in groups["optimizer"].items()}
        migrated["optimizer"] = {f"{order[int(index)]}/{moment}": t for (index, moment), t in moments.items()}
    if "loop" in groups:
        migrated["loop"] = {name.replace("gpu_", "cuda_"): tensor for name, tensor in groups["loop"].items()}
    return migrated


def _in_old_order(parameters: list[str]) -> list[str]:
    """Format 1 had each expert's `kind_bias` and `kind_scale` before its other weights, and all else in this order."""
    starts: dict[str, int] = {}

    def place(numbered: tuple[int, str]) -> tuple[int, int]:
        number, name = numbered
        in_expert = re.match(r"(.*\.mix\.experts\.[^.]+)\.(.*)", name, re.DOTALL)
        if not in_expert:
            return number, 0
        early = {"terms.kind_bias.bias": -2, "terms.kind_scale.scale": -1}
        return starts.setdefault(in_expert[1], number), early.get(in_expert[2], number)

    return [name for _, name in sorted(enumerate(parameters), key=place)]


class _Names:
    """From format 1's names to today's, for one config."""

    def __init__(self, config: Config) -> None:
        self.towers = list(config.towers().items())
        self.node_sets = config.algebra().nodes

    def of_weight(self, old: str) -> str:
        if old == "updates":  # of an average
            return old
        if old.startswith("confidence."):
            return f"head.{old}"
        _, number, rest = old.split(".", 2)
        if rest.startswith("classifier."):
            return f"head.classifiers.{key_of(self.towers[int(number)][0])}.{rest.removeprefix('classifier.')}"
        return f"backbone.{self.in_backbone(old)}"

    def in_backbone(self, old: str) -> str:
        _, number, rest = old.split(".", 2)
        name, tower = self.towers[int(number)]
        if in_step := _STEP.fullmatch(rest):
            stage, index, inner = in_step.groups()
            step_name, step = list(tower.stage(_stage_of(stage)).items())[int(index)]
            rest = f"{stage}.{key_of(step_name)}{self._in_step(inner, step)}"
        elif rest.startswith("embeddings."):
            tokens = [name for name in tower.sets if isinstance(self.node_sets.get(name), Learned)]
            rest = f"tokens.{key_of(tokens[int(rest.removeprefix('embeddings.'))])}.embedding"
        return f"towers.{key_of(name)}.{rest}"

    def markers(self) -> list[str]:
        """The empty tensors by which a router that concatenates names the order of its experts."""
        return [
            f"backbone.towers.{key_of(name)}.{stage}.{key_of(step_name)}.{_routing(step)}.side_by_side"
            for name, tower in self.towers
            for stage in _stages(tower)
            for step_name, step in tower.stage(_stage_of(stage)).items()
            if step.experts and step.options.router.concatenates
        ]

    def _in_step(self, old: str, step: StepLayout) -> str:
        if old.startswith(".gate."):
            return f".{_routing(step)}.{old.removeprefix('.gate.')}"
        numbered = re.fullmatch(r"\.(experts|then|codebooks)\.(\d+)\.(.*)", old, re.DOTALL)
        if not numbered:
            return old
        part, index, rest = numbered.groups()
        if part == "codebooks":
            sets = [name for name, nodes in self.node_sets.items() if name in step.sets and isinstance(nodes, KMeans)]
            return f".codebooks.{key_of(sets[int(index)])}.{rest}"
        if part == "experts" and rest in _TERMS:
            rest = f"terms.{_TERMS[rest]}"
        return f".mix.{part}.{key_of(list(step.experts)[int(index)])}.{rest}"


def _routing(step: StepLayout) -> str:
    return f"mix.routing.{key_of(','.join(step.experts))}"


def _stages(tower: TowerLayout) -> list[str]:
    return ["before", *(f"layers.{number}" for number in range(tower.options.layers)), "after"]


def _stage_of(path: str) -> str:
    return "layer" if path.startswith("layers") else path
