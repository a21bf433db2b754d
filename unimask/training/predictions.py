"""The table of predictions, and its file."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from torch import Tensor

from unimask.data import DataOptions, Graph
from unimask.errors import InputError
from unimask.tasks import Task
from unimask.training.files import write

if TYPE_CHECKING:
    from pandas import DataFrame

REASON = "reason"
"""The column that says why a row of the user's table has no prediction."""
_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_TABLE_NAMES = ("nodes", "edges", "graphs")
# What a spreadsheet would run. Plain signed numbers, such as the class -1 or the targets -1.5;2, are no formula.
_NUMBER = r"[-+]?\d+(\.\d+)?(e[-+]\d+)?"
_FORMULA = re.compile(rf"(?!{_NUMBER}(;{_NUMBER})*\Z)(\s*[-+=@]|[\t\r])")


def prediction_table(
    graph: Graph, task: Task, outputs: Tensor, embeddings: Tensor | None = None, split: list[str] | None = None
) -> "DataFrame":
    """A row per node or graph, in the order in which the user gave them."""
    import pandas as pd

    if not outputs.isfinite().all():
        raise InputError(f"{graph.name}: the model's output is not finite. Look for features of huge size.")
    prediction, values = task.report(task.predictions(outputs.cpu().double()), graph.outputs)
    first = pd.DataFrame({"id": graph.ids, "prediction": prediction})
    last = pd.DataFrame(None if embeddings is None else embeddings.cpu().numpy()).add_prefix("embedding_")
    if split is not None:
        last.insert(0, "split", split)
    headings = list(graph.outputs)
    if not {*first.columns, *last.columns, *([REASON] if graph.unread else [])}.isdisjoint(headings):
        word = "predicted" if graph.label_type == "number" else "p"
        headings = [f"{word}({name})" for name in headings]
    table = pd.concat([first, pd.DataFrame(values.numpy(), columns=headings), last], axis=1)
    if graph.rows is not None:
        table.index = pd.Index(graph.rows.numpy())
    if graph.unread:
        unread = pd.DataFrame(graph.unread, columns=["row", "id", REASON]).set_index("row")
        table = pd.concat([table, unread])
    return table.sort_index().reset_index(drop=True)


def check_destination(path: Path, *sources: DataOptions) -> None:
    """Refuses, before any work is done, a file of the wrong kind and one that the graph is read from."""
    if path.suffix.lower() not in _SEPARATORS or path.is_dir():
        raise InputError(f"{path}: predictions go to a file whose name ends in .csv or .tsv.")
    for data in sources:
        tables = [Path(table) for table in (data.edges, data.nodes) if table]
        if data.path and (path.stem.lower() in _TABLE_NAMES or path.name in [table.name for table in tables]):
            tables.append(Path(data.path, path.name))
        if data.path:
            tables.append(Path(data.path))  # such as a table of molecules
        if any(path.resolve() == table.resolve() for table in tables):
            raise InputError(f"{path}: is a table of the graph, and would be lost. Give --out another name.")


def as_text(cell: str) -> str:
    """The cell, with a leading apostrophe if a spreadsheet would run it."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def write_table(table: "DataFrame", path: Path) -> None:
    safe = table.copy(deep=False)
    for name in table.select_dtypes(exclude=["number", "bool"]):
        safe[name] = table[name].map(as_text, na_action="ignore")
    headings = [as_text(name) for name in table.columns]
    # With CRLF as the line ending, the writer quotes the cells that hold either character.
    write(path, safe.to_csv(sep=_SEPARATORS[path.suffix.lower()], header=headings, index=False, lineterminator="\r\n"))
