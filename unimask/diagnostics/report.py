"""The files of `inspect --out`: the page, and the table of nodes or graphs."""

from collections.abc import Sized
from pathlib import Path

import numpy as np
from pandas import DataFrame

from unimask.diagnostics import charts, drawing, graph_tables, tables
from unimask.diagnostics.inspection import Inspection
from unimask.diagnostics.labels import MOST_POINTS
from unimask.diagnostics.sample import median_graph
from unimask.diagnostics.survey import MaskFigures
from unimask.diagnostics.tables import Json, TextTable
from unimask.masks import Builder, Column, Metis, picture
from unimask.reports.page import Heading, Part, page
from unimask.tasks import Metric
from unimask.training.files import write
from unimask.training.predictions import as_text

PAGE = "inspect.html"

_ABOUT_CHANCE = (
    "Chance estimates how often uniform attention over those nodes gives the right class, and the next column is the "
    "share of nodes for which no other mask here does better. A mask that reads everyone wins the largest class by "
    "always guessing it."
)


def save(inspection: Inspection, folder: Path) -> Path:
    write(folder / PAGE, html(inspection))
    level = inspection.graph.level
    table = (inspection.graphs if level == "graph" else inspection.nodes).reset_index()
    texts = {name: column.map(as_text, "ignore") for name, column in table.select_dtypes(exclude="number").items()}
    figures = {name: column.round(6) for name, column in table.select_dtypes("number").items() if name != "prediction"}
    write(folder / f"inspect-{level}s.csv", table.assign(**texts, **figures).to_csv(index=False, lineterminator="\r\n"))
    return folder / PAGE


def html(inspection: Inspection) -> str:
    found = inspection.to_dict()
    sections: dict[str, list[Part]] = {"": [" ".join(tables.setting(found))]}
    if node := found.get("node"):
        about = "Weights are averaged over heads, with a real node's label in brackets where it may be shown."
        sections["One prediction"] = [tables.verdict(node), about, _frame(tables.reading(node))]
    if inspection.effects:
        effects = _frame(graph_tables.effects(found["graph"]))
        sections["One prediction"] = [*graph_tables.verdict(found), drawing.draw(inspection.effects), effects]
    if "collection" in found:
        sections["Sizes"] = [_frame(graph_tables.sizes(found)), charts.sizes(inspection.sizes)]
    sections |= _before_training(inspection, found)
    if "run" in found:
        sections |= _after_training(found)
    return page(tables.title(found), sections)


def _pictures(inspection: Inspection) -> list[Part]:
    """Of a collection, one graph is drawn."""
    about = (
        "Rows read columns, with the real nodes in order of cluster. Supernodes are drawn larger than their share. "
        "Darker means denser, on a logarithmic scale, and white means no entries."
    )
    graph = inspection.graph
    builder = inspection.builder
    if graph.is_collection:
        graph = inspection.effects.graph if inspection.effects else median_graph(inspection.sample)
        builder = graph.builder(builder.algebra, seed=builder.seed)
        which = "the graph above" if inspection.effects else "a graph of the median size"
        about = f"In {which}, which has {graph.nodes:,} nodes. {about}"
    masks = {figures.name: builder.mask(figures.expression) for figures in inspection.masks}
    return [about, charts.masks(masks, _cluster_order(builder, inspection.masks))]


def _cluster_order(builder: Builder, masks: list[MaskFigures]) -> np.ndarray:
    """Each real node's cluster, in the first set of parts or column values that a mask uses; or else a METIS part."""
    for name, nodes in builder.algebra.sets(*(figures.expression for figures in masks)).items():
        if isinstance(nodes, Metis):  # without its halo, which would put most nodes in an early part
            return builder.graph.topology.partition(nodes.count)
        if isinstance(nodes, Column):
            return picture.first_supernode(builder.members(name))
    return picture.parts(builder.graph.topology)


def _before_training(inspection: Inspection, found: Json) -> dict[str, list[Part]]:
    labels = tables.labels_of(found)
    about = ["The receptive field counts the entries in a real node's row."]
    if tables.has_theory(found):
        about += [f"Label consistency is {labels.consistency_is}.", _ABOUT_CHANCE]
    about.append("A supernode counts as its members. Memory is an estimate for one layer in training.")
    return {
        "Masks": [
            _frame(tables.masks(found)),
            *tables.caveats(found),
            " ".join(about),
            Heading("Who reads whom"),
            *_pictures(inspection),
            _frame(tables.expressions(found)),
            Heading("From node to node"),
            "The dot is the median, the bar the middle half of the nodes, and the line the middle 90%.",
            charts.spread(
                inspection.masks, with_consistency=found["level"] == "node", with_chance=tables.has_theory(found)
            ),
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
        homophily = " Homophily is a node's label consistency among its neighbours." if "by_homophily" in run else ""
        gates = [
            f"The mean over real nodes.{homophily}",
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
            *(_frame(tables.groups(found, by)) for by in tables.groupings(run)),
            *_DETAILS[found["label_type"]](found),
        ],
        "Over-smoothing": [
            "The mean cosine similarity over all pairs of real nodes. At 1, no direction tells any two apart.",
            charts.smoothing(run),
        ],
    }


def _confusion(found: Json) -> list[Part]:
    run = found["run"]
    about = f"Counts of {_scored(found)}. The colour is the share of a row."
    return [Heading("Confusion"), about + _only_largest(run["classes"]), charts.confusion(run)]


def _values(found: Json) -> list[Part]:
    run = found["run"]
    about = f"A dot for each of up to {MOST_POINTS:,} {_scored(found)}. On the dashed line it has no error."
    if len(run["values"]) > charts.MOST_TARGETS:
        about += f" The first {charts.MOST_TARGETS} targets are shown."
    return [Heading("Predicted against true values"), about, charts.predicted_against_true(run)]


def _each_class(found: Json) -> list[Part]:
    run = found["run"]
    about = f"On the {_scored(found)}. A class is predicted where it is more likely than not."
    return [Heading("Each class"), about + _only_largest(run["per_class"]), _frame(tables.per_class(found))]


_DETAILS = {"class": _confusion, "number": _values, "multilabel": _each_class}


def _scored(found: Json) -> str:
    return f"{found['run']['scored_on']} {tables.items(found)}"


def _only_largest(classes: Sized) -> str:
    return f" The {tables.MOST_CLASSES} largest classes are shown." if len(classes) > tables.MOST_CLASSES else ""


def _frame(table: TextTable) -> DataFrame:
    return DataFrame(table.rows, columns=table.headings)
