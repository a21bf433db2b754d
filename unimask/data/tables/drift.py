"""Whether a new table's columns are like those that a run was trained on."""

import logging
from collections.abc import Sequence

import numpy as np

from unimask.data.encoder import ColumnCode, Profile
from unimask.data.options import DataOptions
from unimask.data.tables.coding import category_places, read_amounts
from unimask.data.tables.columns import Cells
from unimask.data.tables.table import plain
from unimask.errors import InputError

log = logging.getLogger(__name__)

FAR_SHARE = 0.25
OTHER_UNIT = 9
"""A typical value this many times larger or smaller is in another unit."""


def profile(cells: Cells, code: ColumnCode) -> Profile:
    """What is usual in a column of the training table."""
    filled, amounts = _filled_and_amounts(cells, code)
    found = {"empty": 1 - filled.mean()}
    if code.kind == "category" and filled.any():
        # The values that occur once tell how often a new table will bring a new one.
        places = category_places(cells, code)[: len(filled)][filled]
        once = np.count_nonzero(np.bincount(places[places >= 0]) == 1)
        found["unseen"] = (np.count_nonzero(places < 0) + once) / len(places)
    if len(amounts):
        low, high = np.quantile(amounts, [0.01, 0.99])
        margin = max(high - low, code.scale)
        found["low"] = min(low - margin, amounts.min())
        found["high"] = max(high + margin, amounts.max())
    if amounts.any():
        found["sizes"] = tuple(np.quantile(np.abs(amounts[amounts != 0]), [0.05, 0.5, 0.95]))
    return Profile(**found)


def check_drift(columns: Sequence[Cells], codes: Sequence[ColumnCode], options: DataOptions) -> list[str]:
    """Refuses columns that have changed. For those that `data.allow_drift` allows, it gives notes."""
    notes = []
    refused = {}
    for cells, code in zip(columns, codes, strict=True):
        change = _change(cells, code)
        if change is None:
            continue
        if is_allowed(code.name, options):
            notes.append(f"'{cells.name}' {change}")
        elif code.profile is None:  # the run kept too little to be sure
            log.warning(f"{cells.table.place}, column '{cells.name}': {change}. The predictions may be wrong.")
        else:
            refused[cells.name] = change
    if refused:
        changes = "; ".join(f"column '{name}' {change}" for name, change in list(refused.items())[:5])
        raise drift_error(f"{columns[0].table.place}: {changes}", list(refused))
    return notes


def is_allowed(name: str, options: DataOptions) -> bool:
    allowed = options.allow_drift
    return allowed if isinstance(allowed, bool) else plain(name) in map(plain, allowed)


def drift_error(problem: str, names: Sequence[str]) -> InputError:
    setting = f"[{', '.join(names)}]" if len(names) <= 5 else "true"
    return InputError(
        f"{problem}. The predictions would be unreliable. Mend that, train again, or set data.allow_drift to {setting}."
    )


def _filled_and_amounts(cells: Cells, code: ColumnCode) -> tuple[np.ndarray, np.ndarray]:
    """Which of the table's own rows have a value, and the numbers in them, less the zeros of a mostly-zero column."""
    listed = slice(cells.table.listed_rows)
    if code.kind in ("category", "text"):
        return cells.filled[listed], np.empty(0)
    numbers = read_amounts(cells, code.kind, code.width)[listed]
    filled = ~np.isnan(numbers[:, 0])
    amounts = numbers[filled].ravel()
    return filled, amounts[amounts != 0] if code.centre == 0 else amounts


def _change(cells: Cells, code: ColumnCode) -> str | None:
    """How a column differs from training, in words, if it does."""
    usual = code.profile or _rough_profile(code)
    filled, amounts = _filled_and_amounts(cells, code)
    rows = len(filled)
    if not rows:
        return None
    if not filled.any():
        return "is wholly empty" if usual.empty**rows < 0.01 else None
    if 1 - filled.mean() > usual.empty + 0.75:
        return f"is {1 - filled.mean():.0%} empty, against {usual.empty:.0%} in training"
    if code.kind == "category":
        unseen = (category_places(cells, code)[:rows] < 0) & filled
        if unseen.sum() / filled.sum() > (1 + usual.unseen) / 2:
            example = cells.text[unseen.argmax()][:80]
            return f"has values that training never saw, such as {example!r}, in {unseen.sum():,} of {rows:,} rows"
    if usual.low is not None and usual.high is not None:
        far = amounts[(amounts < usual.low) | (amounts > usual.high)]
        if len(far) > FAR_SHARE * len(amounts) and len(far) >= min(3, rows):
            example, mean = (_written(number, code) for number in (far[0], code.centre))
            against = f", where training's mean was {mean}" if code.centre else ""
            return f"is far out of range, with values such as {example}{against}"
    if code.kind != "date" and usual.sizes and np.count_nonzero(amounts) >= 10:
        small, typical, large = usual.sizes
        now = np.median(np.abs(amounts[amounts != 0]))
        if now > max(large, typical * OTHER_UNIT) or now < min(small, typical / OTHER_UNIT):
            return f"seems to be in another unit: it is typically {now:,.6g}, against {typical:,.6g} in training"
    return None


def _rough_profile(code: ColumnCode) -> Profile:
    """What the code itself tells, for a run that saved no profile."""
    reach = 10 * code.scale
    return Profile(empty=0.5 if code.flagged else 0, low=code.centre - reach, high=code.centre + reach)


def _written(number: float, code: ColumnCode) -> str:
    return str(np.datetime64(int(number), "D")) if code.kind == "date" else f"{number:,.6g}"
