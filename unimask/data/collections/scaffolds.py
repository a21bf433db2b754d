"""Splits of molecules by scaffold, which test on ring systems that training never saw."""

from dataclasses import replace

import numpy as np

from unimask.data.collections.chemistry import scaffold_keys
from unimask.data.graph import Graph, Split
from unimask.data.split_forms import Shares
from unimask.errors import InputError

SMILES = "smiles"
"""The item column of a collection of molecules."""
SCAFFOLD = "scaffold"


class ByScaffold(Shares):
    """The commonest scaffolds train, and the rest are shared out, whatever the seed and the order of the rows."""

    train: float = 0.8
    val: float = 0.1

    @property
    def column(self) -> str:
        return SCAFFOLD

    def draw(self, graph: Graph, seed: int) -> Split:
        rows = np.flatnonzero(graph.labelled.numpy())
        keys = graph.item_columns[SCAFFOLD][rows]
        _, scaffold_of_row, sizes = np.unique(keys, return_inverse=True, return_counts=True)
        if len(sizes) < 3:
            raise InputError(
                f"data.split: the labelled molecules of {graph.name} have {len(sizes)} different scaffolds, and each "
                "of the three parts needs its own. Set data.split to random."
            )
        part_of_row = self._deal(sizes)[scaffold_of_row]
        parts = [rows[part_of_row == part] for part in range(3)]
        percentages = "/".join(f"{100 * len(part) / len(rows):.0f}" for part in parts)
        return Split.of_rows(parts, graph.items, f"scaffold {percentages}")

    def _deal(self, sizes: np.ndarray) -> np.ndarray:
        """Each scaffold's part: largest first, to train while it fits, and else to the smaller of val and test."""
        room = self.train * sizes.sum()
        filled = [0, 0, 0]
        parts = np.empty(len(sizes), int)
        for turn, scaffold in enumerate(np.argsort(-sizes, kind="stable").tolist()):
            leaves_two = turn < len(sizes) - 2
            if turn == 0 or (leaves_two and filled[0] + sizes[scaffold] <= room):
                part = 0
            else:
                part = 1 if filled[1] <= filled[2] else 2
            parts[scaffold] = part
            filled[part] += sizes[scaffold]
        return parts


def with_scaffolds(graph: Graph) -> Graph:
    """The collection with an item column that tells the scaffolds apart."""
    if SMILES not in graph.item_columns:
        raise InputError(
            f"data.split: {graph.name} has no SMILES to find scaffolds in. "
            "Give a table with a column called smiles, or each Data a `smiles`. Or set data.split to random."
        )
    keys = scaffold_keys([str(smiles) for smiles in graph.item_columns[SMILES]])
    return replace(graph, item_columns={SCAFFOLD: keys})
