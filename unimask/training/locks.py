"""One writer at a time for a folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from unimask.errors import InputError

LOCK = ".unimask.lock"


@contextmanager
def locked(folder: Path, what: str) -> Iterator[None]:
    """Makes the folder of a `run` or a `study`, for this process alone. The system frees the lock however it ends."""
    lock = FileLock(folder / LOCK, blocking=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise InputError(
            f"{folder}: another process is writing this {what}. Wait for it, or use another --out."
        ) from None
    except OSError as error:
        raise InputError(f"{folder}: cannot be a {what} folder: {error.strerror}. Use another --out.") from None
    try:
        yield
    finally:
        lock.release()
