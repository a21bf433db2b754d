"""Features from an `.npy` or a JSON file."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from unimask.data.arrays import matrix, reading_numpy, zeros
from unimask.data.encoder import Encoder
from unimask.data.options import DataOptions
from unimask.data.tables.drift import drift_error, is_allowed
from unimask.data.tables.text import read_text
from unimask.errors import InputError


@dataclass
class FileFeatures:
    """The features that a file gives the nodes."""

    x: np.ndarray
    note: str
    tokens: tuple[str, ...] = ()
    """The feature ids that the columns of `x` stand for, if any."""


def read_feature_file(
    path: Path, ids: list[str], listed: int, options: DataOptions, encoder: Encoder | None
) -> FileFeatures:
    """The first `listed` ids are those of the node table. A file may lack the others, which then get zeros."""
    if path.suffix.lower() == ".npy":
        with reading_numpy(path) as array:
            stored = np.asanyarray(array)
        x = matrix(stored, listed, f"{path}: the features")
        if listed < len(ids):
            x = np.vstack([x, zeros(len(ids) - listed, x.shape[1], str(path))])
        return FileFeatures(x, f"features: {x.shape[1]:,} from {path.name}, in the order of the node table")
    lists = _read_lists(path, ids, options)
    if not (encoder.origin == "array" if encoder else _are_vectors(lists)):
        return _from_feature_ids(path, lists, ids, options, encoder)
    if not lists.keys() >= set(ids[:listed]) or not _have_one_shape(lists):
        raise InputError(f"{path}: must hold a vector of one length for each node. Add or mend the others.")
    absent = [0] * len(lists[ids[0]])
    x = matrix(np.array([lists.get(node, absent) for node in ids], float), len(ids), f"{path}: the features")
    return FileFeatures(x, f"features: vectors of {x.shape[1]:,} from {path.name}")


def _from_feature_ids(
    path: Path, lists: dict[str, list[Any]], ids: list[str], options: DataOptions, encoder: Encoder | None
) -> FileFeatures:
    found = [list(map(str, lists.get(node, ()))) for node in ids]
    tokens = encoder.tokens if encoder else tuple(sorted(set().union(*found), key=lambda token: (len(token), token)))
    places = {token: place for place, token in enumerate(tokens)}
    rows = np.repeat(np.arange(len(ids)), [len(node) for node in found])
    columns = np.array([places.get(token, -1) for node in found for token in node], int)
    seen = columns >= 0
    is_checked = encoder and not encoder.reads_by_position and not is_allowed("features", options)
    if is_checked and 2 * seen.sum() < max(len(seen), 1):
        raise drift_error(f"{path}: training saw only {seen.sum():,} of its {len(seen):,} feature ids", ["features"])
    x = zeros(len(ids), len(tokens), str(path))
    x[rows[seen], columns[seen]] = 1
    note = f"features: {len(tokens):,} feature ids from {path.name}"
    if len(lists) < len(ids):
        note += f"; {len(ids) - len(lists):,} nodes are not in it and have none"
    return FileFeatures(x, note, tokens)


def _read_lists(path: Path, ids: list[str], options: DataOptions) -> dict[str, list[Any]]:
    shape = 'Write it as {"node id": [feature ids], ...}.'
    try:
        pairs = json.loads(read_text(path, options.encoding), object_pairs_hook=tuple)
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path}: is not JSON ({error}). {shape}") from error
    if not isinstance(pairs, tuple):
        raise InputError(f"{path}: is not a JSON object. {shape}")
    known = set(ids)
    lists = {}
    for node, tokens in pairs:
        if node not in known and options.unknown_nodes == "drop":
            continue
        if node not in known or node in lists:
            problem = "is there twice. Keep one." if node in lists else "is not in the node table. Add or remove it."
            raise InputError(f"{path}: the id {node[:80]!r} {problem}")
        if not isinstance(tokens, list) or not all(isinstance(token, int | float | str) for token in tokens):
            raise InputError(f"{path}: the id {node[:80]!r} has {str(tokens)[:80]}, which is not a flat list. {shape}")
        lists[node] = tokens
    return lists


def _have_one_shape(lists: dict[str, list[Any]]) -> bool:
    one_length = len({len(tokens) for tokens in lists.values()}) == 1
    return one_length and not any(isinstance(token, str) for tokens in lists.values() for token in tokens)


def _are_vectors(lists: dict[str, list[Any]]) -> bool:
    """Lists of one length that hold fractions, or mostly repeat a number, cannot be sets of ids."""
    return _have_one_shape(lists) and (
        any(isinstance(token, float) for tokens in lists.values() for token in tokens)
        or sum(len(set(tokens)) < len(tokens) for tokens in lists.values()) > 0.9 * len(lists)
    )
