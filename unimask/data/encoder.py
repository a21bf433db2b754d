"""The vocabularies that turned a graph into numbers, kept so that another graph is encoded alike."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

Kind = Literal["number", "date", "vector", "category", "text"]
LabelType = Literal["class", "number", "multilabel"]
Level = Literal["node", "graph", "link"]
Vocabularies = tuple[tuple[int, ...] | None, ...]
"""For each column of features, the value behind each of its categories, or None for numbers. Empty if all are."""


class Saved(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Profile(Saved):
    """What was usual in a column when a run was trained. New tables are checked against it."""

    empty: float = 0
    """The share of empty cells."""
    unseen: float = 0
    """The share of categories to expect outside the code's own."""
    low: float | None = None
    high: float | None = None
    """Numbers outside `low` and `high` are far out of range."""
    sizes: tuple[float, float, float] | None = None
    """The 5th, 50th and 95th percentiles of the size of the numbers that are not zero."""


class ColumnCode(Saved):
    """How one column of a table becomes features."""

    name: str
    kind: Kind
    width: int = 1
    """Its count of features, the flag aside."""
    flagged: bool = False
    """Whether one more feature marks empty cells."""
    centre: float = 0
    scale: float = 1
    levels: tuple[str, ...] = ()
    profile: Profile | None = None

    @property
    def features(self) -> int:
        """Its count of features, with the flag."""
        return self.width + 1 if self.flagged else self.width


class Encoder(Saved):
    """The feature, edge-feature and label vocabularies of a graph."""

    origin: Literal["array", "columns", "tokens", "structure", "constant", "molecules"] = "array"
    """Where the features came from: a matrix, columns of the node table, feature ids in JSON, or the edges.

    Beside a matrix or feature ids there may be `columns` too, whose features come first. In a collection they may also
    be one constant category, or the atoms of a SMILES.
    """
    level: Level = "node"
    """What has the labels."""
    features: int = 0
    edge_features: int = 0
    node_values: Vocabularies = ()
    edge_values: Vocabularies = ()
    label_type: LabelType = "class"
    classes: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()
    """The names of the numbers to predict."""
    columns: tuple[ColumnCode, ...] = ()
    edge_columns: tuple[ColumnCode, ...] = ()
    tokens: tuple[str, ...] = ()
    """The feature ids of a JSON file, in the order of the features."""
    id: str | None = None
    """The column that held the nodes' ids."""
    graph_column: str | None = None
    """The column that held each node's graph."""
    ends: tuple[str, ...] = ()
    """The columns that held the edges' sources and targets."""
    weight: str | None = None
    """The column that held the edges' weights. It is among `edge_columns` too."""
    hidden: tuple[str, ...] = ()
    """The columns that held the label, its copies and the split."""
    directed: bool = False
    two_kinds: bool = False
    """For links: whether u -> v is another edge than v -> u, and whether each joins two kinds of node."""

    @property
    def has_ordered_ends(self) -> bool:
        """Whether the source of a link is told from its target."""
        return self.directed or self.two_kinds

    @property
    def node_categories(self) -> tuple[int, ...]:
        """The count of categories in each column of `x`, or 0 for numbers. Empty if all are numbers.

        The last category of a column is a spare one, for values that the run has never seen.
        """
        return _counts(self.node_values)

    @property
    def edge_categories(self) -> tuple[int, ...]:
        """The same for `edge_attr`."""
        return _counts(self.edge_values)

    @property
    def is_of_collection(self) -> bool:
        """Whether a single graph must be read as a collection of one, to be encoded alike."""
        return self.level == "graph" or bool(self.node_values or self.edge_values or self.graph_column)

    @property
    def edge_column_names(self) -> tuple[str, ...]:
        """The columns of the edge table that the edge features came from."""
        return tuple(code.name for code in self.edge_columns)

    @property
    def reads_by_position(self) -> bool:
        """Whether this is a run of format 1, which took the first two edge columns without a look at their cells."""
        return self.id is not None and not self.ends


def _counts(vocabularies: Vocabularies) -> tuple[int, ...]:
    return tuple(0 if values is None else len(values) + 1 for values in vocabularies)
