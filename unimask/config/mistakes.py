"""From a pydantic error to a message with the place, the key, the cause and the fix."""

import re
from collections.abc import Iterator
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from unimask.config.merge import Key, Tree
from unimask.config.training import TrainOptions
from unimask.data import DataOptions
from unimask.errors import InputError, suggest
from unimask.masks import Encoding
from unimask.nn.options import ModelOptions

Validated = TypeVar("Validated", bound=BaseModel)

_SECTIONS: dict[str, type[BaseModel]] = {"model": ModelOptions, "train": TrainOptions, "data": DataOptions}
_KEY_THEN_CAUSE = re.compile(r"([\w.-]+)[:,] (.*)", re.DOTALL)


class UnknownKey(InputError):
    """A key that no config has, whatever else it holds."""


def validated(kind: type[Validated], tree: Tree, at: Key = ()) -> Validated:
    """The part of the tree at a key, as options."""
    given = tree.content.get(at[0], {}) if at else tree.content
    try:
        options = kind.model_validate(given)
    except ValidationError as failure:
        # A union reports once for each of its forms. The one that got furthest is the one that was meant.
        errors = [(*_explain(error, tree, at), _is_unknown_key(error)) for error in failure.errors()]
        key, cause, unknown = max(errors, key=lambda error: (error[2], len(error[0])))
        message = ": ".join(filter(None, [str(tree.place(key)), ".".join(key), cause]))
        raise (UnknownKey if unknown else InputError)(message) from None
    for key in _flags_read_as_numbers(given, options, at):
        raise InputError(f"{tree.place(key)}: {'.'.join(key)}: should be a number, not true or false.")
    return options


def _is_unknown_key(error: ErrorDetails) -> bool:
    """An encoding without `by` is picked by its key, so an unknown choice there is an unknown key."""
    location = error["loc"]
    if len(location) == 2 and location[0] == "encodings" and isinstance(error["input"], dict):
        return error["input"].get("by") == location[1] and location[1] not in Encoding.choices
    return error["type"] == "unknown_key"


def _explain(error: ErrorDetails, tree: Tree, at: Key) -> tuple[Key, str]:
    key, given, context = _written_key((*at, *error["loc"]), tree.content), error["input"], error.get("ctx", {})
    match error["type"]:
        case "unknown_key":
            name = str(context["key"])
            homes = [section for section, kind in _SECTIONS.items() if name in kind.model_fields]
            misplaced = f"unknown key. Did you mean '{homes[0]}.{name}'?" if homes and len(key) < 2 else None
            return (*key, name), misplaced or error["msg"]
        case "value_error" if key[:-1] == ("encodings",) and isinstance(given, dict) and isinstance(given["by"], int):
            return key, "should be a mapping such as {count: 8}, or null for off."
        case "too_short":
            return key, "none is left. Keep at least one."
        case "missing":
            return (*key, str(error["loc"][-1])), "is missing. Add it, or extend a config that has it."
        case "value_error":
            cause = str(context["error"])
            named = _KEY_THEN_CAUSE.fullmatch(cause)
            return ((*key, *named[1].split(".")), named[2]) if named and not key else (key, cause)
        case _ if given is None:
            return key, "cannot be turned off, and null never restores a default. Give it a value."
        case "literal_error":
            choices = re.findall(r"'([^']*)'", context["expected"])
            return key, f"unknown choice '{given}'. {suggest(str(given), choices)}"
        case "string_type" if isinstance(given, int | float):
            return key, f"should be text, not {given}. If that is a name, put it in quotes."
        case "model_type" | "dict_type":
            return key, f"should be a mapping of keys to values, not {given!r:.80}."
        case "tuple_type" | "list_type":
            return key, f"should be a list, as in [a, b], not {given!r:.80}."
    return key, f"{error['msg'].removeprefix('Input ').partition(', unable')[0]}, not {given!r:.80}."


def _written_key(location: tuple[str | int, ...], content: Any) -> Key:
    """A pydantic location without the names of types that it holds."""
    key = []
    for part in location:
        if (isinstance(content, dict) and part in content) or (isinstance(content, list) and isinstance(part, int)):
            key.append(str(part))
            content = content[part]  # type: ignore[index]
    return tuple(key)


def _flags_read_as_numbers(given: Any, read: Any, key: Key) -> Iterator[Key]:
    """pydantic takes `true` for 1, which would make `dropout: true` or `patience: false` mean something unexpected."""
    if isinstance(given, bool) and type(read) in (int, float):
        yield key
    for name, inner in given.items() if isinstance(given, dict) else ():
        below = read.get(name) if isinstance(read, dict) else getattr(read, name, None)
        yield from _flags_read_as_numbers(inner, below, (*key, name))
