"""A config file and its ancestors, each as its own edits and those for a task or a graph."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from unimask.config.merge import VARIANTS, Edit, NothingToRemove, edits_of
from unimask.config.reading import Place, read_file, read_value
from unimask.config.zoo import find
from unimask.errors import InputError, suggest

MAX_PARENTS = 32
MAX_PRESETS = 256
NOT_INHERITED = ("name", "about", "differs")
TASKS = ("node", "graph", "link")
_EXAMPLES = {"tasks": "tasks: {node: {model.layers: 2}}", "presets": "presets: {cora: {model.layers: 2}}"}

Overrides = Mapping[str, Any] | list[str] | tuple[str, ...] | None
"""Dotted keys with their values, or `KEY=VALUE` texts as `--set` takes them."""


@dataclass
class File:
    """The edits of one config file."""

    place: Place
    edits: list[Edit] = field(default_factory=list)
    variants: dict[tuple[str, str], list[Edit]] = field(default_factory=dict)
    """Those that apply only for some data, by section and name: `("tasks", "node")`, `("presets", "cora")`."""

    def layers(self, task: str, graph: str) -> list[list[Edit]]:
        """The edits that hold for this task on the graph of this name, the weakest first."""
        return [self.edits, self.variants.get(("tasks", task), []), self.variants.get(("presets", graph), [])]


def lineage(config: str | Path | Mapping[str, Any]) -> list[File]:
    """The config and all that it extends, the oldest first."""
    if not isinstance(config, str | Path | Mapping):
        raise InputError(f"config: should be a zoo name, a path or a dict, not {type(config).__name__}.")
    path, content = (None, config) if isinstance(config, Mapping) else (found := find(config), read_file(found))
    read: list[tuple[Place, list[Edit]]] = []
    paths = [path] if path else []
    while True:
        place = Place(str(path), folder=path.parent) if path else Place("config", folder=Path())
        edits = edits_of(content, place)
        parent = next((edit for edit in edits if edit.key[0] == "extends"), None)
        if not read and path and not any(edit.key == ("name",) for edit in edits):
            edits.append(Edit(("name",), path.stem, place))
        read.append((place, [e for e in edits if e is not parent and (not read or _is_inherited(e))]))
        if parent is None or parent.value is None:
            break
        path = _parent(parent, path, paths)
        paths.append(path)
        content = read_file(path)

    files: list[File] = []
    for place, edits in reversed(read):
        files.append(File(place))
        files[-1].edits = take_variants(edits, files)
    return files


def _is_inherited(edit: Edit) -> bool:
    key = edit.key[2:] if edit.key[0] in VARIANTS else edit.key
    return not key or key[0] not in NOT_INHERITED


def _parent(edit: Edit, child: Path | None, children: list[Path]) -> Path:
    if len(edit.key) > 1 or not isinstance(edit.value, str):
        raise InputError(f"{edit.place}: extends: should be one zoo name or one path.")
    try:
        path = find(edit.value, extended_by=child)
    except InputError as error:
        raise InputError(f"{edit.place}: extends: {error}") from None
    if any(path.samefile(other) for other in children):
        cycle = " -> ".join(file.name for file in (*children, path))
        raise InputError(f"{edit.place}: extends: these files form a cycle: {cycle}. Remove one 'extends'.")
    if len(children) > MAX_PARENTS:
        raise InputError(f"{edit.place}: extends: more than {MAX_PARENTS} parents, the limit. Merge some of them.")
    return path


def take_variants(edits: list[Edit], files: list[File]) -> list[Edit]:
    """Hand the entries of `tasks` and `presets` to the last file, and return the other edits."""
    for edit in edits:
        if edit.key[0] in VARIANTS:
            _take_variant(edit, files)
    return [edit for edit in edits if edit.key[0] not in VARIANTS]


def _take_variant(edit: Edit, files: list[File]) -> None:
    """A null one goes from all files."""
    section = edit.key[0]
    known = list(dict.fromkeys(name for file in files for of, name in file.variants if of == section))
    names = [edit.key[1].lower()] if edit.key[1:] else known
    for name in set(names) - set(known):
        if section == "tasks" and name not in TASKS:
            raise InputError(f"{edit.place}: tasks.{name}: unknown task. {suggest(name, TASKS)}")
        if len(known) >= MAX_PRESETS:
            raise InputError(f"{edit.place}: presets: more than {MAX_PRESETS}, the limit. Remove some.")
        if edit.value is None:
            raise NothingToRemove(edit, known)
    if edit.value is None:
        for file in files:
            for name in names:
                file.variants.pop((section, name), None)
    elif not isinstance(edit.value, Mapping):
        raise InputError(f"{edit.place}: {'.'.join(edit.key)}: should be a mapping, as in '{_EXAMPLES[section]}'.")
    elif edit.key[1:]:
        files[-1].variants.setdefault((section, names[0]), []).extend(edits_of(edit.value, edit.place))


def override_edits(overrides: Overrides) -> list[Edit]:
    """Overrides apply in order, so the last of two wins."""
    if isinstance(overrides, Mapping):
        return [edit for key, value in overrides.items() for edit in edits_of({key: value}, Place("overrides"))]
    edits = []
    for text in [overrides] if isinstance(overrides, str) else overrides or ():
        origin = f"--set {text:.80}"
        key, _, value = text.partition("=")
        if not value.strip():
            raise InputError(f"{origin}: has no value. Write KEY=VALUE, as in train.epochs=50, or KEY=null for off.")
        edits += edits_of({key.strip(): read_value(value, origin)}, Place(origin))
    return edits
