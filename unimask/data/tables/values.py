"""Cells read as numbers and dates. In the arrays here NaN is a missing value, and a masked cell is unreadable."""

import re
from collections.abc import Sequence
from decimal import Context, Decimal

import numpy as np

from unimask.data.options import DataOptions
from unimask.data.tables.table import TextTable

MISSING = "('na', 'n/a', '#n/a', 'nan', 'null', 'none', '?', '-', '.', '\u2013', '\u2014')"
WORDS = {"true": 1, "yes": 1, "false": 0, "no": 0, "inf": "'inf'", "-inf": "'-inf'", "infinity": "'inf'"}
TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
CLEAR_DATES = ("%d.%m.%Y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%d-%b-%y", "%d-%b-%Y")
PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,29})(\.[0-9]{0,30})?([eE][-+][0-9]{1,2})?")
"""A number as programs write it. 007 is a code."""


def canonical(cell: str) -> str:
    """One spelling for all equal numbers, such as 100, 100.0 and 1e+02. Any other text stays as it is."""
    if cell.isdigit() or not PLAIN_NUMBER.fullmatch(cell):
        return cell
    exact = Context(prec=60)
    return f"{exact.plus(Decimal(cell)).normalize(exact):f}"


def plain_numbers(table: TextTable, columns: Sequence[int]) -> list[np.ma.MaskedArray]:
    """Numbers as programs write them, for many columns in one pass. 007 and 1_2 are codes, not numbers."""
    doubtful = r"^0\d|_" if table.decimal == "." else r"^0\d|_|\."
    return table.select(
        [
            f"CASE WHEN c{c} IS NULL THEN 'nan'::DOUBLE "
            f"WHEN NOT regexp_matches(c{c}, '{doubtful}') THEN try_cast(c{c} AS DOUBLE) END"
            for c in columns
        ]
    )


def numbers(table: TextTable, column: int, options: DataOptions) -> np.ma.MaskedArray:
    """Numbers as people write them: 1 234,5 or $1,234.50 or 12% or yes."""
    marks = options.decimal or (",." if table.decimal == "," else ".,")
    readings = [_number(f"c{column}", mark) for mark in marks]
    doubt = "can be read with a decimal point or a decimal comma. Set data.decimal to '.' or ','."
    return _best(table, column, readings, None if table.decimal else doubt)


def dates(table: TextTable, column: int, options: DataOptions) -> np.ma.MaskedArray:
    """Days since 1970."""
    orders = {True: ["%d/%m"], False: ["%m/%d"], None: ["%d/%m", "%m/%d"]}[options.day_first]
    doubt = "can be read with the day or the month first. Set data.day_first to true or false."
    return _best(table, column, [_date(f"c{column}", order) for order in orders], doubt)


def _number(cell: str, mark: str) -> str:
    groups = f"[{',' if mark == '.' else '.'} \u00a0\u202f\u2019'']"
    bare = f"trim(replace(regexp_replace({cell}, '[$€£¥]|%$', '', 'g'), '\u2212', '-'), ' \u00a0\u202f')"
    signed = rf"regexp_replace({bare}, '^\((.*)\)$', '-\1')"
    form = rf"[-+]?([1-9]\d{{0,2}}({groups}\d{{3}})+|\d*)([{mark}]\d*)?([eE][-+]?\d+)?"
    value = f"try_cast(replace(regexp_replace({signed}, '{groups}', '', 'g'), ',', '.') AS DOUBLE)"
    words = " ".join(f"WHEN '{word}' THEN {number}::DOUBLE" for word, number in WORDS.items())
    return (
        rf"CASE WHEN NOT regexp_matches({cell}, '^\PL*\d') THEN CASE lower({cell}) {words} END "
        f"WHEN regexp_full_match({signed}, '{form}') THEN {value} / if(suffix({cell}, '%'), 100, 1) END"
    )


def _date(cell: str, order: str) -> str:
    days = (f"{order}/%y", f"{order}/%Y", f"{order.replace('/', '-')}-%Y", *CLEAR_DATES)
    formats = [day + time for day in days for time in TIMES]
    return (
        rf"epoch(CASE WHEN regexp_matches({cell}, '^\d{{4}}[-/]\d\d?[-/]\d') THEN try_cast({cell} AS TIMESTAMP) "
        rf"WHEN regexp_matches({cell}, '^(\d\d?[-/. ]\w+[-/. ]|[A-Z][a-z]+ \d\d?, )\d\d') "
        f"THEN try_strptime({cell}, {formats}) END) / 86400"
    )


def _best(table: TextTable, column: int, readings: list[str], doubt: str | None) -> np.ma.MaskedArray:
    """The first reading under which most cells can be read. With `doubt`, a tie that matters is refused."""
    missing = f"c{column} IS NULL OR lower(c{column}) IN {MISSING}"
    results = table.select([f"CASE WHEN {missing} THEN 'nan'::DOUBLE ELSE {reading} END" for reading in readings])
    best, *others = sorted(results, key=np.ma.count_masked)
    if doubt and others and not np.ma.count_masked(others[0]):
        differ = (best.data != others[0].data) & ~np.isnan(best.data)
        if differ.any():
            raise table.mistake(differ.argmax(), column, doubt)
    return best


def vectors(table: TextTable, column: int, width: int) -> np.ma.MaskedArray:
    """[rows, width], from cells such as [0.5, 1]."""
    (lists,) = table.select([f"try_cast(c{column} AS DOUBLE[])"])
    fits = np.array([np.ma.count(cell) == width for cell in lists.data])
    fits &= ~np.ma.getmaskarray(lists)
    values = np.full((table.rows, width), np.nan)
    values[fits] = np.array(list(lists.data[fits])).reshape(-1, width)
    return np.ma.array(values, mask=np.repeat(~fits & (table.text(column) != ""), width))
