"""What a graph's SMILES adds to its drawing: the elements, the orders of the bonds and a chemist's layout."""

from importlib.util import find_spec
from typing import NamedTuple

import numpy as np

from unimask.data import Graph
from unimask.data.collections.chemistry import why_unreadable
from unimask.data.collections.scaffolds import SMILES
from unimask.data.graph import distinct_pairs

Bonds = dict[tuple[int, int], int]
"""The order of the bond between two atoms, the lower first."""


class Molecule(NamedTuple):
    """Its atoms are the graph's nodes, in the same order."""

    smiles: str
    symbols: list[str]
    bonds: Bonds
    positions: np.ndarray  # [atoms, 2]


def molecule_of(graph: Graph) -> Molecule | None:
    """For a collection of one. None unless it has a SMILES whose atoms and bonds are its nodes and edges."""
    if SMILES not in graph.item_columns or not find_spec("rdkit"):
        return None
    from rdkit import Chem, rdBase
    from rdkit.Chem import rdDepictor

    smiles = str(graph.item_columns[SMILES][0])
    if why_unreadable(smiles):
        return None
    with rdBase.BlockLogs():
        molecule = Chem.MolFromSmiles(smiles)
        Chem.Kekulize(molecule)
        rdDepictor.Compute2DCoords(molecule)
    bonds: Bonds = {}
    for bond in molecule.GetBonds():
        low, high = sorted([bond.GetBeginAtomIdx(), bond.GetEndAtomIdx()])
        bonds[low, high] = max(int(bond.GetBondTypeAsDouble()), 1)
    edges = set(map(tuple, distinct_pairs(graph.edge_index.numpy(), graph.nodes).T.tolist()))
    if molecule.GetNumAtoms() != graph.nodes or bonds.keys() != edges:
        return None
    symbols = [atom.GetSymbol() for atom in molecule.GetAtoms()]
    return Molecule(smiles, symbols, bonds, molecule.GetConformer().GetPositions()[:, :2])
