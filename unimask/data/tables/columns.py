"""What kind of thing a column holds, and how that becomes features."""

import re
import zlib
from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from unimask.data.arrays import zeros
from unimask.data.encoder import ColumnCode, Kind
from unimask.data.options import DataOptions
from unimask.data.tables import values
from unimask.data.tables.table import Table, plain

MAX_LEVELS = 256
MAX_BUCKETS = 1024
CELLS_PER_COLUMN = 2**27
"""Past this, a column of categories or text gets fewer features: 512 MiB."""
FEW = 10
"""So few distinct values say little about what a column is."""
ID_NAME = re.compile(r"(^|[\W_])(?i:id|uuid|guid)$|[a-z]I[dD]$|^(?i:id)[\W_]")
WORD = re.compile(r"[\u3040-\u30ff\u4e00-\u9fff]|[^\W_\u3040-\u30ff\u4e00-\u9fff]+")  # CJK has no spaces


class Cells:
    """One column, read in each way only when that is asked for."""

    def __init__(self, table: Table, position: int, quick: np.ma.MaskedArray, options: DataOptions) -> None:
        self.table, self.position, self.name = table, position, table.names[position]
        self._quick, self._options = quick, options
        self.is_plain_numbers = not np.ma.is_masked(quick)

    @cached_property
    def numbers(self) -> np.ma.MaskedArray:
        return self._quick if self.is_plain_numbers else values.numbers(self.table, self.position, self._options)

    @cached_property
    def dates(self) -> np.ma.MaskedArray:
        return values.dates(self.table, self.position, self._options)

    @cached_property
    def text(self) -> np.ndarray:
        return self.table.text(self.position)

    @cached_property
    def levels(self) -> tuple[np.ndarray, list[str]]:
        """Each row's index into the distinct values, and those values, whatever their capitals."""
        codes, spellings = pd.factorize(self.text)
        merged, levels = pd.factorize(np.array([spelling.casefold() for spelling in spellings], object))
        return merged[codes], levels.tolist()

    @cached_property
    def words(self) -> list[list[str]]:
        """The words of each distinct value."""
        return [WORD.findall(level) for level in self.levels[1]]

    @cached_property
    def shared_words(self) -> set[str]:
        """The words that are in several rows but not in all: the ones that a model can learn from."""
        rows: Counter[str] = Counter()
        for words, repeats in zip(self.words, np.bincount(self.levels[0]).tolist(), strict=True):
            rows.update([*set(words)] * min(repeats, 2))
        everywhere = set.intersection(*(set(words) for words in self.words if words), set(rows))
        return {word for word, count in rows.items() if count > 1} - everywhere

    @property
    def groups(self) -> np.ndarray:
        """The values to group nodes by: numbers with NaN for missing, or text with ''."""
        return self._quick.data if self.is_plain_numbers else self.text

    @property
    def is_empty(self) -> bool:
        return self.is_plain_numbers and bool(np.isnan(self._quick.data).all())


def read_columns(table: Table, positions: Sequence[int], options: DataOptions) -> list[Cells]:
    quick = values.plain_numbers(table, positions)
    return [Cells(table, position, numbers, options) for position, numbers in zip(positions, quick, strict=True)]


def infer_kind(cells: Cells) -> Kind:
    # A zip code or a shop's number has no size.
    is_code = ID_NAME.search(cells.name) or (
        not cells.is_plain_numbers and any(re.fullmatch(r"0\d+", level) for level in cells.levels[1])
    )
    if not is_code and mostly_readable(cells.numbers):
        return "number"
    if mostly_readable(cells.dates):
        return "date"
    codes, levels = cells.levels
    levels = [level for level in levels if level]
    if all(re.fullmatch(r"\[[-+\de., ]+\]", level) for level in levels) and (
        len({level.count(",") for level in levels}) == 1
    ):
        return "vector"
    words = np.mean([len(WORD.findall(level)) for level in levels[:1000]] or [0])
    repeats = len(codes) / max(len(levels), 1)
    return "category" if words < 1.5 or (repeats >= 2 and words < 4) or (repeats >= 10 and words < 8) else "text"


def mostly_readable(read: np.ma.MaskedArray) -> bool:
    """A few unreadable cells among many values are typos, to be reported; they do not make a column of categories."""
    good, bad = read.compressed(), np.ma.count_masked(read)
    good = good[~np.isnan(good)]
    return len(good) > 0 and (not bad or (bad <= 0.1 * len(good) and len(np.unique(good)) > FEW))


def only_identifies(cells: Cells, kind: Kind) -> bool:
    """Whether a column tells nodes apart and no more. In a sorted file, such a column gives the label away."""
    if kind == "number":
        numbers = cells.numbers.data
        if len(numbers) <= FEW or np.ma.is_masked(cells.numbers) or (numbers != np.floor(numbers)).any():
            return False
        is_counter_or_serial = np.ptp(numbers) == len(numbers) - 1 or numbers.min() >= 1e14
        return bool(is_counter_or_serial) and pd.Index(numbers).is_unique
    if kind not in ("category", "text"):
        return False
    filled = int((cells.text != "").sum())
    if len(cells.levels[1]) < 0.9 * filled or (filled <= FEW and not ID_NAME.search(cells.name)):
        return False
    if kind == "category" or all(level.isascii() and " " not in level for level in cells.levels[1]):
        return True
    return sum(not cells.shared_words.isdisjoint(words) for words in cells.words) < 0.1 * filled


def fit(cells: Cells, kind: Kind) -> ColumnCode:
    """The code of a column. It never depends on labels, nor on the order of the rows."""
    if kind in ("number", "date"):
        numbers = _checked(cells, kind, 1)
        known = numbers[~np.isnan(numbers)]
        non_zero = known[known != 0]
        # Centring would fill in a mostly-zero column, which the model otherwise keeps sparse.
        if 2 * len(non_zero) <= len(known) or not ((known != 0) & (known != 1)).any():
            centre, scale = 0.0, np.sqrt(np.mean(non_zero**2)) if len(non_zero) else 1
        else:
            centre, scale = known.mean(), known.std() if np.ptp(known) else 1
        return ColumnCode(
            name=cells.name, kind=kind, flagged=len(known) < len(numbers), centre=centre, scale=scale or 1
        )
    codes, levels = cells.levels
    room = max(CELLS_PER_COLUMN // len(codes), 16)
    kept: list[str] = []
    if kind == "vector":
        width = max(levels, key=len, default="").count(",") + 1
    elif kind == "text":
        width = min(1 << (4 * len(cells.shared_words) + 15).bit_length(), MAX_BUCKETS, room)
    else:
        commonest = sorted(zip(-np.bincount(codes), levels, strict=True))
        kept = sorted([level for _, level in commonest if level][: min(MAX_LEVELS, room)])
        width = len(kept)
    return ColumnCode(name=cells.name, kind=kind, width=width, flagged="" in levels, levels=tuple(kept))


def encode(columns: Sequence[Cells], codes: Sequence[ColumnCode], table: Table) -> np.ndarray:
    x, start = zeros(table.rows, sum(code.width + code.flagged for code in codes), table.place), 0
    for cells, code in zip(columns, codes, strict=True):
        missing = _write(cells, code, x[:, start : start + code.width])
        if code.flagged:
            x[:, start + code.width] = missing
        start += code.width + code.flagged
    return x


def _write(cells: Cells, code: ColumnCode, out: np.ndarray) -> np.ndarray:
    """Writes a column's features into zeros, and returns which rows are missing."""
    if code.kind not in ("category", "text"):
        numbers = _checked(cells, code.kind, code.width)
        out[:] = np.nan_to_num((numbers - code.centre) / code.scale)
        return np.isnan(numbers[:, 0])
    codes, levels = cells.levels
    if code.kind == "category":
        places = pd.Index(code.levels, dtype=object).get_indexer(pd.Index(levels, dtype=object))[codes]
        rows = np.flatnonzero(places >= 0)  # an unseen category stays all zeros
        out[rows, places[rows]] = 1
    else:
        hashed = np.zeros((len(levels), code.width), bool)
        level = np.repeat(np.arange(len(levels)), [len(words) for words in cells.words])
        hashed[level, [zlib.crc32(word.encode()) % code.width for words in cells.words for word in words]] = True
        out[:] = hashed[codes]
    return cells.text == ""


def _checked(cells: Cells, kind: Kind, width: int) -> np.ndarray:
    """[rows, width]: a column of numbers, dates or vectors, all readable and finite."""
    if kind == "vector":
        read = values.vectors(cells.table, cells.position, width)
    else:
        read = (cells.dates if kind == "date" else cells.numbers)[:, None]
    if np.ma.is_masked(read):
        problem = (
            f"is not a {kind}{f' of {width}' * (kind == 'vector')} like the rest. "
            f"Mend or empty it, or set data.types.{plain(cells.name)} to category or text."
        )
        raise cells.table.mistake(np.any(read.mask, axis=1).argmax(), cells.position, problem)
    if (infinite := np.any(np.abs(read.data) > np.finfo(np.float32).max, axis=1)).any():
        raise cells.table.mistake(infinite.argmax(), cells.position, "is infinite. Give a finite number, or empty it.")
    return read.data
