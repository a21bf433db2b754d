"""SMILES to atoms, bonds and scaffolds, by RDKit. The results are cached on disk by content."""

import hashlib
import io
import json
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from unimask import disk_cache
from unimask.errors import InputError

log = logging.getLogger(__name__)

MAX_CHARACTERS = 10_000
MAX_ATOMS = 1_000
"""The time to find a scaffold grows with the cube of the atoms."""
CHUNK = 5_000
"""Molecules in a file of the cache, so that an interrupted run keeps its work."""
WORTH_A_FILE = 100
REPORT_EVERY = 50_000
CODING = 1
"""Raise it when the same SMILES gives other arrays."""
HYBRIDIZATIONS = ("UNSPECIFIED", "S", "SP", "SP2", "SP3", "SP3D", "SP3D2")
LOWEST_CHARGE = -5


class Molecules(NamedTuple):
    """Many molecules side by side. The features are numbered as in PyG's `from_smiles`."""

    atom_counts: np.ndarray
    """[molecules], with 0 for a SMILES that cannot be read."""
    bond_counts: np.ndarray
    atoms: np.ndarray
    """[atoms, 9]: element, chirality, degree, charge, hydrogens, radicals, hybridization, aromatic, in ring."""
    bonds: np.ndarray
    """[bonds, 5]: its two atoms within the molecule, then type, stereo and conjugated."""


class Unreadable(Exception):
    """Says why a SMILES gives no molecule."""


def read_molecules(smiles: Sequence[str]) -> Molecules:
    chunks = list(_by_chunk("molecules", smiles, _featurise))
    return Molecules(*map(np.concatenate, zip(*chunks, strict=True)))


def scaffold_keys(smiles: Sequence[str]) -> np.ndarray:
    """[molecules], int64: equal for equal Bemis-Murcko scaffolds. All molecules without a ring share one."""
    return np.concatenate([keys for (keys,) in _by_chunk("scaffolds", smiles, _scaffolds)])


def why_unreadable(smiles: str) -> str:
    with _rdkit().rdBase.BlockLogs():
        try:
            _parse(smiles)
        except Unreadable as reason:
            return str(reason)
    return ""


def _rdkit() -> Any:
    try:
        import rdkit.Chem
    except ImportError as error:
        raise InputError("data: reading SMILES needs RDKit. Run: pip install 'unimask[molecules]'") from error
    return rdkit


def _parse(smiles: str) -> Any:
    from rdkit import Chem

    if not smiles:
        raise Unreadable("the SMILES is empty")
    if len(smiles) > MAX_CHARACTERS:
        raise Unreadable(f"the SMILES passes the limit of {MAX_CHARACTERS:,} characters")
    settings: Any = Chem.SmilesParserParams()
    settings.parseName = False  # or all after a stray space would be dropped without a word
    is_plain = smiles.isascii() and smiles.isprintable()
    molecule = Chem.MolFromSmiles(smiles, settings) if is_plain else None
    if molecule is None:
        settings.sanitize = False
        settings.removeHs = False
        unchecked = Chem.MolFromSmiles(smiles, settings) if is_plain else None
        problems = Chem.DetectChemistryProblems(unchecked) if unchecked else ()
        raise Unreadable(" ".join(problems[0].Message().split()) if problems else "it is not valid SMILES")
    if not molecule.GetNumAtoms():
        raise Unreadable("it has no atoms")
    if molecule.GetNumAtoms() > MAX_ATOMS:
        raise Unreadable(f"it passes the limit of {MAX_ATOMS:,} atoms")
    return molecule


def _featurise(smiles: Sequence[str]) -> Molecules:
    from rdkit import Chem

    hybridizations = {Chem.HybridizationType.names[name]: code for code, name in enumerate(HYBRIDIZATIONS)}
    counts = np.zeros((2, len(smiles)), np.int32)
    atoms: list[int] = []
    bonds: list[int] = []
    for position, text in enumerate(smiles):
        try:
            molecule = _parse(text)
        except Unreadable:
            continue
        counts[:, position] = molecule.GetNumAtoms(), molecule.GetNumBonds()
        # By index, since GetAtoms and GetBonds take twice as long.
        for atom in map(molecule.GetAtomWithIdx, range(molecule.GetNumAtoms())):
            atoms += (
                atom.GetAtomicNum(),
                atom.GetChiralTag(),
                atom.GetTotalDegree(),
                atom.GetFormalCharge() - LOWEST_CHARGE,
                atom.GetTotalNumHs(),
                atom.GetNumRadicalElectrons(),
                hybridizations.get(atom.GetHybridization(), len(HYBRIDIZATIONS)),
                atom.GetIsAromatic(),
                atom.IsInRing(),
            )
        for bond in map(molecule.GetBondWithIdx, range(molecule.GetNumBonds())):
            bonds += (
                bond.GetBeginAtomIdx(),
                bond.GetEndAtomIdx(),
                bond.GetBondType(),
                bond.GetStereo(),
                bond.GetIsConjugated(),
            )
    atom_rows = np.array(atoms, np.int32).clip(-128, 127).astype(np.int8).reshape(-1, 9)
    return Molecules(counts[0], counts[1], atom_rows, np.array(bonds, np.int16).reshape(-1, 5))


def _scaffolds(smiles: Sequence[str]) -> tuple[np.ndarray]:
    digests = (hashlib.sha256(_scaffold(text).encode()).digest()[:8] for text in smiles)
    return (np.frombuffer(b"".join(digests), "<i8"),)


def _scaffold(smiles: str) -> str:
    """Without stereochemistry, so that isomers stay in one part."""
    from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles

    try:
        molecule = _parse(smiles)
    except Unreadable:
        return smiles
    return MurckoScaffoldSmiles(mol=molecule) if molecule.GetRingInfo().NumRings() else ""


def _by_chunk(
    kind: str, smiles: Sequence[str], compute: Callable[[Sequence[str]], Sequence[np.ndarray]]
) -> Iterator[Sequence[np.ndarray]]:
    """What `compute` gives for each chunk of the SMILES, from the cache where it is there."""
    rdkit = _rdkit()
    for start in range(0, len(smiles), CHUNK):
        chunk = list(smiles[start : start + CHUNK])
        content = json.dumps([CODING, rdkit.__version__, chunk])
        path = disk_cache.folder() / kind / hashlib.sha256(content.encode()).hexdigest()
        if stored := disk_cache.read(path):
            with np.load(io.BytesIO(stored)) as file:
                yield list(file.values())
            continue
        if start % REPORT_EVERY == 0 and len(smiles) > 2 * CHUNK:
            log.info(f"preparing {kind}: {start:,} of {len(smiles):,}")
        with rdkit.rdBase.BlockLogs():
            arrays = compute(chunk)
        if len(smiles) >= WORTH_A_FILE:
            packed = io.BytesIO()
            np.savez_compressed(packed, *arrays)
            disk_cache.write(path, packed.getvalue())
        yield arrays
