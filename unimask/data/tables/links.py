"""Joining the edge table to the node table."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from unimask.data.encoder import Encoder
from unimask.data.options import DataOptions
from unimask.data.tables.ends import EndChooser
from unimask.data.tables.ids import Claim, IdColumn, choose_ids, id_candidates, refuse_totals
from unimask.data.tables.table import TextTable
from unimask.data.tables.values import canonical
from unimask.errors import InputError

UNKNOWN = -1


@dataclass
class Links:
    """The nodes' ids, and the edges as rows of the node table."""

    ids: list[str]
    ends: list[int]
    """The edge table's columns of sources and of targets."""
    edge_index: np.ndarray
    notes: list[str]


def link(nodes: TextTable, edges: TextTable, options: DataOptions, encoder: Encoder | None) -> Links:
    """Sets `nodes.id_column`. By `data.unknown_nodes`, it also adds rows to `nodes` or takes some from `edges`."""
    candidates = id_candidates(nodes, edges, options, encoder.id if encoder else None)
    chooser = EndChooser(edges, candidates, options)
    ends = chooser.choose(encoder)
    sample = [cell for end in ends for cell in chooser.cells(end)]
    ids = choose_ids(candidates, sample)
    if ids.mistake and sample and ids.claim < Claim.THE_ID and ids.share_of(sample) < 0.5:
        raise InputError(
            f"{nodes.place}: no column holds the ids that the edges name, such as {sample[0][:80]!r}. "
            "Add one, or set data.id, data.source and data.target."
        )
    if ids.mistake:
        raise ids.mistake
    if encoder is None:
        chooser.refuse_two_kinds(ends, ids)
    nodes.id_column = ids.position
    edge_index = np.stack([_rows(edges, end, ids) for end in ends])
    refuse_totals(ids, edge_index)

    links = Links(ids.text.tolist(), ends, edge_index, [])
    unknown = edge_index == UNKNOWN
    if unknown.any():
        if unknown.all() or options.unknown_nodes is None:
            raise _unknown_end(edges, ends, unknown, ids, candidates)
        if options.unknown_nodes == "add":
            _add_nodes(links, nodes, edges)
        else:
            _drop_edges(links, edges)
    source, target = (edges.names[end] for end in ends)
    links.notes[:0] = [
        f"nodes: {nodes.rows:,}, with ids in '{ids.name}'",
        f"edges: {edges.rows:,} rows, from '{source}' to '{target}'",
    ]
    return links


def _rows(edges: TextTable, end: int, ids: IdColumn) -> np.ndarray:
    """The node of each cell. One that is no id as it stands may still be an equal number, as 34.0 is 34."""
    rows = edges.rows_in(end, ids.nodes, ids.position)
    unknown = rows == UNKNOWN
    if unknown.any():
        by_number: dict[str, int] = {}
        for row, key in enumerate(map(canonical, ids.text)):
            by_number[key] = UNKNOWN if key in by_number else row
        codes, cells = pd.factorize(edges.text(end)[unknown])
        if edges.decimal == ",":
            cells = [cell.replace(",", ".") for cell in cells]
        rows[unknown] = np.array([by_number.get(canonical(cell), UNKNOWN) for cell in cells])[codes]
    return rows


def _unknown_end(
    edges: TextTable, ends: list[int], unknown: np.ndarray, ids: IdColumn, candidates: list[IdColumn]
) -> InputError:
    side = int(unknown.any(axis=1).argmax())
    count = int(unknown[side].sum())
    problem = f"is not an id in column '{ids.name}' of {ids.nodes.place}"
    if unknown.any(axis=0).all():
        problem += (
            ", and no edge joins two of those ids. Name the column of ids in data.id, or the ends in data.source and "
            "data.target."
        )
        if not unknown.all():
            problem += " If they are right, set data.unknown_nodes to add."
        return edges.mistake(unknown[side].argmax(), ends[side], problem)

    if count > 1:
        problem += f", nor are {count - 1:,} more of this column"
    problem += ". Add the node or remove the edge, or set data.unknown_nodes to add or drop."
    cells = {canonical(cell) for end in ends for cell in pd.unique(edges.text(end))} if len(candidates) > 1 else set()
    if others := [column.name for column in candidates if column is not ids and cells <= column.keys]:
        problem += f" If the edges refer to '{others[0]}', set data.id."
    return edges.mistake(unknown[side].argmax(), ends[side], problem)


def _add_nodes(links: Links, nodes: TextTable, edges: TextTable) -> None:
    unknown = links.edge_index == UNKNOWN
    cells = np.stack([edges.text(end) for end in links.ends])
    if (cells == "").any():
        side, row = np.argwhere(cells == "")[0]
        raise edges.mistake(row, links.ends[side], "names no node. Mend it, or set data.unknown_nodes to drop.")
    codes, spellings = pd.factorize(cells[unknown], sort=True)
    merged, _ = pd.factorize(np.array([canonical(cell) for cell in spellings], object))
    added = spellings[np.unique(merged, return_index=True)[1]]
    links.edge_index[unknown] = nodes.rows + merged[codes]
    links.ids += added.tolist()
    links.notes.append(f"added {len(added):,} nodes that only the edges name, without features or labels")
    nodes.add_ids(added)


def _drop_edges(links: Links, edges: TextTable) -> None:
    kept = (links.edge_index != UNKNOWN).all(axis=0)
    links.edge_index = links.edge_index[:, kept]
    links.notes.append(f"dropped {np.count_nonzero(~kept):,} edges with an end that the node table lacks")
    edges.keep(np.flatnonzero(kept))
