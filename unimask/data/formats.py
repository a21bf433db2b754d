"""Readers for the published layouts of the named sets."""

import pickle
import zipfile
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from unimask.data.arrays import from_arrays, reading_numpy
from unimask.data.graph import Graph, both_ways, has_label
from unimask.data.npz import read_npz
from unimask.data.options import DataOptions
from unimask.data.splits import PARTS, supplied

PLANETOID_FILES = ("x", "tx", "allx", "y", "ty", "ally", "graph", "test.index")
PLANETOID_VALIDATION = 500
AS_PUBLISHED: dict[str, Any] = {"label_type": "class", "keep_numbering": True}


class Csr:
    """Stands in for a pickled SciPy matrix, whose module has since moved."""

    data: np.ndarray
    indices: np.ndarray
    indptr: np.ndarray
    _shape: tuple[int, int]

    def dense(self) -> np.ndarray:
        return _dense(self.data, self.indices, self.indptr, self._shape)


class ArraysOnly(pickle.Unpickler):
    """Planetoid's files are pickles. This builds their arrays and lists, and can call nothing else."""

    allowed: ClassVar = {("numpy", "dtype"), ("numpy", "ndarray"), ("collections", "defaultdict")}

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) in self.allowed:
            return super().find_class(module, name)
        stand_ins = {"csr_matrix": Csr, "list": list, "_reconstruct": np.empty(0).__reduce__()[0]}
        if name not in stand_ins:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is not data")
        return stand_ins[name]


def _rows(indptr: np.ndarray) -> np.ndarray:
    return np.repeat(np.arange(len(indptr) - 1), np.diff(indptr))


def _dense(data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    dense = np.zeros(shape, np.float32)
    dense[_rows(indptr), indices] = data
    return dense


def planetoid(paths: list[Path]) -> Graph:
    def unpickled(path: Path) -> Any:
        with path.open("rb") as file:
            return ArraysOnly(file, encoding="latin1").load()

    _, test_x, known_x, train_y, test_y, known_y, neighbours = map(unpickled, paths[:-1])
    test = np.loadtxt(paths[-1], dtype=np.int64, ndmin=1)
    nodes, known = int(test.max()) + 1, len(known_y)
    # CiteSeer skips 15 test rows. As in PyTorch Geometric, on which published figures rest, they are zeros of class 0.
    x, y = np.zeros((nodes, known_x._shape[1]), np.float32), np.zeros(nodes, np.int64)
    x[:known], x[test] = known_x.dense(), test_x.dense()
    y[:known], y[test] = known_y.argmax(1), test_y.argmax(1)
    edges = np.array([(node, other) for node, others in neighbours.items() for other in others]).T
    row, train = np.arange(nodes), len(train_y)
    val = (row >= train) & (row < min(train + PLANETOID_VALIDATION, known))
    masks = {"train": row < train, "val": val, "test": np.isin(row, test)}
    (public,) = supplied(masks, has_label(y), str(paths[-1]), "public")
    return from_arrays(str(paths[0].parent), x, both_ways(edges, nodes), y, public=public, **AS_PUBLISHED)


def amazon(paths: list[Path]) -> Graph:
    with reading_numpy(paths[0]) as file:
        # The usual form of these sets marks which words occur, not how often.
        x = _dense(file["attr_data"] > 0, file["attr_indices"], file["attr_indptr"], tuple(file["attr_shape"]))
        edges = np.stack([_rows(file["adj_indptr"]), file["adj_indices"]])
        y, classes = file["labels"], [str(name) for name in file.get("class_names", ())]
    return from_arrays(str(paths[0]), x, both_ways(edges, len(x)), y, classes=classes, **AS_PUBLISHED)


def heterophilous(paths: list[Path]) -> Graph:
    arrays = read_npz(paths[0], DataOptions())
    arrays["edge_index"] = both_ways(arrays["edge_index"], len(arrays["y"]))
    return from_arrays(str(paths[0]), **arrays, **AS_PUBLISHED)


def ogb(paths: list[Path]) -> Graph:
    import pandas as pd

    with zipfile.ZipFile(paths[0]) as archive:

        def table(name: str, dtype: type = np.int64) -> np.ndarray:
            with archive.open(f"{paths[0].stem}/{name}.csv.gz") as file:
                return pd.read_csv(file, compression="gzip", header=None, dtype=dtype).to_numpy()

        x, edges, y = table("raw/node-feat", np.float32), table("raw/edge").T, table("raw/node-label")
        rows = {part: table(f"split/time/{name}") for part, name in zip(PARTS, ("train", "valid", "test"), strict=True)}
    masks = {part: np.isin(np.arange(len(x)), rows[part]) for part in PARTS}
    return from_arrays(str(paths[0]), x, edges, y, masks=masks, **AS_PUBLISHED)
