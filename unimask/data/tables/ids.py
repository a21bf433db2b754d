"""Which column of the node table holds the ids."""

import re
from collections.abc import Iterable
from enum import IntEnum
from functools import cached_property

import numpy as np
import pandas as pd

from unimask.data.options import DataOptions
from unimask.data.tables.columns import ID_NAME, RANK_NAME
from unimask.data.tables.label_columns import LABEL_NAMES
from unimask.data.tables.table import TextTable, plain, words
from unimask.data.tables.values import canonical
from unimask.errors import InputError

ID_NAMES = ("id", "node_id", "node")
ROW_NUMBER_NAME = re.compile(r"index|idx|level_0|row(_?(id|no|num|number))?|#|no\.?|n")


class Claim(IntEnum):
    """How strongly a column's name says that it holds the ids."""

    UNNAMED = 0
    """A saved row index."""
    NONE = 1
    LIKE_AN_ID = 2
    THE_ID = 3
    CHOSEN = 4
    """By `data.id`, or by the run that is predicting."""


class IdColumn:
    """A column that may hold the nodes' ids."""

    def __init__(self, nodes: TextTable, position: int, claim: Claim) -> None:
        self.nodes = nodes
        self.position = position
        self.claim = claim
        self.name = nodes.names[position]

    @cached_property
    def text(self) -> np.ndarray:
        return self.nodes.text(self.position)

    @cached_property
    def keys(self) -> set[str]:
        """Its cells, with one spelling for equal numbers."""
        return set(map(canonical, self.text))

    @cached_property
    def mistake(self) -> InputError | None:
        """Why these cells cannot be ids, if they cannot."""
        empty = self.text == ""
        if empty.any():
            return self.nodes.mistake(empty.argmax(), self.position, "is no id. Give the node one, or set data.id.")
        repeated = pd.Index(self.text, dtype=object).duplicated()
        if repeated.any():
            earlier = self.nodes.where((self.text == self.text[repeated.argmax()]).argmax())
            problem = f"is a repeated id, first seen on {earlier}. Keep one row for each node, or set data.id."
            return self.nodes.mistake(repeated.argmax(), self.position, problem)
        return None

    def share_of(self, cells: list[str]) -> float:
        """The share of these canonical cells that it holds."""
        return sum(cell in self.keys for cell in cells) / max(len(cells), 1)


def usual_id_columns(nodes: TextTable, options: DataOptions) -> list[int]:
    """Where ids usually are: in a column called id, in the first, or in a saved row index."""
    if options.id is not None:
        return [nodes.find(options.id, "data.id")]
    usual = [nodes.named(ID_NAMES), min(nodes.others([]), default=None), min(nodes.unnamed, default=None)]
    return [position for position in dict.fromkeys(usual) if position is not None]


def id_candidates(nodes: TextTable, edges: TextTable, options: DataOptions, trained: str | None) -> list[IdColumn]:
    """The columns that may hold the ids, strongest claim first."""
    usual = usual_id_columns(nodes, options)
    if options.id is not None:
        return [IdColumn(nodes, usual[0], Claim.CHOSEN)]
    labels = [nodes.named(LABEL_NAMES)] if options.label is None else nodes.find_if_there(options.label)
    end_words = {word for name in edges.names for word in words(name)}
    candidates = []
    for position, cells in enumerate(nodes.sample(range(len(nodes.names)), 200)):
        claim = _claim(nodes, position, end_words, trained)
        distinct = len(set(cells) - {""})
        if claim >= Claim.THE_ID:
            may_be = True
        elif position in usual:
            may_be = 2 * distinct > len(cells)  # so that a repeated id is reported as one
        else:
            is_amount = RANK_NAME.search(nodes.names[position]) or _has_fractions(cells)
            may_be = distinct == len(cells) and position not in labels and not is_amount
        if may_be:
            candidates.append(IdColumn(nodes, position, claim))
    return sorted(candidates, key=lambda column: -column.claim) or [IdColumn(nodes, usual[0], Claim.NONE)]


def _has_fractions(cells: Iterable[str]) -> bool:
    return any(re.fullmatch(r"-?\d*[.,]\d*[1-9]\d*", cell) for cell in cells)


def _claim(nodes: TextTable, position: int, end_words: set[str], trained: str | None) -> Claim:
    name = nodes.names[position]
    if trained and position == nodes.named([trained]):
        return Claim.CHOSEN
    if position in nodes.unnamed:
        return Claim.UNNAMED
    if plain(name) in ID_NAMES or re.search(r":ID\b", name):  # the second is Neo4j's
        return Claim.THE_ID
    if ROW_NUMBER_NAME.fullmatch(plain(name)) or not nodes.headed:
        return Claim.NONE
    return Claim.LIKE_AN_ID if ID_NAME.search(name) or set(words(name)) <= end_words else Claim.NONE


def choose_ids(candidates: list[IdColumn], ends: list[str]) -> IdColumn:
    """The column that holds the edges' `ends`, a canonical sample. Names decide between several that do."""
    nodes = candidates[0].nodes
    first = min(nodes.others([]), default=None)
    if len(candidates) == 1:
        return candidates[0]
    shares = {column: column.share_of(ends) for column in candidates} if ends else {}
    best = max(shares.values(), default=0)
    if not best:  # without evidence, the usual place
        usual = [column for column in candidates if column.claim >= Claim.THE_ID or column.position == first]
        return (usual or [min(candidates, key=lambda column: column.claim)])[0]

    # A column that misses a few ends stays in the running, lest one typo hand its place to a row number.
    fitting = [column for column in candidates if shares[column] >= (0.5 if best == 1 else 0.1 * best)]
    strongest = max(fitting, key=lambda column: (column.claim, shares[column]))
    if strongest.claim == Claim.CHOSEN or (strongest.claim == Claim.THE_ID and strongest.position == first):
        return strongest
    for rival in fitting:
        is_first = rival.position == first and not ROW_NUMBER_NAME.fullmatch(plain(rival.name))
        is_as_good = (rival.claim == strongest.claim or is_first) and shares[rival] >= shares[strongest]
        if (
            is_as_good
            and not rival.mistake
            and list(map(canonical, rival.text)) != list(map(canonical, strongest.text))
        ):
            raise InputError(
                f"{nodes.place}: the edges' ends fit both '{strongest.name}' and '{rival.name}', which would join "
                "different nodes. Name the column that they refer to in data.id."
            )
    return strongest


def refuse_totals(ids: IdColumn, edge_index: np.ndarray) -> None:
    """A spreadsheet's last row would pass for a node, and distort the scale of every number."""
    last = len(ids.text) - 1
    if plain(ids.text[last]).strip(":") in ("total", "totals", "grand_total") and last not in edge_index:
        raise ids.nodes.mistake(last, ids.position, "looks like a row of totals. Delete it, or rename the node.")
