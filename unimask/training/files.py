"""Files that appear whole or not at all, in formats that hold no code."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from unimask.errors import InputError

FORMAT = 2
"""Of the run folder. `migrations.py` reads the earlier ones."""

Groups = dict[str, dict[str, Tensor]]


def write(path: Path, content: str | bytes) -> None:
    """Write beside the file and then rename, so that a kill or a full disk leaves the old content."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        if partial.exists():
            partial.unlink()


def write_json(path: Path, content: Any) -> None:
    write(path, json.dumps(content, indent=2, allow_nan=False) + "\n")


def write_tensors(path: Path, groups: Groups) -> None:
    """Each tensor is stored as `group/name`. The header has the format, and a hash of all tensors."""
    flat = {f"{group}/{name}": tensor for group, tensors in groups.items() for name, tensor in tensors.items()}
    flat = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in flat.items()}
    # Under one key, since safetensors writes several in an order that changes.
    header = {"unimask": json.dumps({"format": FORMAT, "sha256": _digest(flat)})}
    write(path, safetensors.torch.save(flat, metadata=header))


def _digest(tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.numpy().tobytes())
    return digest.hexdigest()


@contextmanager
def reading(path: Path, fix: str = "Restore it from a copy, or train again.") -> Iterator[None]:
    """Whatever goes wrong while this file is read and used is reported as its damage."""
    try:
        yield
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}. {fix}") from error
    except (ValueError, LookupError, TypeError, RuntimeError, safetensors.SafetensorError) as error:
        raise InputError(f"{path}: is damaged ({type(error).__name__}: {str(error)[:200]}). {fix}") from error


def read_json(path: Path) -> Any:
    with reading(path):
        return json.loads(path.read_bytes())


def read_tensors(path: Path) -> tuple[Groups, int]:
    """The tensors, and the format that the file was written in. Format 1 has no hash to check."""
    flat = safetensors.torch.load(path.read_bytes())  # not mapped, as a resumed run replaces the file
    with safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata()
    header = json.loads(metadata["unimask"]) if metadata else {"format": 1}
    if metadata and header["sha256"] != _digest(flat):
        raise ValueError("its content does not match its hash")
    groups: Groups = {}
    for key, tensor in flat.items():
        group, _, name = key.partition("/")
        groups.setdefault(group, {})[name] = tensor.clone()
    return groups, header["format"]
