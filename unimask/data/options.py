"""The `data:` section of a config."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, PositiveInt, field_validator

from unimask.data.encoder import LabelType
from unimask.data.split_forms import SplitChoice
from unimask.data.table_options import Column, TableOptions

FEATURE_FILES = (".npy", ".json")


class DataOptions(TableOptions):
    """Which graph to load, and how to read and split it."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    name: str | None = None
    """A named set such as `cora`. Beside `path` or `edges`, the name to give that graph."""
    path: str | None = None
    """An `.npz`, a table of molecules, a folder that holds `nodes.csv` and `edges.csv`, or a set in TU format."""
    edges: str | None = None
    """The edge table: CSV, TSV or Parquet. Paths are relative to the file that names them."""
    nodes: str | None = None
    """The node table."""
    smiles: Column | None = None
    """In a table of molecules, the column of SMILES. Default: the one with `smiles` in its name."""
    task: str | None = None
    """What is predicted: `node`, `graph`, `link`, or a plug-in task's name. Default: what the data has labels for."""
    directed: bool = False
    """For links: whether u -> v is another edge than v -> u."""
    two_kinds: bool | None = None
    """For links: whether each edge joins two kinds of node, such as a user and an item. Default: inferred."""
    negatives: PositiveInt = Field(1000, le=1_000_000)
    """For links: how many pairs that are no edge a held-out edge is ranked among, unless the data has its own."""
    label_type: LabelType | None = None
    """Whether the label is one class, a number, or any count of classes. Default: inferred."""
    split: SplitChoice | None = None
    """A form such as `{train: 0.6, val: 0.2}`, a column, `public`, `scaffold` or `random`.

    Default: as supplied, else by scaffold for molecules, else random.
    """
    metric: str | None = None
    """The score to report and to stop on. Default: a named set's usual one, else accuracy, mae, roc_auc or mrr."""
    node_order: Literal["id", "rows"] = "id"
    """The order in which a model sees nodes that have ids. With `rows`, shuffled tables give other results."""
    empty_classes: bool = False
    """Keep a class for each number up to the highest label of an `.npz` or a `Data`, even if no node has it."""

    @field_validator("path", "edges", "nodes", "features", mode="before")
    @classmethod
    def _path_as_text(cls, given: Any) -> Any:
        return str(given) if isinstance(given, Path) else given

    @property
    def feature_file(self) -> str | None:
        """`features`, if it names a file."""
        is_file = isinstance(self.features, str) and self.features.lower().endswith(FEATURE_FILES)
        return str(self.features) if is_file else None

    @property
    def wants_supplied_split(self) -> bool:
        """Whether a split that comes with the data would be used."""
        return isinstance(self.split, str | None) and self.split not in ("random", "scaffold")

    def relative_to(self, folder: str | Path) -> Self:
        """These options with each path made absolute, starting from `folder`."""
        paths = {"path": self.path, "edges": self.edges, "nodes": self.nodes, "features": self.feature_file}
        base = Path(folder).absolute()
        return self.model_copy(update={key: str(base / Path(p).expanduser()) for key, p in paths.items() if p})
