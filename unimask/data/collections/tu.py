"""A collection in the TU format: text files called NAME_A.txt, NAME_graph_indicator.txt and so on."""

import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np

from unimask.data.arrays import check_width, matrix
from unimask.data.collections.archives import Members, members_of
from unimask.data.collections.categories import GivenFeatures
from unimask.data.collections.union import Union, assemble, grouped, pick_level
from unimask.data.encoder import ColumnCode, Encoder
from unimask.data.graph import Graph
from unimask.data.labels import Labels, read_labels
from unimask.data.options import DataOptions
from unimask.errors import InputError

INDICATOR = "_graph_indicator.txt"


def folder_of_set(path: Path) -> Path | None:
    """Where the files are: in a zip, in this folder, or one below, as unpacking and PyG leave them."""
    if not path.is_dir():
        return path if path.suffix.lower() == ".zip" else None
    return next(
        (folder for folder in (path, path / "raw", path / path.name) if any(folder.glob(f"*{INDICATOR}"))), None
    )


def from_tu(path: Path, options: DataOptions, encoder: Encoder | None) -> Graph:
    with members_of(path) as members:
        return _read(TuFiles(str(path), members), options, encoder)


class TuFiles:
    """The files of one set. Each is a matrix with a line for each node, edge or graph."""

    def __init__(self, place: str, members: Members) -> None:
        names = [name.removesuffix(INDICATOR) for name in members if name.endswith(INDICATOR)]
        if not names:
            raise InputError(f"{place}: is not in the TU format, as it has no NAME{INDICATOR}. Unpack it.")
        if len(names) > 1:
            raise InputError(f"{place}: holds the sets {' and '.join(names)}. Keep one of them.")
        self.place = place
        self.name = names[0]
        self.members = members

    def has(self, part: str) -> bool:
        return f"{self.name}_{part}.txt" in self.members

    def optional(self, part: str, dtype: type, lines: int) -> np.ndarray | None:
        return self.read(part, dtype, lines=lines) if self.has(part) else None

    def read(self, part: str, dtype: type, *, lines: int | None = None, width: int | None = None) -> np.ndarray:
        name = f"{self.name}_{part}.txt"
        if not self.has(part):
            raise InputError(f"{self.place}: has no {name}. Add it.")
        with self.members[name]() as file, warnings.catch_warnings(action="ignore"):  # that a file is empty
            try:
                values: np.ndarray = np.loadtxt(file, dtype, delimiter=",", ndmin=2, encoding="utf-8")
            except ValueError as error:
                raise InputError(f"{self.place}: {name}: {str(error).rstrip('.')}. Give numbers only.") from error
        if lines not in (None, len(values)):
            raise InputError(f"{self.place}: {name} has {len(values):,} lines. Give one for each of {lines:,}.")
        if values.size and width not in (None, values.shape[1]):
            raise InputError(f"{self.place}: {name} has {values.shape[1]} numbers in a line. Give {width}.")
        return values.reshape(len(values), width or values.shape[1])


def _read(files: TuFiles, options: DataOptions, encoder: Encoder | None) -> Graph:
    place = files.place
    if options.task == "node" and not encoder:
        raise InputError(f"data.task: the node labels of {place} are features, as is usual there. Leave this key out.")
    if encoder and encoder.origin == "molecules":
        raise InputError(f"{place}: the run was trained on SMILES. Give a table with a column of them.")
    graph_of_node = files.read("graph_indicator", np.int64, width=1).ravel()
    ends = files.read("A", np.int64, width=2)
    outside = ((ends < 1) | (ends > len(graph_of_node))).any(axis=1)
    if outside.any():
        raise InputError(
            f"{place}: line {outside.argmax() + 1} of {files.name}_A.txt names a node outside 1 to "
            f"{len(graph_of_node):,}. Count the nodes from 1, through all the graphs."
        )
    node_codes = encoder.columns if encoder else _codes_for(options.features)
    edge_codes = encoder.edge_columns if encoder else _codes_for(options.edge_features)
    nodes, node_codes = _features(files, "node", len(graph_of_node), node_codes)
    edges, edge_codes = _features(files, "edge", len(ends), edge_codes)
    numbers, sizes = np.unique(graph_of_node, return_counts=True)
    union, _ = grouped(Union(place, sizes, ends.T - 1, nodes, edges), graph_of_node)

    level = pick_level(place, options, encoder, graph_labels=True, node_labels=False)
    ids = numbers.astype(str).tolist() if level == "graph" else None
    if encoder:
        return assemble(union, level, encoder, given_ids=ids, lists_both_ways=True)
    notes = []
    if node_codes:
        notes.append(f"features: {len(node_codes)} node attributes, standardised. data.features=[] leaves them out")
    graph = assemble(
        union, level, _labels(files, len(sizes), options), notes=notes, given_ids=ids, lists_both_ways=True
    )
    return replace(graph, encoder=graph.encoder.model_copy(update={"columns": node_codes, "edge_columns": edge_codes}))


def _codes_for(listed: object) -> tuple[ColumnCode, ...] | None:
    """An empty list of features leaves the attributes out. None has their codes fitted."""
    return () if listed == [] else None


def _features(
    files: TuFiles, of: str, count: int, codes: tuple[ColumnCode, ...] | None
) -> tuple[GivenFeatures, tuple[ColumnCode, ...]]:
    """The labels of the nodes or edges are categories. Their attributes are numbers, which `codes` standardise."""
    categories = files.optional(f"{of}_labels", np.int64, count)
    if codes == () or (codes is None and not (count and files.has(f"{of}_attributes"))):
        return GivenFeatures(categories), ()
    numbers = matrix(files.read(f"{of}_attributes", np.float64, lines=count), count, f"{files.place}: the attributes")
    if codes is None:
        moments = zip(numbers.mean(0, np.float64).tolist(), numbers.std(0, np.float64).tolist(), strict=True)
        codes = tuple(
            ColumnCode(name=f"attribute {column + 1}", kind="number", centre=mean, scale=spread or 1)
            for column, (mean, spread) in enumerate(moments)
        )
    check_width(numbers.shape[1], len(codes), f"{of} attributes", files.place)
    standardised = (numbers - [code.centre for code in codes]) / [code.scale for code in codes]
    return GivenFeatures(categories, standardised), codes


def _labels(files: TuFiles, graphs: int, options: DataOptions) -> Labels:
    """The graphs' labels are classes, among which -1 is one like any other. Their attributes are numbers."""
    label_type = options.label_type
    if files.has("graph_attributes") and (label_type == "number" or not files.has("graph_labels")):
        y = files.read("graph_attributes", np.float64, lines=graphs)
        return read_labels(y, graphs, files.place, label_type=label_type or "number", item="graph")
    y = files.read("graph_labels", np.float64, lines=graphs)
    if label_type not in (None, "class") or y.shape[1] > 1 or (y != np.floor(y)).any():
        return read_labels(y, graphs, files.place, label_type=label_type, item="graph")
    values, index = np.unique(y.ravel(), return_inverse=True)
    classes = [f"{value:.0f}" for value in values]
    return read_labels(index, graphs, files.place, label_type="class", classes=classes, item="graph")
