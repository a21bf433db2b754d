"""docs/reference.md, written from the options' own types, defaults and docstrings."""

import inspect
import json
from collections.abc import Iterator
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import TypeAdapter
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from unimask.config.options import Config
from unimask.nn.operations import Nested, Operation
from unimask.nn.options import Inner
from unimask.options import Component, Options
from unimask.plugins import load_installed
from unimask.tasks import Metric, Task

_HEAD = """\
# Config reference

Every key of a config. [Configs](configs.md) explains `extends`, `tasks`, `presets`, `null` and `--set`.
This page is the output of `unimask schema --markdown`."""

_WORDS = {int: "integer", float: "number", str: "text", bool: "`true`, `false`", Any: "any value"}
_BOUNDS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}


def reference() -> str:
    load_installed()
    parts = [_HEAD]
    for kind, keys in sections().items():
        parts += _section(kind, keys)
    return "\n\n".join([*parts, *_operations(), *_tasks(), *_metrics()]) + "\n"


def sections() -> dict[type[Options], list[str]]:
    """Every class of options, with the keys at which it stands."""
    keys: dict[type[Options], list[str]] = {}
    _collect(Config, "", keys)
    return keys


def takes_null(field: FieldInfo) -> bool:
    """Found by trying, since a validator may read null as a value such as 0."""
    try:
        TypeAdapter(field.rebuild_annotation()).validate_python(None)
    except ValueError:
        return False
    return True


def _collect(annotation: Any, key: str, keys: dict[type[Options], list[str]]) -> None:
    if inspect.isclass(annotation) and issubclass(annotation, Options):
        keys.setdefault(annotation, []).append(key)
        for name, field in annotation.model_fields.items():
            _collect(field.annotation, f"{key}.{name}".lstrip("."), keys)
    for inner in get_args(annotation):
        _collect(inner, f"{key}.NAME" if get_origin(annotation) is dict else key, keys)


def _section(kind: type[Options], keys: list[str]) -> Iterator[str]:
    yield f"## {_title(kind)}"
    place = min(keys, key=len)
    yield (f"`{place}`: " if place else "") + _summary(kind)
    if not issubclass(kind, Component):
        yield _table(kind)
        if issubclass(kind, Inner):
            names = ", ".join(f"`{name}`" for name in kind.inherits.model_fields)
            yield f"It also takes these keys of [Model](#model), which default to their value further out: {names}."
        return
    for name, member in kind.choices.items():
        yield f"### `by: {name}`"
        yield _summary(member)
        if member.model_fields:
            yield _table(member)


def _operations() -> list[str]:
    rows = [_operation(name, member) for name, member in Operation.choices.items()]
    about = (
        "The links of a chain: `block`, `input`, `head` and `then`. x is the state so far, and C an inner chain. "
        "A number that has a default may be left out, with its brackets."
    )
    return ["## Operation", about, _markdown(["Written", "Meaning"], rows)]


def _operation(name: str, member: type[Operation]) -> list[str]:
    if issubclass(member, Nested):
        return [f"`{{{name}: C}}`", _summary(member)]
    fields = member.model_fields
    written = f"{name}({', '.join(fields)})" if fields else name
    numbers = [_number(key, field) for key, field in fields.items()]
    return [f"`{written}`", " ".join([_summary(member), *numbers])]


def _number(name: str, field: FieldInfo) -> str:
    default = "" if field.is_required() else _default(field)
    return f"`{name}`: {field.description or ''}" + (f" Default: {default}." if default else "")


def _tasks() -> list[str]:
    rows = [[f"`{name}`", f"`{task.label_type}`", _summary(task)] for name, task in Task.choices.items()]
    about = "`data.task`: With `node`, or left out, the label type picks the task."
    return ["## Task", about, _markdown(["Name", "Label type", "Meaning"], rows)]


def _metrics() -> list[str]:
    rows = []
    for name, metric in Metric.choices.items():
        label_types = ", ".join(f"`{label_type}`" for label_type in metric.label_types)
        rows.append([f"`{name}`", label_types, "higher" if metric.higher_is_better else "lower", _summary(metric)])
    about = "`data.metric`: The score that is reported, and that picks the best epoch, seed and trial."
    return ["## Metric", about, _markdown(["Name", "Label types", "Better", "Meaning"], rows)]


def _title(kind: type) -> str:
    return kind.__name__.removesuffix("Options")


def _summary(kind: type) -> str:
    return " ".join((kind.__doc__ or "").partition("\n\n")[0].split())


def _table(kind: type[Options]) -> str:
    rows = []
    for name, field in kind.model_fields.items():
        if issubclass(kind, Inner) and name in kind.inherits.model_fields:
            continue
        meaning = " ".join((field.description or "").split())
        values = _values(field.rebuild_annotation()) + (", `null`" if takes_null(field) else "")
        rows.append([f"`{name}`", values, _default(field), meaning])
    return _markdown(["Key", "Values", "Default", "Meaning"], rows)


def _markdown(headings: list[str], rows: list[list[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    default = field.get_default(call_default_factory=True)
    if isinstance(default, Component):
        default = default.by
    if isinstance(default, Options) or default in (None, "", (), [], {}):
        return ""
    return "`" + json.dumps(to_jsonable_python(default)).replace('"', "") + "`"


def _bounds(metadata: Any) -> str:
    limits = [limit for entry in metadata for limit in getattr(entry, "metadata", [entry])]
    found = [f" {sign} {getattr(m, name)}" for m in limits for name, sign in _BOUNDS.items() if hasattr(m, name)]
    return " and".join(found)


def _values(annotation: Any) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _values(arguments[0]) + _bounds(arguments[1:])
    if origin in (Union, UnionType):
        return ", ".join(_values(choice) for choice in arguments if choice is not NoneType)
    if origin is Literal:
        return ", ".join(f"`{choice}`" for choice in arguments)
    if origin is dict:
        return f"{{name: {_values(arguments[1])}}}"
    if origin in (list, tuple):
        return "list" if arguments[0] is Any else f"list of {_values(arguments[0])}".replace(",", " /")
    if inspect.isclass(annotation) and issubclass(annotation, Options):
        return f"[{_title(annotation)}](#{_title(annotation).lower()})"
    return _WORDS.get(annotation) or getattr(annotation, "__name__", str(annotation)).lower()
