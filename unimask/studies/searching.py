"""Optuna's TPE sampler over cells that read no test label.

A search keeps no state of its own. It is seeded and asks in rounds of a fixed size, so a second call proposes the same
trials again and finds them in the study's folder, and a cluster picks what one machine picks.
"""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from unimask.config.options import Config
from unimask.errors import InputError
from unimask.studies.cells import Bar, Cell, Outcome
from unimask.studies.entries import Entry, blaming
from unimask.studies.space import applied, search_space, suggest, value_of
from unimask.studies.study import Study

log = logging.getLogger(__name__)

AT_ONCE = 4
RANDOM_TRIALS = 7  # before TPE has enough to learn from
FINISHED_BEFORE_PRUNING = 4
LEAST_EPOCHS = 5


@dataclass
class Trial:
    """One choice of values, and how it did."""

    number: int
    values: dict[str, Any]
    asked: Any = None
    """Optuna's trial. The config as written has none, as it may lie outside the space."""
    config: Config | None = None
    outcome: Outcome | None = None


class Search:
    """The trials of one entry, on the split of one seed. It raises their merit, so it lowers an error."""

    def __init__(self, entry: Entry, seed: int, masks: bool = False) -> None:
        self.entry = entry
        self.seed = seed
        self.metric = entry.metric
        self.space = search_space(entry, masks)
        self.trials: list[Trial] = []
        with _optuna() as optuna:
            sampler = optuna.samplers.TPESampler(
                seed=seed, n_startup_trials=RANDOM_TRIALS, multivariate=True, constant_liar=True
            )
            self._optuna = optuna.create_study(direction="maximize", sampler=sampler)

    @property
    def best(self) -> Trial | None:
        """The finished trial with the best validation score; of equals, the first."""
        finished = self._finished()
        if not finished:
            return None
        trial, _ = max(finished, key=lambda pair: pair[1].best(self.metric).merit(self.metric))
        return trial

    @property
    def first_error(self) -> str | None:
        return next((trial.outcome.error for trial in self.trials if trial.outcome and trial.outcome.error), None)

    def ask(self, count: int) -> list[tuple[Trial, Cell]]:
        """New trials. One whose values make no valid config fails here, and gets no cell."""
        entry = self.entry
        bar = self._bar()
        asked = []
        for _ in range(count):
            trial = self._next_trial()
            self.trials.append(trial)
            label = f"{entry.name} on {entry.data}, seed {self.seed}, trial {trial.number}"
            try:
                with blaming("search"):
                    trial.config = trial.config or applied(entry.config, trial.values)
                asked.append((trial, Cell(label, trial.config, entry.graph, self.seed, bar, entry.module)))
            except InputError as error:
                log.warning(f"{label}: failed: {error}")
                self.tell(trial, Outcome(error=str(error)))
        return asked

    def tell(self, trial: Trial, outcome: Outcome) -> None:
        trial.outcome = outcome
        if trial.asked is None:
            return
        with _optuna() as optuna:
            if not outcome.error:
                merit = self.metric.merit(outcome.best(self.metric).val)
                if outcome.result:
                    self._optuna.tell(trial.asked, merit)
                    return
                trial.asked.report(merit, len(outcome.curves))
            # TPE learns nothing from a FAIL, and would go on trying the learning rates that diverge.
            self._optuna.tell(trial.asked, state=optuna.trial.TrialState.PRUNED)

    def _next_trial(self) -> Trial:
        config = self.entry.config
        number = len(self.trials)
        if number == 0 and not config.search:
            return Trial(number, {key: value_of(config, key) for key in self.space}, config=config)
        with _optuna():
            asked = self._optuna.ask()
            return Trial(number, suggest(self.space, asked, config), asked)

    def _finished(self) -> list[tuple[Trial, Outcome]]:
        return [(trial, trial.outcome) for trial in self.trials if trial.outcome and trial.outcome.result]

    def _bar(self) -> Bar:
        """The median rule. It travels with a cell, since a worker cannot reach Optuna's pruner."""
        curves = [[self.metric.merit(epoch.val) for epoch in outcome.curves] for _, outcome in self._finished()]
        if len(curves) < FINISHED_BEFORE_PRUNING:
            return ()
        lengths = [len(curve) for curve in curves]
        padded = [np.pad(curve, (0, max(lengths) - len(curve)), mode="edge") for curve in curves]
        bar = np.median(np.maximum.accumulate(padded, axis=1), axis=0)
        first_judged = max(int(np.median(lengths)) // 4, LEAST_EPOCHS)  # Slow starters get time.
        bar[: first_judged - 1] = -np.inf
        return tuple(bar.tolist())


def check_budget(trials: int, at_once: int, flag: str) -> None:
    for name, number in ((flag, trials), ("--at-once", at_once)):
        if not isinstance(number, int | np.integer) or number < 1:
            raise InputError(f"{name}: should be a whole number of 1 or more, not {number!r}.")


def run_searches(study: Study, searches: list[Search], trials: int, at_once: int) -> None:
    """All in step, so that a cluster has a round of each to work on."""
    for done in range(0, trials, at_once):
        asked = [(search, *pair) for search in searches for pair in search.ask(min(at_once, trials - done))]
        for (search, trial, _), outcome in zip(asked, study.run([cell for *_, cell in asked]), strict=True):
            search.tell(trial, outcome)


@contextmanager
def _optuna() -> Iterator[ModuleType]:
    """The library, without its own messages."""
    try:
        import optuna
    except ModuleNotFoundError:
        raise InputError("Tuning needs Optuna. Install it with: pip install optuna") from None
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            yield optuna
    finally:
        optuna.logging.set_verbosity(level)
