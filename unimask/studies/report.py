"""The HTML page of a comparison."""

from collections.abc import Iterable, Iterator
from itertools import cycle
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from pandas import DataFrame

from unimask.reports.page import Part, page
from unimask.studies.resolving import as_typed
from unimask.studies.scoring import Row
from unimask.studies.tables import by_data, swept_keys, tables, titled
from unimask.tasks import Metric

COLOURS = {"best": "#1b7f4b", "tie": "#1f5fa8", "worse": "#7a8494", None: "#7a8494"}
MOST_PLOTTED = 60
MOST_LINES = 20


def report(results: list[Row]) -> str:
    groups = list(by_data(results).values())
    sections: dict[str, list[Part]] = {}
    for index, (title, headings, cells, notes) in enumerate(tables(results)):
        figures = plots(groups[index]) if index < len(groups) else ()
        rows = [[name, *(text.replace(" ", "\xa0") if "(" in text else text for text in row)] for name, *row in cells]
        sections[title] = [DataFrame(rows, columns=headings), *notes, *figures]
    return page("Comparison", sections)


def plots(rows: list[Row]) -> Iterator[Figure]:
    """For one data set."""
    if not (ranked := [row for row in rows if row["rank"]]):
        return
    metric = Metric.pick(rows[0]["metric"])
    for key in swept_keys(rows):
        values = {as_typed(row["swept"][key]): row["swept"][key] for row in rows if key in row["swept"]}
        yield _sensitivity(ranked, key, values, metric)
    best_first = sorted(ranked, key=lambda row: -metric.merit(row["test"]["mean"]))
    yield _standings(best_first[:MOST_PLOTTED], metric)


def _scale(metric: Metric) -> int:
    return 100 if metric.is_share else 1


def _standings(rows: list[Row], metric: Metric) -> Figure:
    scale = _scale(metric)
    figure = Figure((10.5, 1.3 + 0.3 * len(rows)), layout="constrained")
    figure.set_label("Each model's test scores, its difference from the best and its time per epoch")
    scores, differences, times = figure.subplots(1, 3, sharey=True, width_ratios=[3, 3, 2])
    for y, row in enumerate(rows):
        colour = COLOURS[row["verdict"]]
        gap = row["difference"]
        tests = [scale * run["test"] for run in row["runs"] if run["test"] is not None]
        scores.plot(tests, [y] * len(tests), "o", color=colour, alpha=0.35, markersize=5, markeredgewidth=0)
        scores.plot(scale * row["test"]["mean"], y, "|", color=colour, markersize=14, markeredgewidth=2)
        half = None if gap["high"] is None else scale * (gap["high"] - gap["mean"])
        differences.errorbar(scale * gap["mean"], y, xerr=half, fmt="o", color=colour, markersize=5)
    times.barh(range(len(rows)), [1000 * row["epoch_seconds"] for row in rows], 0.55, color="#b8c0cc")
    differences.axvline(0, color="#1c2430", linewidth=0.8, zorder=1)
    scores.set_yticks(range(len(rows)), [_short(row["model"]) for row in rows])
    scores.set_ylim(len(rows) - 0.5, -0.5)
    labels = [
        f"Test {titled(metric)}:\neach seed, and the mean",
        f"{'Points' if metric.is_share else 'Difference'} from the best,\nwith the 95% interval",
        "ms per epoch",
    ]
    for axes, label in zip((scores, differences, times), labels, strict=True):
        _style(axes, label, "x")
        axes.tick_params(axis="y", length=0)
    return figure


def _sensitivity(rows: list[Row], key: str, values: dict[str, Any], metric: Metric) -> Figure:
    """A line for each model and each combination of the other swept keys. Values are spaced evenly, as listed."""
    lines: dict[str, list[Row]] = {}
    for row in rows:
        others = [f"{name}={as_typed(value)}" for name, value in row["swept"].items() if name != key]
        lines.setdefault(", ".join(filter(None, [row["config"], *others, row["ablation"]])), []).append(row)
    numeric = all(type(value) in (int, float) for value in values.values())
    places = sorted(values, key=values.__getitem__) if numeric else list(values)
    scale = _scale(metric)

    def places_of(row: Row) -> Iterable[int]:
        """A user's own module has no such key, and is a level line."""
        return [places.index(as_typed(row["swept"][key]))] if key in row["swept"] else range(len(places))

    figure = Figure((8.5, 3.6), layout="constrained")
    figure.set_label(f"The test score against {key}")
    axes = figure.subplots()
    drawn: list[Any] = []
    shown = list(lines.items())[:MOST_LINES]
    for index, ((_, points), marker) in enumerate(zip(shown, cycle("os^Dv<>"))):
        found = sorted((place, *row["test"].values()) for row in points for place in places_of(row))
        shift = 0.15 * (index - (len(shown) - 1) / 2) / len(shown)  # so that the bars do not hide each other
        x, means, spreads = zip(*((at + shift, scale * mean, scale * std) for at, mean, std in found), strict=True)
        drawn.append(axes.errorbar(x, means, spreads, fmt=f"{marker}-" if numeric else marker, markersize=5, capsize=3))
    axes.set_xticks(range(len(places)), map(_short, places))
    axes.set_ylabel(f"Test {titled(metric)}: mean ± s.d.", fontsize=9)
    _style(axes, key, "y")
    figure.legend(drawn, [_short(name) for name, _ in shown], loc="outside right upper", frameon=False, fontsize=9)
    return figure


def _style(axes: Axes, label: str, grid: Any) -> None:
    axes.set_xlabel(label, fontsize=9)
    axes.tick_params(labelsize=9)
    axes.grid(axis=grid, color="#e6eaef")
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)


def _short(name: str) -> str:
    """Names often differ only in their ends."""
    return name if len(name) <= 56 else f"{name[:20]}…{name[-35:]}"
