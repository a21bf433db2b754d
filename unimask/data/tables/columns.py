"""What kind of thing a column holds."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from unimask.data.encoder import Kind
from unimask.data.options import DataOptions
from unimask.data.tables import values
from unimask.data.tables.table import TextTable

FEW = 10
"""So few distinct values say little about what a column is."""
ID_NAME = re.compile(r"(^|[\W_])(?i:id|uuid|guid)$|[a-z]I[dD]$|^(?i:id)[\W_]")
RANK_NAME = re.compile(r"(?i)(^|[\W_])(rank|ranking|position|place|priority)($|[\W_])")
COUNTER_NAME = re.compile(r"(?i)(^|[\W_])(index|idx|row|key|no|nr|num|number|serial|node|level_0|unnamed)($|[\W_])|^#$")
WORD = re.compile(r"[\u3040-\u30ff\u4e00-\u9fff]|[^\W_\u3040-\u30ff\u4e00-\u9fff]+")  # CJK has no spaces


class Cells:
    """One column, read in each way only when that is asked for."""

    def __init__(self, table: TextTable, position: int, quick: np.ma.MaskedArray, options: DataOptions) -> None:
        self.table = table
        self.position = position
        self.name = table.names[position]
        self._quick = quick
        self._options = options
        self._vectors: dict[int, np.ma.MaskedArray] = {}
        self.is_plain_numbers = not np.ma.is_masked(quick)

    @cached_property
    def numbers(self) -> np.ma.MaskedArray:
        return self._quick if self.is_plain_numbers else values.numbers(self.table, self.position, self._options)

    @cached_property
    def dates(self) -> np.ma.MaskedArray:
        return values.dates(self.table, self.position, self._options)

    def vectors(self, width: int) -> np.ma.MaskedArray:
        if width not in self._vectors:
            self._vectors[width] = values.vectors(self.table, self.position, width)
        return self._vectors[width]

    @cached_property
    def filled(self) -> np.ndarray:
        """[rows], Boolean: whether each cell holds anything."""
        return ~np.isnan(self._quick.data) if self.is_plain_numbers else self.text != ""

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


def read_columns(table: TextTable, positions: Sequence[int], options: DataOptions) -> list[Cells]:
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
    good = read.compressed()
    bad = np.ma.count_masked(read)
    good = good[~np.isnan(good)]
    return len(good) > 0 and (not bad or (bad <= 0.1 * len(good) and len(np.unique(good)) > FEW))


def only_identifies(cells: Cells, kind: Kind) -> bool:
    """Whether a column tells nodes apart and no more. In a sorted file, such a column gives the label away."""
    if kind == "number":
        numbers = cells.numbers.data[: cells.table.listed_rows]
        if len(numbers) <= FEW or np.ma.is_masked(cells.numbers) or (numbers != np.floor(numbers)).any():
            return False
        # A rank holds the same numbers as a counter, but only a counter follows the rows or is named as one.
        follows_rows = (np.abs(np.diff(numbers)) == 1).all() and not RANK_NAME.search(cells.name)
        is_counter = np.ptp(numbers) == len(numbers) - 1 and (follows_rows or COUNTER_NAME.search(cells.name))
        is_serial = numbers.min() >= 1e14
        return bool(is_counter or is_serial) and pd.Index(numbers).is_unique
    if kind not in ("category", "text"):
        return False
    filled = int((cells.text != "").sum())
    if len(cells.levels[1]) < 0.9 * filled or (filled <= FEW and not ID_NAME.search(cells.name)):
        return False
    if kind == "category" or all(level.isascii() and " " not in level for level in cells.levels[1]):
        return True
    return sum(not cells.shared_words.isdisjoint(words) for words in cells.words) < 0.1 * filled
