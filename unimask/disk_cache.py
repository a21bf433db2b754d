"""Files that only save time. One that is missing, damaged or cannot be written is no error."""

import hashlib
import os
import tempfile
from pathlib import Path

from platformdirs import user_cache_dir

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def folder() -> Path:
    """The user's own cache folder."""
    return Path(os.environ.get("UNIMASK_CACHE") or user_cache_dir("unimask")).expanduser()


def read(path: Path, stamp: bytes = b"") -> bytes | None:
    """What `write` put there with the same stamp, or None if a single bit differs."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    content = stored[_CHECKSUM_BYTES:]
    return content if stored[:_CHECKSUM_BYTES] == _checksum(content, stamp) else None


def write(path: Path, content: bytes, stamp: bytes = b"") -> bool:
    """Whether it could be written. Other processes see the whole file or none."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            draft = Path(scratch, "draft")
            draft.write_bytes(_checksum(content, stamp) + content)
            draft.replace(path)
    except OSError:
        return False
    return True


def _checksum(content: bytes, stamp: bytes) -> bytes:
    digest = hashlib.sha256(stamp)
    digest.update(content)
    return digest.digest()
