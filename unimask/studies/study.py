"""Runs cells, here or on Ray, and keeps each finished one in the study's folder."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import torch

from unimask.errors import InputError
from unimask.studies.cells import Cell, Outcome, run_cell
from unimask.training import notices
from unimask.training.devices import pick_device
from unimask.training.files import write
from unimask.training.locks import locked

log = logging.getLogger(__name__)

CELLS = "cells"
MARK = ".unimask.study"

Workers = Callable[[dict[str, Cell], torch.device], Iterator[tuple[str, Outcome]]]
"""Gives each cell's key and outcome as soon as it is there."""


def one_by_one(cells: dict[str, Cell], device: torch.device) -> Iterator[tuple[str, Outcome]]:
    for key, cell in cells.items():
        yield key, run_cell(cell.config, cell.graph, cell.seed, cell.bar, device, cell.factory)


@dataclass(frozen=True)
class Study:
    """Where cells run, and the folder that keeps them, if there is one."""

    folder: Path | None
    device: torch.device
    workers: Workers = one_by_one

    def run(self, cells: list[Cell]) -> list[Outcome]:
        """An outcome for each cell. Equal cells are trained once, and those in the folder not at all."""
        keys = [cell.key(self.device) for cell in cells]
        distinct = dict(zip(keys, cells, strict=True))
        done = {key: outcome for key in distinct if (outcome := self._kept(key))}
        for key, outcome in done.items():
            log.info(f"{distinct[key].label}: {outcome.describe(distinct[key].metric)} (kept from before)")
        waiting = {key: cell for key, cell in distinct.items() if key not in done}
        for key, outcome in self.workers(waiting, self.device):
            done[key] = outcome
            if not outcome.error:
                self.save(f"{CELLS}/{key}.json", outcome.model_dump_json())
            level = logging.WARNING if outcome.error else logging.INFO
            log.log(level, f"{waiting[key].label}: {outcome.describe(waiting[key].metric)}")
        return [done[key] for key in keys]

    def save(self, name: str, content: str) -> None:
        if self.folder:
            write(self.folder / name, content.encode(errors="replace"))

    def _kept(self, key: str) -> Outcome | None:
        if self.folder:
            with suppress(FileNotFoundError, ValueError):  # A damaged cell is trained again.
                outcome = Outcome.model_validate_json((self.folder / CELLS / f"{key}.json").read_bytes())
                return outcome if outcome.curves else None
        return None


@contextmanager
def open_study(
    out: str | Path | None, writes: Iterable[str], device: str | torch.device, ray: str | None
) -> Iterator[Study]:
    """`writes` names the files that the study will save."""
    folder = None if out is None else Path(out)
    with ExitStack() as stack:
        if ray is None:
            study = Study(folder, pick_device(device))
        else:
            from unimask.studies.cluster import Cluster, connected

            stack.enter_context(connected(ray))
            cluster = Cluster(device)
            study = Study(folder, cluster.device, cluster)
        if folder:
            stack.enter_context(_claim(folder, writes))
        stack.enter_context(_each_notice_once())
        yield study


@contextmanager
def _each_notice_once() -> Iterator[None]:
    """What a run says before its first epoch would be said again for every seed and trial."""
    said = set()

    def is_new(record: logging.LogRecord) -> bool:
        if record.msg in said:
            return False
        said.add(record.msg)
        return True

    notices.log.addFilter(is_new)
    try:
        yield
    finally:
        notices.log.removeFilter(is_new)


@contextmanager
def _claim(folder: Path, writes: Iterable[str]) -> Iterator[None]:
    """The folder, for this process alone. Only in one that is marked as a study's are files replaced."""
    mark = folder / MARK
    if not mark.exists() and (taken := [name for name in writes if (folder / name).exists()]):
        raise InputError(f"{folder}: holds {taken[0]}, which the study would overwrite. Use another --out.")
    with locked(folder, "study"):
        mark.touch()
        try:
            yield
        except (KeyboardInterrupt, OSError) as error:
            error.add_note(f"Finished runs are kept. To go on, repeat the command with --out {folder}")
            raise
