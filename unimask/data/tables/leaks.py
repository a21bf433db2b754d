"""Which columns give the label away. Only training labels count, so that no held-out one shapes the features."""

from collections.abc import Iterator, Sequence
from enum import IntEnum

import numpy as np
import pandas as pd

from unimask.data.graph import has_label
from unimask.data.labels import Labels
from unimask.data.tables.association import Lookup, is_function, rank_correlation, separates, spread_within
from unimask.data.tables.columns import Cells, mostly_readable
from unimask.data.tables.label_columns import LABEL_NAMES
from unimask.data.tables.table import plain, words
from unimask.errors import InputError

MAX_ROWS = 20_000
ENOUGH_ROWS = 20
TOLERANCE = 0.02
"""A copy makes at most this share of a blind guess's errors."""
LOOKALIKE_TOLERANCE = 0.06
"""The same, for a column that also has the label's name, text or gaps."""
STRONG_TOLERANCE = 0.1
COPY_CORRELATION = 0.9995
STRONG_CORRELATION = 0.98
COPY_SPREAD = 0.002


class Verdict(IntEnum):
    FAIR = 0
    STRONG = 1
    """Worth a second look, but an honest column can do as well."""
    LEAK = 2


def judge_columns(
    columns: Sequence[Cells], labels: Labels, label_names: Sequence[str], trains: Sequence[np.ndarray]
) -> dict[Cells, Verdict]:
    """The verdict on each column, which must be the same for each run's training nodes, the rows in `trains`."""
    judges = [Judge(labels, label_names, rows) for rows in trains if len(rows) > 1]
    verdicts = {}
    for cells in columns:
        found = [judge.verdict(cells) for judge in judges] or [Verdict.FAIR]
        if Verdict.LEAK in found and min(found) != Verdict.LEAK:
            raise InputError(
                f"{cells.table.place}, column '{cells.name}': alone gives nearly every training label in some runs, "
                "and may be a copy of the label. List it in data.ignore, or in data.keep if it is known beforehand."
            )
        verdicts[cells] = max(found)
    return verdicts


class Judge:
    """Tells how well a column alone predicts the labels of one run's training nodes."""

    def __init__(self, labels: Labels, label_names: Sequence[str], train: np.ndarray) -> None:
        self.labels = labels
        self.rows = train[:: len(train) // MAX_ROWS + 1]
        self.y = labels.y[self.rows]
        self.labelled = has_label(labels.y)
        self.label_words = {word for name in (*label_names, *LABEL_NAMES) for word in words(name) if len(word) > 2}
        self.class_words = {plain(name) for name in labels.classes if len(name) > 2}
        if labels.label_type == "multilabel":
            self.sets = np.unique(np.nan_to_num(self.y, nan=2), axis=0, return_inverse=True)[1].ravel()
            centred = np.nan_to_num(self.y - np.nan_to_num(self.y).mean(axis=0))
            self.directions = centred / np.linalg.norm(centred, axis=0).clip(1e-9)

    def verdict(self, cells: Cells) -> Verdict:
        if self.labels.label_type == "number":
            return self._against_numbers(cells)
        codes = _codes(cells.groups[self.rows] if cells.is_plain_numbers else cells.levels[0][self.rows])
        if not codes.any():
            return Verdict.FAIR
        numbers = self._numbers(cells)
        filled = cells.filled[self.rows] if numbers is None else ~np.isnan(numbers)
        if self.labels.label_type == "class":
            return self._against_classes(cells, codes, numbers, filled, self.y)

        verdicts = [self._against_classes(cells, codes, None, filled, self.sets)]
        # Of many classes, only the one that goes with the column most can be the one that it copies.
        amounts = codes if numbers is None else np.nan_to_num(numbers)
        for view in (amounts, filled) if not filled.all() else (amounts,):
            closest = self.y[:, np.abs((view - view.mean()) @ self.directions).argmax()]
            known = ~np.isnan(closest)
            if known.sum() > 1:
                shown = None if numbers is None else numbers[known]
                classes = closest[known].astype(np.int64)
                verdicts.append(self._against_classes(cells, codes[known], shown, filled[known], classes))
        return max(verdicts)

    def _numbers(self, cells: Cells) -> np.ndarray | None:
        if not cells.is_plain_numbers and not mostly_readable(cells.numbers):
            return None
        numbers = cells.numbers[self.rows].filled(np.nan)
        return np.where(np.abs(numbers) < 1e150, numbers, np.nan)

    def _against_classes(
        self, cells: Cells, codes: np.ndarray, numbers: np.ndarray | None, filled: np.ndarray, classes: np.ndarray
    ) -> Verdict:
        named_alike = self._is_named_alike(cells)
        spelt_alike = self._is_spelt_alike(cells)
        lookalike = named_alike or spelt_alike or self._has_the_same_gaps(cells)
        if len(codes) < 10 * ENOUGH_ROWS and np.ptp(codes) and is_function(classes, codes):
            # On a handful of rows any column may fit by chance, so it takes a likeness too.
            one_to_one = is_function(codes, classes)
            if (lookalike and one_to_one) or self._names_a_class(cells):
                return Verdict.LEAK
            least = Verdict.STRONG if one_to_one and len(np.unique(codes)) < len(codes) else Verdict.FAIR
        else:
            least = Verdict.FAIR

        # One way round finds finer codes of the label, and the other coarser ones, such as a one-hot column.
        lookups = [
            lookup
            for view, rows in _views(codes, numbers, filled)
            for lookup in (Lookup.of(view, classes[rows]), Lookup.of(classes[rows], view))
        ]
        is_word_for_word = spelt_alike and numbers is None  # any two flags are both spelt 0 and 1
        tolerance = LOOKALIKE_TOLERANCE if named_alike or is_word_for_word or self._names_a_class(cells) else TOLERANCE
        if any(lookup.is_certain(tolerance) for lookup in lookups):
            return Verdict.LEAK
        if numbers is not None and codes.max() > 1 and (known := ~np.isnan(numbers)).sum() >= ENOUGH_ROWS:
            if spread_within(numbers[known], classes[known]) <= COPY_SPREAD:
                return Verdict.LEAK
            if separates(numbers[known], classes[known]):
                return Verdict.STRONG
        return Verdict.STRONG if lookups[0].is_certain(STRONG_TOLERANCE) else least

    def _against_numbers(self, cells: Cells) -> Verdict:
        """A copy that is rescaled, or bent as by a logarithm, keeps the order of the target."""
        numbers = self._numbers(cells)
        if numbers is None:
            return Verdict.FAIR
        best = 0.0
        for target in self.y.T:
            known = ~np.isnan(numbers) & ~np.isnan(target)
            if known.sum() >= (4 if self._is_named_alike(cells) else ENOUGH_ROWS // 2 + 2):
                best = max(best, rank_correlation(numbers[known], target[known]))
        if best >= COPY_CORRELATION:
            return Verdict.LEAK
        return Verdict.STRONG if best >= STRONG_CORRELATION else Verdict.FAIR

    def _is_named_alike(self, cells: Cells) -> bool:
        return any(word in plain(cells.name) for word in self.label_words)

    def _names_a_class(self, cells: Cells) -> bool:
        return not self.class_words.isdisjoint([plain(cells.name), *words(cells.name)])

    def _is_spelt_alike(self, cells: Cells) -> bool:
        """Whether nearly every cell is its node's label."""
        if self.labels.label_type != "class" or (cells.is_plain_numbers and len(self.rows) > 10 * ENOUGH_ROWS):
            return False
        codes, levels = cells.levels
        classes = pd.Index([name.casefold() for name in self.labels.classes], dtype=object)
        return bool(np.mean(np.array(levels, object)[codes[self.rows]] == classes.to_numpy()[self.y]) >= 0.9)

    def _has_the_same_gaps(self, cells: Cells) -> bool:
        listed = slice(cells.table.listed_rows)
        return not self.labelled[listed].all() and np.array_equal(cells.filled[listed], self.labelled[listed])


def _codes(values: np.ndarray) -> np.ndarray:
    return pd.factorize(values, use_na_sentinel=False)[0]


def _views(
    codes: np.ndarray, numbers: np.ndarray | None, filled: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray | slice]]:
    """The ways in which a column can hold a label, each as codes and the rows that they are of."""
    yield codes, slice(None)
    if filled.any() and not filled.all():
        yield filled.astype(np.int64), slice(None)  # a date of leaving, which those who stay lack
        yield codes[filled], filled
    if numbers is not None and codes.max() > 1 and (numbers == 0).any():
        yield (numbers == 0).astype(np.int64), slice(None)
