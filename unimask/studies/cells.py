"""A cell is the unit of a study: one config, trained on one graph with one seed."""

import hashlib
import json
import logging
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel

import unimask
from unimask import origins
from unimask.config.options import Config
from unimask.data import Graph
from unimask.errors import InputError
from unimask.masks.partitions import partitioner
from unimask.options import Component
from unimask.plugins import used_by
from unimask.studies.peaks import Peak
from unimask.training.loop import Epoch, Trainer
from unimask.training.runs import train


@dataclass(frozen=True)
class Cell:
    label: str
    """For messages."""
    config: Config
    graph: Graph
    seed: int
    bar: tuple[float, ...] | None = None
    """Makes it a trial, which reads no test label and is pruned if its best score so far is below its epoch's entry."""

    def key(self, device: torch.device) -> str:
        """A hash of all that decides the outcome. Files may move, so the graph counts by its content."""
        graph = self.graph
        content = self.config.model_dump(mode="json", exclude={"name", "about", "differs", "search"})
        content["data"] = content["data"]["split"], graph.fingerprint, graph.metric, graph.own
        text = json.dumps(content)  # Unsorted, since the router takes the experts in turn.
        identity = text, self.seed, self.bar, device.type, partitioner(), self._code()
        return hashlib.sha256(repr(identity).encode()).hexdigest()

    def plugins(self) -> list[type[Component]]:
        return used_by(self.config)

    def _code(self) -> list[tuple[str, str]]:
        """Each source as it was imported and as it is now: after an edit, a live process may run some of each."""
        plugins = [member.defined_in() for member in self.plugins()]
        ours = release_name(), origins.package_digest()
        return [ours, *sorted((plugin.digest, plugin.digest_now()) for plugin in plugins)]


class Outcome(BaseModel):
    """A cell has finished if it has a `result` and failed if it has an `error`. With neither, it was pruned."""

    result: dict[str, Any] | None = None
    """What `run --json` prints for this seed."""
    error: str | None = None
    curves: list[Epoch] = []
    peak_memory_mb: float | None = None

    @property
    def best(self) -> tuple[float, float]:
        """Orders outcomes as training orders epochs: by the validation score, then by the validation loss."""
        return max((epoch.val, -epoch.val_loss) for epoch in self.curves)

    def __str__(self) -> str:
        if self.error:
            return f"failed: {self.error}"
        if not self.result:
            return f"val {self.best[0]:.2%}, pruned at epoch {len(self.curves)}"
        test = self.result["test"]
        return f"val {self.best[0]:.2%}" + (f", test {test['mean']:.2%}" if test else "")


class _Pruned(Exception):
    pass


def run_cell(config: Config, graph: Graph, seed: int, bar: tuple[float, ...] | None, device: torch.device) -> Outcome:
    """Whatever goes wrong becomes the outcome, so that no other cell is lost."""
    outcome = Outcome()
    peak = Peak(device)

    def on_epoch(trainer: Trainer) -> None:
        outcome.curves = trainer.curves
        peak(trainer)
        if bar and trainer.best and not trainer.finished and trainer.best.val < bar[: len(trainer.curves)][-1]:
            raise _Pruned

    log = logging.getLogger(train.__module__)
    level = log.level
    log.setLevel(logging.WARNING)  # The study reports each seed itself, with the model's name.
    try:
        with peak:
            seeds = range(seed, seed + 1)
            outcome.result = train(config, graph, seeds, device, on_epoch=on_epoch, test=bar is None).to_dict()
    except _Pruned:
        pass
    except Exception as error:
        log.debug("A cell failed.", exc_info=True)
        outcome.error = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
    finally:
        log.setLevel(level)
    outcome.peak_memory_mb = peak.megabytes
    return outcome


def file_of(member: type[Component]) -> Path | None:
    return member.defined_in().file


@cache
def release_name() -> str:
    """The version, and the source that this process imported."""
    return f"{unimask.__version__}+{origins.PACKAGE_DIGEST_AT_IMPORT[:12]}"
