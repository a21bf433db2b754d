"""The downloads of ZINC, the peptides and OGB's molecules, to the arrays of an `.npz`.

PyG's classes for these unpickle what they download, which can run any code. Here only numbers can come out.
"""

import io
from collections import OrderedDict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch

from unimask.data.collections.archives import Members
from unimask.data.formats import ArraysOnly
from unimask.data.splits import PARTS
from unimask.masks.sparse import offsets
from unimask.masks.topology import graph_of_rows

Arrays = dict[str, np.ndarray]


class Molecule(NamedTuple):
    part: str
    atoms: np.ndarray
    edge_index: np.ndarray
    bonds: np.ndarray
    y: np.ndarray


class PackedTensor(NamedTuple):
    """A pickled tensor, unpacked only if it is needed: the usual subset is a twentieth of ZINC."""

    storage: bytes
    offset: int
    size: tuple[int, ...]
    stride: tuple[int, ...]

    def unpack(self) -> np.ndarray:
        storage = torch.load(io.BytesIO(self.storage), weights_only=True)
        values = torch.empty(0, dtype=storage.dtype).set_(storage)
        return values.as_strided(self.size, self.stride, self.offset).numpy()


class TensorsOnly(ArraysOnly):
    """Builds arrays, lists and packed tensors, and can call nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        stand_ins: dict[tuple[str, str], Any] = {
            ("collections", "OrderedDict"): OrderedDict,
            ("torch.storage", "_load_from_bytes"): lambda packed: packed,
            ("torch._utils", "_rebuild_tensor_v2"): lambda *parts: PackedTensor(*parts[:4]),
        }
        return stand_ins.get((module, name)) or super().find_class(module, name)


def zinc(members: Members) -> Arrays:
    """The subset of 12,000 molecules."""
    molecules = []
    for part in PARTS:
        with members[f"{part}.pickle"]() as file, members[f"{part}.index"]() as index:
            every = TensorsOnly(file).load()
            subset = [every[int(number)] for number in index.read().split(b",") if number.strip()]
        for given in subset:
            bonds = given["bond_type"].unpack()
            ends = bonds.nonzero()
            y = given["logP_SA_cycle_normalized"].unpack().astype(np.float32)
            molecules.append(Molecule(part, given["atom_type"].unpack(), np.stack(ends), bonds[ends], y))
    return _joined(molecules)


def peptides(members: Members) -> Arrays:
    molecules = []
    for part in PARTS:
        with members[f"{part}.pt"]() as file:
            graphs = torch.load(io.BytesIO(file.read()), weights_only=True)
        for atoms, bonds, edge_index, y in graphs:
            molecules.append(Molecule(part, atoms.numpy(), edge_index.numpy(), bonds.numpy(), y.numpy()))
    return _joined(molecules)


def ogb(members: Members) -> Arrays:
    """OGB lists each bond once, between atoms that are numbered within their molecule."""
    import pandas as pd

    def table(name: str) -> np.ndarray:
        with members[f"{name}.csv.gz"]() as file:
            return pd.read_csv(file, compression="gzip", header=None).to_numpy()

    sizes = table("num-node-list").ravel()
    edges = table("edge") + offsets(sizes)[:-1].repeat(table("num-edge-list").ravel())[:, None]
    rows = {"train": table("train"), "val": table("valid"), "test": table("test")}
    return {
        "graph_of_node": graph_of_rows(sizes),
        "edges": np.hstack([edges, edges[:, ::-1]]).reshape(-1, 2),
        "node_categories": table("node-feat"),
        "edge_categories": table("edge-feat").repeat(2, axis=0),
        "graph_labels": table("graph-label"),
        **{f"{part}_masks": np.isin(np.arange(len(sizes)), rows[part]) for part in PARTS},
    }


def _joined(molecules: Iterable[Molecule]) -> Arrays:
    parts, atoms, edge_indices, bonds, labels = zip(*molecules, strict=True)
    sizes = np.array([len(rows) for rows in atoms])
    return {
        "graph_of_node": graph_of_rows(sizes),
        "edges": np.concatenate(
            [ends.T + first for ends, first in zip(edge_indices, offsets(sizes)[:-1], strict=True)]
        ),
        "node_categories": np.concatenate(atoms),
        "edge_categories": np.concatenate(bonds),
        "graph_labels": np.stack([y.ravel() for y in labels]),
        **{f"{part}_masks": np.array(parts) == part for part in PARTS},
    }
