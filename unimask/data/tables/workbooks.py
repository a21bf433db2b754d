"""A sheet of an Excel workbook, as the text of a CSV file."""

import csv
import io
import warnings
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

from unimask.data.tables.delimited import HEAD_ROWS, Delimited, Rows
from unimask.data.tables.table import plain, some
from unimask.data.tables.text import check_unpacked_size
from unimask.errors import InputError

MAX_CELLS = 50_000_000
"""In a sheet, with the empty ones before each row's last."""
MAX_ROWS = 2**20
"""Excel's own limit."""
MAX_TEXT = 2**30
"""A workbook keeps a repeated text once, so a small one can hold far more than it unpacks to."""


def read_sheet(path: Path, name: str, must_be_named: bool) -> Delimited:
    """The sheet called `name`, or else the only one that holds anything."""
    with _opened(path) as book:
        sheets = [sheet for sheet in book.worksheets if plain(sheet.title) == name]
        if not sheets and not must_be_named:
            sheets = [sheet for sheet in book.worksheets if any(map(any, _rows(sheet, path)))]
        if len(sheets) != 1:
            raise InputError(
                f"{path}: has the sheets {some(book.sheetnames)}. Call the one that holds the {name} '{name}'."
            )
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(_rows(sheets[0], path))
        return Delimited(text.getvalue(), ",", f"{path}, sheet '{sheets[0].title}'")


def sheet_heads(path: Path) -> dict[str, Rows]:
    """The first rows of each sheet, by its name."""
    with _opened(path) as book:
        return {plain(sheet.title): list(islice(_rows(sheet, path), HEAD_ROWS)) for sheet in book.worksheets}


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import openpyxl  # with defusedxml installed, it refuses XML entities

    try:
        with ZipFile(path) as archive:
            check_unpacked_size(path, sum(member.file_size for member in archive.infolist()))
        with (
            warnings.catch_warnings(action="ignore"),  # about styles and extensions, which are not read
            closing(openpyxl.load_workbook(path, read_only=True, data_only=True, keep_links=False)) as book,
        ):
            yield book
    except InputError:
        raise
    except (OSError, BadZipFile, zlib.error, LookupError, ValueError, TypeError, SyntaxError) as error:
        cause = str(error.__cause__ or error).splitlines()[0]
        raise InputError(f"{path}: cannot be read as a workbook ({cause}). Save it again as .xlsx or CSV.") from error


def _rows(sheet: Any, path: Path) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # the size that a sheet declares is often wrong
    cells = 0
    characters = 0
    for number, values in enumerate(sheet.iter_rows(values_only=True), start=1):
        # With one line to a row, the line in an error is the sheet's row.
        row = ["" if value is None else " ".join(str(value).splitlines()) for value in values]
        cells += len(row)
        characters += sum(map(len, row))
        if cells > MAX_CELLS or number > MAX_ROWS or characters > MAX_TEXT:
            raise InputError(
                f"{path}: the sheet '{sheet.title}' passes the limit of {MAX_CELLS:,} cells, {MAX_ROWS:,} rows or "
                f"{MAX_TEXT:,} characters. Save it as CSV."
            )
        while row and not row[-1]:
            row.pop()
        yield row
