"""Large feature arrays stay on disk, and the system keeps as much of them in memory as it has room for."""

import os
import shutil
import tempfile
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import torch

MAPPED_FROM = 1 << 28  # bytes
_BLOCK = 1 << 22  # numbers


def blocks(matrix: np.ndarray) -> Iterator[slice]:
    """Runs of rows, few enough at a time that a copy of them is small."""
    rows = max(_BLOCK // max(matrix.shape[1], 1), 1)
    return (slice(start, start + rows) for start in range(0, len(matrix), rows))


def is_large(path: Path) -> bool:
    return path.stat().st_size >= MAPPED_FROM


def read_member(npz: np.lib.npyio.NpzFile, key: str) -> np.ndarray:
    """An array in an `.npz` may be compressed and is not aligned, so a large one is unpacked to be mapped."""
    name, archive = f"{key}.npy", npz.zip
    if archive and name in archive.namelist() and archive.getinfo(name).file_size >= MAPPED_FROM:
        with suppress(OSError), _scratch() as path:
            with archive.open(name) as packed, path.open("wb") as file:
                shutil.copyfileobj(packed, file, _BLOCK)
            return np.lib.format.open_memmap(path, mode="r")
    return npz[key]


def as_float32(matrix: np.ndarray) -> np.ndarray:
    """With its rows contiguous, and on disk if the matrix is."""
    if isinstance(matrix, np.memmap) and not (matrix.dtype == np.float32 and matrix.flags.c_contiguous):
        with suppress(OSError):
            return _on_disk((matrix[rows] for rows in blocks(matrix)), matrix.shape)
    return matrix.astype(np.float32, "C", copy=False)


def take_rows(matrix: np.ndarray, order: np.ndarray) -> np.ndarray:
    """A float32 matrix with its rows in another order, on disk if it is large."""
    if matrix.nbytes >= MAPPED_FROM:
        with suppress(OSError):
            return _on_disk((matrix[order[rows]] for rows in blocks(matrix)), matrix.shape)
    return matrix[order]


def as_tensor(array: np.ndarray) -> torch.Tensor:
    """A tensor on the array's own memory, or on its file."""
    if isinstance(array, np.memmap):
        with warnings.catch_warnings(action="ignore"):  # that it is read-only; nothing writes to a graph
            return torch.from_numpy(np.require(array, requirements="C"))
    return torch.from_numpy(np.require(array, requirements=["C", "W"]))


def _on_disk(pieces: Iterable[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    with _scratch() as path:
        with path.open("wb") as file:
            file.writelines(np.ascontiguousarray(piece, np.float32).data for piece in pieces)
        return np.memmap(path, np.float32, "r", shape=shape)


@contextmanager
def _scratch() -> Iterator[Path]:
    """A file whose space is freed with its last map. Where it cannot be written, the array goes into memory.

    It is in the cache, since the temporary folder may itself be in memory.
    """
    from platformdirs import user_cache_dir

    cache = Path(os.environ.get("UNIMASK_CACHE") or user_cache_dir("unimask")).expanduser()
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache, ignore_cleanup_errors=True) as folder:
        yield Path(folder, "features.npy")
