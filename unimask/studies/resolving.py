"""The configs of a study on one graph: all get the same data, and each the overrides that it has a use for."""

import json
import logging
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from unimask.config.files import Overrides, override_edits
from unimask.config.load import LOCATION, Loaded, load_config
from unimask.config.merge import Edit, NothingToRemove
from unimask.data import DataOptions, Graph, load
from unimask.errors import InputError
from unimask.studies.contestants import Contestant, is_of_the_network

log = logging.getLogger(__name__)


class DataSet(NamedTuple):
    """A loaded graph or collection, and each model's config for it."""

    graph: Graph
    configs: list[Loaded]


class _Resolved(NamedTuple):
    loaded: Loaded
    lacks: dict[str, NothingToRemove]
    """The removals that it skipped, by their keys."""


def resolve(models: list[Contestant], sources: list[Any], overrides: Overrides, seeds: Sequence[int]) -> list[DataSet]:
    """Only the labels that `seeds` train on decide which of a table's columns leak."""
    settings = _one_key_each(overrides)
    _check_network_keys(models, override_edits(settings))
    agreed = [_agreed_settings(models, source, settings) for source in sources]
    by_source = [[_load(model, *given) for model in models] for given in zip(sources, agreed, strict=True)]
    _check_removals(models, by_source)  # A mistake should not wait for the data to load.

    graphs = []
    for number, source in enumerate(sources):
        first = by_source[number][0].loaded
        graph = load(first.source, first.config.data, seeds=seeds)
        # Only the data can tell which section of `tasks:` applies.
        at_level = _agreed_settings(models, source, agreed[number], graph.level)
        by_source[number] = [_load(model, source, at_level, graph.level) for model in models]
        options = by_source[number][0].loaded.config.data
        graphs.append(graph if options == first.config.data else load(first.source, options, seeds=seeds))
    _check_removals(models, by_source)
    return [DataSet(graph, [one.loaded for one in row]) for graph, row in zip(graphs, by_source, strict=True)]


def _check_removals(models: list[Contestant], by_source: list[list[_Resolved]]) -> None:
    """An override that no model has a use for is a mistake."""
    of_configs = [one for row in by_source for model, one in zip(models, row, strict=True) if not model.factory]
    for key, error in of_configs[0].lacks.items() if of_configs else ():
        if all(key in other.lacks for other in of_configs):
            raise error


def as_typed(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _check_network_keys(models: list[Contestant], edits: list[Edit]) -> None:
    keys = [key for edit in edits if is_of_the_network(key := ".".join(edit.key))]
    if keys and all(model.factory for model in models):
        raise InputError(f"{keys[0]}: is a key of a config's network, and a module has none. Set it in the factory.")
    if keys and any(model.factory for model in models):
        log.info(f"Only the configs, and not your own modules, get {', '.join(keys)}.")


def _one_key_each(overrides: Overrides) -> list[str]:
    """So that a model can skip one and keep the rest. Those under `data`, which none skips, stay together."""
    if not isinstance(overrides, Mapping):
        texts = [overrides] if isinstance(overrides, str) else list(overrides or ())
        return [setting for text in texts for setting in _parts_of(text)]
    return [setting for key, value in overrides.items() for setting in _parts_of(_setting(key, value))]


def _parts_of(setting: str) -> list[str]:
    edits = override_edits([setting])
    if len(edits) == 1 or edits[0].key[0] == "data":
        return [setting]
    return [_setting(".".join(edit.key), edit.value) for edit in edits]


def _setting(key: str, value: Any) -> str:
    def plain(value: Any) -> Any:
        if isinstance(value, Mapping):
            return dict(value)
        return value.tolist() if hasattr(value, "tolist") else str(value)

    return f"{key}={json.dumps(value, ensure_ascii=False, default=plain)}"


def _agreed_settings(models: list[Contestant], source: Any, settings: list[str], level: str | None = None) -> list[str]:
    """What any config says of the graph, its split or its metric holds for all."""
    configs = [_load(model, source, settings, level).loaded.config for model in models]
    if all(config.data == configs[0].data for config in configs):
        return settings
    agreed: dict[str, tuple[Any, str]] = {}
    for config in configs:
        for key, value in _stated(config.data).items():
            first_value, first_name = agreed.setdefault(key, (value, config.name))
            if value != first_value:
                raise InputError(
                    f"{key}: is {as_typed(first_value)} for {first_name} and {as_typed(value)} for {config.name}, "
                    f"but all models must get the same. Choose with {'--data' if key == 'data' else '--set'}."
                )
    authors = dict.fromkeys(name for _, name in agreed.values())
    log.info(f"All models get the data: section of {' and '.join(authors)}.")
    shared = [_setting(key, value) for key, (value, _) in agreed.items()]
    return [*settings, *shared]


def _stated(options: DataOptions) -> dict[str, Any]:
    """The keys that a config sets. Those that say where its graph is count as one, `data`."""
    written = options.model_dump(mode="json", include=options.model_fields_set)
    written = {key: value for key, value in written.items() if value is not None and value != {}}
    location = {key: written.pop(key) for key in LOCATION if key in written}
    stated = {f"data.{key}": value for key, value in written.items()}
    return {"data": location, **stated} if location else stated


def _load(model: Contestant, source: Any, settings: list[str], level: str | None = None) -> _Resolved:
    """Skips each setting that removes a name which this config lacks, and for a module those of a network."""
    if model.factory:
        settings = [text for text in settings if not is_of_the_network(".".join(override_edits([text])[0].key))]
    lacks: dict[str, NothingToRemove] = {}
    while True:
        try:
            loaded = load_config(model.config, source, settings)
            return _Resolved(loaded.at_level(level) if level else loaded, lacks)
        except NothingToRemove as error:
            to_blame = [text for text in settings if str(error).startswith(f"{override_edits([text])[0].place}:")]
            if not to_blame:
                raise
            lacks[error.key] = error
            settings = [text for text in settings if text != to_blame[0]]
        except InputError as error:
            if model.origin and str(error).startswith("--set"):
                error.add_note(f"That is for {model.origin}.")
            raise
