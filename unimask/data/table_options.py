"""The keys of `data:` that say how tables are read."""

from typing import Any, Literal

from pydantic import Field, field_validator

from unimask.data.encoder import Kind
from unimask.options import Options

Column = str | int
"""A column's name, or its position: 0 is the first and -1 the last."""


class TableOptions(Options):
    """What the columns of users' tables mean."""

    source: Column | None = None
    """The column of each edge's source. Default: one called source, src or from, else the first."""
    target: Column | None = None
    """The column of each edge's target. Default: one called target, dst or to, else the second."""
    id: Column | None = None
    """The column of each node's id. Default: the first."""
    label: Column | list[Column] | None = None
    """The column or columns to predict. Default: one called label, class, target or y; without a header, the last."""
    unlabelled: list[str] | None = None
    """The cells that mean "no label", beside the empty one. Default: `NaN`, `NULL`, `?` and `\\N`."""
    features: list[Column] | str | None = None
    """A list of columns, an `.npy`, or JSON `{id: [feature ids]}`. Default: all the other columns."""
    edge_features: list[Column] | None = None
    """The columns of the edge table to encode. Default: all the others."""
    types: dict[str, Kind] = Field(default_factory=dict)
    """The kind of a column, where the inferred one is wrong, as in `{zip: category}`."""
    header: bool | None = None
    """Whether the tables start with a row of names. Default: inferred for each."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. Default: inferred."""
    day_first: bool | None = None
    """Whether 01/02/2024 is in February. Default: inferred."""
    encoding: str | None = None
    """The text encoding, if it is none of UTF-8, UTF-16 and Windows-1252."""

    @field_validator("unlabelled", mode="before")
    @classmethod
    def _cells_as_text(cls, given: Any) -> Any:
        """YAML reads `-1` as a number and `NULL` as nothing, but here they are the text of a cell."""
        if given is None or isinstance(given, dict):
            return given
        cells = given if isinstance(given, list | tuple) else [given]
        return ["NULL" if cell is None else str(cell) for cell in cells]
