"""A table of trimmed text cells in duckdb.

Its columns are c0, c1, ... there, and paths go in as parameters, so nothing that a user wrote ever becomes SQL.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import count
from typing import Any

import numpy as np
import pandas as pd
from duckdb import DuckDBPyConnection

from unimask.data.table_options import Column
from unimask.errors import InputError, suggest

_SERIAL = count()
_BLANKS = "' \t\r\n\u00a0\u200b\ufeff'"


def plain(name: object) -> str:
    """A column's name without its capitals and spacing."""
    return re.sub(r"[\s_-]+", "_", str(name).strip().casefold())


def words(name: str) -> list[str]:
    """The words and numbers in a column's name: `fromNodeID2` has from, node, id and 2."""
    return [word.casefold() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|\d+", name)]


def some(names: Sequence[str], most: int = 8) -> str:
    """The first few of these names, for a message."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def trimmed(cell: str) -> str:
    """The SQL for a cell without the blanks round it, or NULL if it has nothing else."""
    # Few cells need it, and trimming them all would be most of the time that a large table takes.
    return f"if({cell} SIMILAR TO '[!-~]+', {cell}, nullif(trim(nfc_normalize({cell}), {_BLANKS}), ''))"


class TextTable:
    """The rows of `source`, an SQL table function, in order. An empty cell is NULL, and empty rows are dropped."""

    def __init__(
        self,
        db: DuckDBPyConnection,
        source: str,
        parameters: Sequence[Any],
        names: Sequence[str],
        place: str,
        *,
        headed: bool = True,
        decimal: str | None = ".",
        locate: Callable[[int], str] = lambda row: f"row {row + 1}",
        notes: Sequence[str] = (),
    ) -> None:
        self.db = db
        self.sql = f"t{next(_SERIAL)}"
        self.place = place
        self.headed = headed
        self.decimal = decimal
        self.notes = list(notes)
        self._locate = locate
        self.names: list[str] = []
        self._positions: dict[str, int] = {}
        for position, given in enumerate(names):
            name = given.strip() or f"column{position}"
            self.names.append(f"{name} ({position})" if plain(name) in self._positions else name)
            self._positions[plain(self.names[-1])] = position
        self.unnamed = {
            position for position, name in enumerate(names) if headed and re.fullmatch(r"\s*|Unnamed: \d+", name)
        }
        columns = [f"c{position}" for position in range(len(names))]
        cells = ", ".join(f"{trimmed(f'{c}::VARCHAR')} AS {c}" for c in columns)
        listed = ", ".join(columns)
        db.execute(
            f"CREATE TABLE {self.sql} AS FROM (SELECT {cells} FROM {source} AS given({listed})) "
            f"WHERE coalesce({listed}) IS NOT NULL",
            parameters,
        )
        self.rows: int = db.execute(f"SELECT count(*) FROM {self.sql}").fetchall()[0][0]
        self.listed_rows = self.rows
        """The count of rows that the user gave, before any that `add_ids` adds."""
        self.item = "node"
        """What messages call a row that may have a label."""
        self.id_column = 0
        """In a node table that has been linked to its edges, the position of the ids."""

    def named(self, names: Iterable[str]) -> int | None:
        """The position of the first of these names that is a column."""
        return next((self._positions[plain(name)] for name in names if plain(name) in self._positions), None)

    def find(self, column: Column, option: str) -> int:
        """The position of the column that `option` names."""
        if (position := self.named([str(column)])) is not None:
            return position
        if isinstance(column, int) and -len(self.names) <= column < len(self.names):
            return column % len(self.names)
        raise InputError(f"{self.place}: has no column '{column}' for {option}. {self.hint(str(column))}")

    def find_all(self, columns: Column | Sequence[Column], option: str) -> list[int]:
        """The positions of the columns that `option` names: one, a list, or several between commas."""
        if isinstance(columns, str) and self.named([columns]) is None:
            columns = columns.split(",")
        elif isinstance(columns, str | int):
            columns = [columns]
        return list(dict.fromkeys(self.find(column, option) for column in columns))

    def find_if_there(self, columns: Column | Sequence[Column]) -> list[int]:
        """The positions of those of these names that are columns."""
        names = [columns] if isinstance(columns, str | int) else columns
        return [position for name in names if (position := self.named([str(name)])) is not None]

    def others(self, taken: Sequence[int]) -> list[int]:
        """The remaining columns, less those with a blank header, which is how a row index is saved."""
        return [position for position in range(len(self.names)) if position not in (*taken, *self.unnamed)]

    def hint(self, name: str = "") -> str:
        return suggest(name, self.names if len(self.names) <= 40 else [*self.names[:20], "...", *self.names[-20:]])

    def select(self, expressions: Sequence[str]) -> list[np.ma.MaskedArray]:
        """One array for each SQL expression, masked where it is NULL."""
        if not expressions:
            return []
        listed = ", ".join(f"{expression} AS e{number}" for number, expression in enumerate(expressions))
        return [np.ma.asarray(a) for a in self.db.execute(f"SELECT {listed} FROM {self.sql}").fetchnumpy().values()]

    def text(self, column: int) -> np.ndarray:
        """The cells of a column, with '' for an empty one."""
        return self.select([f"coalesce(c{column}, '')"])[0].data

    def sample(self, columns: Iterable[int], rows: int) -> list[list[str]]:
        """The cells of each column in about this many rows, from all over the table."""
        listed = [f"c{column}" for column in columns]
        # Rows at even steps could all be alike in a table that repeats a pattern.
        chosen = f"hash(rowid) % {self.rows // rows + 1} = 0"
        found = self.db.execute(f"SELECT {', '.join(listed)} FROM {self.sql} WHERE {chosen}").fetchall()
        return [[row[column] or "" for row in found] for column in range(len(listed))]

    def held(self, column: int, cells: Sequence[str]) -> set[str]:
        """Those of these cells that a column holds."""
        query = f"SELECT DISTINCT c{column} FROM {self.sql} WHERE list_contains(?, c{column})"
        return {cell for (cell,) in self.db.execute(query, [list(cells)]).fetchall()}

    def add_ids(self, ids: np.ndarray) -> None:
        """Adds a row for each id, with its other cells empty."""
        self.db.register("added", pd.DataFrame({"id": ids}, dtype=object))
        self.db.execute(f"INSERT INTO {self.sql} (c{self.id_column}) FROM added")
        self.rows += len(ids)

    def keep(self, rows: np.ndarray) -> None:
        """Keeps only these rows. Errors still name their lines in the file."""
        self.db.register("kept", pd.DataFrame({"number": rows}))
        self.db.execute(
            f"CREATE OR REPLACE TABLE {self.sql} AS FROM {self.sql} WHERE rowid IN (FROM kept) ORDER BY rowid"
        )
        locate = self._locate
        self._locate = lambda row: locate(int(rows[row]))
        self.rows = self.listed_rows = len(rows)

    def rows_in(self, column: int, other: "TextTable", key: int) -> np.ndarray:
        """For each cell of a column, the row of `other` whose `key` equals it, or -1."""
        found = self.db.execute(
            f"SELECT a.rowid AS here, b.rowid AS there FROM {self.sql} a JOIN {other.sql} b ON a.c{column} = b.c{key}"
        ).fetchnumpy()
        rows = np.full(self.rows, -1)
        rows[found["here"]] = found["there"]
        return rows

    def where(self, row: int | np.integer) -> str:
        return self._locate(int(row))

    def mistake(self, row: int | np.integer, column: int, problem: str) -> InputError:
        """An error that names a cell's file, row, column and value."""
        (cell,) = self.db.execute(f"SELECT c{column} FROM {self.sql} WHERE rowid = ?", [int(row)]).fetchall()[0]
        value = "an empty cell" if cell is None else repr(cell[:80])
        return InputError(f"{self.place}, {self.where(row)}, column '{self.names[column]}': {value} {problem}")
