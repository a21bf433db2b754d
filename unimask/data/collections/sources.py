"""Which sources are collections, and what reads each."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from unimask.data.collections import npz, pyg, tu
from unimask.data.encoder import Encoder
from unimask.data.graph import Graph
from unimask.data.options import DataOptions


def read_collection(source: Any, options: DataOptions, encoder: Encoder | None, seeds: Sequence[int]) -> Graph | None:
    """The collection in a source, or None if it is one graph. To a run that knows collections, that is one too."""
    expected = encoder is not None and encoder.is_of_collection
    if isinstance(source, Path) and source.suffix.lower() == ".npz":
        return npz.from_npz(source, options, encoder) if expected or npz.holds_collection(source) else None
    if _is_data(source):
        if is_batch(source):
            return pyg.from_batch(source, options, encoder)
        return pyg.from_list([source], options, encoder) if expected else None
    if is_list_of_graphs(source):
        return pyg.from_list(source, options, encoder)
    if isinstance(source, Mapping) and any(map(is_list_of_graphs, source.values())):
        return pyg.from_parts(source, options, encoder)
    if isinstance(source, Path):
        return _from_path(source, options, encoder, seeds)
    if is_instance(source, "pandas", "DataFrame") or (expected and _is_list_of_text(source)):
        from unimask.data.collections import molecules

        return molecules.from_frame(source, options, encoder)
    return None


def _from_path(path: Path, options: DataOptions, encoder: Encoder | None, seeds: Sequence[int]) -> Graph | None:
    if files := tu.folder_of_set(path):
        return tu.from_tu(files, options, encoder)
    # These bring in duckdb and pandas.
    from unimask.data.collections import folder, molecules
    from unimask.data.tables.graph_files import GRAPH_FORMATS
    from unimask.data.tables.text import format_of

    if path.is_dir():
        is_collection = folder.holds_collection(path, options, encoder)
        return folder.from_folder(path, options, encoder, seeds) if is_collection else None
    if format_of(path) in GRAPH_FORMATS:
        return None
    return molecules.from_file(path, options, encoder)


def is_batch(data: Any) -> bool:
    """A plain `Data` may have a column called `batch`, such as a cell's batch in an experiment."""
    return isinstance(getattr(data, "batch", None), torch.Tensor) and "ptr" in data


def is_one_collection(sources: Any) -> bool:
    """Where a list may also mean several data sets: whether it holds `Data` with one row of labels each."""
    if not isinstance(sources, list | tuple) or not all(map(_is_data, sources)):
        return False
    labelled = [data for data in sources if data.y is not None]
    return not any(map(is_batch, labelled)) and not all(map(_has_node_labels, labelled))


def _has_node_labels(data: Any) -> bool:
    return np.shape(data.y)[:1] == (data.num_nodes,)


def is_list_of_graphs(source: Any) -> bool:
    """Whether this is a data set, or a list that starts with a `Data`."""
    if isinstance(source, list | tuple):
        return len(source) > 0 and _is_data(source[0])
    return isinstance(source, torch.utils.data.Dataset)


def is_instance(source: Any, module: str, name: str) -> bool:
    """`isinstance` without the import: a class that nobody has imported has no instances."""
    return module in sys.modules and isinstance(source, getattr(sys.modules[module], name))


def _is_data(source: Any) -> bool:
    return is_instance(source, "torch_geometric.data", "Data")


def _is_list_of_text(source: Any) -> bool:
    return isinstance(source, list | tuple) and all(isinstance(item, str) for item in source)
