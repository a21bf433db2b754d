"""A table with a row for each graph: which columns hold its id, its label and its split."""

import re
from functools import cached_property

import numpy as np

from unimask.data.collections.scaffolds import SCAFFOLD
from unimask.data.graph import has_label
from unimask.data.labels import Labels
from unimask.data.options import DataOptions
from unimask.data.split_forms import SplitForm
from unimask.data.tables.columns import ID_NAME, Cells, infer_kind, only_identifies, read_columns
from unimask.data.tables.label_columns import LABEL_NAMES
from unimask.data.tables.labels import read_labels
from unimask.data.tables.node_columns import graph_columns
from unimask.data.tables.split_column import like_splits, read_split, split_column
from unimask.data.tables.table import TextTable, plain, some
from unimask.errors import InputError

EVERY_COLUMN = "all"
REMARK_COLUMN = re.compile(r"(remark|comment|note|description)s?")
NAME_COLUMN = re.compile(r"(.*_)?name|compound|molecule|title")


def split_by(table: TextTable, options: DataOptions) -> dict[str, np.ndarray]:
    """The column that a split by time or by group reads, if the table has it."""
    name = options.split.column if isinstance(options.split, SplitForm) else None
    return graph_columns(read_columns(table, table.find_if_there(name or []), options), options)


def looks_like_ids(name: str) -> bool:
    return bool(ID_NAME.search(name) or NAME_COLUMN.fullmatch(plain(name)))


class GraphTable:
    """Finds the columns of the label and of the split. No column of such a table is a feature."""

    def __init__(self, table: TextTable, taken: list[int], options: DataOptions) -> None:
        """`taken` are the columns that say which graph a row is."""
        self.table = table
        self.options = options
        self._columns = read_columns(table, table.others(taken), options)
        self._split = None if options.split == SCAFFOLD else split_column(table, self._columns, options)

    @property
    def hidden(self) -> tuple[str, ...]:
        """The names of the split's column, then of the label's."""
        return tuple(cells.name for cells in [self._split, *self.label_columns] if cells)

    @property
    def split_name(self) -> str:
        return f"column '{self._split.name}'" if self._split else ""

    def labels(self) -> Labels:
        if not self.label_columns:
            raise InputError(
                f"{self.table.place}: has no column to predict. Add one, or name it in data.label. {self.table.hint()}"
            )
        return read_labels(self.label_columns, self.options)

    def masks(self, labels: Labels | None) -> dict[str, np.ndarray]:
        """Without labels of their own, all graphs must have a part that can be read."""
        if self._split is None:
            return {}
        return read_split(self._split, has_label(labels.y) if labels else np.ones(self.table.rows, bool))

    def notes(self) -> list[str]:
        notes = [f"split: from '{self._split.name}'"] if self._split else []
        used = {*self.hidden, *split_by(self.table, self.options)}
        if others := [cells.name for cells in self._columns if cells.name not in used]:
            notes.append(f"not read: {some(others)}")
        return notes

    @cached_property
    def label_columns(self) -> list[Cells]:
        table = self.table
        wanted = self.options.label
        if wanted == EVERY_COLUMN and table.named([EVERY_COLUMN]) is None:
            return self.possible_labels()
        if wanted is not None:
            positions = table.find_all(wanted, "data.label")
            if wrong := set(positions) - {cells.position for cells in self._columns if cells is not self._split}:
                raise InputError(
                    f"data.label: '{table.names[min(wrong)]}' names the {table.item}s or their split. "
                    f"Name the column to predict. {table.hint()}"
                )
            return read_columns(table, positions, self.options)
        candidates = self.possible_labels()
        named = [cells for cells in candidates if plain(cells.name) in LABEL_NAMES]
        if len(named) == 1 or len(candidates) <= 1:
            return named or candidates
        names = [cells.name for cells in candidates]
        raise InputError(
            f"{table.place}: {len(names):,} columns could be the label: {some(names, 20)}. Name one or several in "
            f"data.label, as in data.label='{names[0]}', or set data.label={EVERY_COLUMN}."
        )

    def possible_labels(self) -> list[Cells]:
        table = self.table
        split_like = [self._split, *like_splits(self._columns, {})]
        spared = table.find_if_there([*self.options.ignore, *split_by(table, self.options)])
        columns = [cells for cells in self._columns if cells not in split_like and cells.position not in spared]
        columns = [cells for cells in columns if not cells.is_empty and not _is_id_or_remark(cells)]
        if len(columns) == 1:  # it is meant as the label, and reading it will say if anything is wrong with it
            return columns
        return [
            cells for cells in columns if len(cells.levels[1]) > 1 and not only_identifies(cells, infer_kind(cells))
        ]


def _is_id_or_remark(cells: Cells) -> bool:
    if REMARK_COLUMN.fullmatch(plain(cells.name)):
        return not cells.is_plain_numbers
    return looks_like_ids(cells.name) and len(cells.levels[1]) > max(cells.table.rows // 2, 2)
