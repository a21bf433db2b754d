"""The files in a folder or in a zip, read alike."""

import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

from unimask.errors import InputError

Members = dict[str, Callable[[], IO[Any]]]
"""What opens each file, by its own name."""


@contextmanager
def members_of(path: Path) -> Iterator[Members]:
    """A folder's own files, or all those in a zip. Nothing is unpacked to disk."""
    if path.is_dir():
        yield {file.name: partial(file.open, "rb") for file in sorted(path.iterdir()) if file.is_file()}
        return
    from unimask.data.tables.text import check_unpacked_size  # brings in duckdb and pandas

    try:
        with zipfile.ZipFile(path) as archive:
            files = [entry for entry in archive.infolist() if not entry.is_dir() and "__MACOSX" not in entry.filename]
            check_unpacked_size(path, sum(entry.file_size for entry in files))
            yield {PurePosixPath(entry.filename).name: partial(archive.open, entry) for entry in files}
    except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path}: cannot be read as a zip ({error}). Pack it again, or unpack it.") from error
