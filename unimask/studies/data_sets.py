"""What `compare` is given as `data`: one data set, or a list of them. A list may also be one collection."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from unimask.data.collections.data_lists import DataList
from unimask.data.collections.scaffolds import SMILES
from unimask.data.collections.sources import is_batch, is_instance
from unimask.data.keys import Keys
from unimask.data.pyg import KEYS
from unimask.errors import InputError

log = logging.getLogger(__name__)

ENOUGH_TO_SPLIT = 10
"""Graphs. Of fewer, a split by graph would leave a single one to validate on, or none."""


@dataclass(frozen=True)
class Single:
    """One data set, even if it is a list."""

    source: Any


def data_sets(data: Any) -> list[Any]:
    """Each is a source, as `run` takes it."""
    if isinstance(data, Single):
        return [data.source]
    if not isinstance(data, list | tuple) or _are_tables_of_one_graph(data) or _are_one_collection(data):
        return [data]
    return list(data)


def _are_tables_of_one_graph(parts: Sequence[Any]) -> bool:
    """As in `(nodes, edges)`. A frame of molecules is a data set by itself."""
    frames = [part for part in parts if hasattr(part, "iloc")]
    return not all(any(SMILES in str(name).lower() for name in getattr(frame, "columns", ())) for frame in frames)


def _are_one_collection(graphs: Sequence[Any]) -> bool:
    """Whether these are PyG graphs with a label each. Those with node labels are data sets, unless both would fit."""
    if not graphs or not all(is_instance(one, "torch_geometric.data", "Data") and not is_batch(one) for one in graphs):
        return False
    keys = [Keys("data", one.keys(), lambda key: None, KEYS).found for one in graphs]
    label_key = next((found["y"] for found in keys if "y" in found), "y")
    _, of_nodes = DataList(graphs, "data").labels_fit(label_key)
    if not of_nodes:
        return True
    stand_alone = all("train" in found or "name" in one for one, found in zip(graphs, keys, strict=True))
    if stand_alone or len(graphs) == 1 or len({one.num_node_features for one in graphs}) > 1:
        return False
    if len(graphs) >= ENOUGH_TO_SPLIT:
        raise InputError(
            f"data: these {len(graphs):,} graphs with node labels could be one collection, or as many data sets. "
            "For one collection, write data=[graphs]. For a data set each, give each a name: graph.name = 'first'."
        )
    log.info(f"Each of the {len(graphs)} graphs is a data set. To train on them together, write data=[graphs].")
    return False
