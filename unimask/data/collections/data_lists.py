"""PyG's `Data` objects, one for each graph, joined into arrays over all the graphs."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch

from unimask.data.pyg import as_array
from unimask.errors import InputError
from unimask.masks.sparse import offsets


class DataList:
    """The attributes of many `Data`. Errors name a graph by its position."""

    def __init__(self, graphs: Iterable[Any], place: str) -> None:
        from torch_geometric.data import Data

        self.place = place
        self.attributes: list[dict[str, Any]] = []
        sizes = []
        for position, data in enumerate(graphs):
            if not isinstance(data, Data):
                raise InputError(
                    f"{place}: item {position} is a {type(data).__name__}. Give a PyG Data for each graph."
                )
            self.attributes.append(data.to_dict())
            sizes.append(data.num_nodes or 0)
        if not sizes:
            raise InputError(f"{place}: there are no graphs. Give at least one.")
        self.sizes = np.array(sizes, np.int64)
        self.keys = list(dict.fromkeys(key for attributes in self.attributes for key in attributes))

    def edge_index(self, key: str | None) -> tuple[np.ndarray, np.ndarray]:
        """The edges, numbered through all the graphs, and the count of each graph's."""
        parts = [np.zeros((2, 0), np.int64) if part is None or not part.size else part for part in self._each(key)]
        for position, part in enumerate(parts):
            if part.ndim != 2 or len(part) != 2 or part.dtype.kind not in "iu":
                raise self._mistake(position, key, part, "Give integers of shape (2, edges).")
        counts = np.array([part.shape[1] for part in parts])
        edge_index = np.hstack(parts, dtype=np.int64)
        outside = (edge_index < 0) | (edge_index >= self.sizes.repeat(counts))
        if outside.any():
            edge, end = np.argwhere(outside.T)[0]
            position = int(counts.cumsum().searchsorted(edge, side="right"))
            raise InputError(
                f"{self.place}: an edge of graph {position} names node {edge_index[end, edge]}, but its nodes are 0 to "
                f"{self.sizes[position] - 1}. Add the node or remove the edge."
            )
        return edge_index + offsets(self.sizes)[:-1].repeat(counts), counts

    def rows(self, key: str, counts: np.ndarray) -> np.ndarray | None:
        """An attribute that has these counts of rows. A graph with no rows need not have it."""
        parts: list[np.ndarray] = []
        for position, (part, count) in enumerate(zip(self._each(key), counts.tolist(), strict=True)):
            if not count and (part is None or not part.size):
                continue
            if part is None:
                raise InputError(f"{self.place}: graph {position} has no {key}, and others do. Give it to all or none.")
            if part.shape[:1] != (count,) or part.ndim > 2:
                raise self._mistake(position, key, part, f"Give it {count} rows of numbers.")
            part = part.reshape(count, -1)
            if parts and (part.shape[1] != parts[0].shape[1] or _is_integer(part) != _is_integer(parts[0])):
                advice = f"Earlier graphs have {parts[0].shape[1]} columns of {parts[0].dtype}. Make them all alike."
                raise self._mistake(position, key, part, advice)
            parts.append(part)
        return np.concatenate(parts) if parts else None

    def labels_fit(self, key: str) -> tuple[bool, bool]:
        """Whether an attribute can be read as a label for each graph, and whether as one for each node."""
        given = [(part.shape, size) for part, size in zip(self._each(key), self.sizes, strict=True) if part is not None]
        of_nodes = all(shape[:1] == (size,) for shape, size in given)
        one_row = all(len(shape) < 2 or shape[0] == 1 for shape, _ in given)
        return one_row and len({np.prod(shape) for shape, _ in given}) == 1, of_nodes

    def labels(self, key: str, counts: np.ndarray) -> np.ndarray:
        """Labels with these counts of rows. A graph without the attribute is unlabelled."""
        parts = self._each(key)
        given = [(position, part) for position, part in enumerate(parts) if part is not None]
        first, sample = given[0]
        width = max(sample.size // counts[first], 1)
        for position, part in given:
            if part.size != counts[position] * width:
                advice = "Give every graph one row of labels, or every graph a row for each node, all equally wide."
                raise self._mistake(position, key, part, advice)
        missing = "" if sample.dtype.kind == "U" else np.nan
        filled = [np.full(count * width, missing) if p is None else p for p, count in zip(parts, counts, strict=True)]
        return np.concatenate([part.reshape(-1, width) for part in filled])

    def per_node(self, key: str) -> np.ndarray | None:
        """An attribute that has one value for each node, or None."""
        if self.sizes.max() == 1 or not self._all_have(key, self.sizes):
            return None
        return _compact(np.concatenate([np.ravel(part) for part in self._each(key) if part is not None]))

    def per_graph(self, key: str) -> np.ndarray | None:
        """An attribute that has one value for each graph, or None."""
        if not self._all_have(key, np.ones_like(self.sizes)):
            return None
        values = [part.item() for part in self._each(key) if part is not None]
        return np.array(values, object if isinstance(values[0], str) else None)

    def _all_have(self, key: str, counts: Sequence[int] | np.ndarray) -> bool:
        return all(_count(attributes.get(key)) == n for attributes, n in zip(self.attributes, counts, strict=True))

    def _each(self, key: str | None) -> list[np.ndarray | None]:
        values = (attributes.get(key or "") for attributes in self.attributes)
        return [None if value is None else as_array(value) for value in values]

    def _mistake(self, position: int, key: str | None, part: np.ndarray, advice: str) -> InputError:
        return InputError(f"{self.place}: {key} of graph {position} is {part.dtype} of shape {part.shape}. {advice}")


def _is_integer(values: np.ndarray) -> bool:
    return values.dtype.kind in "iu"


def _count(value: Any) -> int | None:
    """The count of values in a scalar or in one column of them. None for anything else."""
    if isinstance(value, torch.Tensor | np.ndarray):
        if not value.ndim:
            return 1
        return len(value) if value.shape[1:] in {(), (1,)} else None
    if isinstance(value, list | tuple):
        return len(value) if all(map(np.isscalar, value)) else None
    return 1 if np.isscalar(value) else None


def _compact(values: np.ndarray) -> np.ndarray:
    """NumPy would pad every text to the longest."""
    return values.astype(object) if values.dtype.kind == "U" else values
