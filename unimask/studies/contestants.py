"""What `compare` is given as models: configs, and factories of the user's own modules, each with or without a name."""

import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn

from unimask.config.merge import VARIANTS, edits_of
from unimask.config.options import Config
from unimask.config.reading import Place
from unimask.errors import InputError, suggest
from unimask.plugins import load_plugin
from unimask.tasks.signatures import Factory

ConfigLike = str | Path | Mapping[str, Any]

_IN_A_FILE = re.compile(r"(.+\.py)(?::(\w*))?")
_CONFIG_KEYS = {*Config.model_fields, *VARIANTS, "extends", "module"}
_OF_THE_NETWORK = re.compile(r"(model|nodes|masks|encodings|train\.losses|train\.loss_on)(\..*)?", re.DOTALL)

_beside_files: dict[str, Path] = {}
"""The modules that a named file imported from its own folder, each with that folder."""


@dataclass(frozen=True)
class Contestant:
    """One model of a study, before it meets a graph."""

    config: ConfigLike
    """For a module, its settings alone."""
    factory: Factory | None = None
    name: str | None = None
    """Given by the user, in place of the config's own."""
    origin: str | None = None
    """The text that the user named it by, if any."""


def is_of_the_network(key: str) -> bool:
    """Whether a dotted key describes a config's network, and so means nothing to a user's module."""
    return _OF_THE_NETWORK.fullmatch(key) is not None


def contestants(given: Any) -> list[Contestant]:
    """From one model, a list of them, or a mapping of names to models."""
    if isinstance(given, list | tuple):
        return [contestant for one in given for contestant in contestants(one)]
    if _holds_names(given):
        return [replace(_contestant(model), name=str(name)) for name, model in given.items()]
    return [_contestant(given)]


def _holds_names(given: Any) -> bool:
    """A config's keys are its sections, so a mapping without any of those is no config."""
    if not isinstance(given, Mapping) or not given:
        return False
    return all(str(key).partition(".")[0] not in _CONFIG_KEYS for key in given)


def _contestant(given: Any) -> Contestant:
    if isinstance(given, str | Path):
        if named := _IN_A_FILE.fullmatch(str(given)):
            return _from_file(*named.groups())
        return Contestant(given, origin=str(given))
    if not isinstance(given, Mapping):
        return _module(given, {})
    if "module" in given:
        return _module(given["module"], {key: value for key, value in given.items() if key != "module"})
    for key, value in given.items():
        if callable(value):
            raise InputError(
                f"config: {key}: holds a factory among the keys of a config. Write {{'module': factory, 'name': ..., "
                "'train': ...}, or name all models, with names that are no keys of a config: {'Mine': factory}."
            )
    return Contestant(given)


def _module(factory: Any, settings: dict[str, Any], name: str | None = None) -> Contestant:
    if isinstance(factory, nn.Module):
        kind = type(factory).__name__
        raise InputError(
            f"{kind}: is a module that is already built, and each seed and graph needs a fresh one. Give its class, "
            f"or a function that makes one: lambda in_features, out_features: {kind}(...)."
        )
    if not callable(factory):
        raise InputError(
            "config: should be a zoo name, a path, a dict, or a function or class that makes a torch.nn.Module, "
            f"not {type(factory).__name__}."
        )
    for edit in edits_of(settings, Place("config")):
        key = ".".join(edit.key)
        if is_of_the_network(key):
            raise InputError(f"config: {key}: describes a network, and 'module' brings its own. Leave one out.")
    stand_in = {} if "extends" in settings else {"model.experts.module": "A"}  # every config has an expert
    return Contestant({"name": name or _name_of(factory), **stand_in, **settings}, factory)


def _name_of(factory: Any) -> str:
    while isinstance(factory, partial):
        factory = factory.func
    name = getattr(factory, "__name__", type(factory).__name__)
    return "module" if name == "<lambda>" else name


def _from_file(file: str, name: str | None) -> Contestant:
    """`file.py:Name`, which is a factory, or a dict with `module`."""
    if not name:
        raise InputError(f"{file}: names no model. Add the class or function that makes it, as in {file}:Net.")
    defined = vars(_run_beside_its_folder(file))
    if name not in defined:
        own = [key for key, value in defined.items() if getattr(value, "__module__", None) == defined["__name__"]]
        raise InputError(f"{file}: defines no '{name}'. {suggest(name, own)}")
    found = defined[name]
    settings = dict(found) if isinstance(found, Mapping) and "module" in found else {"module": found}
    return replace(_module(settings.pop("module"), settings, name), origin=f"{file}:{name}")


def _run_beside_its_folder(file: str) -> Any:
    """As with `python file.py`, it can import its neighbours. Two authors may each have a `layers.py`."""
    if not Path(file).is_file():
        raise InputError(f"{file}: no such file. Give the path of a .py file, then a colon and a name in it.")
    folder = Path(file).resolve().parent
    for name, home in list(_beside_files.items()):
        if home != folder and _lies_in(folder, name):
            del _beside_files[name]
            sys.modules.pop(name, None)
    before = set(sys.modules)
    sys.path.insert(0, str(folder))
    try:
        return load_plugin(file)
    finally:
        _beside_files.update({name: folder for name in sys.modules.keys() - before if _lies_in(folder, name)})
        sys.path.remove(str(folder))
        if str(folder) not in sys.path:
            sys.path.append(str(folder))  # for the imports inside its functions


def _lies_in(folder: Path, module: str) -> bool:
    package = module.partition(".")[0]
    return (folder / package).is_dir() or (folder / f"{package}.py").is_file()
