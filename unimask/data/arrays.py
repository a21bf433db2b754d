"""Arrays to a checked graph. Every source of data ends here."""

import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from unimask.data.encoder import Encoder, LabelType
from unimask.data.graph import Graph, both_ways, has_label
from unimask.data.labels import no_labels, read_labels
from unimask.data.mapped import as_float32, as_tensor, blocks, is_large
from unimask.data.splits import supplied
from unimask.data.structure import structural_features
from unimask.errors import InputError

MAX_CELLS = 2**32
"""In the feature matrix: 16 GiB."""


def from_arrays(
    place: str,
    x: np.ndarray | None,
    edge_index: np.ndarray,
    y: np.ndarray | None,
    *,
    nodes: int | None = None,
    label_type: LabelType | None = None,
    classes: Sequence[str] = (),
    targets: Sequence[str] = (),
    keep_numbering: bool = False,
    edge_attr: np.ndarray | None = None,
    edge_weight: np.ndarray | None = None,
    masks: dict[str, Any] | None = None,
    split_name: str = "supplied",
    encoder: Encoder | None = None,
    notes: Sequence[str] = (),
    **fields: Any,
) -> Graph:
    """The graph in these arrays, which it may keep without a copy. `place` names the source in errors.

    Without a `label_type` it is inferred. Classes that no node has are left out, unless `keep_numbering` is set. With
    the `encoder` of a trained run, labels and masks are not read. Other keywords are fields of `Graph`.
    """
    nodes = next((len(rows) for rows in (x, y) if rows is not None and rows.ndim), nodes)
    if not nodes:
        raise InputError(f"{place}: there are no nodes. Give features or labels, with one row for each node.")
    notes = list(notes)
    edge_index = checked_edges(edge_index, nodes, place)
    structural = encoder.origin == "structure" if encoder else x is None or not x.size
    if structural:
        x = structural_features(both_ways(edge_index, nodes), nodes)
        notes.append(f"features: none given, so {x.shape[1]} were computed from the degrees")
    x = matrix(np.empty((nodes, 0)) if x is None else x, nodes, f"{place}: the features")
    if edge_attr is not None:
        edge_attr = matrix(edge_attr, edge_index.shape[1], f"{place}: the edge features")
    edge_width = 0 if edge_attr is None else edge_attr.shape[1]
    if edge_weight is not None:
        edge_weight = _weights(edge_weight, edge_index.shape[1], place, notes)

    if encoder:
        check_width(x.shape[1], encoder.features, "features", place)
        if encoder.edge_features:
            check_width(edge_width, encoder.edge_features, "edge features", place)
        labels = no_labels(encoder, nodes)
        masks = None
    else:
        labels = read_labels(
            y, nodes, place, label_type=label_type, classes=classes, targets=targets, keep_numbering=keep_numbering
        )
        encoder = Encoder(
            origin="structure" if structural else "array",
            features=x.shape[1],
            edge_features=edge_width,
            label_type=labels.label_type,
            classes=labels.classes,
            targets=labels.targets,
        )
    return Graph(
        x=as_tensor(x),
        edge_index=as_tensor(edge_index),
        y=as_tensor(labels.y),
        label_type=labels.label_type,
        classes=labels.classes,
        targets=labels.targets,
        edge_attr=as_tensor(edge_attr) if edge_attr is not None and encoder.edge_features else None,
        edge_weight=None if edge_weight is None else as_tensor(edge_weight),
        splits=supplied(masks or {}, has_label(labels.y), place, split_name, fields.get("given_ids")),
        given_masks=masks or {},
        encoder=encoder,
        notes=(*notes, *labels.notes),
        **{"name": place, **fields},
    )


def edge_features(
    place: str,
    edges: int,
    encoder: Encoder | None,
    *,
    edge_attr: np.ndarray | None,
    edge_weight: np.ndarray | None,
    edge_type: np.ndarray | None,
) -> np.ndarray | None:
    """Whichever of the three are given, side by side, with the types one-hot."""
    found = [] if edge_attr is None else [matrix(edge_attr, edges, f"{place}: the edge features")]
    if found and encoder and found[0].shape[1] == encoder.edge_features:
        return found[0]  # the run was trained without the others
    if edge_weight is not None:
        found.append(matrix(edge_weight, edges, f"{place}: the edge weights"))
    if edge_type is not None:
        types = matrix(edge_type, edges, f"{place}: the edge types")[:, :1]
        others = sum(block.shape[1] for block in found)
        count = encoder.edge_features - others if encoder else int(types.max(initial=0)) + 1
        found.append(types == np.arange(count))
    if len(found) == 1:
        return found[0]  # which may be on disk
    return np.hstack(found) if found else None


def _weights(values: np.ndarray, edges: int, place: str, notes: list[str]) -> np.ndarray | None:
    """One weight for each edge. Values that cannot weigh an edge give None, and add a note."""
    weights = matrix(values, edges, f"{place}: the edge weights")
    if weights.shape[1] != 1:
        notes.append(f"edge weights: each edge has {weights.shape[1]}, so they serve only as edge features")
        return None
    if (weights < 0).any():
        notes.append("edge weights: some are negative, so they serve only as an edge feature")
        return None
    return np.array(weights[:, 0])


def check_width(found: int, trained: int, what: str, place: str) -> None:
    if found != trained:
        raise InputError(
            f"{place}: there are {found} {what}, but the run was trained on {trained}. Give the same ones."
        )


def zeros(rows: int, width: int, place: str) -> np.ndarray:
    """An empty feature matrix, unless it is too large."""
    if rows * width > MAX_CELLS:
        raise InputError(
            f"{place}: {rows:,} rows of {width:,} features pass the limit of {MAX_CELLS:,} numbers. Use fewer features."
        )
    return np.zeros((rows, width), np.float32)


def matrix(values: np.ndarray, rows: int, what: str) -> np.ndarray:
    """`values` as a finite float32 matrix with this many rows."""
    if values.ndim not in (1, 2) or len(values) != rows or values.dtype.kind not in "biuf":
        raise InputError(f"{what} are {values.dtype} of shape {values.shape}. Give numbers of shape ({rows}, width).")
    values = values[:, None] if values.ndim == 1 else values
    with np.errstate(over="ignore"):
        single = as_float32(values)
    if not all(np.isfinite(single[some]).all() for some in blocks(single)):
        row, column = np.argwhere(~np.isfinite(single))[0]
        raise InputError(f"{what} hold {values[row, column]} in row {row}, column {column}. Give a finite float32.")
    return single


def checked_edges(edge_index: np.ndarray, nodes: int, place: str) -> np.ndarray:
    if not edge_index.size:
        return np.zeros((2, 0), np.int64)
    if edge_index.ndim != 2 or len(edge_index) != 2 or edge_index.dtype.kind not in "iu":
        raise InputError(
            f"{place}: the edges are {edge_index.dtype} of shape {edge_index.shape}. Give integers of shape (2, edges)."
        )
    if edge_index.min() < 0 or edge_index.max() >= nodes:
        edge, end = np.argwhere((edge_index.T < 0) | (nodes <= edge_index.T))[0]
        raise InputError(
            f"{place}: edge {edge} names node {edge_index[end, edge]}, but the nodes are 0 to {nodes - 1}. "
            "Add the node or remove the edge."
        )
    return edge_index.astype(np.int64, copy=False)


@contextmanager
def reading_numpy(path: Path) -> Iterator[Any]:
    """What `np.load` finds in a file, with no pickles. A large `.npy` is memory-mapped."""
    try:
        with path.open("rb") as file:
            mapped = path.suffix.lower() == ".npy" and is_large(path)
            yield np.lib.format.open_memmap(path, mode="r") if mapped else np.load(file, allow_pickle=False)
    except InputError:
        raise
    except (OSError, EOFError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        cause = str(error).split(". ")[0]
        raise InputError(f"{path}: cannot be read ({cause}). Save plain arrays with NumPy, not objects.") from error
