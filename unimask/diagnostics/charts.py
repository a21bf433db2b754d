"""The charts of `inspect`."""

from collections.abc import Sequence
from math import ceil

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, MaxNLocator, PercentFormatter

from unimask.diagnostics.survey import MaskFigures
from unimask.diagnostics.tables import MOST_CLASSES, Json, groupings, heading
from unimask.masks import Mask, picture
from unimask.tasks import Metric

MOST_TARGETS = 12
_ACROSS = 4


def masks(found: dict[str, Mask], cluster: np.ndarray) -> Figure:
    across = min(len(found), 3 if len(found) in (5, 6, 9) else _ACROSS)
    down = ceil(len(found) / across)
    side = min(4.0, 10.5 / across)
    figure = Figure((side * across, (side + 0.75) * down), layout="constrained", label="The entries of each mask")
    for number, (name, mask) in enumerate(found.items(), 1):
        axes = figure.add_subplot(down, across, number)
        picture.draw(axes, mask, cluster)
        axes.set_title(f"{_short(name, 30)}\n{mask.nnz:,} entries", fontsize=10)
    return figure


def sizes(counts: dict[str, np.ndarray]) -> Figure:
    figure, panels = _figure("The sizes of the graphs", len(counts), height=2.4)
    for axes, (counted, values) in zip(panels, counts.items(), strict=True):
        step = 1 + np.ptp(values) // 50
        bins = np.arange(values.min(), values.max() + step + 1, step) - 0.5
        axes.hist(values, bins.tolist(), color="#4a8acb", zorder=2)
        axes.set(xlabel=f"{counted.capitalize()} in a graph", ylabel="Graphs")
        axes.locator_params(integer=True, min_n_ticks=1)
    return figure


def spread(found: Sequence[MaskFigures], with_consistency: bool, with_chance: bool) -> Figure:
    """How each figure varies over the nodes: the median, the middle half and the middle 90%."""
    titles = {"receptive_field": "Receptive field"}
    if with_consistency:
        titles["label_consistency"] = "Label consistency"
    if with_chance:
        titles["chance"] = "Chance"
    height = 0.9 + 0.35 * len(found)
    figure, panels = _figure("Each mask's figures, over the nodes", len(titles), height, sharey=True)
    for axes, (key, title) in zip(panels, titles.items(), strict=True):
        for row, figures in enumerate(found):
            if len(values := figures.by_node[key][~np.isnan(figures.by_node[key])]):
                lowest, low, median, high, highest = np.percentile(values, [5, 25, 50, 75, 95])
                axes.hlines([row, row], [lowest, low], [highest, high], colors=f"C{row}", linewidths=[1, 6])
                axes.plot(median, row, "o", color=f"C{row}", markerfacecolor="white", clip_on=False)
        axes.set_title(title, fontsize=10)
    panels[0].set_xscale("symlog", linthresh=1, linscale=0.3)
    panels[0].set_xlim(0, 2 * max(5, *(figures.by_node["receptive_field"].max() for figures in found)))
    panels[0].xaxis.set_major_locator(_decades(panels[0]))
    panels[0].set_yticks(range(len(found)), [_short(figures.name) for figures in found])
    panels[0].set_ylim(len(found) - 0.5, -0.5)
    for axes in panels[1:]:
        axes.set_xlim(min(0, axes.dataLim.xmin) - 0.03, 1.03)
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    return figure


def curves(run: Json, metric: Metric) -> Figure:
    titles = {"loss": "Training loss", "val_loss": "Validation loss", "val": f"Validation {metric.title}"}
    figure, panels = _figure("Learning curves", 3)
    for axes, (key, title) in zip(panels, titles.items(), strict=True):
        for seed, epochs in run["curves"].items():
            style: Json = {"color": "C0", "zorder": 3} if seed == str(run["seed"]) else {"color": "#c3cad3"}
            axes.plot(*_series(epochs, "epoch", key), marker="." if len(epochs) < 10 else "", **style)
        axes.set_title(title, fontsize=10)
        axes.set_xlabel("Epoch")
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    if metric.is_share:
        panels[2].yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def gates(run: Json, experts: Sequence[str]) -> Figure:
    """Each expert has the colour of its place in `experts`, as in `spread`."""
    of_nodes = [by for by in groupings(run) if by != "size"]
    label = f"Mean gates by {', '.join(['step', *of_nodes])}"
    figure, (by_step, *others) = _figure(label, 1 + len(of_nodes), height=3.4, sharey=True)
    steps = list(dict.fromkeys(gate["step"] for gate in run["gates"]))
    lines = {}
    for name in dict.fromkeys(gate["expert"] for gate in run["gates"]):
        own = [gate for gate in run["gates"] if gate["expert"] == name]
        colour = f"C{experts.index(name)}"
        (lines[name],) = by_step.plot([steps.index(g["step"]) for g in own], [g["mean"] for g in own], ".-", c=colour)
        for axes, by in zip(others, of_nodes, strict=True):
            axes.plot([group["gates"][name] for group in run[f"by_{by}"]], ".-", color=colour)
    _name_ticks(by_step, steps, "Step")
    for axes, by in zip(others, of_nodes, strict=True):
        _name_ticks(axes, [group["group"] for group in run[f"by_{by}"]], by.capitalize())
    by_step.set(ylabel="Mean gate", ylim=(min(0, by_step.get_ylim()[0]), max(1.03, by_step.get_ylim()[1])))
    figure.legend(lines.values(), map(_short, lines), loc="outside upper center", ncols=6, frameon=False)
    return figure


def scores(run: Json) -> Figure:
    metric = Metric.pick(run["group_metric"])
    figure, panels = _figure(f"{heading(metric)} by {' and '.join(groupings(run))}", len(groupings(run)), sharey=True)
    for axes, by in zip(panels, groupings(run), strict=True):
        groups = [group for group in run[f"by_{by}"] if group[metric.by] is not None]
        bars = axes.bar(range(len(groups)), [group[metric.by] for group in groups], color="#4a8acb", zorder=2)
        counts = [f"n={group['scored']:,}" for group in groups]
        axes.bar_label(bars, counts, fontsize=8 if len(groups) < 9 else 6, padding=2)
        _name_ticks(axes, [group["group"] for group in groups], by.capitalize())
        axes.margins(y=0.12)
    panels[0].set_ylabel(heading(metric))
    if metric.is_share:
        panels[0].set_ylim(0, 1.1)
        panels[0].yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def smoothing(run: Json) -> Figure:
    figure, (axes,) = _figure("Mean cosine similarity by layer", 1)
    lines = [axes.plot(layers, ".-")[0] for layers in run["similarity"].values()]
    lines.append(axes.axhline(run["readout_similarity"], color="#5b6675", linestyle="--", linewidth=1))
    names = [*map(_short, run["similarity"])] if len(lines) > 2 else ["states"]
    figure.legend(lines, [*names, "what the classifier reads"], loc="outside upper center", ncols=4, frameon=False)
    axes.set(xlabel="Layer", ylabel="Mean cosine similarity", ylim=(min(0, axes.get_ylim()[0]), 1.03))
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    return figure


def confusion(run: Json) -> Figure:
    """Of the `MOST_CLASSES` largest classes. The colour is the share of a row."""
    counts = np.array(run["confusion"])
    shown = np.sort(np.argsort(-counts.sum(1), kind="stable")[:MOST_CLASSES])
    shares, counts = ((counts / by)[np.ix_(shown, shown)] for by in (counts.sum(1, keepdims=True).clip(1), 1))
    names = [_short(run["classes"][number]) for number in shown]
    side = min(9.0, 2.4 + 0.35 * len(shown)) + 0.07 * max(map(len, names))
    figure = Figure((side, side), layout="constrained", label="The confusion matrix")
    axes = figure.subplots()
    axes.imshow(shares, "Blues", vmin=0, vmax=1, interpolation="none")
    for row, column in zip(*counts.nonzero(), strict=True):
        colour = "white" if shares[row, column] > 0.55 else "black"
        text = f"{counts[row, column]:.0f}"
        axes.text(column, row, text, ha="center", va="center", color=colour, fontsize=9 if len(shown) < 15 else 6)
    slant: Json = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if max(map(len, names)) > 2 else {}
    axes.set_xticks(range(len(shown)), names, fontsize=9, **slant)
    axes.set_yticks(range(len(shown)), names, fontsize=9)
    axes.set(xlabel="Predicted", ylabel="Label")
    return figure


def predicted_against_true(run: Json) -> Figure:
    """For the first `MOST_TARGETS` targets."""
    shown = list(run["values"].items())[:MOST_TARGETS]
    across = min(len(shown), _ACROSS)
    down = ceil(len(shown) / across)
    side = min(4.5, 10.5 / across)
    figure = Figure((side * across, side * down), layout="constrained", label="Predicted against true values")
    for number, (target, values) in enumerate(shown, 1):
        axes = figure.add_subplot(down, across, number)
        axes.plot(values["true"], values["predicted"], "o", alpha=0.4, markersize=3.5, markeredgewidth=0)
        ends = (*axes.get_xlim(), *axes.get_ylim())
        limits = min(ends), max(ends)
        axes.plot(limits, limits, color="#5b6675", linestyle="--", linewidth=1)
        axes.set(xlabel="Label", ylabel="Predicted", xlim=limits, ylim=limits, aspect="equal")
        axes.set_title(_short(target), fontsize=10)
        axes.locator_params(nbins=5)
        _style(axes)
    return figure


def _figure(label: str, panels: int, height: float = 2.9, sharey: bool = False) -> tuple[Figure, list[Axes]]:
    figure = Figure((10.5 if panels > 1 else 6.5, height), layout="constrained", label=label)
    row = list(figure.subplots(1, panels, sharey=sharey, squeeze=False)[0])
    for axes in row:
        _style(axes)
    return figure, row


def _style(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e8ecf0")
    axes.set_axisbelow(True)
    axes.tick_params(labelsize=9)


def _decades(axes: Axes) -> FixedLocator:
    decades = 10 ** np.arange(np.log10(axes.get_xlim()[1]) // 1 + 1)
    return FixedLocator(decades[:: 1 + len(decades) // 6].tolist())


def _name_ticks(axes: Axes, names: list[str], label: str) -> None:
    every = 1 + len(names) // 13
    crowded = len(names[::every]) * max(map(len, names), default=0) > 36
    slant: Json = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    axes.set_xticks(range(0, len(names), every), [_short(name) for name in names[::every]], **slant)
    axes.set_xlabel(label)


def _series(rows: list[Json], *keys: str) -> list[np.ndarray]:
    return [np.array([row[key] for row in rows], float) for key in keys]


def _short(name: str, most: int = 28) -> str:
    name = " ".join(name.split())
    return name if len(name) <= most else f"{name[: most - 1]}…"
