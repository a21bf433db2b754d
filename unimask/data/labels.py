"""Labels as users give them, to a graph's `y`: one class, numbers, or any count of classes for each node."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from unimask.data.encoder import Encoder, LabelType, Level
from unimask.data.graph import UNLABELLED
from unimask.errors import InputError

MAX_CLASSES = 10_000
FEW_CLASSES = 20
MANY_CLASSES = 100


@dataclass(frozen=True)
class Labels:
    """A graph's `y` in the form of its type, and the names of what it holds."""

    y: np.ndarray
    label_type: LabelType = "class"
    classes: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    def __str__(self) -> str:
        if self.label_type == "number":
            return f"{len(self.targets):,} numbers" if len(self.targets) > 1 else "a number"
        return f"{'one' if self.label_type == 'class' else 'any'} of {len(self.classes):,} classes"


def class_or_number(values: np.ndarray, place: str, *, meant_as_classes: bool = False) -> LabelType:
    """Whether one column of numbers, with NaN for missing, holds classes or amounts. Where both fit, it asks.

    `meant_as_classes` is a hint from the source, such as an integer `y` or a column called `class`. It lets classes
    that are numbered from 0 or 1 be as many, and as unequal in size, as they like.
    """
    distinct, counts = np.unique(values[~np.isnan(values)].astype(np.float64), return_counts=True)
    if (distinct != np.floor(distinct)).any() or np.isinf(distinct).any() or len(distinct) > MAX_CLASSES:
        return "number"
    if len(distinct) <= 2:
        return "class"
    lowest = distinct[0]
    highest = distinct[-1]
    filled = len(distinct) / (highest - lowest + 1)
    from_start = lowest in (0, 1)
    seen_once = np.mean(counts == 1)
    if len(distinct) <= FEW_CLASSES:
        if seen_once <= 0.5 or (from_start and filled >= 0.5):
            return "class"
    elif from_start and filled >= 0.9:
        # Counts thin out towards their largest value. Classes seldom do.
        thins_out = counts[distinct > (lowest + highest) / 2].sum() < 0.1 * counts.sum()
        if meant_as_classes and (filled == 1 or not thins_out):
            return "class"
        if len(distinct) < MANY_CLASSES and not thins_out:
            return "class"
    elif seen_once >= 0.2 and not (from_start and filled >= 0.5):
        return "number"
    raise InputError(
        f"{place}: the labels are {len(distinct):,} different whole numbers from {lowest:,.0f} to {highest:,.0f}, "
        "which may be amounts or the codes of classes. Set data.label_type to number or class."
    )


def read_labels(
    y: np.ndarray | None,
    count: int,
    place: str,
    *,
    label_type: LabelType | None = None,
    classes: Sequence[str] = (),
    targets: Sequence[str] = (),
    keep_numbering: bool = False,
    item: Level = "node",
) -> Labels:
    """The labels in an array of shape [count] or [count, columns]. Without a `label_type` it is inferred."""
    if y is None:
        return no_labels(Encoder(label_type=label_type or "class", classes=classes, targets=targets), count)
    if y.ndim not in (1, 2) or len(y) != count or not y.size:
        raise InputError(f"{place}: the labels have shape {y.shape}. Give one row for each of the {count} {item}s.")
    y = y.reshape(count, -1)
    if y.dtype.kind in "SUO" and y.shape[1] == 1 and label_type in (None, "class"):
        return _classes_by_name(y[:, 0].astype(str))
    if y.dtype.kind not in "biuf":
        raise InputError(f"{place}: the labels are {y.dtype} of shape {y.shape}. Give numbers, or one name a {item}.")

    found = label_type or _infer(y, place, item, classes, targets)
    if found == "number":
        labels = _numbers(y, targets, place, item)
    elif found == "multilabel":
        labels = _multilabel(y, classes, place, item)
    else:
        labels = _classes(y, classes, place, item, keep_numbering)
    if label_type or (found == "class" and classes):
        return labels
    note = f"label: {labels} for each {item}. If that is wrong, set data.label_type"
    return replace(labels, notes=(note, *labels.notes))


def no_labels(encoder: Encoder, nodes: int) -> Labels:
    """Labels of the encoder's type and shape, all missing."""
    y: np.ndarray
    if encoder.label_type == "number":
        y = np.full((nodes, len(encoder.targets)), np.nan)
    elif encoder.label_type == "multilabel":
        y = np.full((nodes, len(encoder.classes)), np.nan, np.float32)
    else:
        y = np.full(nodes, UNLABELLED, np.int64)
    return Labels(y, encoder.label_type, encoder.classes, encoder.targets)


def _infer(y: np.ndarray, place: str, item: Level, classes: Sequence[str], targets: Sequence[str]) -> LabelType:
    if targets and not classes:
        return "number"
    if y.shape[1] > 1:
        return _infer_for_matrix(y.astype(np.float64), place, item)
    values = y[~np.isnan(y)].astype(np.float64)
    if (values != np.floor(values)).any():
        return "number"
    if classes:
        return "class"
    negative = np.unique(values[values < 0])
    if len(negative) <= 1:  # such as -1 or -100, which mark the unlabelled among classes
        as_integers = y.dtype.kind != "f" or len(values) < len(y)  # a NaN turns integers into floats
        found = class_or_number(values[values >= 0], place, meant_as_classes=as_integers)
        if found == "class" or not len(negative):
            return found
    elif class_or_number(values, place) == "number":
        return "number"
    raise InputError(
        f"{place}: the label {negative[0]:.0f} may be an amount, or may mark a {item} without a label. Set "
        "data.label_type to number, where only NaN is unlabelled, or to class, where every negative number is."
    )


def _infer_for_matrix(y: np.ndarray, place: str, item: Level) -> LabelType:
    rows = y[~(np.isnan(y) | (y == UNLABELLED)).all(axis=1)]
    cells = rows[~np.isnan(rows)]
    if not np.isin(cells, (UNLABELLED, 0, 1)).all():
        return "number"
    if (cells == UNLABELLED).any():
        raise InputError(
            f"{place}: the labels hold -1, which may be an amount or a missing cell. "
            "Set data.label_type to number or multilabel."
        )
    ones = rows.sum(axis=1)
    if np.isnan(ones).any() or ones.max(initial=0) != 1:
        return "multilabel"
    if ones.min() == 1:
        return "class"
    raise InputError(
        f"{place}: no row of the labels has more than one 1, and some have none. Set data.label_type to class if "
        f"those {item}s are unlabelled, or to multilabel if they are in no class."
    )


def _classes_by_name(text: np.ndarray) -> Labels:
    names = np.unique(text[text != ""])
    y = np.where(text == "", UNLABELLED, np.searchsorted(names, text))
    return Labels(y, classes=tuple(names.tolist()))


def _classes(y: np.ndarray, names: Sequence[str], place: str, item: Level, keep_numbering: bool) -> Labels:
    numbers = y[:, 0] if y.shape[1] == 1 else _from_one_hot(y, place, item)
    labelled = numbers >= 0  # NaN is not
    wrong = labelled & ((numbers != np.floor(numbers)) | np.isinf(numbers))
    if keep_numbering:
        wrong |= numbers >= MAX_CLASSES
    if wrong.any():
        raise InputError(
            f"{place}: {item} {wrong.argmax()} has the label {numbers[wrong.argmax()]}. "
            f"Number the classes from 0, below {MAX_CLASSES:,}, and give unlabelled {item}s -1."
        )
    used = np.unique(numbers[labelled]).astype(np.int64)
    if len(used) > MAX_CLASSES:
        raise InputError(
            f"{place}: there are {len(used):,} classes, and the limit is {MAX_CLASSES:,}. "
            "Group them, or set data.label_type to number."
        )
    if keep_numbering or not len(used):
        used = np.arange(max(len(names), used.max(initial=-1) + 1))
    index = np.full(len(numbers), UNLABELLED, np.int64)
    index[labelled] = np.searchsorted(used, numbers[labelled].astype(np.int64))
    classes = tuple(names[number] if number < len(names) else str(number) for number in used.tolist())
    empty = [names[number] for number in np.setdiff1d(np.arange(len(names)), used)]
    notes = (f"classes left out, as no {item} has them: {', '.join(empty)}",) if empty else ()
    return Labels(index, classes=classes, notes=notes)


def _from_one_hot(y: np.ndarray, place: str, item: Level) -> np.ndarray:
    ones = (y == 1).sum(axis=1)
    wrong = (ones > 1) | ((y > 0) & (y != 1)).any(axis=1)
    if wrong.any():
        raise InputError(
            f"{place}: the labels of {item} {wrong.argmax()} are not one class. "
            "Give a class's number or a one-hot row, or set data.label_type to multilabel or number."
        )
    return np.where(ones == 1, (y == 1).argmax(axis=1), UNLABELLED)


def _numbers(y: np.ndarray, names: Sequence[str], place: str, item: Level) -> Labels:
    _refuse_cells(y, np.isinf(y), f"{place}: {item}", "Give a finite number, or NaN where it is missing.")
    unnamed = ["y"] if y.shape[1] == 1 else [f"y{column}" for column in range(y.shape[1])]
    return Labels(y.astype(np.float64), "number", targets=_column_names(names, unnamed, place))


def _multilabel(y: np.ndarray, names: Sequence[str], place: str, item: Level) -> Labels:
    cells = y.astype(np.float32)
    if (cells == 0).any():  # without any 0, -1 may as well mean "no"
        cells[cells == UNLABELLED] = np.nan
    advice = "Give a column for each class, of 0 and 1, with NaN where it is unknown."
    _refuse_cells(y, ~(np.isin(cells, (0, 1)) | np.isnan(cells)), f"{place}: {item}", advice)
    unnamed = [str(column) for column in range(y.shape[1])]
    return Labels(cells, "multilabel", classes=_column_names(names, unnamed, place))


def _refuse_cells(y: np.ndarray, wrong: np.ndarray, whose: str, advice: str) -> None:
    if wrong.any():
        row, column = np.argwhere(wrong)[0]
        raise InputError(f"{whose} {row} has the label {y[row, column]}. {advice}")


def _column_names(names: Sequence[str], unnamed: list[str], place: str) -> tuple[str, ...]:
    if names and len(names) != len(unnamed):
        raise InputError(
            f"{place}: the labels have {len(unnamed)} columns, but {len(names)} names. Give one name for each column."
        )
    return tuple(names or unnamed)
