"""Merging: a file, a preset and `--set` are each a list of edits to one tree of plain values."""

import re
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any, NamedTuple

from unimask.config.reading import MAX_DEPTH, Place
from unimask.errors import InputError, suggest

Key = tuple[str, ...]

VARIANTS = ("tasks", "presets")
"""The sections whose entries apply only for some data, in the order in which they apply."""

# Patterns over dotted keys.
_SECTION = re.compile(r"model|train|data|engine|encodings")
_ENTRIES = re.compile(r"nodes|masks|search|presets|tasks|model\.(experts|towers|(towers\.[^.]+\.)?steps)")
_KINDS = re.compile(r"model\.experts\.[^.]+\.mask")
_FREE_NAME = re.compile(r"(search|presets|tasks|train\.class_weights|data\.types)\.(.+)", re.DOTALL)
_SHORT_FOR = {
    re.compile(r"model\.experts\.[^.]+"): "mask",
    re.compile(r"train\.losses\.[^.]+"): "weight",
    re.compile(r"(nodes|encodings)\.[^.]+"): "by",
}


class Edit(NamedTuple):
    """One value for one key."""

    key: Key
    value: Any
    place: Place


class NothingToRemove(InputError):
    """`null` was given for a name that the config lacks. A study of several configs may let that pass."""

    def __init__(self, edit: Edit, names: list[str]) -> None:
        self.key = ".".join(edit.key)
        name = edit.key[-1]
        super().__init__(f"{edit.place}: {self.key}: there is no '{name}' to remove. {suggest(name, names)}")


def edits_of(content: Mapping[Any, Any], place: Place) -> list[Edit]:
    """The edits of one mapping, whose keys may be nested, dotted or both."""
    edits: dict[Key, Edit] = {}
    for edit in _flatten(content, (), place):
        if edit.key in edits and edit.value != {}:
            raise InputError(f"{edit.place}: {'.'.join(edit.key)}: is repeated. Keep one of the two.")
        edits.setdefault(edit.key, edit)
    return list(edits.values())


def _flatten(content: Mapping[Any, Any], above: Key, place: Place) -> Iterator[Edit]:
    for name, value in content.items():
        here = place._replace(line=getattr(content, "lines", {}).get(name, place.line))
        dotted = ".".join((*above, str(name)))
        free = _FREE_NAME.fullmatch(dotted)  # Such a name may hold dots, and its value is taken whole.
        key = (*free[1].split("."), free[2]) if free else tuple(dotted.split("."))
        if "" in key or len(key) > MAX_DEPTH:
            raise InputError(f"{here}: '{dotted[:80]}' is not a key. Write one like 'model.layers'.")
        if name in getattr(content, "blank", ()) and (_SECTION.fullmatch(dotted) or _ENTRIES.fullmatch(dotted)):
            continue  # A heading whose lines are all commented out.
        if isinstance(value, Mapping) and value and not free:
            yield from _flatten(value, key, here)
        else:
            yield Edit(key, value if key[0] in VARIANTS else _plain(value, here, len(key)), here)


def _plain(value: Any, place: Place, depth: int) -> Any:
    """A copy in the types that YAML gives, since values may also come from Python."""
    if depth > MAX_DEPTH:
        raise InputError(f"{place}: a value is nested deeper than {MAX_DEPTH} levels, the limit. Flatten it.")
    if isinstance(value, Mapping):
        return {str(name): _plain(inner, place, depth + 1) for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(inner, place, depth + 1) for inner in value]
    if hasattr(value, "tolist"):
        return value.tolist()
    return str(value) if isinstance(value, PurePath) else value


class Tree:
    """A config in the making, and the place where each of its keys was last written."""

    def __init__(self, place: Place) -> None:
        self.content: dict[str, Any] = {}
        self.places: dict[Key, Place] = {(): place}

    def get(self, *key: str) -> dict[str, Any]:
        """The mapping at a key, or an empty one."""
        found: Any = self.content
        for name in key:
            found = found.get(name) if isinstance(found, dict) else None
        return found if isinstance(found, dict) else {}

    def place(self, key: Key) -> Place:
        """Where a key, or else the nearest one above it, was written."""
        return next(self.places[key[:length]] for length in range(len(key), -1, -1) if key[:length] in self.places)

    def apply(self, edits: list[Edit]) -> None:
        """Make the edits of one file, one preset or one command line."""
        fresh: set[Key] = set()
        for edit in edits:
            self._apply(_spelled_out(edit, self), fresh)

    def _apply(self, edit: Edit, fresh: set[Key]) -> None:
        key, value, place = edit
        above, name = key[:-1], key[-1]
        if value is None and (_ENTRIES.fullmatch(".".join(above)) or _KINDS.fullmatch(".".join(above))):
            if name not in self.get(*above):
                raise NothingToRemove(edit, list(self.get(*above)))
            self.remove(key)
        elif value is None and (_ENTRIES.fullmatch(".".join(key)) or key == ("encodings",)):
            for entry in list(self.get(*key)):
                self.remove((*key, entry))
            self._open(key)
        elif value == {} and not _FREE_NAME.fullmatch(".".join(key)):
            self._open(key)
        else:
            parent = self._open(above)
            unwritten = above[-1] if above[:-1] == ("encodings",) else value  # an encoding's `by` is its own name
            if _picks_component(key) and parent.get("by", unwritten) != value:
                for parameter in [old for old in parent if (*above, old) not in fresh]:
                    del parent[parameter]
            parent[name] = value
        for length in range(1, len(key) + 1):
            self.places[key[:length]] = place
            fresh.add(key[:length])

    def _open(self, key: Key) -> dict[str, Any]:
        """The mapping at a key, made if need be. A bare name there, as in `router: softmax`, becomes its `by`."""
        mapping = self.content
        for length, name in enumerate(key, 1):
            old = mapping.get(name)
            if not isinstance(old, dict):
                is_choice = isinstance(old, str) and key[0] == "model" and not _KINDS.fullmatch(".".join(key[:length]))
                mapping[name] = {"by": old} if is_choice else {}
            mapping = mapping[name]
        return mapping

    def remove(self, key: Key) -> None:
        """Remove a named entry. An expert also leaves every `use` list."""
        self.get(*key[:-1]).pop(key[-1], None)
        if key[:-1] != ("model", "experts"):
            return
        for tower in [("model",), *(("model", "towers", name) for name in self.get("model", "towers"))]:
            for holder in [self.get(*tower), *(self.get(*tower, "steps", name) for name in self.get(*tower, "steps"))]:
                if isinstance(holder.get("use"), list):
                    holder["use"] = [expert for expert in holder["use"] if expert != key[-1]]


def _spelled_out(edit: Edit, tree: Tree) -> Edit:
    """`cluster: M_c4` is `cluster: {mask: M_c4}`, and `router: mean` is `router: {by: mean}`."""
    if edit.value is None or isinstance(edit.value, dict | list):
        return edit
    for pattern, name in _SHORT_FOR.items():
        if pattern.fullmatch(".".join(edit.key)):
            return edit._replace(key=(*edit.key, name))
    by = (*edit.key, "by")
    return edit._replace(key=by) if _picks_component(by) and "by" in tree.get(*edit.key) else edit


def _picks_component(key: Key) -> bool:
    """The `by` of a split names a column."""
    return key[-1] == "by" and key[0] != "data"
