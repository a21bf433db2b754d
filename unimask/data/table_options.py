"""The keys of `data:` that say how tables are read."""

from typing import Any, Literal

from pydantic import Field, field_validator, model_validator

from unimask.data.encoder import Kind
from unimask.options import Options

Column = str | int
"""A column's name, or its position: 0 is the first and -1 the last."""


class TableOptions(Options):
    """What the columns of users' tables mean."""

    source: Column | None = None
    """The column of each edge's source. Default: one called source, src or from, else the first that holds ids."""
    target: Column | None = None
    """The column of each edge's target. Default: one called target, dst or to, else the second that holds ids."""
    id: Column | None = None
    """The column of each node's id. Default: the one that holds the edges' ends."""
    unknown_nodes: Literal["add", "drop"] | None = None
    """For edge ends that the node table lacks: add them as bare nodes, or drop their edges. Default: refuse."""
    label: Column | list[Column] | None = None
    """The column or columns to predict. Default: one called label, class, target or y; without a header, the last."""
    unlabelled: list[str] | None = None
    """The cells that mean "no label", beside the empty one. Default: `NaN`, `NULL`, `?` and `\\N`."""
    features: list[Column] | str | None = None
    """A list of columns, an `.npy`, JSON `{id: [feature ids]}`, or a list with one such file. Default: all columns."""
    keep: list[str] = Field(default_factory=list)
    """Columns that are features in any case: beside a feature file, or though they look like ids or like the label."""
    ignore: list[str] = Field(default_factory=list)
    """Columns that are not features."""
    edge_features: list[Column] | None = None
    """The columns of the edge table to encode. Default: all the others."""
    weight: Column | Literal[False] | None = None
    """The column of each edge's weight, or `false` for none. Default: an edge feature called weight."""
    allow_drift: bool | list[str] = False
    """The columns that may be mostly unseen, far out of range or empty when predicting, or `true` for all."""
    types: dict[str, Kind] = Field(default_factory=dict)
    """The kind of a column, where the inferred one is wrong, as in `{zip: category}`."""
    header: bool | None = None
    """Whether the tables start with a row of names. Default: inferred for each."""
    edge_header: bool | None = None
    """The same for the edge table alone."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. Default: inferred."""
    day_first: bool | None = None
    """Whether 01/02/2024 is in February. Default: inferred."""
    encoding: str | None = None
    """The text encoding, if it is none of UTF-8, UTF-16 and Windows-1252."""

    @model_validator(mode="before")
    @classmethod
    def _part_file_from_columns(cls, given: Any) -> Any:
        """`features: [age, words.npy]` is `features: words.npy` with `keep: [age]`."""
        features = given.get("features") if isinstance(given, dict) else None
        if not isinstance(features, list | tuple):
            return given
        files = [str(entry) for entry in features if str(entry).lower().endswith((".npy", ".json"))]
        if len(files) > 1:
            raise ValueError(f"features lists {len(files)} files. Join them into one.")
        if not files:
            return given
        columns = [str(entry) for entry in features if str(entry) not in files]
        kept = given.get("keep", [])
        return {**given, "features": files[0], "keep": columns + (kept if isinstance(kept, list) else [kept])}

    @field_validator("keep", "ignore", "allow_drift", mode="before")
    @classmethod
    def _names_as_a_list(cls, given: Any) -> Any:
        return given.split(",") if isinstance(given, str) else given

    @field_validator("unlabelled", mode="before")
    @classmethod
    def _cells_as_text(cls, given: Any) -> Any:
        """YAML reads `-1` as a number and `NULL` as nothing, but here they are the text of a cell."""
        if given is None or isinstance(given, dict):
            return given
        cells = given if isinstance(given, list | tuple) else [given]
        return ["NULL" if cell is None else str(cell) for cell in cells]
