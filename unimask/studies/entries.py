"""The rows of a study: each model on each data set."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from unimask.config.files import Overrides, override_edits
from unimask.config.load import load_config
from unimask.config.options import Config
from unimask.data import Graph, check_trainable, split
from unimask.errors import InputError
from unimask.studies.contestants import Contestant, contestants
from unimask.studies.data_sets import data_sets
from unimask.studies.modules import OwnModule
from unimask.studies.resolving import as_typed, resolve
from unimask.tasks import Metric, Task
from unimask.training.makers import FromFactory

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Entry:
    """One model on one graph."""

    model: str
    data: str
    config: Config
    graph: Graph
    preset: str | None
    fixed: tuple[str, ...]
    """The keys that the user set, which no search may change."""
    module: OwnModule | None = None
    """What is trained in place of the config's network."""
    swept: dict[str, Any] = field(default_factory=dict)
    ablation: str | None = None
    whole: "Entry | None" = None
    """The entry that this one is an ablation of."""

    @property
    def name(self) -> str:
        values = [f"{key}={as_typed(value)}" for key, value in self.swept.items()]
        return ", ".join(filter(None, [self.model, *values, self.ablation]))

    @property
    def metric(self) -> Metric:
        return Metric.pick(self.graph.metric)

    def check_data(self, seed: int) -> None:
        """Refuses at once what would fail every run on this graph."""
        check_trainable(self.graph, split(self.graph, self.config.data, seed))
        Task.unfitted(self.graph, self.config.data.task)


def entries(configs: Any, data: Any = None, overrides: Overrides = None, seeds: Sequence[int] = (0,)) -> list[Entry]:
    """Each model on each data set. That is loaded once, so its partitions and masks serve all its entries."""
    models = contestants(configs)
    sources = data_sets(data)
    source_texts = [str(source) if isinstance(source, str | Path) else None for source in sources]
    _check_once_each([model.name or model.origin for model in models], "CONFIG")
    _check_once_each(source_texts, "--data")
    resolved = resolve(models, sources, overrides, seeds)
    fixed = tuple(".".join(edit.key) for edit in override_edits(overrides) if edit.value != {})

    graphs = [data_set.graph for data_set in resolved]
    for graph in graphs:
        for note in graph.notes:
            log.info(note)
    own_names = [model.name or loaded.config.name for model, loaded in zip(models, resolved[0].configs, strict=True)]
    model_names = _told_apart(own_names, [model.origin for model in models])
    graph_names = _told_apart([graph.name for graph in graphs], source_texts)
    return [
        Entry(
            model=model_name,
            data=graph_name,
            config=_for_a_study(loaded.config, model),
            graph=data_set.graph,
            preset=loaded.preset,
            fixed=fixed,
            module=OwnModule(model.factory) if model.factory else None,
        )
        for graph_name, data_set in zip(graph_names, resolved, strict=True)
        for model_name, model, loaded in zip(model_names, models, data_set.configs, strict=True)
    ]


def changed(config: Config, changes: Mapping[str, Any]) -> Config:
    """A resolved config with some keys set anew, by the rules of `--set`."""
    content = {key: value for key, value in config.written().items() if key != "data"}
    return load_config(content, None, changes).config.model_copy(update={"data": config.data})


@contextmanager
def blaming(place: str) -> Iterator[None]:
    """Names the true source of what `changed` is given."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {str(error).removeprefix('overrides: ').removeprefix('config: ')}") from None


def _check_once_each(texts: list[str | None], place: str) -> None:
    if not texts:
        raise InputError(f"{place}: the list is empty. Give at least one.")
    for text, count in Counter(filter(None, texts)).items():
        if count > 1:
            raise InputError(f"{place}: '{text}' is given {count} times. Keep one.")


def _told_apart(names: list[str], texts: list[str | None]) -> list[str]:
    """A name that stands twice gains the text that it was given by, or else its place in the list."""
    return [
        name if names.count(name) == 1 else f"{name} ({text or number})"
        for number, (name, text) in enumerate(zip(names, texts, strict=True), 1)
    ]


def _for_a_study(config: Config, model: Contestant) -> Config:
    if model.factory:
        config = FromFactory(model.factory).settings(config).model_copy(update={"search": config.search})
    if not config.train.tensorboard:
        return config
    log.warning(f"{config.name}: train.tensorboard is ignored, as only `unimask run` writes a run folder.")
    return config.model_copy(update={"train": config.train.model_copy(update={"tensorboard": False})})
