"""Splits of a collection's nodes that keep each graph in one part."""

import numpy as np
import torch

from unimask.data.graph import UNLABELLED, Graph, Split
from unimask.data.split_forms import PerClass, SplitForm
from unimask.errors import InputError
from unimask.masks.sparse import offsets


def draw_whole_graphs(form: SplitForm, graph: Graph, seed: int) -> Split:
    """Masks over the labelled nodes, from a split of the graphs that have any."""
    assert graph.sizes is not None
    if isinstance(form, PerClass) or getattr(form, "stratify", False):
        raise InputError(
            f"data.split: {graph.name} is split by whole graphs, which have no label of their own. "
            "Leave out stratify and per_class."
        )
    firsts = offsets(graph.sizes)[:-1]
    columns = graph.item_columns
    if form.column and form.column not in columns and form.column in graph.columns:
        columns = {form.column: _same_within_graphs(graph, form.column, firsts)}
    has_labels = np.logical_or.reduceat(graph.labelled.numpy(), firsts)
    graphs = Graph(
        graph.name,
        x=torch.empty(0, 0),
        edge_index=torch.empty(2, 0, dtype=torch.int64),
        y=torch.from_numpy(np.where(has_labels, 0, UNLABELLED)),
        classes=("",),
        level="graph",
        item_columns=columns,
    )
    drawn = form.draw(graphs, seed)
    if not all(mask.any() for mask in drawn[:3]):
        raise InputError(
            f"data.split: {graph.name} has {has_labels.sum()} graphs with labels, too few to keep each in one part. "
            "Give more graphs, or train, val and test masks over the nodes."
        )
    train, val, test = (mask.repeat_interleave(torch.from_numpy(graph.sizes)) & graph.labelled for mask in drawn[:3])
    return Split(train, val, test, f"{drawn.name}, by whole graphs")


def _same_within_graphs(graph: Graph, column: str, firsts: np.ndarray) -> np.ndarray:
    values = graph.columns[column]
    of_first = values[firsts][graph.topology.batch]
    differs = (values != of_first) & ((values == values) | (of_first == of_first))  # NaN equals nothing
    if differs.any():
        raise InputError(
            f"data.split: '{column}' differs within the graph of node {graph.ids[differs.argmax()]}, and "
            f"{graph.name} is split by whole graphs. Name a column that has one value for each graph."
        )
    return values[firsts]
