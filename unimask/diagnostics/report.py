"""The files of `inspect --out`: the page, and the table of nodes."""

from collections.abc import Sized
from pathlib import Path

import numpy as np
from pandas import DataFrame

from unimask.diagnostics import charts, tables
from unimask.diagnostics.inspection import Inspection
from unimask.diagnostics.labels import MOST_POINTS
from unimask.diagnostics.tables import Json, TextTable
from unimask.masks import Column, Metis, picture
from unimask.reports.page import Heading, Part, page
from unimask.tasks import Metric
from unimask.training.files import write
from unimask.training.predictions import as_text

PAGE = "inspect.html"
NODES = "inspect-nodes.csv"

_ABOUT_CHANCE = (
    "Chance estimates how often uniform attention over those nodes gives the right class, and the next column is the "
    "share of nodes for which no other mask here does better. A mask that reads everyone wins the largest class by "
    "always guessing it."
)


def save(inspection: Inspection, folder: Path) -> Path:
    write(folder / PAGE, html(inspection))
    table = inspection.nodes.reset_index()
    texts = {name: column.map(as_text) for name, column in table.select_dtypes(exclude="number").items()}
    figures = {name: column.round(6) for name, column in table.select_dtypes("number").items() if name != "prediction"}
    write(folder / NODES, table.assign(**texts, **figures).to_csv(index=False, lineterminator="\r\n"))
    return folder / PAGE


def html(inspection: Inspection) -> str:
    found = inspection.to_dict()
    sections: dict[str, list[Part]] = {"": [" ".join(tables.setting(found))]}
    if node := found.get("node"):
        about = "Weights are averaged over heads, with a real node's label in brackets where it may be shown."
        sections["One prediction"] = [tables.verdict(node), about, _frame(tables.reading(node))]
    sections |= _before_training(inspection, found)
    if "run" in found:
        sections |= _after_training(found)
    return page(tables.title(found), sections)


def cluster_order(inspection: Inspection) -> np.ndarray:
    """Each real node's cluster, in the first set of parts or column values that a mask uses; or else a METIS part."""
    builder = inspection.builder
    for name, nodes in builder.algebra.sets(*(figures.expression for figures in inspection.masks)).items():
        if isinstance(nodes, Metis):  # without its halo, which would put most nodes in an early part
            return inspection.graph.topology.partition(nodes.count)
        if isinstance(nodes, Column):
            return picture.first_supernode(builder.members(name))
    return picture.parts(inspection.graph.topology)


def _before_training(inspection: Inspection, found: Json) -> dict[str, list[Part]]:
    labels = tables.labels_of(found)
    about = ["The receptive field counts the entries in a real node's row."]
    if labels.has_theory:
        about += [f"Label consistency is {labels.consistency_is}.", _ABOUT_CHANCE]
    about.append("A supernode counts as its members. Memory is an estimate for one layer in training.")
    return {
        "Masks": [
            _frame(tables.masks(found)),
            *tables.caveats(found),
            " ".join(about),
            Heading("Who reads whom"),
            "Rows read columns, with the real nodes in order of cluster. Supernodes are drawn larger than their share. "
            "Darker means denser, on a logarithmic scale, and white means no entries.",
            charts.masks(inspection.masks, cluster_order(inspection)),
            _frame(tables.expressions(found)),
            Heading("From node to node"),
            "The dot is the median, the bar the middle half of the nodes, and the line the middle 90%.",
            charts.spread(inspection.masks, with_chance=labels.has_theory),
        ],
        "Plan": [
            "The kernel that each region gets on a CPU. Its density is the share of entries among the pairs that "
            "the dense kernel would visit.",
            _frame(tables.regions(found)),
            *tables.training(found),
        ],
    }


def _after_training(found: Json) -> dict[str, list[Part]]:
    run = found["run"]
    gates: list[Part] = ["No step of this model mixes several experts for the real nodes, so it has no gates."]
    if run["gates"]:
        gates = [
            "The mean over real nodes. Homophily is a node's label consistency among its neighbours.",
            charts.gates(run, [mask["name"] for mask in found["masks"]]),
        ]
    return {
        "Learning curves": [
            f"Seed {run['seed']} is blue, and any others are grey.",
            charts.curves(run, Metric.pick(found["metric"])),
        ],
        "Gates": gates,
        "Scores": [
            tables.scoring(found),
            charts.scores(run),
            _frame(tables.groups(run, "degree")),
            _frame(tables.groups(run, "homophily")),
            *_DETAILS[found["label_type"]](run),
        ],
        "Over-smoothing": [
            "The mean cosine similarity over all pairs of real nodes. At 1, no direction tells any two apart.",
            charts.smoothing(run),
        ],
    }


def _confusion(run: Json) -> list[Part]:
    about = f"Counts of {run['scored_on']} nodes. The colour is the share of a row."
    return [Heading("Confusion"), about + _only_largest(run["classes"]), charts.confusion(run)]


def _values(run: Json) -> list[Part]:
    about = f"A dot for each of up to {MOST_POINTS:,} {run['scored_on']} nodes. On the dashed line it has no error."
    if len(run["values"]) > charts.MOST_TARGETS:
        about += f" The first {charts.MOST_TARGETS} targets are shown."
    return [Heading("Predicted against true values"), about, charts.predicted_against_true(run)]


def _each_class(run: Json) -> list[Part]:
    about = f"On the {run['scored_on']} nodes. A class is predicted where it is more likely than not."
    return [Heading("Each class"), about + _only_largest(run["per_class"]), _frame(tables.per_class(run))]


_DETAILS = {"class": _confusion, "number": _values, "multilabel": _each_class}


def _only_largest(classes: Sized) -> str:
    return f" The {tables.MOST_CLASSES} largest classes are shown." if len(classes) > tables.MOST_CLASSES else ""


def _frame(table: TextTable) -> DataFrame:
    return DataFrame(table.rows, columns=table.headings)
