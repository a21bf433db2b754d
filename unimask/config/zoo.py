"""Finding configs: by path, or by their name in the zoo."""

import os
from pathlib import Path
from typing import Any

from unimask.config.reading import read_file
from unimask.errors import InputError, suggest

SUFFIXES = (".yaml", ".yml")

_PACKAGE = Path(__file__).resolve().parents[1]
ZOO = _PACKAGE / "zoo" if (_PACKAGE / "zoo").is_dir() else _PACKAGE.parent / "zoo"


def zoo_files() -> dict[str, Path]:
    """Each zoo name with its file, those in sub-folders last."""
    paths = sorted(ZOO.rglob("*.yaml"), key=lambda path: (len(path.parts), path))
    return {path.relative_to(ZOO).with_suffix("").as_posix(): path for path in paths}


def find(name: str | Path, extended_by: Path | None = None) -> Path:
    """The file that a path or zoo name stands for. A bare zoo name always means the zoo's file."""
    zoo = zoo_files()
    if str(name) in zoo:
        return zoo[str(name)]
    path = (extended_by.parent if extended_by else Path()) / os.path.expanduser(name)  # noqa: PTH111 (never raises)
    for candidate in (f"{path}{suffix}" for suffix in ("", *SUFFIXES)):
        if os.path.exists(candidate) and not os.path.isdir(candidate):  # noqa: PTH110, PTH112 (never raise)
            return Path(candidate)
    # Outside a checkout there is no zoo/ folder, but `zoo/NAME.yaml` is still clear.
    in_zoo = Path(name).as_posix().removeprefix("zoo/").removesuffix(".yaml")
    if in_zoo in zoo and Path(name).parts[0] == "zoo":
        return zoo[in_zoo]
    raise InputError(f"'{name}' is neither a config file nor a model of the zoo. {suggest(in_zoo, zoo)}")


def describe_zoo() -> list[dict[str, Any]]:
    """What each model of the zoo says of itself."""
    files = {name: read_file(path) for name, path in zoo_files().items()}
    return [
        {
            "config": name,
            "name": file.get("name", name),
            "about": file.get("about", ""),
            "differs": _differences(file),
        }
        for name, file in files.items()
    ]


def _differences(file: dict[str, Any]) -> list[str]:
    """Each with its task, where the tasks have their own."""
    by_task = {task: section["differs"] for task, section in file.get("tasks", {}).items() if "differs" in section}
    if not by_task:
        return file.get("differs", [])
    by_task = {"node": file.get("differs", [])} | by_task
    return [f"On {task}s: {line}" for task, lines in by_task.items() for line in lines]
