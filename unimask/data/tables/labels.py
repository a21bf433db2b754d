"""The cells of the label's columns, to classes, numbers or sets of classes."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from unimask.data.arrays import zeros
from unimask.data.encoder import LabelType
from unimask.data.graph import UNLABELLED, has_label
from unimask.data.labels import FEW_CLASSES, MAX_CLASSES, Labels, class_or_number
from unimask.data.options import DataOptions
from unimask.data.tables.columns import Cells
from unimask.data.tables.label_columns import repeats_ids
from unimask.data.tables.table import some, words
from unimask.data.tables.unlabelled import LabelCells
from unimask.data.tables.values import PLAIN_NUMBER, canonical
from unimask.errors import InputError

CLASS_WORDS = {"label", "class", "category", "community", "cluster", "group", "type", "id", "code"}
AMOUNT_WORDS = {"age", "count", "counts", "num", "amount", "total", "days", "years", "price", "quantity"}
LIST = re.compile(r"\[.*\]|\{.*\}")
"""A list or a set in a cell, as pandas and Parquet give it."""


def read_labels(columns: Sequence[Cells], options: DataOptions) -> Labels:
    """The labels in these columns, with notes that say how they were read."""
    given = [LabelCells(cells, options.unlabelled) for cells in columns]
    for column in given:
        if column.missing.all():
            raise InputError(f"{column.place}: holds no labels. Label some {column.item}s, or set data.label.")
        column.ask_about_markers(words=False)
    if len(given) == 1:
        labels = _from_one_column(given[0], options)
    else:
        labels = _from_several_columns(given, options.label_type)
    names = some([f"'{cells.name}'" for cells in columns])
    unlabelled = np.count_nonzero(~has_label(labels.y))
    note = f"label: {names}, {_summary(labels)}; {unlabelled:,} unlabelled"
    return replace(labels, notes=(note, *labels.notes))


def _summary(labels: Labels) -> str:
    if labels.label_type == "number":
        return f"{labels} from {np.nanmin(labels.y):,.6g} to {np.nanmax(labels.y):,.6g}"
    if labels.label_type == "class":
        opening = "with"
        counts = np.bincount(labels.y[labels.y != UNLABELLED], minlength=len(labels.classes))
    else:
        opening = "multilabel, with any of"
        counts = (labels.y == 1).sum(axis=0)
    return f"{opening} {some([f'{name} ({count:,})' for name, count in zip(labels.classes, counts, strict=True)])}"


def _from_one_column(column: LabelCells, options: DataOptions) -> Labels:
    label_type = options.label_type or _infer_type(column)
    if label_type == "number" or (label_type == "multilabel" and column.holds_numbers and _is_binary(column.numbers())):
        return _from_several_columns([column], label_type)
    column.ask_about_markers(words=True)  # only here, since among numbers NA is a gap for certain
    if label_type == "class":
        labels = _classes(column, asked_for=options.label_type is not None)
        if options.label_type is None and column.holds_numbers and len(labels.classes) > 2:
            note = "label: these numbers are read as classes. If they are amounts, set data.label_type=number"
            return replace(labels, notes=(*labels.notes, note))
        return labels
    return _sets(column)


def _infer_type(column: LabelCells) -> LabelType:
    if not column.holds_numbers:
        return "multilabel" if _holds_sets(column) else "class"
    if repeats_ids(column.cells):
        raise InputError(f"{column.place}: repeats the {column.item}s' ids. Name the column to predict in data.label.")
    numbers = column.numbers()
    distinct, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    named = set(words(column.cells.name))
    if len(distinct) <= 2:
        return "class"
    if named & AMOUNT_WORDS and not named & CLASS_WORDS:
        return "number"
    are_lists = all(re.fullmatch(r"\d+(,\d+)*", cell) for cell in column.spellings)
    if (
        are_lists
        and named & CLASS_WORDS
        and (example := next((cell for cell in column.spellings if "," in cell), None))
    ):
        raise InputError(
            f"{column.place}: {example!r} may be a number or several classes. "
            "Set data.label_type to number or multilabel."
        )
    has_fractions = (distinct % 1 != 0).any()
    if has_fractions and named & CLASS_WORDS and len(distinct) <= FEW_CLASSES and np.median(counts) >= 5:
        raise InputError(
            f"{column.place}: holds {len(distinct)} different numbers such as {distinct[distinct % 1 != 0][0]:g}, "
            "which may be amounts or the codes of classes. Set data.label_type to number or class."
        )
    return class_or_number(numbers, column.place, meant_as_classes=bool(named & CLASS_WORDS))


def _holds_sets(column: LabelCells) -> bool:
    separator = _separator(column.spellings)
    sets = {frozenset(map(_loosely, _members(cell, separator))) for cell in column.spellings}
    several = [members for members in sets if len(members) > 1]
    if not several:
        return False
    uses = Counter(member for members in sets for member in members)
    if all(map(LIST.fullmatch, column.spellings)) or (separator != "," and max(uses.values()) > 1):
        return True
    # A comma is at home in a name, as in "Portland, OR", unless a part of that name is a label too.
    alone = {member for members in sets if len(members) == 1 for member in members}
    if separator == "," and all(map(alone.isdisjoint, several)) and len(sets) <= len(uses):
        return False
    example = next(cell for cell in column.spellings if separator in cell)
    raise InputError(
        f"{column.place}: {example[:80]!r} may be one class or several. Set data.label_type to class or multilabel."
    )


def _separator(cells: Sequence[str]) -> str:
    return next((mark for mark in ";|" if any(mark in cell for cell in cells)), ",")


def _members(cell: str, separator: str) -> list[str]:
    if LIST.fullmatch(cell):
        parts = [part.strip().strip("'\"") for part in cell[1:-1].split(separator)]
    else:
        parts = [part.strip() for part in cell.split(separator)]
    return [part for part in parts if part]


def _classes(column: LabelCells, asked_for: bool) -> Labels:
    class_of, classes, notes = _name_classes(column.spellings, column.counts)
    if len(classes) < 2:
        raise InputError(
            f"{column.place}: holds one class only, {classes[0]!r}. "
            f"Label {column.item}s of at least two classes, or set data.label."
        )
    most = MAX_CLASSES if asked_for else min(MAX_CLASSES, max(20, column.counts.sum() // 2))
    _refuse_too_many(classes, most, column.place)
    y = np.full(len(column.missing), UNLABELLED)
    y[~column.missing] = np.array([class_of[cell] for cell in column.spellings])[column.codes]
    return Labels(y, "class", classes=classes, notes=notes)


def _sets(column: LabelCells) -> Labels:
    separator = _separator(column.spellings)
    sets = [_members(cell, separator) for cell in column.spellings]
    uses: Counter[str] = Counter()
    for members, count in zip(sets, column.counts.tolist(), strict=True):
        uses.update(dict.fromkeys(members, count))
    if not uses:
        raise InputError(f"{column.place}: holds no labels. Label some {column.item}s, or set data.label.")
    class_of, classes, notes = _name_classes(list(uses), uses.values())
    _refuse_too_many(classes, MAX_CLASSES, column.place)
    y = zeros(len(column.missing), len(classes), column.place)
    rows = np.zeros((len(sets), len(classes)), bool)
    for row, members in zip(rows, sets, strict=True):
        row[[class_of[member] for member in members]] = True
    y[~column.missing] = rows[column.codes]
    y[column.missing] = np.nan
    return Labels(y, "multilabel", classes=classes, notes=notes)


def _refuse_too_many(classes: Sequence[str], most: int, place: str) -> None:
    if len(classes) > most:
        raise InputError(
            f"{place}: holds {len(classes):,} different values such as {classes[0][:80]!r}, too many to be classes. "
            "Group them, or set data.label."
        )


def _name_classes(
    spellings: Sequence[str], counts: Iterable[int]
) -> tuple[dict[str, int], tuple[str, ...], tuple[str, ...]]:
    """The index of each spelling's class, the classes in order, and notes on the spellings that were merged."""
    # A class takes its commonest spelling, or for a number the plainest.
    ranked = sorted((canonical(cell) == cell, count, cell) for cell, count in zip(spellings, counts, strict=True))
    usual = {_loosely(cell): cell for *_, cell in ranked}
    classes = sorted(usual.values())
    if all(re.fullmatch(r"-?\d+(\.\d+)?", name) for name in classes):
        classes.sort(key=float)
    index = {name: number for number, name in enumerate(classes)}
    names = {cell: usual[_loosely(cell)] for cell in spellings}
    merged = [f"{cell!r} read as {name!r}" for cell, name in names.items() if cell != name]
    notes = (f"label: {some(merged)}",) if merged else ()
    return {cell: index[name] for cell, name in names.items()}, tuple(classes), notes


def _loosely(label: str) -> str:
    """What Spam, SPAM and spam. share, or 1 and 1.0. Single letters keep their case, which may be all that differs."""
    if PLAIN_NUMBER.fullmatch(label) or len(label) == 1:
        return canonical(label)
    folded = unicodedata.normalize("NFKC", label).casefold().removesuffix(".")
    return ";".join(sorted(part.strip() for part in folded.split(";")))


def _from_several_columns(columns: Sequence[LabelCells], label_type: LabelType | None) -> Labels:
    """Numbers, or a column of 0 and 1 for each class."""
    names = tuple(column.cells.name for column in columns)
    y = np.stack([column.numbers() for column in columns], axis=1)
    if label_type is None and (y == -1).any() and _is_binary(np.abs(y)):
        raise InputError(
            f"{columns[(y == -1).any(axis=0).argmax()].place}: -1 may be an amount or a missing cell. "
            "Set data.label_type to number, or data.unlabelled to [-1]."
        )
    if label_type == "number" or (label_type is None and not _is_binary(y)):
        return Labels(y, "number", targets=names)
    for column, numbers in zip(columns, y.T, strict=True):
        wrong = ~(np.isnan(numbers) | np.isin(numbers, (0, 1)))
        if wrong.any():
            raise column.mistake(wrong.argmax(), "is not 0 or 1. Mend or empty it, or set data.label_type to number.")
    if label_type != "class":
        return Labels(y.astype(np.float32), "multilabel", classes=names)
    ones = (y == 1).sum(axis=1)
    if ones.max() > 1:
        problem = "is in a row with several classes. Keep one, or set data.label_type to multilabel."
        raise columns[(y[ones.argmax()] == 1).argmax()].mistake(ones.argmax(), problem)
    return Labels(np.where(ones == 1, (y == 1).argmax(axis=1), UNLABELLED), "class", classes=names)


def _is_binary(numbers: np.ndarray) -> bool:
    return bool(np.isin(numbers[~np.isnan(numbers)], (0, 1)).all())
