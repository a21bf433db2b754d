"""`run.json`: which run a folder holds."""

import platform
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, field_serializer

from unimask import plugins
from unimask.config.merge import Tree
from unimask.config.mistakes import validated
from unimask.config.options import Config
from unimask.config.reading import Place
from unimask.data import Graph
from unimask.errors import InputError
from unimask.masks import partitions
from unimask.tasks import Metric
from unimask.training.files import FORMAT, read_json, reading, write_json
from unimask.training.identity import graph_hash, inputs_hash
from unimask.training.migrations import manifest_from_format_1

MANIFEST = "run.json"

_LIBRARIES = ("unimask", "torch", "numpy", "numba", "scipy", "pymetis", "pydantic", "safetensors")


class GraphRecord(BaseModel):
    """What recognises the graph of a run, which is not copied."""

    name: str
    fingerprint: str
    inputs_fingerprint: str
    """The same without labels and splits."""
    on_disk: bool
    """Whether the config says where it is."""


class Manifest(BaseModel):
    """The content of `run.json`, in today's format."""

    format: int = FORMAT
    began_in_format_1: bool = False
    seed: int
    device: str
    ranks: int
    partitioner: str
    metric: str | None
    """Format 1 has none, unless its config names one."""
    graph: GraphRecord
    plugins: dict[str, str]
    versions: dict[str, str]
    config: Config

    @classmethod
    def of(cls, config: Config, graph: Graph, *, seed: int, device: str, ranks: int, on_disk: bool) -> Self:
        metric = type(Metric.pick(graph.metric))  # which the graph may name, and not the config
        used = plugins.used_by(config) + ([] if metric.built_in() else [metric])
        return cls(
            seed=seed,
            device=device,
            ranks=ranks,
            partitioner=partitions.partitioner(),
            metric=graph.metric,
            graph=GraphRecord(
                name=graph.name,
                fingerprint=graph_hash(config, graph),
                inputs_fingerprint=inputs_hash(config, graph),
                on_disk=on_disk,
            ),
            plugins=plugins.provided(used),
            versions=_versions(),
            config=config,
        )

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / MANIFEST
        if not path.is_file():
            raise InputError(
                f"{folder}: is not a run folder, as it has no {MANIFEST}. Give the --out of `unimask run`."
            )
        content = read_json(path)
        with reading(path):
            if content["format"] > FORMAT:
                raise InputError(
                    f"{path}: has format {content['format']}, and this release reads {FORMAT}. Upgrade it."
                )
            if content["format"] == 1:
                content = manifest_from_format_1(content)
            _require_plugins(folder, dict(content["plugins"]))
            tree = Tree(Place(str(path)))
            tree.content = content["config"]
            return cls.model_validate(content | {"config": validated(Config, tree)})

    def write(self, folder: Path) -> None:
        write_json(folder / MANIFEST, self.model_dump(mode="json"))

    @field_serializer("config")
    def _written(self, config: Config) -> dict[str, Any]:
        return config.written()


def _require_plugins(folder: Path, files: dict[str, str]) -> None:
    plugins.load_installed()
    for component, file in files.items():
        if component not in plugins.provided():
            raise InputError(
                f"{folder}: needs the plug-in that defines {component}, which was {file}. "
                "A run folder never runs code: if you trust that file, give it with --plugin."
            )


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for library in _LIBRARIES:
        with suppress(PackageNotFoundError):
            versions[library] = version(library)
    return versions
