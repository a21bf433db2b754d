"""Which columns of a table become features, and the matrix that they give."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from unimask.data.encoder import ColumnCode, Kind
from unimask.data.options import DataOptions
from unimask.data.tables.coding import encode, fit
from unimask.data.tables.columns import Cells, infer_kind, only_identifies, read_columns
from unimask.data.tables.drift import check_drift, profile
from unimask.data.tables.table import TextTable, some


@dataclass
class Encoded:
    """A table's features, the codes of the columns that they came from, and notes."""

    x: np.ndarray
    codes: tuple[ColumnCode, ...]
    notes: list[str]


def learn_columns(
    table: TextTable, columns: Sequence[Cells], chosen: Collection[int], options: DataOptions, *, of_edges: bool = False
) -> Encoded:
    """The features of the useful columns. Those at the `chosen` positions need only not be empty."""
    kinds = {table.named([name]): kind for name, kind in options.types.items()}
    used = []
    codes = []
    report = defaultdict(list)
    for cells in columns:
        if cells.is_empty:
            report["left out, being empty"].append(cells.name)
            continue
        kind = kinds.get(cells.position) or infer_kind(cells)
        is_chosen = cells.position in chosen or cells.position in kinds
        if not is_chosen and (reason := _why_useless(cells, kind, of_edges)):
            report[f"left out, {reason}"].append(cells.name)
            continue
        code = fit(cells, kind)
        used.append(cells)
        codes.append(code.model_copy(update={"profile": profile(cells, code)}))
        report[kind].append(code.name if kind in ("number", "date") else f"{code.name} ({code.width})")
        if code.flagged:
            report["missing values flagged"].append(code.name)
    # Every model reads the nodes' features. Which edge columns it reads is for the model to say.
    subject = "edge columns found" if of_edges else "features"
    notes = [f"{subject}, {heading}: {some(names)}" for heading, names in report.items()]
    return Encoded(encode(used, codes, table), tuple(codes), notes)


def _why_useless(cells: Cells, kind: Kind, of_edges: bool) -> str | None:
    if only_identifies(cells, kind):
        return "as they only identify a row"
    if kind in ("category", "text") and len(cells.levels[1]) == 1:
        return "being the same in every row"
    if kind == "text" and of_edges:
        return "being free text"
    return None


def replay_columns(table: TextTable, codes: Sequence[ColumnCode], options: DataOptions) -> Encoded:
    """The features of the columns that a run was trained on, unless these have drifted."""
    positions = [table.find(code.name, "the features that the run was trained on") for code in codes]
    columns = read_columns(table, positions, options)
    notes = check_drift(columns, codes, options)
    return Encoded(encode(columns, codes, table), tuple(codes), notes)
