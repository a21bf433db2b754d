"""Plug-ins: Python that the user asks for by name, and that adds members to the families of `Component`."""

import hashlib
import re
import sys
import traceback
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import BaseModel

from unimask.errors import InputError
from unimask.options import Component

GROUP = "unimask.plugins"
_FILE_MODULE = "unimask_plugin_"

_loaded_sources: dict[str, bytes] = {}


def load_plugin(path: str | Path) -> ModuleType:
    """Run a Python file, so that configs can name the components that it defines. It runs again only once edited."""
    file = Path(path).resolve()
    if not file.is_file():
        raise InputError(f"{path}: no such plug-in file. Give the path of a .py file.")
    name = _FILE_MODULE + hashlib.sha256(bytes(file)).hexdigest()[:12]
    source = file.read_bytes()
    if name in sys.modules and _loaded_sources.get(name) == source:
        return sys.modules[name]
    _unload(name)
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(file)
    try:
        # Not by importlib, whose cached bytecode misses an edit that keeps the size and the second.
        exec(compile(source, file, "exec"), vars(module))
    except Exception as error:
        _unload(name)
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)]
        place = f"{path}, line {lines[-1]}" if lines else path
        raise InputError(f"{place}: the plug-in failed to load: {_cause(error)}") from error
    _loaded_sources[name] = source
    return module


@cache
def load_installed() -> None:
    """Import the plug-ins that installed packages declare."""
    for entry in entry_points(group=GROUP):
        try:
            entry.load()
        except Exception as error:
            raise InputError(
                f"The installed plug-in '{entry.name}' ({entry.value}) failed to load: {_cause(error).rstrip('.')}."
                " Mend or uninstall its package."
            ) from error


def loaded() -> list[type[Component]]:
    """Every component that a plug-in defines."""
    members = (member for family in Component.__subclasses__() for member in family.choices.values())
    return [member for member in members if not member.built_in()]


def used_by(config: BaseModel) -> list[type[Component]]:
    """The plug-ins' components that a config picks in any field, or names in a text such as a mask expression."""
    members = [type(value) for value in _nested(config) if isinstance(value, Component)]
    written = config.model_dump()
    for family in Component.__subclasses__():
        text = repr([_at(written, key) for key in family.named_in])
        members += [family.choices[word] for word in re.findall(r"\w+", text) if word in family.choices]
    return [member for member in dict.fromkeys(members) if not member.built_in()]


def provided(members: list[type[Component]] | None = None) -> dict[str, str]:
    """These components, or all that are loaded, each as `Family:name` with the file that it came from."""
    return {member.full_name(): str(member.defined_in()) for member in (loaded() if members is None else members)}


def _at(written: Any, key: str) -> Any:
    """The texts at a dotted key."""
    for name in key.split("."):
        written = written.get(name) if isinstance(written, Mapping) else None
    return [value for value in _nested(written) if isinstance(value, str)]


def _nested(value: Any) -> Iterator[Any]:
    """A value and all the values inside it."""
    yield value
    if isinstance(value, BaseModel):
        value = dict(value)
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from _nested(item)


def _unload(module: str) -> None:
    sys.modules.pop(module, None)
    for member in loaded():
        if member.__module__ == module:
            del member.choices[member.by]


def _cause(error: Exception) -> str:
    return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
