"""CSV, TSV and Parquet files, as people save them, to a `Table`."""

import csv
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
from charset_normalizer import from_bytes

from unimask.data.options import DataOptions
from unimask.data.tables.table import Table
from unimask.errors import InputError

Rows = list[list[str]]
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
HEAD_ROWS = 100
MAX_TITLE_ROWS = 10
MAX_COLUMNS = 20_000
DIALECT = """header = false, quote = '"', escape = '"', comment = ''"""
# Numbers in which the mark cannot be a separator of thousands.
DECIMAL_EVIDENCE = {mark: re.compile(rf"\d[{mark}](\d\d?|\d{{4,}})$|^-?0[{mark}]\d") for mark in ".,"}


def read_text(path: Path, encoding: str | None) -> str:
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error
    # A table is not prose, so none is refused as messy, and valid UTF-8 wins however odd it looks.
    allowed = [encoding] if encoding else ENCODINGS
    matches = from_bytes(raw, cp_isolation=allowed, threshold=1e9, preemptive_behaviour=False)
    best = min(matches, key=lambda match: match.encoding != "utf_8", default=None)
    if best is None or "\0" in (text := str(best)):
        raise InputError(f"{path}: is not text in a known encoding. Save it as UTF-8 CSV, or set data.encoding.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_table(
    db: duckdb.DuckDBPyConnection, path: Path, options: DataOptions, is_header: Callable[[Rows], bool]
) -> Table:
    """`is_header` says whether the first of some rows holds the columns' names."""
    if path.suffix.lower() == ".parquet":
        return _read_parquet(db, path)
    text = re.sub(r"\n```\s*\Z", "\n", read_text(path, options.encoding))  # as pasted from Markdown
    if not re.search(r'[^\s,;"]', text):
        raise InputError(f"{path}: is empty. Give it a header and its rows.")
    with TemporaryDirectory() as scratch:
        return _read_csv(db, text, str(path), Path(scratch, "table.csv"), options, is_header)


def _read_parquet(db: duckdb.DuckDBPyConnection, path: Path) -> Table:
    source = "read_parquet(?, hive_partitioning = false)"
    literal = [re.sub(r"[*?\[]", r"[\g<0>]", str(path.absolute()))]  # duckdb takes a path as a glob
    try:
        names = [row[0] for row in db.execute(f"DESCRIBE FROM {source}", literal).fetchall()]
        # pandas stores an index without a name in such a column.
        names = ["" if name.startswith("__index_level_") else name for name in names]
        return Table(db, source, literal, names, str(path))
    except duckdb.Error as error:
        raise InputError(f"{path}: cannot be read as Parquet ({str(error).splitlines()[0]}). Save it again.") from error


def _read_csv(
    db: duckdb.DuckDBPyConnection,
    text: str,
    place: str,
    copy: Path,
    options: DataOptions,
    is_header: Callable[[Rows], bool],
) -> Table:
    sample = [line for line in islice(_lines(text), 10 * HEAD_ROWS) if line.strip()][:HEAD_ROWS]
    delimiter = _sniff(db, sample, copy)
    if delimiter == " ":
        text, delimiter = re.sub(r"(?m)^[#%].*|^ +| +$", "", text), "\t"
        text = re.sub(" +", delimiter, text)

    def records() -> Iterator[tuple[int, list[str]]]:
        return _records(text, delimiter, place)

    lines, head = map(list, zip(*islice(records(), HEAD_ROWS), strict=True))
    top, headed = _find_top(head, options.header, is_header)
    first, width = top + headed, len(head[top]) if headed else max(map(len, head[top:]))
    if width > MAX_COLUMNS:
        raise InputError(f"{place}: has {width:,} columns, past the limit of {MAX_COLUMNS:,}. Use an .npy of features.")

    def locate(row: int) -> str:
        return f"line {next(islice(records(), first + row, None))[0]}"

    def table() -> Table:
        return Table(
            db,
            f"read_csv(?, delim = ?, columns = ?, auto_detect = false, {DIALECT})",
            [str(copy), delimiter, {f"c{position}": "VARCHAR" for position in range(width)}],
            head[top] if headed else [""] * width,
            place,
            headed=headed,
            decimal=options.decimal or _decimal_mark(head[first:], delimiter),
            locate=locate,
            notes=[f"{Path(place).name}: skipped the title above line {lines[top]}"] * bool(top)
            + [f"{Path(place).name}: has no header, so its columns are column0, column1, ..."] * (not headed),
        )

    start = sum(map(len, islice(_lines(text), lines[first] - 1))) if first < len(lines) else len(text)
    copy.write_bytes(text[start:].encode())
    with suppress(duckdb.Error):
        return table()
    # duckdb is fast, but it refuses ragged rows, and when told to pad them it also swallows an unclosed quote.
    with copy.open("w", encoding="utf-8", newline="") as file:
        rows = (_fitted(cells, width, f"{place}, line {line}") for line, cells in islice(records(), first, None))
        csv.writer(file, delimiter=delimiter).writerows(rows)
    return table()


def _lines(text: str) -> Iterator[str]:
    """As `io.StringIO` would give, without its copy of the whole text."""
    return (line[0] for line in re.finditer(r".*\n|.+", text))


def _sniff(db: duckdb.DuckDBPyConnection, sample: list[str], copy: Path) -> str:
    # Left to skip a title by itself, duckdb may skip the header too, and then split rows at the ; in "red;green".
    trials = [(title, False) for title in range(min(MAX_TITLE_ROWS, len(sample) - 2) + 1)]
    query = (
        f"SELECT Delimiter, len(Columns) FROM sniff_csv(?, skip = 0, all_varchar = true, ignore_errors = ?, {DIALECT})"
    )
    for title, ragged in [*trials, (0, True), (1, True)]:
        copy.write_bytes("".join(sample[title:]).encode())
        with suppress(duckdb.Error):
            delimiter, columns = db.execute(query, [str(copy), ragged]).fetchall()[0]
            if columns > 1:
                return delimiter
    words = {len(line.split()) for line in sample if not line.startswith(("#", "%"))}
    return " " if len(words) == 1 and min(words) > 1 and "," not in sample[-1] else ","


def _records(text: str, delimiter: str, place: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not empty, each with the number of its first line."""
    ended = False

    def lines() -> Iterator[str]:
        nonlocal ended
        yield from _lines(text)
        ended = True

    reader, line = csv.reader(lines(), delimiter=delimiter, skipinitialspace=True), 1
    with suppress(csv.Error):  # a cell past csv.field_size_limit()
        for cells in reader:
            if ended:  # only a row that is still inside quotes reads past the last line
                break
            if any(trimmed := [cell.strip() for cell in cells]):
                yield line, trimmed
            line = reader.line_num + 1
        else:
            return
    raise InputError(
        f"{place}, line {line}: a quote is never closed, or a cell is over {csv.field_size_limit():,} characters. "
        'Close the quote, and write one inside a cell as "".'
    )


def _find_top(head: Rows, header: bool | None, is_header: Callable[[Rows], bool]) -> tuple[int, bool]:
    """Where the table starts, below any title, and whether it starts with a header."""
    filled = [sum(map(bool, cells)) for cells in head]
    narrowest = min(map(len, head[len(head) // 2 :]))
    rows = [row for row, cells in enumerate(head) if filled[row] >= min(2, max(filled)) and len(cells) >= narrowest]
    top = next((row for row in rows if 2 * filled[row] > max(filled)), 0)
    if is_header(head[top:]) if header is None else header:
        return top, True
    return min(rows, default=0), False


def _fitted(cells: list[str], width: int, place: str) -> list[str]:
    if any(cells[width:]):
        raise InputError(
            f"{place}: has {len(cells)} cells where the table has {width} columns, the last being "
            f"{cells[-1][:80]!r}. Put quotes round a cell that holds the delimiter."
        )
    return (cells + [""] * width)[:width]


def _decimal_mark(rows: Rows, delimiter: str) -> str | None:
    """The mark that these rows show to be the decimal one. Between semicolons either is common."""
    numbers = [cell for cells in rows for cell in cells if len(cell) > 2 and re.fullmatch(r"-?[\d.,]+", cell)]
    marks = [mark for mark, evidence in DECIMAL_EVIDENCE.items() if any(map(evidence.search, numbers))]
    return marks[0] if len(marks) == 1 else None if delimiter == ";" else "."
