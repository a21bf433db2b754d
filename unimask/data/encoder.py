"""The vocabularies that turned a graph into numbers, kept so that another graph is encoded alike."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

Kind = Literal["number", "date", "vector", "category", "text"]
LabelType = Literal["class", "number", "multilabel"]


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

    origin: Literal["array", "columns", "tokens", "structure"] = "array"
    """Where the features came from: a matrix, columns of the node table, feature ids in JSON, or the edges.

    Beside a matrix or feature ids there may be `columns` too, whose features come first.
    """
    features: int = 0
    edge_features: int = 0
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
    ends: tuple[str, ...] = ()
    """The columns that held the edges' sources and targets."""
    weight: str | None = None
    """The column that held the edges' weights. It is among `edge_columns` too."""
    hidden: tuple[str, ...] = ()
    """The columns that held the label, its copies and the split."""

    @property
    def edge_column_names(self) -> tuple[str, ...]:
        """The columns of the edge table that the edge features came from."""
        return tuple(code.name for code in self.edge_columns)

    @property
    def reads_by_position(self) -> bool:
        """Whether this is a run of format 1, which took the first two edge columns without a look at their cells."""
        return self.id is not None and not self.ends
