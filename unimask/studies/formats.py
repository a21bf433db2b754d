"""Tables as CSV, Markdown and LaTeX. In each, users' names stay text."""

import re
from typing import TYPE_CHECKING, Any, NamedTuple

from unimask.studies.resolving import as_typed
from unimask.training.predictions import as_text

if TYPE_CHECKING:
    from pandas import DataFrame

_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*"},  # After the \\ that ends a row, these would be read as its argument.
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
}


class ScoreTable(NamedTuple):
    """A comparison as people read it. The first column holds names, and the others figures."""

    title: str
    headings: list[str]
    rows: list[list[str]]
    notes: list[str]


def csv(frame: "DataFrame") -> str:
    def cell(value: Any) -> Any:
        return as_text(as_typed(value)) if isinstance(value, str | list | dict) else value

    safe = frame.assign(**{name: column.map(cell) for name, column in frame.select_dtypes(exclude="number").items()})
    return safe.to_csv(header=[as_text(name) for name in frame.columns], index=False, lineterminator="\r\n")


def markdown(tables: list[ScoreTable]) -> str:
    def text(cell: str) -> str:
        """`@`, `://` and `www.` would become links."""
        return re.sub(r"[\\`*_\[\]<>|&~$#!@]|:(?=\S)|(?<=www)\.", r"\\\g<0>", _one_line(cell))

    parts = []
    for title, headings, rows, notes in tables:
        lines = [map(text, headings), [":--", *["--:"] * len(headings[1:])], *(map(text, row) for row in rows)]
        parts += [f"## {text(title)}", "\n".join(f"| {' | '.join(line)} |" for line in lines), *map(text, notes)]
    return "\n\n".join(parts) + "\n"


def latex(tables: list[ScoreTable]) -> str:
    def text(cell: str) -> str:
        return _one_line(cell).translate(str.maketrans(_LATEX))

    def line(cells: list[str]) -> str:
        name, *figures = map(text, cells)
        return " & ".join([name, *(re.sub(r"-(?=\d)", "$-$", figure) for figure in figures)]) + r" \\"

    lines = [r"% Needs \usepackage{booktabs}"]
    for title, headings, rows, notes in tables:
        lines += [r"\begin{table}", r"\centering\small", rf"\caption{{{text(' '.join([f'{title}.', *notes]))}}}"]
        lines += [rf"\begin{{tabular}}{{l{'r' * len(headings[1:])}}}", r"\toprule", line(headings), r"\midrule"]
        lines += [*map(line, rows), r"\bottomrule", r"\end{tabular}", r"\end{table}"]
    return "\n".join(lines) + "\n"


def _one_line(text: str) -> str:
    return re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", text)
