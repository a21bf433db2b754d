"""The text of a CSV or TSV file, as people save it, to a `TextTable`."""

import csv
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import dropwhile, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import duckdb
from clevercsv.detect_pattern import pattern_score
from clevercsv.dialect import SimpleDialect

from unimask.data.tables.table import TextTable, trimmed
from unimask.errors import InputError

Rows = list[list[str]]
IsHeader = Callable[[Rows], bool]
"""Says whether the first of some rows holds the columns' names."""

DELIMITERS = ",;\t|"
HEAD_ROWS = 100
SAMPLE_CHARACTERS = 30_000
LONGEST_SAMPLED_LINE = 500_000
MAX_COLUMNS = 20_000
END = "end of the table"
# Numbers in which the mark cannot be a separator of thousands.
DECIMAL_EVIDENCE = {mark: re.compile(rf"\d[{mark}](\d\d?|\d{{4,}})$|^-?0[{mark}]\d") for mark in ".,"}


class Record(NamedTuple):
    """A row's trimmed cells, and the number of the line on which it starts."""

    line: int
    cells: list[str]


@dataclass
class Delimited:
    """A text of rows and cells. `place` names it in errors."""

    text: str
    delimiter: str
    place: str

    @classmethod
    def of(cls, text: str, place: str) -> "Delimited":
        """This text with its own delimiter. Where it has none, spaces part the cells."""
        text = re.sub(r"\n```\s*\Z", "\n", text)  # as pasted from Markdown
        head = _first_lines(text)
        rows = [line for line in head if not line.startswith(("#", "%"))]
        widths = {len(line.split()) for line in rows}
        if len(widths) == 1 and min(widths) > 1 and 2 * sum(map(_has_delimiter, rows)) < len(rows):
            return cls(re.sub(" +", "\t", re.sub(r"(?m)^[#%].*|^ +| +$", "", text)), "\t", place)
        sample = "".join(dropwhile(lambda line: not _has_delimiter(line), head))  # below any plain title
        # Only the rows' shapes count. clevercsv's Detector also types the cells, and takes minutes over a long one.
        delimiter = max(DELIMITERS, key=lambda mark: pattern_score(sample, SimpleDialect(mark, '"', "")))
        # A quote only opens a cell when it comes first, so aligned columns lose their padding.
        return cls(re.sub(rf'(\{delimiter}) {{2,}}"(?!")', r'\1"', text), delimiter, place)

    def records(self) -> Iterator[Record]:
        """The rows that are not empty. This is slow, and serves to find the header and to name lines in errors."""
        past_the_end = False

        def lines() -> Iterator[str]:
            nonlocal past_the_end
            yield from _lines(self.text)
            past_the_end = True

        reader = csv.reader(lines(), delimiter=self.delimiter, skipinitialspace=True)
        line = 1
        with suppress(csv.Error):  # a cell past csv.field_size_limit()
            for cells in reader:
                if past_the_end:  # only a row that is still inside quotes reads past the last line
                    break
                if any(stripped := [cell.strip() for cell in cells]):
                    yield Record(line, stripped)
                line = reader.line_num + 1
            else:
                return
        raise InputError(
            f"{self.place}, line {line}: a quote is never closed, or a cell is over {csv.field_size_limit():,} "
            'characters. Close the quote, and write one inside a cell as "".'
        )

    def read(self, db: duckdb.DuckDBPyConnection, is_header: IsHeader, decimal: str | None) -> TextTable:
        head = list(islice(self.records(), HEAD_ROWS))
        if not head:
            raise InputError(f"{self.place}: is empty. Give it a header and its rows.")
        rows = [record.cells for record in head]
        top, headed = _find_top(rows, is_header)
        first = top + 1 if headed else top
        widest = max(map(len, rows[top:]))
        names = rows[top] if headed else [""] * widest
        if widest > MAX_COLUMNS:
            raise InputError(
                f"{self.place}: has {widest:,} columns, past the limit of {MAX_COLUMNS:,}. Use an .npy of features."
            )
        notes = []
        if top:
            notes.append(f"{Path(self.place).name}: skipped the title above line {head[top].line}")
        if not headed:
            notes.append(f"{Path(self.place).name}: has no header, so its columns are column0, column1, ...")

        with TemporaryDirectory() as scratch:
            body = self._from_line(head[first].line) if first < len(head) else ""
            try:
                source, parameters = self._stage(db, body, Path(scratch, "table.csv"), len(names), widest)
            except duckdb.Error as error:
                raise self._mistake(first, len(names), error) from error
            return TextTable(
                db,
                source,
                parameters,
                names,
                self.place,
                headed=headed,
                decimal=decimal or _decimal_mark(rows[first:], self.delimiter),
                locate=LineFinder(self, first),
                notes=notes,
            )

    def _from_line(self, line: int) -> str:
        return self.text[sum(map(len, islice(_lines(self.text), line - 1))) :]

    def _stage(
        self, db: duckdb.DuckDBPyConnection, body: str, copy: Path, width: int, widest: int
    ) -> tuple[str, list[object]]:
        """Saves the rows for duckdb, checks them, and gives the SQL that reads them and its parameters."""
        # Spare columns take trailing delimiters. They must hold nothing but the mark in a last row of our own, which
        # goes missing if a quote is never closed: duckdb says nothing of that when it pads short rows.
        columns = [f"c{position}" for position in range(widest + 3)]
        with copy.open("w", encoding="utf-8", newline="") as file:
            file.writelines([body, "\n", self.delimiter * width, END, "\n"])
        source = (
            "read_csv(?, delim = ?, columns = ?, parallel = ?, auto_detect = false, header = false, "
            """null_padding = true, quote = '"', escape = '"', comment = '')"""
        )
        parameters = [str(copy), self.delimiter, dict.fromkeys(columns, "VARCHAR"), '"' not in body]
        spare = f"concat({', '.join(columns[width:])})"
        db.execute(
            f"SELECT if(list({spare}) = ['{END}'], 0, error('stray cells')) FROM {source} "
            f"WHERE {spare} != '' AND {trimmed(spare)} IS NOT NULL",
            parameters,
        )
        return f"(SELECT {', '.join(columns[:width])} FROM {source})", parameters

    def _mistake(self, first: int, width: int, error: duckdb.Error) -> InputError:
        """Finds the line that duckdb refused."""
        for line, cells in islice(self.records(), first, None):
            if any(cells[width:]):
                return InputError(
                    f"{self.place}, line {line}: has {len(cells)} cells where the table has {width} columns, the last "
                    f"being {cells[-1][:80]!r}. Put quotes round a cell that holds the delimiter."
                )
        refused = re.search(r"Original Line: \n?(.+)", str(error))
        start = self.text.find(refused[1]) if refused else -1
        line = self.text.count("\n", 0, start) + 1
        place = f"{self.place}, line {line}" if start >= 0 else self.place
        return InputError(
            f"{place}: a cell goes on after its closing quote, or a row ends in too many delimiters. "
            'Put quotes round the whole cell, and write one inside it as "".'
        )


class LineFinder:
    """Names the line of a row. Asked for rows in rising order, it passes over the text once."""

    def __init__(self, text: Delimited, first: int) -> None:
        self._records = islice(text.records(), first, None)
        self._lines: list[int] = []

    def __call__(self, row: int) -> str:
        self._lines += (record.line for record in islice(self._records, max(row + 1 - len(self._lines), 0)))
        return f"line {self._lines[row]}"


def _lines(text: str) -> Iterator[str]:
    """As `io.StringIO` would give, without its copy of the whole text."""
    return (line[0] for line in re.finditer(r".*\n|.+", text))


def _first_lines(text: str) -> list[str]:
    """Some whole lines that are not blank: up to HEAD_ROWS, and fewer if they are long."""
    lines = []
    size = 0
    for line in islice(filter(str.strip, _lines(text)), HEAD_ROWS):
        lines.append(line[:LONGEST_SAMPLED_LINE])
        size += len(line)
        if size > SAMPLE_CHARACTERS and len(lines) >= 3:
            break
    return lines


def _has_delimiter(line: str) -> bool:
    return any(mark in line for mark in DELIMITERS)


def _find_top(head: Rows, is_header: IsHeader) -> tuple[int, bool]:
    """Where the table starts, below any title, and whether it starts with a header."""
    filled = [sum(map(bool, cells)) for cells in head]
    narrowest = min(map(len, head[len(head) // 2 :]))
    rows = [row for row, cells in enumerate(head) if filled[row] >= min(2, max(filled)) and len(cells) >= narrowest]
    top = next((row for row in rows if 2 * filled[row] > max(filled)), 0)
    if is_header(head[top:]):
        return top, True
    return min(rows, default=0), False


def _decimal_mark(rows: Rows, delimiter: str) -> str | None:
    """The mark that these rows show to be the decimal one. Between semicolons either is common."""
    numbers = [cell for cells in rows for cell in cells if len(cell) > 2 and re.fullmatch(r"-?[\d.,]+", cell)]
    marks = [mark for mark, evidence in DECIMAL_EVIDENCE.items() if any(map(evidence.search, numbers))]
    if len(marks) == 1:
        return marks[0]
    return None if delimiter == ";" else "."
