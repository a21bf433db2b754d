"""One door for every kind of source."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from unimask.data.arrays import from_arrays
from unimask.data.collections.named import COLLECTIONS
from unimask.data.collections.sources import is_instance, read_collection
from unimask.data.encoder import Encoder
from unimask.data.graph import Graph
from unimask.data.links.sources import is_for_links, read_links
from unimask.data.named import NAMES, known_name, load_named
from unimask.data.npz import from_npz
from unimask.data.options import DataOptions
from unimask.data.pyg import from_pyg, name_of
from unimask.data.sorting import in_id_order
from unimask.errors import InputError, suggest

DEFAULTS = DataOptions()


@torch.inference_mode(False)  # or its tensors could serve no training step
def load(
    source: Any = None, options: DataOptions = DEFAULTS, *, encoder: Encoder | None = None, seeds: Sequence[int] = (0,)
) -> Graph:
    """The graph in a named set, a folder of tables, a file, a `Data`, a networkx graph or pandas frames.

    Without a source it is the one that `options` names, or else the demo. With the `encoder` of a trained run it is
    encoded as that run's graph was, and comes without labels. `seeds` are those of the runs to come: only the labels
    that they train on decide which of a table's columns are left out as leaks.
    """
    if isinstance(source, Graph) and (source.level == "link" or not is_for_links(source, options, encoder)):
        return source
    graph = _read(_resolve(source, options), options, encoder, seeds)
    graph = replace(graph, name=source_name(source, options), metric=options.metric or graph.metric)
    return in_id_order(graph) if options.node_order == "id" else graph


def source_name(source: Any = None, options: DataOptions = DEFAULTS) -> str:
    """The name that `load` gives the graph, found without loading it."""
    found = _resolve(source, options)
    if isinstance(found, str):
        return found
    if isinstance(found, Graph):
        return found.name
    if source is None and options.name:
        return options.name
    if found is None:
        return Path(options.edges or options.nodes or "").resolve().parent.name or "graph"
    if isinstance(found, Path):
        return Path(re.sub(r"(?i)\.(gz|bz2|xz)$", "", found.name)).stem if found.is_file() else found.resolve().name
    return name_of(found) if is_instance(found, "torch_geometric.data", "Data") else "graph"


def _resolve(source: Any, options: DataOptions) -> Any:
    """A set's name as `str`, a `Path` that exists, None for the tables that `options` names, or the object itself."""
    if source is None:
        if not options.path and (options.edges or options.nodes):
            return None
        if not options.path and (name := known_name(options.name or "", may_be_path=False)):
            return name
        source = Path(options.path) if options.path else options.name or "demo"
    if not isinstance(source, str | Path):
        return source
    if isinstance(source, str) and (name := known_name(source)):
        return name
    path = Path(source).expanduser()
    if not source or not path.exists():
        raise InputError(f"data: '{source}' is not a file, a folder or a named set. {suggest(path.name, NAMES)}")
    return path


def _read(source: Any, options: DataOptions, encoder: Encoder | None, seeds: Sequence[int]) -> Graph:
    if is_for_links(source, options, encoder):
        return read_links(_named(source, options, None) if isinstance(source, str) else source, options, encoder)
    if isinstance(source, str):
        return _named(source, options, encoder)
    if collection := read_collection(source, options, encoder, seeds):
        return collection
    if isinstance(source, Path) and source.suffix.lower() == ".npz":
        return from_npz(source, options, encoder)
    if is_instance(source, "torch_geometric.data", "Data"):
        return from_pyg(source, options, encoder)

    from unimask.data import tables  # brings in duckdb and pandas

    if source is None or isinstance(source, Path):
        return tables.from_files(source, options, encoder, seeds)
    if is_instance(source, "networkx", "Graph"):
        return tables.from_networkx(source, options, encoder, seeds)
    return tables.from_frames(source, options, encoder, seeds)


def _named(name: str, options: DataOptions, encoder: Encoder | None) -> Graph:
    if name in COLLECTIONS:
        return COLLECTIONS[name].load(name, options, encoder)
    graph = load_named(name)
    if encoder and encoder.is_of_collection:
        raise InputError(f"{name}: is one graph, and the run was trained on a collection. Give data of that kind.")
    if encoder is None:
        if options.label_type not in (None, graph.label_type):
            raise InputError(
                f"data.label_type: the labels of {name} are of type {graph.label_type}. Leave this key out."
            )
        return graph
    return from_arrays(
        name,
        graph.x.numpy(),
        graph.edge_index.numpy(),
        None,
        encoder=encoder,
        columns=graph.columns,
        metric=graph.metric if encoder.label_type == graph.label_type else "",
        own=False,
    )
