"""A file's bytes, unpacked within limits, and its text."""

import bz2
import codecs
import gzip
import lzma
import zlib
from pathlib import Path
from typing import Any

from bs4.dammit import UnicodeDammit

from unimask.errors import InputError

UNPACKERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
FREELY_UNPACKED = 2**27
"""Any file may unpack to 128 MiB."""
MAX_PACKING = 200
"""Past that, it may unpack to this many times its own size."""


def format_of(path: Path) -> str:
    """The suffix that says what a file holds: `.csv` for `nodes.CSV.gz`."""
    return Path(path.stem if path.suffix.lower() in UNPACKERS else path.name).suffix.lower()


def check_unpacked_size(path: Path, size: int) -> None:
    limit = max(FREELY_UNPACKED, MAX_PACKING * path.stat().st_size)
    if size > limit:
        raise InputError(
            f"{path}: unpacks to more than {limit / 2**20:,.0f} MiB, the limit for a file of its size. "
            "If you trust it, unpack it or save it as plain CSV."
        )


def read_bytes(path: Path) -> bytes:
    blocks = []
    size = 0
    try:
        with UNPACKERS.get(path.suffix.lower(), open)(path, "rb") as file:
            while block := file.read(2**24):
                blocks.append(block)
                size += len(block)
                if path.suffix.lower() in UNPACKERS:
                    check_unpacked_size(path, size)
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{path}: cannot be read ({cause}). Check the path and the file.") from error
    return b"".join(blocks)


def read_text(path: Path, encoding: str | None) -> str:
    """The text in a file, with every line ending in a line feed."""
    allowed = [encoding] if encoding else ["utf-8", "windows-1252"]
    content = read_bytes(path)
    if content in (b"", codecs.BOM_UTF8, codecs.BOM_UTF16_LE):
        return ""
    decoded = UnicodeDammit(content, user_encodings=allowed)  # a byte-order mark comes first
    text = decoded.unicode_markup or ""
    is_guess = not str(decoded.original_encoding).startswith((*map(str.lower, allowed), "utf"))
    if "\0" in text:
        raise InputError(f"{path}: is not text, as it holds NUL bytes. Save it as UTF-8 CSV, or set data.encoding.")
    if decoded.contains_replacement_characters or is_guess:
        raise InputError(f"{path}: is not text in a known encoding. Save it as UTF-8 CSV, or set data.encoding.")
    return text.replace("\r\n", "\n").replace("\r", "\n")
