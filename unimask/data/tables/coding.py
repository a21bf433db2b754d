"""How a column becomes features: its code is fitted once, and then written for any table."""

import zlib
from collections import Counter
from collections.abc import Sequence

import numpy as np

from unimask.data.arrays import zeros
from unimask.data.encoder import ColumnCode, Kind
from unimask.data.tables import values
from unimask.data.tables.columns import Cells
from unimask.data.tables.table import TextTable, plain

MAX_LEVELS = 256
MAX_BUCKETS = 1024
CELLS_PER_COLUMN = 2**27
"""Past this, a column of categories or text gets fewer features: 512 MiB."""


def fit(cells: Cells, kind: Kind) -> ColumnCode:
    """The code of a column. It never depends on labels, nor on the order of the rows."""
    if kind in ("number", "date"):
        return _fit_amounts(cells, kind)
    codes, levels = cells.levels
    room = max(CELLS_PER_COLUMN // len(codes), 16)
    kept: tuple[str, ...] = ()
    if kind == "vector":
        width = max(levels, key=len, default="").count(",") + 1
    elif kind == "text":
        width = min(1 << (4 * len(cells.shared_words) + 15).bit_length(), MAX_BUCKETS, room)
    else:
        kept = _commonest(cells, min(MAX_LEVELS, room))
        width = len(kept)
    return ColumnCode(name=cells.name, kind=kind, width=width, flagged="" in levels, levels=kept)


def _fit_amounts(cells: Cells, kind: Kind) -> ColumnCode:
    numbers = read_amounts(cells, kind, 1)
    known = numbers[~np.isnan(numbers)]
    non_zero = known[known != 0]
    # Centring would fill in a mostly-zero column, which the model otherwise keeps sparse.
    if 2 * len(non_zero) <= len(known) or (non_zero == 1).all():
        centre = 0.0
        scale = np.sqrt(np.mean(non_zero**2)) if len(non_zero) else 1
    else:
        centre = known.mean()
        scale = known.std() if np.ptp(known) else 1
    return ColumnCode(name=cells.name, kind=kind, flagged=len(known) < len(numbers), centre=centre, scale=scale or 1)


def _commonest(cells: Cells, most: int) -> tuple[str, ...]:
    """The commonest categories, in order. Equal numbers are one."""
    codes, levels = cells.levels
    counts: Counter[str] = Counter()
    spelling: dict[str, str] = {}
    for level, count in sorted(zip(levels, np.bincount(codes).tolist(), strict=True)):
        if level:
            counts[spelling.setdefault(values.canonical(level), level)] += count
    return tuple(sorted(sorted(counts, key=lambda level: (-counts[level], level))[:most]))


def encode(columns: Sequence[Cells], codes: Sequence[ColumnCode], table: TextTable) -> np.ndarray:
    x = zeros(table.rows, sum(code.features for code in codes), table.place)
    start = 0
    for cells, code in zip(columns, codes, strict=True):
        missing = _write(cells, code, x[:, start : start + code.width])
        if code.flagged:
            x[:, start + code.width] = missing
        start += code.features
    return x


def _write(cells: Cells, code: ColumnCode, out: np.ndarray) -> np.ndarray:
    """Writes a column's features into zeros, and returns which rows are missing."""
    if code.kind not in ("category", "text"):
        numbers = read_amounts(cells, code.kind, code.width)
        out[:] = np.nan_to_num((numbers - code.centre) / code.scale)
        return np.isnan(numbers[:, 0])
    if code.kind == "category":
        places = category_places(cells, code)
        rows = np.flatnonzero(places >= 0)  # an unseen category stays all zeros
        out[rows, places[rows]] = 1
    else:
        codes, levels = cells.levels
        hashed = np.zeros((len(levels), code.width), bool)
        level = np.repeat(np.arange(len(levels)), [len(words) for words in cells.words])
        hashed[level, [zlib.crc32(word.encode()) % code.width for words in cells.words for word in words]] = True
        out[:] = hashed[codes]
    return cells.text == ""


def category_places(cells: Cells, code: ColumnCode) -> np.ndarray:
    """[rows]: each cell's index into the code's categories, by its spelling or else as an equal number, or -1."""
    by_spelling = {level: place for place, level in enumerate(code.levels)}
    by_number = {values.canonical(level): place for level, place in by_spelling.items()}
    codes, levels = cells.levels
    places = [by_spelling.get(level, by_number.get(values.canonical(level), -1)) for level in levels]
    return np.array(places, np.int64)[codes]


def read_amounts(cells: Cells, kind: Kind, width: int) -> np.ndarray:
    """[rows, width]: a column of numbers, dates or vectors, all readable and finite, with NaN for missing."""
    if kind == "vector":
        read = cells.vectors(width)
    elif kind == "date":
        read = cells.dates[:, None]
    else:
        read = cells.numbers[:, None]
    if np.ma.is_masked(read):
        wanted = f"vector of {width}" if kind == "vector" else kind
        problem = (
            f"is not a {wanted} like the rest. "
            f"Mend or empty it, or set data.types.{plain(cells.name)} to category or text."
        )
        raise cells.table.mistake(np.any(read.mask, axis=1).argmax(), cells.position, problem)
    infinite = np.any(np.abs(read.data) > np.finfo(np.float32).max, axis=1)
    if infinite.any():
        raise cells.table.mistake(infinite.argmax(), cells.position, "is infinite. Give a finite number, or empty it.")
    return read.data
