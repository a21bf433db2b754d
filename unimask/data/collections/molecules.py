"""A table with a column of SMILES, as a collection."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from unimask.data.collections.categories import GivenFeatures
from unimask.data.collections.chemistry import Molecules, read_molecules, why_unreadable
from unimask.data.collections.graph_table import GraphTable, looks_like_ids, split_by
from unimask.data.collections.scaffolds import SCAFFOLD, SMILES
from unimask.data.collections.union import Union, assemble, pick_level
from unimask.data.encoder import Encoder
from unimask.data.graph import Graph, Unread
from unimask.data.options import DataOptions
from unimask.data.ordering import id_order, moves_nothing
from unimask.data.tables.files import read_table
from unimask.data.tables.frames import table_of_frame
from unimask.data.tables.inputs import database
from unimask.data.tables.table import TextTable, plain, some, words
from unimask.data.tables.workbooks import sheet_heads
from unimask.errors import InputError
from unimask.masks.sparse import offsets

NAMED_IN_NOTES = 20


def from_file(path: Path, options: DataOptions, encoder: Encoder | None) -> Graph | None:
    """None for a workbook without molecules, which may hold nodes and edges."""
    sheet = _sheet(path, options) if path.suffix.lower() == ".xlsx" else "molecules"
    if sheet is None:
        return None
    with database() as db:
        table = read_table(db, path, sheet, options, lambda rows: options.header is not False)
        return _read(table, options, encoder)


def from_frame(frame: pd.DataFrame | Sequence[str], options: DataOptions, encoder: Encoder | None) -> Graph:
    """The molecules in a frame, or in a plain list of SMILES."""
    if not isinstance(frame, pd.DataFrame):
        frame = pd.DataFrame({SMILES: frame})
    if any(frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    with database() as db:
        # With its index as a column, a row of empty cells keeps its place.
        return _read(table_of_frame(db, frame, "the frame", pd.Series(range(len(frame)))), options, encoder)


def _read(table: TextTable, options: DataOptions, encoder: Encoder | None) -> Graph:
    table.item = "molecule"
    smiles_column = _smiles_column(table, options, encoder)
    if not table.rows:
        raise InputError(f"{table.place}: is empty below its header. Give it one row for each molecule.")
    if encoder and encoder.origin != "molecules":
        raise InputError(f"{table.place}: the run was not trained on SMILES. Give it data in the form that it knows.")
    pick_level(table.place, options, encoder, graph_labels=True, node_labels=False)
    table.id_column = _id_column(table, smiles_column, options, encoder)
    smiles = table.text(smiles_column)
    ids = table.text(table.id_column)

    if encoder:
        hidden = encoder.hidden
    else:
        columns = GraphTable(table, [smiles_column, table.id_column], options)
        labels = columns.labels()  # before the molecules, which take far longer
        masks = columns.masks(labels)
        hidden = columns.hidden

    order = _order(table, smiles, ids, hidden, options)
    molecules = read_molecules(smiles[order].tolist())
    rows = order[molecules.atom_counts > 0]
    unread_rows = np.sort(order[molecules.atom_counts == 0]).tolist()
    unread = tuple(Unread(row, ids[row], why_unreadable(smiles[row])) for row in unread_rows)
    if not len(rows) or (not encoder and len(unread) > len(rows)):
        problem = f"cannot be read ({unread[0].reason}). Only {len(rows):,} of {table.rows:,} rows can."
        raise table.mistake(unread[0].row, smiles_column, f"{problem} Mend the others, or set data.smiles.")

    notes = [*table.notes, f"molecules: {len(rows):,}, with ids in '{table.names[table.id_column]}'"]
    notes += _on_unread(table, unread, smiles)
    by = split_by(table, options)
    fields = {
        "given_ids": ids[rows].tolist(),
        "rows": torch.from_numpy(rows) if unread or not moves_nothing(rows) else None,
        "unread": unread,
        "item_columns": type(by)({name: values[rows] for name, values in {**by, SMILES: smiles}.items()}),
        "lists_both_ways": True,
    }
    union = _union(table.place, molecules)
    if encoder:
        return assemble(union, "graph", encoder, notes=notes, **fields)
    graph = assemble(
        union,
        "graph",
        replace(labels, y=labels.y[rows]),
        masks={part: mask[rows] for part, mask in masks.items()},
        split_name=columns.split_name,
        notes=[*notes, *columns.notes()],
        **fields,
    )
    return replace(graph, encoder=graph.encoder.model_copy(update={"origin": "molecules", "hidden": hidden}))


def _sheet(path: Path, options: DataOptions) -> str | None:
    heads = sheet_heads(path)
    found = [name for name, rows in heads.items() if any(_is_smiles_name(cell, options) for cell in chain(*rows))]
    if not found or "nodes" in heads:
        return None
    return found[0] if len(found) == 1 else "molecules"


def _is_smiles_name(name: str, options: DataOptions) -> bool:
    return SMILES in words(name) or plain(name) in (SMILES, plain(options.smiles or SMILES))


def _smiles_column(table: TextTable, options: DataOptions, encoder: Encoder | None) -> int:
    # A run's own name for the column is saved with it, and new data need not follow it.
    if options.smiles is not None and (not encoder or isinstance(options.smiles, int)):
        return table.find(options.smiles, "data.smiles")
    if (position := table.named([str(options.smiles or SMILES), SMILES])) is not None:
        return position
    found = [position for position, name in enumerate(table.names) if _is_smiles_name(name, options)]
    if len(found) > 1:
        names = " and ".join(f"'{table.names[position]}'" for position in found)
        raise InputError(f"{table.place}: has both {names}. Name the column to read in data.smiles.")
    if not found:
        raise InputError(
            f"{table.place}: one table is not a graph, unless it holds molecules. Its header is {some(table.names)}. "
            "Call the molecules' column smiles, or name it in data.smiles. "
            "Else give a folder that holds nodes.csv and edges.csv, a GraphML, GML or .npz file, "
            "a YAML file whose data: section names both tables, or pandas frames as (nodes, edges)."
        )
    return found[0]


def _id_column(table: TextTable, smiles_column: int, options: DataOptions, encoder: Encoder | None) -> int:
    """Without a column of ids, the SMILES serve."""
    if options.id is not None and (not encoder or table.find_if_there(options.id)):
        return table.find(options.id, "data.id")
    if (position := table.named(["id"])) is not None:
        return position
    labels = table.find_if_there(encoder.hidden if encoder else options.label or [])
    for position in table.others([smiles_column, *labels]):
        if looks_like_ids(table.names[position]):
            cells = table.text(position)
            if (cells != "").all() and 2 * len(set(cells)) > len(cells):
                return position
    return smiles_column


def _order(
    table: TextTable, smiles: np.ndarray, ids: np.ndarray, hidden: Sequence[str], options: DataOptions
) -> np.ndarray:
    """The rows in the order that a model sees them. Sorting them here saves a second copy of the whole collection."""
    if options.node_order == "rows":
        return np.arange(table.rows)
    tied = np.flatnonzero(pd.Index(ids, dtype=object).duplicated(keep=False))
    keys = [smiles[tied]]
    # In a random split, sorting by label would let the labels decide what trains.
    if options.wants_supplied_split or options.split == SCAFFOLD:
        keys += [table.text(position)[tied] for position in table.find_if_there(hidden)]
    rows = np.arange(table.rows)
    rows[tied] = tied[np.lexsort([pd.factorize(key, sort=True)[0] for key in reversed(keys)])]
    return rows[id_order(ids[rows].tolist())]


def _union(place: str, molecules: Molecules) -> Union:
    """Each bond is an edge in each direction."""
    first_atoms = offsets(molecules.atom_counts)[:-1].repeat(molecules.bond_counts)
    edge_index = np.empty((2, 2 * len(molecules.bonds)), np.int64)
    for end in 0, 1:
        atoms = first_atoms + molecules.bonds[:, end]
        edge_index[end, 0::2] = atoms
        edge_index[1 - end, 1::2] = atoms
    bonds = molecules.bonds[:, 2:].astype(np.int8).repeat(2, axis=0)
    sizes = molecules.atom_counts[molecules.atom_counts > 0]
    return Union(place, sizes, edge_index, GivenFeatures(molecules.atoms), GivenFeatures(bonds))


def _on_unread(table: TextTable, unread: Sequence[Unread], smiles: np.ndarray) -> list[str]:
    if not unread:
        return []
    notes = [f"left out, as their SMILES cannot be read: {len(unread):,} of {table.rows:,} rows"]
    notes += [f"  {table.where(row)}: {smiles[row][:60]!r}: {why}" for row, _, why in islice(unread, NAMED_IN_NOTES)]
    if len(unread) > NAMED_IN_NOTES:
        notes.append(f"  and {len(unread) - NAMED_IN_NOTES:,} more, whose reasons `predict` writes")
    return notes
