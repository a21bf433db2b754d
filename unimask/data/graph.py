"""The graph and the split that the rest of the package works on."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from unimask.data.collections.layout import Layout
from unimask.data.encoder import Encoder, LabelType, Level
from unimask.errors import InputError
from unimask.masks import UNLABELLED, Algebra, AttributedGraph, Builder, Topology

DEFAULT_METRICS = {"class": "accuracy", "number": "mae", "multilabel": "roc_auc", "link": "mrr"}


class Split(NamedTuple):
    """Three disjoint Boolean masks over the labelled nodes, or graphs."""

    train: Tensor
    val: Tensor
    test: Tensor
    name: str

    @classmethod
    def of_rows(cls, parts: Sequence[np.ndarray], nodes: int, name: str) -> "Split":
        """The split whose train, val and test nodes stand in these three arrays of rows."""
        masks = np.zeros((3, nodes), bool)
        for mask, rows in zip(masks, parts, strict=True):
            mask[rows] = True
        train, val, test = map(torch.from_numpy, masks)
        return cls(train, val, test, name)

    def reordered(self, rows: Tensor) -> "Split":
        """The same split of a graph whose nodes are these rows."""
        return Split(self.train[rows], self.val[rows], self.test[rows], self.name)


class Unread(NamedTuple):
    """A row of the user's table that gave no graph."""

    row: int
    id: str
    reason: str


@dataclass(frozen=True, eq=False)
class Graph:
    """A checked graph on the CPU. Nothing changes it, and a copy with other fields shares none of its caches.

    A collection of graphs is one too: their disjoint union, with nodes and edges graph after graph. Its items, which
    have the labels, ids and splits, are the nodes or the graphs, as `level` says.
    """

    name: str
    x: Tensor
    """[nodes, features], float32. The encoder says which columns are categories."""
    edge_index: Tensor
    """[2, edges], int64, as stored: sources, then targets."""
    y: Tensor
    """By `label_type`:

    class: [items], int64. An index into `classes`, or UNLABELLED.
    number: [items, targets], float64, with NaN for a missing cell.
    multilabel: [items, classes], float32, of 0, 1 and NaN.
    """
    classes: tuple[str, ...]
    """The names of the classes. Empty for numbers."""
    metric: str = ""
    """Left out, it is the usual one for the label type."""
    label_type: LabelType | Literal["link"] = "class"
    targets: tuple[str, ...] = ()
    """The names of the numbers to predict. Empty for classes."""
    edge_weight: Tensor | None = None
    """[edges], float32, finite and not negative. Sources put it among the edge features too."""
    edge_attr: Tensor | None = None
    """[edges, edge features], float32."""
    columns: dict[str, np.ndarray] = field(default_factory=dict)
    """Node attributes to group by. The label and the split are never among them."""
    sizes: np.ndarray | None = field(default=None, repr=False)
    """[graphs]: the nodes of each graph, where this is a collection."""
    level: Level = "node"
    item_columns: dict[str, np.ndarray] = field(default_factory=dict, repr=False)
    """In a collection, the graphs' attributes to split by. The label and the split are never among them."""
    unread: tuple[Unread, ...] = field(default=(), repr=False)
    given_ids: list[str] | None = field(default=None, repr=False)
    """The items' own ids, where they have any. Read `ids`."""
    splits: tuple[Split, ...] = field(default=(), repr=False)
    """The splits that came with the data."""
    given_masks: dict[str, np.ndarray] = field(default_factory=dict, repr=False)
    """The masks that those were made from, before any part was drawn. In the order of the user's rows."""
    public: Split | None = field(default=None, repr=False)
    """A published split that is used only on request."""
    encoder: Encoder = field(default_factory=Encoder, repr=False)
    notes: tuple[str, ...] = ()
    """Lines that say what was inferred."""
    own: bool = True
    """False for the named sets and the demo."""
    lists_both_ways: bool = False
    """Whether the source would list both directions of an undirected edge, as a PyG `Data` does and a file need not."""
    rows: Tensor | None = field(default=None, repr=False)
    """[items], int64: the row at which each stood in the user's data. None unless some have moved or are `unread`."""

    def __post_init__(self) -> None:
        if not self.metric:
            object.__setattr__(self, "metric", DEFAULT_METRICS[self.label_type])

    @property
    def nodes(self) -> int:
        return len(self.x)

    @property
    def items(self) -> int:
        return len(self.y)

    @property
    def split_columns(self) -> dict[str, np.ndarray]:
        """The columns that have a value for each item."""
        return self.item_columns if self.level == "graph" else self.columns

    @property
    def outputs(self) -> tuple[str, ...]:
        """The names of what a model puts out for each item: the targets, or else the classes."""
        return self.targets if self.label_type == "number" else self.classes

    @property
    def labelled(self) -> Tensor:
        """[items], Boolean: whether any of an item's label is present."""
        return torch.from_numpy(has_label(self.y.numpy()))

    @property
    def is_collection(self) -> bool:
        return self.sizes is not None

    @property
    def has_node_classes(self) -> bool:
        return self.level == "node" and self.label_type == "class"

    def with_labels_of(self, mask: Tensor) -> "Graph":
        """A copy in which only the items in the Boolean `mask` keep their labels."""
        return replace(self, y=without_labels(self.y, ~mask.cpu()))

    @cached_property
    def topology(self) -> Topology:
        sizes = np.array([self.nodes]) if self.sizes is None else self.sizes
        weights = None if self.edge_weight is None else self.edge_weight.numpy()
        return Topology(self.edge_index.numpy(), sizes, weights)

    @cached_property
    def attributed(self) -> AttributedGraph:
        """What masks see: no labels, and classes only where they are those of one graph's nodes."""
        classes = self.classes if self.has_node_classes and not self.is_collection else ()
        return AttributedGraph(self.topology, self.x, self.edge_attr, self.columns, self.name, classes)

    def builder(self, algebra: Algebra, train: Tensor | None = None, seed: int = 0) -> Builder:
        """A builder of this graph's masks that sees the classes of the `train` nodes, and none without them."""
        if train is None or not self.attributed.classes:
            return Builder(algebra, self.attributed, None, seed)
        if train.dtype != torch.bool or train.shape != (self.nodes,):
            raise InputError(f"train is {train.dtype} {list(train.shape)}. Give one bool per node.")
        return Builder(algebra, self.attributed, without_labels(self.y, ~train.cpu()), seed)

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.topology.sizes, self.edge_index.numpy())

    def nodes_of(self, graphs: Sequence[int] | np.ndarray | Tensor) -> np.ndarray:
        """The rows of these graphs' nodes."""
        return self.layout.nodes_of(np.asarray(graphs, np.int64))

    def take_graphs(self, graphs: Sequence[int] | np.ndarray | Tensor) -> "Graph":
        """These graphs, in this order, as a collection without splits. It takes no longer in a larger collection."""
        graphs = np.asarray(graphs, np.int64)
        nodes, edges, shift = self.layout.select(graphs)
        items = graphs if self.level == "graph" else nodes
        return replace(
            self,
            x=_rows(self.x, nodes),
            edge_index=torch.from_numpy(self.edge_index.numpy().take(edges, axis=1) + shift),
            edge_attr=None if self.edge_attr is None else _rows(self.edge_attr, edges),
            edge_weight=None if self.edge_weight is None else _rows(self.edge_weight, edges),
            y=_rows(self.y, items),
            sizes=self.layout.sizes[graphs],
            columns=columns_of_rows(self.columns, nodes),
            item_columns=columns_of_rows(self.item_columns, graphs),
            given_ids=self.given_ids and [self.given_ids[item] for item in items.tolist()],
            splits=(),
            given_masks={},
            public=None,
            rows=None,
            unread=(),
        )

    def in_given_order(self, values: Tensor) -> Tensor:
        """Values for each item, in the order of the user's rows."""
        return values if self.rows is None else values[self.rows.argsort().to(values.device)]

    def __getstate__(self) -> dict[str, Any]:
        """Another process builds its own masks."""
        return {entry.name: getattr(self, entry.name) for entry in fields(self)}

    @cached_property
    def ids(self) -> list[str]:
        """Each item's id: its own, or else its row number."""
        return self.given_ids or [str(row) for row in range(self.items)]

    @cached_property
    def edges(self) -> int:
        """The count of distinct undirected pairs, without self-loops."""
        return distinct_pairs(self.edge_index.numpy(), self.nodes).shape[1]

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all that a run can depend on, but for `edge_weight`, which not every run reads."""
        tensors = [self.x, self.edge_index, self.y, self.edge_attr]
        tensors += [mask for split in (*self.splits, self.public) if split for mask in split[:3]]
        digest = hashlib.sha256(repr((self.classes, list(self.columns))).encode())
        if self.label_type != "class":  # run folders hold hashes of graphs with classes, which must stay as they are
            digest.update(repr((self.label_type, self.targets)).encode())
        if self.sizes is not None:
            categories = (self.encoder.node_values, self.encoder.edge_values)
            digest.update(repr((self.sizes.tolist(), self.level, categories, list(self.item_columns))).encode())
        arrays = [tensor.numpy() for tensor in tensors if tensor is not None]
        for array in [*arrays, *self.columns.values(), *self.item_columns.values()]:
            is_text = array.dtype.kind not in "biuf"
            digest.update(repr(array.shape).encode())
            digest.update(repr(array.tolist()).encode() if is_text else np.ascontiguousarray(array).data)
        return digest.hexdigest()


def _rows(values: Tensor, rows: np.ndarray) -> Tensor:
    return torch.from_numpy(np.asarray(values.numpy().take(rows, axis=0)))


def columns_of_rows(columns: dict[str, np.ndarray], rows: np.ndarray) -> dict[str, np.ndarray]:
    return type(columns)({name: values[rows] for name, values in columns.items()})


def without_labels(y: Tensor, hidden: Tensor) -> Tensor:
    """A copy of a `Graph.y` of any label type, in which the rows of a Boolean mask are unlabelled."""
    y = y.clone()
    y[hidden] = UNLABELLED if y.dim() == 1 else torch.nan
    return y


def has_label(y: np.ndarray) -> np.ndarray:
    """[nodes], Boolean, for a `Graph.y` of any label type."""
    return y != UNLABELLED if y.ndim == 1 else ~np.isnan(y).all(axis=1)


def distinct_pairs(edge_index: np.ndarray, nodes: int) -> np.ndarray:
    """[2, pairs]: each undirected pair once, lower end first, in order and without self-loops."""
    low, high = np.minimum(*edge_index).astype(np.int64, copy=False), np.maximum(*edge_index)
    keys = np.sort((low * nodes + high)[low != high])
    return np.stack(np.divmod(keys[np.diff(keys, prepend=-1) != 0], nodes))


def both_ways(edge_index: np.ndarray, nodes: int) -> np.ndarray:
    """Each undirected pair once in each direction."""
    pairs = distinct_pairs(edge_index, nodes)
    return np.hstack([pairs, pairs[::-1]])
