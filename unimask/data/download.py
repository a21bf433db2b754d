"""Fetching a named set's files, all or none."""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from unimask.errors import InputError

Content = TypeVar("Content")
TIMEOUT_SECONDS = 30


def data_folder() -> Path:
    from platformdirs import user_cache_path

    return Path(os.environ.get("UNIMASK_DATA") or user_cache_path("unimask")).expanduser()


def download(url: str, files: Sequence[str], folder: Path, read: Callable[[Path], Content]) -> Content:
    """The same as `download_each`, for files at one address."""
    return download_each({name: f"{url}/{name}" for name in files}, folder, read)


def download_each(urls: Mapping[str, str], folder: Path, read: Callable[[Path], Content]) -> Content:
    """What `read` makes of the files at these addresses. They reach `folder` only after it has accepted them."""
    from urllib.request import urlopen

    url = next(iter(urls.values()))
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="partial-", dir=folder.parent) as scratch:
            for name, url in urls.items():
                print(f"Downloading {url}", file=sys.stderr)
                with urlopen(url, timeout=TIMEOUT_SECONDS) as reply, Path(scratch, name).open("wb") as file:
                    shutil.copyfileobj(reply, file)
                    if reply.length:  # reading in chunks does not notice a connection that closes early
                        raise OSError(f"{name} ended {reply.length} bytes short")
            content = read(Path(scratch))
            folder.mkdir(exist_ok=True)
            for name in urls:
                Path(scratch, name).replace(folder / name)
            return content
    except Exception as error:  # a wrong file can fail its parser in any way
        raise InputError(
            f"{url}: the download failed ({error}). Try again, or put {', '.join(urls)} in {folder}. "
            "UNIMASK_DATA moves that folder."
        ) from error
