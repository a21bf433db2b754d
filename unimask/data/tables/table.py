"""A table of trimmed text cells in duckdb.

Its columns are c0, c1, ... there, and paths go in as parameters, so nothing that a user wrote ever becomes SQL.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import count
from typing import Any

import numpy as np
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


def _trimmed(cell: str) -> str:
    # Few cells need it, and trimming them all would be most of the time that a large table takes.
    return f"if({cell} SIMILAR TO '[!-~]+', {cell}, nullif(trim(nfc_normalize({cell}), {_BLANKS}), ''))"


class Table:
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
        self.db, self.sql, self.place = db, f"t{next(_SERIAL)}", place
        self.headed, self.decimal, self.notes, self._locate = headed, decimal, notes, locate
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
        cells = ", ".join(f"{_trimmed(f'{c}::VARCHAR')} AS {c}" for c in columns)
        listed = ", ".join(columns)
        db.execute(
            f"CREATE TABLE {self.sql} AS FROM (SELECT {cells} FROM {source} AS given({listed})) "
            f"WHERE coalesce({listed}) IS NOT NULL",
            parameters,
        )
        self.rows: int = db.execute(f"SELECT count(*) FROM {self.sql}").fetchall()[0][0]
        self.listed_rows = self.rows
        self.id_column = 0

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

    def rows_in(self, column: int, other: "Table", key: int) -> np.ndarray:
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
