"""Which sources are read for their links, and what reads each."""

from pathlib import Path
from typing import Any

from unimask.data.arrays import reading_numpy
from unimask.data.collections.sources import is_batch, is_instance, is_list_of_graphs
from unimask.data.encoder import Encoder
from unimask.data.graph import Graph
from unimask.data.links import arrays
from unimask.data.links.build import Edges, link_graph
from unimask.data.links.graph import LinkGraph
from unimask.data.options import DataOptions
from unimask.errors import InputError


def is_for_links(source: Any, options: DataOptions, encoder: Encoder | None) -> bool:
    """A trained run decides, then `data.task`, and then whether the data has test edges."""
    if encoder:
        return encoder.level == "link"
    if options.task in ("node", "graph", "link"):
        return options.task == "link"
    if _is_npz(source):
        with reading_numpy(source) as file:
            return arrays.TEST_EDGES in getattr(file, "files", [])
    return _is_data(source) and arrays.TEST_EDGES in source


def read_links(source: Any, options: DataOptions, encoder: Encoder | None) -> LinkGraph:
    """A named set comes as its `Graph`."""
    if options.label is not None:
        raise InputError("data.label: the link task predicts the edges, and reads no label. Leave this key out.")
    return link_graph(_edges(source, options, encoder), options, encoder)


def _edges(source: Any, options: DataOptions, encoder: Encoder | None) -> Edges:
    if isinstance(source, Graph):
        return Edges(source)
    if is_list_of_graphs(source) or (_is_data(source) and is_batch(source)):
        raise InputError("data.task: is link, and the data is a collection. Give the edges of one graph.")
    if _is_npz(source):
        return arrays.from_npz(source, options, encoder)
    if _is_data(source):
        return arrays.from_data(source, options, encoder)

    from unimask.data.links.tables import from_tables  # brings in duckdb and pandas

    return from_tables(source, options, encoder)


def _is_npz(source: Any) -> bool:
    return isinstance(source, Path) and source.suffix.lower() == ".npz"


def _is_data(source: Any) -> bool:
    return is_instance(source, "torch_geometric.data", "Data")
