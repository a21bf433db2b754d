"""One order for nodes and edges, whatever the order of the rows that they came in."""

import re
from collections.abc import Sequence

import numpy as np

_DIGITS = re.compile(r"[0-9]+")


def id_order(ids: Sequence[str]) -> np.ndarray:
    """The rows, sorted by id. Numbers count as numbers, alone or within text: 2 before 10, and n2 before n10."""
    rows = sorted(range(len(ids)), key=ids.__getitem__)  # settles ties, as of 007 and 7
    try:
        numbers = np.array([float(ids[row]) for row in rows])
    except ValueError:
        return np.array(sorted(rows, key=lambda row: _DIGITS.sub(_with_length, ids[row])))
    return np.array(rows)[np.argsort(numbers, kind="stable")]


def _with_length(digits: re.Match[str]) -> str:
    number = digits[0].lstrip("0")
    return f"{len(number):04}{number}"


def edge_order(edge_index: np.ndarray, nodes: int, values: Sequence[np.ndarray]) -> np.ndarray:
    """The edges, sorted by source and target. Repeats of an edge are sorted by their `values`, each [edges, ...]."""
    pairs = edge_index[0] * nodes + edge_index[1]
    order = np.argsort(pairs, kind="stable")
    same_as_next = np.diff(pairs[order]) == 0
    if values and same_as_next.any():
        repeated = np.append(same_as_next, False) | np.append(False, same_as_next)
        repeats = order[repeated]
        columns = np.column_stack([array[repeats] for array in values]).T
        order[repeated] = repeats[np.lexsort([*columns, pairs[repeats]])]
    return order


def moves_nothing(order: np.ndarray) -> bool:
    return np.array_equal(order, np.arange(len(order)))
