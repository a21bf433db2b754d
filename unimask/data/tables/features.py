"""Feature matrices: from the columns of a table, an `.npy` or JSON."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from unimask.data.arrays import matrix, reading_numpy, zeros
from unimask.data.encoder import ColumnCode, Encoder
from unimask.data.options import DataOptions
from unimask.data.table_options import Column
from unimask.data.tables.columns import Cells, encode, fit, infer_kind, only_identifies, read_columns
from unimask.data.tables.files import read_text
from unimask.data.tables.table import Table, some
from unimask.errors import InputError


def learn_columns(
    table: Table, others: Sequence[Cells], listed: Sequence[Column] | None, what: str, options: DataOptions
) -> tuple[np.ndarray, tuple[ColumnCode, ...], list[str]]:
    """The features, their codes and notes: of the `listed` columns, or else of all useful `others`."""
    option = f"data.{what.replace(' ', '_')}"
    if listed is not None:
        others = read_columns(table, list(dict.fromkeys(table.find(name, option) for name in listed)), options)
    kinds = {table.named([name]): kind for name, kind in options.types.items()}
    used, codes, report = [], [], defaultdict(list)
    for cells in others:
        if cells.is_empty:
            report["left out, being empty"].append(cells.name)
            continue
        kind = kinds.get(cells.position) or infer_kind(cells)
        chosen = listed is not None or cells.position in kinds
        if not chosen and only_identifies(cells, kind):
            report["left out, as they only identify a row"].append(cells.name)
        elif not chosen and kind in ("category", "text") and len(cells.levels[1]) == 1:
            report["left out, being the same in every row"].append(cells.name)
        elif not chosen and kind == "text" and what == "edge features":
            report["left out, being free text"].append(cells.name)
        else:
            used.append(cells)
            codes.append(code := fit(cells, kind))
            report[kind].append(code.name if kind in ("number", "date") else f"{code.name} ({code.width})")
            report["missing values flagged"] += [code.name] * code.flagged
    notes = [f"{what}, {heading}: {some(names)}" for heading, names in report.items() if names]
    return encode(used, codes, table), tuple(codes), notes


def replay_columns(table: Table, codes: Sequence[ColumnCode], options: DataOptions) -> np.ndarray:
    """The features of the columns that a run was trained on."""
    positions = [table.find(code.name, "the features that the run was trained on") for code in codes]
    return encode(read_columns(table, positions, options), codes, table)


def read_feature_file(
    path: Path, ids: list[str], options: DataOptions, encoder: Encoder | None
) -> tuple[np.ndarray, tuple[str, ...], list[str]]:
    """The features of these nodes, the feature ids that they stand for if any, and notes."""
    if path.suffix.lower() == ".npy":
        with reading_numpy(path) as array:
            stored = np.asanyarray(array)
        x = matrix(stored, len(ids), f"{path}: the features")
        return x, (), [f"features: {x.shape[1]:,} from {path.name}, in the order of the node table"]
    lists = _read_lists(path, ids, options)
    if encoder.origin == "array" if encoder else _are_vectors(lists):
        if len(lists) < len(ids) or not _have_one_shape(lists):
            raise InputError(f"{path}: must hold a vector of one length for each node. Add or mend the others.")
        x = matrix(np.array([lists[node] for node in ids], float), len(ids), f"{path}: the features")
        return x, (), [f"features: vectors of {x.shape[1]:,} from {path.name}"]
    found = [list(map(str, lists.get(node, ()))) for node in ids]
    tokens = encoder.tokens if encoder else tuple(sorted(set().union(*found), key=lambda token: (len(token), token)))
    places = {token: place for place, token in enumerate(tokens)}
    rows = np.repeat(np.arange(len(ids)), [len(node) for node in found])
    columns = np.array([places.get(token, -1) for node in found for token in node], int)
    x = zeros(len(ids), len(tokens), str(path))
    x[rows[columns >= 0], columns[columns >= 0]] = 1
    absent = f"; {len(ids) - len(lists):,} nodes are not in it and have none" * (len(lists) < len(ids))
    return x, tokens, [f"features: {len(tokens):,} feature ids from {path.name}{absent}"]


def _read_lists(path: Path, ids: list[str], options: DataOptions) -> dict[str, list[Any]]:
    shape = 'Write it as {"node id": [feature ids], ...}.'
    try:
        pairs = json.loads(read_text(path, options.encoding), object_pairs_hook=tuple)
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path}: is not JSON ({error}). {shape}") from error
    if not isinstance(pairs, tuple):
        raise InputError(f"{path}: is not a JSON object. {shape}")
    known, lists = set(ids), {}
    for node, tokens in pairs:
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
