"""A cell is the unit of a study: one config, trained on one graph with one seed."""

import hashlib
import json
import logging
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from typing import Any

import torch
from pydantic import BaseModel

from unimask import origins
from unimask.config.options import Config
from unimask.data import Graph
from unimask.errors import InputError
from unimask.masks.partitions import partitioner
from unimask.options import Component
from unimask.plugins import loaded, used_by
from unimask.studies.modules import OwnModule
from unimask.studies.peaks import Peak
from unimask.tasks import Metric
from unimask.tasks.signatures import Factory
from unimask.training.identity import run_identity
from unimask.training.loop import Epoch, Trainer
from unimask.training.runs import train

Bar = tuple[float, ...]
"""For each epoch, the merit below which a trial is pruned: see `Metric.merit`. The last holds for all later ones."""


@dataclass(frozen=True)
class Cell:
    """All that one run of a study needs."""

    label: str
    """For messages."""
    config: Config
    graph: Graph
    seed: int
    bar: Bar | None = None
    """Makes it a trial, which reads no test label."""
    module: OwnModule | None = None

    @property
    def metric(self) -> Metric:
        return Metric.pick(self.graph.metric)

    @property
    def factory(self) -> Factory | None:
        return self.module.factory if self.module else None

    def key(self, device: torch.device) -> str:
        """A hash of all that decides the outcome."""
        identity = {
            "run": run_identity(self.config, self.graph, self.seed),
            "has baselines": self.graph.own,
            "module": (self.module.identity, self.graph.lists_both_ways) if self.module else None,
            "bar": self.bar,
            "device": device.type,
            "partitioner": partitioner(),
            "code": self._code(),
        }
        return hashlib.sha256(json.dumps(identity).encode()).hexdigest()

    def plugins(self) -> list[type[Component]]:
        """Those that it may use. A user's module could name any."""
        return loaded() if self.module else used_by(self.config)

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
    def state(self) -> str:
        if self.error:
            return "failed"
        return "finished" if self.result else "pruned"

    def best(self, metric: Metric) -> Epoch:
        """The epoch that training keeps."""
        return max(self.curves, key=lambda epoch: epoch.merit(metric))

    def describe(self, metric: Metric) -> str:
        if self.error:
            return f"failed: {self.error}"
        val = f"val {metric.say(self.best(metric).val)}"
        if not self.result:
            return f"{val}, pruned at epoch {len(self.curves)}"
        test = self.result["test"]
        return f"{val}, test {metric.say(test['mean'])}" if test else val


class _Pruned(Exception):
    """Ends a trial that has fallen below its bar."""


def run_cell(
    config: Config, graph: Graph, seed: int, bar: Bar | None, device: torch.device, factory: Factory | None = None
) -> Outcome:
    """Whatever goes wrong becomes the outcome, so that no other cell is lost."""
    outcome = Outcome()
    peak = Peak(device)

    def on_epoch(trainer: Trainer) -> None:
        outcome.curves = trainer.curves
        peak(trainer)
        if bar and trainer.best and not trainer.finished:
            least = bar[min(len(trainer.curves), len(bar)) - 1]
            if trainer.metric.merit(trainer.best.val) < least:
                raise _Pruned

    log = logging.getLogger(train.__module__)
    level = log.level
    log.setLevel(logging.WARNING)  # The study reports each seed itself, with the model's name.
    try:
        with peak:
            seeds = range(seed, seed + 1)
            outcome.result = train(
                config, graph, seeds, device, on_epoch=on_epoch, test=bar is None, module=factory
            ).to_dict()
    except _Pruned:
        pass
    except Exception as error:
        log.debug("A cell failed.", exc_info=True)
        outcome.error = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
    finally:
        log.setLevel(level)
    outcome.peak_memory_mb = peak.megabytes
    return outcome


@cache
def release_name() -> str:
    """The version, and the source that this process imported."""
    return f"{version('unimask')}+{origins.PACKAGE_DIGEST_AT_IMPORT[:12]}"
