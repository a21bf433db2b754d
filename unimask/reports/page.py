"""One HTML page that needs no network, from headings, text, data frames and figures. Users' names stay text."""

import base64
import io
import re
import warnings
from collections.abc import Iterable, Mapping
from importlib.resources import files
from typing import Any, TypeAlias

from jinja2 import Environment, StrictUndefined
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import LogFormatterMathtext, NullFormatter
from pandas import DataFrame, RangeIndex, isna

# What XML cannot hold: one such character in a name would blank a whole picture.
_NOT_TEXT = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_READS_AS_A_NUMBER = re.compile(r"[-+]?[\d.,]+(e[-+]\d+)?\s?(%|[kMGT]?B|m?s|± [\d.,]+(e[-+]\d+)?)?|-?")


class Heading(str):
    """A heading inside a section."""


class Code(str):
    """Text shown as typed, in a fixed-width block."""


Part: TypeAlias = str | DataFrame | Figure


def page(title: str, sections: Mapping[str, Iterable[Part]]) -> str:
    """The page's HTML, to be saved as UTF-8. `sections` maps each heading to its parts; "" is a section without one.

    A `str` is a paragraph. A frame shows its index unless that is the default one, and floats to three decimals. A
    figure's label (`figure.set_label`) is its alternative text. Lay figures out with `layout="constrained"`: a call of
    `tight_layout` would read a `$` in a name as mathtext before this function can prevent it.
    """
    source = files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    template = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True).from_string(source)
    blocks = {heading: [_block(part) for part in parts] for heading, parts in sections.items()}
    return _NOT_TEXT.sub("\ufffd", template.render(title=title, sections=blocks))


def _block(part: Part) -> dict[str, Any]:
    if isinstance(part, Figure):
        picture = base64.b64encode(_svg(part).encode()).decode()
        return {"kind": "figure", "picture": picture, "label": part.get_label() or "A chart"}
    if isinstance(part, DataFrame):
        return _table(part)
    if isinstance(part, Heading):
        return {"kind": "heading", "text": part}
    return {"kind": "code" if isinstance(part, Code) else "text", "text": part}


def _table(frame: DataFrame) -> dict[str, Any]:
    if not isinstance(frame.index, RangeIndex):
        frame = frame.reset_index(names=[name or "" for name in frame.index.names], allow_duplicates=True)
    rows = [[_cell(value) for value in row] for row in frame.itertuples(index=False)]
    numeric = [all(_READS_AS_A_NUMBER.fullmatch(row[at]) for row in rows) for at in range(frame.shape[1])]
    return {"kind": "table", "columns": [str(name) for name in frame.columns], "rows": rows, "numeric": numeric}


def _cell(value: Any) -> str:
    if isna(value) is True:
        return "-"
    if isinstance(value, float):
        return f"{value:,.3f}"
    return f"{value:,}" if type(value) is int else str(value)


def _svg(figure: Figure) -> str:
    """Text stays text, so the browser's fonts draw the scripts that matplotlib's lack."""
    for axes in figure.axes:
        for axis in (axes.xaxis, axes.yaxis):
            if isinstance(axis.get_major_formatter(), LogFormatterMathtext):
                axis.set_major_formatter("{x:,.10g}")
                axis.set_minor_formatter(NullFormatter())
    for text in figure.findobj(Text):
        text.set_parse_math(False)
    picture = io.StringIO()
    with rc_context({"text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": ""}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font|Matplotlib currently does not support")
        figure.savefig(picture, format="svg", dpi=200, bbox_inches="tight", metadata={"Date": None})
    return _NOT_TEXT.sub("\ufffd", picture.getvalue())
