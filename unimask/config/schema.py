"""The JSON Schema of a config as users write it, which is looser than the merged config that pydantic checks."""

from typing import Any

from unimask.config.files import TASKS
from unimask.config.options import Config
from unimask.config.reference import sections, takes_null
from unimask.plugins import load_installed

# Editors that follow YAML 1.1 read 1e-3 as text.
_EXPONENT = {"type": "string", "pattern": r"^[-+]?[0-9.]+[eE][-+]?[0-9]+$"}
_NULL = {"type": "null"}


def json_schema() -> dict[str, Any]:
    """With the components of the plug-ins that are loaded."""
    load_installed()
    schema = Config.model_json_schema()
    for kind in sections():
        properties = schema["$defs"].get(kind.__name__, {}).get("properties", {})
        for name, written in properties.items():
            if takes_null(kind.model_fields[name]) and _NULL not in written.get("anyOf", ()):
                properties[name] = _either(written, _NULL)
    schema = _as_written(schema)
    schema["$defs"]["ExpertOptions"] = _either(schema["$defs"]["ExpertOptions"], {"type": "string"})
    schema["properties"] = {
        "extends": {"type": ["string", "null"], "description": "The parent: a zoo name, or a path from this file."},
        **schema["properties"],
        "tasks": {
            "type": ["object", "null"],
            "propertyNames": {"pattern": rf"^({'|'.join(TASKS)})$"},
            "additionalProperties": {"anyOf": [{"$ref": "#"}, _NULL]},
            "description": "Changes that apply for this task, before any preset.",
        },
        "presets": {
            "type": ["object", "null"],
            "additionalProperties": {"anyOf": [{"$ref": "#"}, _NULL]},
            "description": "Changes that apply when the graph has this name.",
        },
    }
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "unimask config", **schema}


def _as_written(schema: Any) -> Any:
    """Any key may come from a parent, keys may be dotted, and null removes a named entry."""
    if isinstance(schema, list):
        return [_as_written(inner) for inner in schema]
    if not isinstance(schema, dict):
        return schema
    written: dict[str, Any] = {}
    for key, inner in schema.items():
        if key in ("properties", "$defs"):
            written[key] = {name: _as_written(member) for name, member in inner.items()}
        elif key not in ("required", "title", "minProperties"):
            written[key] = inner if key in ("default", "const", "enum") else _as_written(inner)
    if written.get("additionalProperties") is False:
        written["patternProperties"] = {rf"^({'|'.join(written['properties'])})\.": {}}
    elif isinstance(entry := written.get("additionalProperties"), dict):
        written |= {"type": ["object", "null"], "additionalProperties": {"anyOf": [entry, _NULL]}}
        written["patternProperties"] = {r"\.": {}}
    return _either(written, _EXPONENT) if written.get("type") == "number" else written


def _either(schema: dict[str, Any], other: dict[str, Any]) -> dict[str, Any]:
    notes: dict[str, Any] = {key: schema.pop(key) for key in ("default", "description") if key in schema}
    return {"anyOf": [schema, other], **notes}
