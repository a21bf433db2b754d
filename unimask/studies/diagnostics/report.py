"""The files of `inspect --out`: the page, and the table of nodes."""

from pathlib import Path

import numpy as np
from pandas import DataFrame

from unimask.masks import Column, Metis, picture
from unimask.studies.diagnostics import charts, tables
from unimask.studies.diagnostics.inspection import Inspection
from unimask.studies.diagnostics.tables import Json, Table
from unimask.studies.page import Heading, Part, page
from unimask.training.files import write
from unimask.training.predictions import as_text

PAGE, NODES = "inspect.html", "inspect-nodes.csv"


def save(inspection: Inspection, folder: Path) -> Path:
    write(folder / PAGE, html(inspection))
    table = inspection.nodes.reset_index()
    table = table.assign(**{name: table[name].map(as_text) for name in ("id", "prediction") if name in table})
    write(folder / NODES, table.round(6).to_csv(index=False, lineterminator="\r\n"))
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
    return {
        "Masks": [
            _frame(tables.masks(found)),
            *tables.caveats(found),
            "The receptive field counts the entries in a real node's row. Label consistency is the share of its own "
            "class among the other labelled nodes that it reads; a supernode counts as its members. Chance estimates "
            "how often uniform attention over those nodes gives the right class, and the next column is the share of "
            "nodes for which no other mask here does better. A mask that reads everyone wins the largest class by "
            "always guessing it. Memory is an estimate for one layer in training.",
            Heading("Who reads whom"),
            "Rows read columns, with the real nodes in order of cluster. Supernodes are drawn larger than their share. "
            "Darker means denser, on a logarithmic scale, and white means no entries.",
            charts.masks(inspection.masks, cluster_order(inspection)),
            _frame(tables.expressions(found)),
            Heading("From node to node"),
            "The dot is the median, the bar the middle half of the nodes, and the line the middle 90%.",
            charts.spread(inspection.masks),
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
            "The mean over real nodes. Homophily is the share of a node's own class among its labelled neighbours.",
            charts.gates(run, [mask["name"] for mask in found["masks"]]),
        ]
    cut = f" The {charts.MOST_CLASSES} largest classes are shown." * (found["classes"] > charts.MOST_CLASSES)
    return {
        "Learning curves": [
            f"Seed {run['seed']} is blue, and any others are grey.",
            charts.curves(run, found["metric"]),
        ],
        "Gates": gates,
        "Accuracy": [
            tables.scoring(run),
            charts.accuracy(run),
            _frame(tables.groups(run, "degree")),
            _frame(tables.groups(run, "homophily")),
            Heading("Confusion"),
            f"Counts of {run['scored_on']} nodes. The colour is the share of a row.{cut}",
            charts.confusion(run),
        ],
        "Over-smoothing": [
            "The mean cosine similarity over all pairs of real nodes. At 1, no direction tells any two apart.",
            charts.smoothing(run),
        ],
    }


def _frame(table: Table) -> DataFrame:
    return DataFrame(table.rows, columns=table.headings)
