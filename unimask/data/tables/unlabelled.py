"""Which cells of a label column mean that the node has no label."""

import json
import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from unimask.data.tables.columns import FEW, Cells, mostly_readable
from unimask.data.tables.values import canonical
from unimask.errors import InputError

USUAL_MARKERS = ("NaN", "NULL", "?", "\\N")
DOUBTFUL_WORD = re.compile(r"None|(?i:unknown|unlabell?ed|undefined|missing|na|#?n/a|<na>)|[-\u2013\u2014]+")
DOUBTFUL_NUMBERS = ("-1", "-9", "-99", "-100", "-999", "-9999")


class LabelCells:
    """A label column, parted into the cells that hold a label and those that do not."""

    def __init__(self, cells: Cells, markers: Sequence[str] | None) -> None:
        self.cells = cells
        self.item = cells.table.item
        self.place = f"{cells.table.place}, column '{cells.name}'"
        self._has_own_markers = markers is not None
        keys = {_key(marker) for marker in (USUAL_MARKERS if markers is None else markers)}
        has_numbers = any(key[-1:].isdigit() for key in keys)
        codes, spellings = pd.factorize(cells.text)
        is_marker = np.array([(_key(cell) if has_numbers else cell.casefold()) in keys for cell in spellings])
        self._markers_found = spellings[is_marker].tolist()
        self.missing: np.ndarray = (is_marker | (spellings == ""))[codes]
        """[nodes], Boolean."""
        self.codes, kept = pd.factorize(codes[~self.missing])
        """For each labelled node, an index into `spellings`."""
        self.spellings: list[str] = spellings[kept].tolist()
        self.counts = np.bincount(self.codes)

    @cached_property
    def holds_numbers(self) -> bool:
        """Whether the labels are numbers, as against words such as yes, codes such as 007 or sets such as 1;2."""
        if any(re.fullmatch(r"0\d+|.*[;|].*", cell) for cell in self.spellings):
            return False
        numbers = self.cells.numbers[~self.missing]
        has_words = not all(re.search(r"\d", cell) for cell in self.spellings)
        if has_words and len(self.spellings) <= FEW and not (np.nan_to_num(numbers.compressed()) % 1).any():
            return False
        return mostly_readable(numbers)

    def numbers(self) -> np.ndarray:
        """[nodes], with NaN for a missing label."""
        read = self.cells.numbers
        unreadable = np.ma.getmaskarray(read) & ~self.missing
        if unreadable.any():
            problem = (
                "is not a number. Mend or empty it, or list it in data.unlabelled. "
                "For classes, give one column in data.label and set data.label_type to class."
            )
            raise self.mistake(unreadable.argmax(), problem)
        numbers = np.where(self.missing, np.nan, read.data)
        if np.isinf(numbers).any():
            raise self.mistake(np.isinf(numbers).argmax(), "is infinite. Give a finite number, or empty it.")
        return numbers

    def ask_about_markers(self, *, words: bool) -> None:
        """Stops at -1, or at `words` such as unknown, unless empty cells already mark the nodes without a label."""
        if self._has_own_markers or (self.cells.text[: self.cells.table.listed_rows] == "").any():
            return
        doubtful = [cell for cell in self.spellings if cell[0] == "-" and canonical(cell) in DOUBTFUL_NUMBERS]
        negative = [cell for cell in self.spellings if re.match(r"-[\d.]", cell)]
        if len(set(map(canonical, negative))) > 1:
            doubtful = []  # on a scale that runs below zero, -1 is a value like any other
        if words:
            doubtful += filter(DOUBTFUL_WORD.fullmatch, self.spellings)
        # Two classes such as -1 and 1 must both be meant.
        if doubtful and len(self.spellings) - len(doubtful) >= 2:
            rows = np.isin(self.cells.text, doubtful)
            listed = json.dumps([*doubtful, *self._markers_found], ensure_ascii=False)
            problem = (
                f"may be a label, or may mean that {rows.sum():,} {self.item}s have none. "
                f"Set data.unlabelled to {listed} if they have none, or to {json.dumps(self._markers_found)} if it is."
            )
            raise self.mistake(rows.argmax(), problem)

    def mistake(self, row: int | np.integer, problem: str) -> InputError:
        return self.cells.table.mistake(row, self.cells.position, problem)


def _key(cell: str) -> str:
    return canonical(cell.strip()).casefold()
