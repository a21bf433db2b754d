"""Which graph each row of `nodes.csv` and `edges.csv` belongs to, and which nodes each edge joins."""

import numpy as np
import pandas as pd

from unimask.data.options import DataOptions
from unimask.data.ordering import id_order
from unimask.data.table_options import Column
from unimask.data.tables.ends import DIRECTION_WORDS
from unimask.data.tables.ids import ID_NAMES
from unimask.data.tables.table import TextTable
from unimask.data.tables.values import canonical
from unimask.errors import InputError

GRAPH_NAMES = ("graph", "graph_id")


class JoinedTables:
    """A node's id need only tell it from the others of its graph."""

    def __init__(self, graphs: TextTable | None, nodes: TextTable, edges: TextTable, options: DataOptions) -> None:
        if not nodes.rows:
            raise InputError(f"{nodes.place}: is empty below its header. Give it one row for each node.")
        self.nodes = nodes
        self.edges = edges
        self.graph_column = _column(nodes, None, GRAPH_NAMES, "the graph of each node")
        cells = nodes.text(self.graph_column)
        self.graph_ids = pd.unique(cells) if graphs is None else _graph_ids(graphs)
        self._graphs = pd.Index(_keys(self.graph_ids), dtype=object)
        self.graph_of_node = self._graph_of_rows(nodes, self.graph_column)
        self.sizes = np.bincount(self.graph_of_node, minlength=len(self.graph_ids))

        nodes.id_column = _column(nodes, options.id, ID_NAMES, "the id of each node, or name it in data.id")
        self.node_ids = nodes.text(nodes.id_column)
        self._plain_ids = _keys(self.node_ids)
        self.has_own_ids = pd.Index(self._plain_ids, dtype=object).is_unique
        """Whether the ids tell the nodes apart without their graphs."""
        self.edge_graph_column = edges.named(GRAPH_NAMES)
        self.ends = _end_columns(edges, self.edge_graph_column, options)
        self.edge_index = self._join()
        """[2, edges]: rows of the node table."""

    @property
    def node_keys(self) -> list[int]:
        """The columns that say which node a row is."""
        return [self.graph_column, self.nodes.id_column]

    @property
    def edge_keys(self) -> list[int]:
        return self.ends if self.edge_graph_column is None else [*self.ends, self.edge_graph_column]

    def full_ids(self) -> np.ndarray:
        """Ids that tell all the nodes apart: their own, or else as in `graph7/3`."""
        return self.node_ids if self.has_own_ids else self.graph_ids[self.graph_of_node] + "/" + self.node_ids

    def orders(self, options: DataOptions) -> tuple[np.ndarray, np.ndarray]:
        """The rows of the graphs that have nodes, and of the nodes graph after graph, in the order for a model."""
        graphs = np.arange(len(self.graph_ids))
        within = np.arange(self.nodes.rows)
        if options.node_order == "id":
            graphs = id_order(self.graph_ids.tolist())
            codes, distinct = pd.factorize(self.node_ids)
            within = id_order(distinct.tolist()).argsort()[codes]
        return graphs[self.sizes[graphs] > 0], np.lexsort([within, graphs.argsort()[self.graph_of_node]])

    def _graph_of_rows(self, table: TextTable, column: int) -> np.ndarray:
        cells = table.text(column)
        graphs = self._graphs.get_indexer(_keys(cells))
        unknown = (graphs < 0) | (cells == "")
        if unknown.any():
            raise table.mistake(unknown.argmax(), column, "is not the id of a graph. Add the graph, or remove the row.")
        return graphs

    def _join(self) -> np.ndarray:
        nodes = self.nodes
        edges = self.edges
        known = pd.MultiIndex.from_arrays([self.graph_of_node, self._plain_ids])
        wrong = known.duplicated() | (self.node_ids == "")
        if wrong.any():
            problem = "does not tell the node from the others of its graph. Keep one row for each node, or set data.id."
            raise nodes.mistake(wrong.argmax(), nodes.id_column, problem)
        if self.edge_graph_column is not None:
            graph_of_edge = self._graph_of_rows(edges, self.edge_graph_column)
        elif self.has_own_ids:
            sources = pd.Index(self._plain_ids, dtype=object).get_indexer(_keys(edges.text(self.ends[0])))
            graph_of_edge = self.graph_of_node[sources]
        else:
            raise InputError(f"{edges.place}: has no column 'graph'. Add one with the graph of each edge.")
        rows = []
        for end in self.ends:
            rows.append(known.get_indexer(pd.MultiIndex.from_arrays([graph_of_edge, _keys(edges.text(end))])))
            if (rows[-1] < 0).any():
                problem = f"is not the id of a node of this edge's graph in {nodes.place}. Add it, or remove the edge."
                raise edges.mistake((rows[-1] < 0).argmax(), end, problem)
        return np.stack(rows).astype(np.int64)


def _graph_ids(graphs: TextTable) -> np.ndarray:
    graphs.id_column = _column(graphs, None, ("id", *GRAPH_NAMES), "the id of each graph")
    ids = graphs.text(graphs.id_column)
    wrong = pd.Index(_keys(ids), dtype=object).duplicated() | (ids == "")
    if wrong.any():
        problem = "does not tell the graph from the others. Keep one row for each graph, with an id of its own."
        raise graphs.mistake(wrong.argmax(), graphs.id_column, problem)
    return ids


def _column(table: TextTable, given: Column | None, names: tuple[str, ...], content: str) -> int:
    position = table.named(names) if given is None else table.find(given, "data.id")
    if position is None:
        raise InputError(f"{table.place}: has no column '{names[0]}'. Add one with {content}.")
    return position


def _end_columns(edges: TextTable, graph_column: int | None, options: DataOptions) -> list[int]:
    """Those that the options name, else a pair such as source and target, else the first two."""
    pairs = (edges.find_if_there(pair) for pair in DIRECTION_WORDS)
    others = edges.others([] if graph_column is None else [graph_column])
    ends = next((pair for pair in pairs if len(pair) == 2), others[:2])
    if len(ends) < 2:
        raise InputError(f"{edges.place}: has too few columns. Give it graph, source and target.")
    source = ends[0] if options.source is None else edges.find(options.source, "data.source")
    target = ends[1] if options.target is None else edges.find(options.target, "data.target")
    if source == target:
        raise InputError(f"{edges.place}: '{edges.names[source]}' would be both ends. Set data.source and data.target.")
    return [source, target]


def _keys(cells: np.ndarray) -> np.ndarray:
    """With one spelling for equal numbers."""
    codes, distinct = pd.factorize(cells)
    return np.array([canonical(cell) for cell in distinct], object)[codes]
