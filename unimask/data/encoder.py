"""The vocabularies that turned a graph into numbers, kept so that another graph is encoded alike."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

Kind = Literal["number", "date", "vector", "category", "text"]
LabelType = Literal["class", "number", "multilabel"]


class Saved(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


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


class Encoder(Saved):
    """The feature, edge-feature and label vocabularies of a graph."""

    origin: Literal["array", "columns", "tokens", "structure"] = "array"
    """Where the features came from: a matrix, columns of the node table, feature ids in JSON, or the edges."""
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
    hidden: tuple[str, ...] = ()
    """The columns that held the label, its copies and the split."""
