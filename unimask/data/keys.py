"""The arrays in an `.npz` or a `Data`, found under the names that people give them."""

import re
from collections.abc import Callable, Iterable, Mapping
from difflib import get_close_matches
from typing import Any

import numpy as np

from unimask.data.splits import PARTS
from unimask.errors import InputError

_PART_NAMES = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation", "dev"),
    "test": ("test", "testing"),
}
_PART_FORMS = ("{}mask", "{}masks", "mask{}", "{}idx", "{}index", "{}indices", "idx{}", "{}rows")
SPELLINGS = {
    "edge_index": ("edgeindex", "edges", "edgelist"),
    "x": ("x", "nodefeatures", "nodefeature", "nodefeat", "nodefeats", "nodeattr", "features", "feat", "feats"),
    "y": ("y", "nodelabels", "nodelabel", "labels", "label"),
    "edge_attr": ("edgeattr", "edgeattrs", "edgefeatures", "edgefeature", "edgefeat", "edgefeats"),
    "edge_weight": ("edgeweight", "edgeweights"),
    "edge_type": ("edgetype", "edgetypes"),
    **{part: tuple(form.format(name) for name in _PART_NAMES[part] for form in _PART_FORMS) for part in PARTS},
}
"""By meaning, in lower case and without separators. Any of them is read."""

PART_OF = {name: part for part, names in _PART_NAMES.items() for name in names}
_LIKE_A_PART = re.compile(rf"({'|'.join(PART_OF)})(ids?|nodes?|set|splits?|(masks?|idx)\d+)")
_LIKE_A_SPLIT = re.compile(r"splits?(idx|index|masks?)?|masks")


def _plain(key: str) -> str:
    return re.sub(r"[\W_]", "", key).lower()


class Keys:
    """The keys of one source. Each is read once, and those left over are refused or reported.

    `documented` gives, by meaning, the key that the docs name. It wins over any other spelling.
    """

    def __init__(
        self, place: str, names: Iterable[str], read: Callable[[str], Any], documented: Mapping[str, str]
    ) -> None:
        self.place = place
        self.read = read
        self.documented = documented
        self.unread = list(names)
        self.found: dict[str, str] = {}
        """The key of each meaning that the source has."""
        for meaning in documented:
            self._find(meaning, SPELLINGS.get(meaning, ()))
        # Alone, `valid` or `is_test` may be any column. Beside `train` or `is_train` it is a part.
        for prefix in ("", "is"):
            if self._find("train", [prefix + name for name in _PART_NAMES["train"]]):
                for part in ("val", "test"):
                    self._find(part, [prefix + name for name in _PART_NAMES[part]])

    def _find(self, meaning: str, spellings: Iterable[str]) -> bool:
        if meaning in self.found:
            return False
        usual = self.documented[meaning]
        keys = [usual] if usual in self.unread else [key for key in self.unread if _plain(key) in spellings]
        if len(keys) > 1:
            raise InputError(f"{self.place}: has both '{keys[0]}' and '{keys[1]}'. Call the one to read '{usual}'.")
        if keys:
            self.found[meaning] = keys[0]
            self.unread.remove(keys[0])
        return bool(keys)

    def get(self, meaning: str) -> Any:
        """The array with this meaning, or None."""
        return self.read(self.found[meaning]) if meaning in self.found else None

    def masks(self, nodes: int) -> dict[str, np.ndarray]:
        """The supplied parts, each of shape [nodes] or [splits, nodes]."""
        masks = {part: self._mask(self.found[part], self.get(part), nodes) for part in PARTS if part in self.found}
        for key in [key for key in self.unread if _LIKE_A_SPLIT.fullmatch(_plain(key))]:
            if not masks and (masks := self._masks_in_one(key, nodes)):
                self.unread.remove(key)
        return masks

    def _mask(self, key: str, values: np.ndarray, nodes: int) -> np.ndarray:
        is_flags = nodes in values.shape and values.dtype.kind in "biuf" and np.isin(values, (0, 1)).all()
        if is_flags or "mask" in key.lower():
            if values.shape == (nodes, nodes):  # either way round fits, so the name decides
                return values if _plain(key).endswith("masks") else values.T
            return values.T if values.shape[:1] == (nodes,) else values
        rows = values.ravel() if values.shape[1:] == (1,) else np.atleast_1d(values)
        if rows.size and (rows.ndim > 2 or rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= nodes):
            raise InputError(
                f"{self.place}: '{key}' is neither a mask nor row numbers from 0 to {nodes - 1}. Give one of the two."
            )
        mask = np.zeros((*rows.shape[:-1], nodes), bool)
        np.put_along_axis(mask, rows.astype(np.int64), True, axis=-1)
        return mask

    def _masks_in_one(self, key: str, nodes: int) -> dict[str, np.ndarray]:
        """The parts in a dict by part, as OGB gives, or in a part's name for each node. Empty for anything else."""
        values = self.read(key)
        if isinstance(values, dict) and all(name in PART_OF for name in values):
            return {PART_OF[name]: self._mask(f"{key}[{name}]", rows, nodes) for name, rows in values.items()}
        if np.shape(values) != (nodes,):
            return {}
        names = np.char.lower(values.astype(str))
        if not np.isin(names, ["", *PART_OF]).all():
            return {}
        return {part: mask for part in PARTS if (mask := np.isin(names, _PART_NAMES[part])).any()}

    def refuse_near_misses(self, *, split_matters: bool, has_split: bool) -> None:
        """Refuses a key left over that seems meant for something which the source lacks."""
        lacking = [meaning for meaning in SPELLINGS if meaning not in self.found]
        meanings = {spelling: meaning for meaning in lacking for spelling in SPELLINGS[meaning]}
        for key in self.unread:
            near = get_close_matches(_plain(key), meanings, n=1, cutoff=0.85)
            meaning = meanings[near[0]] if near else None
            if like_a_part := _LIKE_A_PART.fullmatch(_plain(key)):
                meaning = PART_OF[like_a_part[1]]
            if meaning in lacking and (split_matters or meaning not in PARTS):
                raise InputError(
                    f"{self.place}: '{key}' is not read. If it is meant as '{self.documented[meaning]}', call it that. "
                    "If not, remove it."
                )
            if split_matters and not has_split and _LIKE_A_SPLIT.fullmatch(_plain(key)):
                masks = ", ".join(self.documented[part] for part in PARTS)
                raise InputError(
                    f"{self.place}: '{key}' looks like a split, but does not name train, val or test for each node. "
                    f"Give Boolean {masks}, or set data.split to draw another split."
                )

    def notes(self, used: Iterable[str] = ()) -> list[str]:
        """Lines on the keys that were read under another name, and on those left over that are not `used`."""
        renamed = [
            f"'{key}' as {self.documented[meaning]}"
            for meaning, key in self.found.items()
            if key != self.documented[meaning]
        ]
        left = sorted(set(self.unread) - set(used))
        return [f"{heading}: {', '.join(keys)}" for heading, keys in [("read", renamed), ("not read", left)] if keys]
