"""`tune`: the best settings, and on request the best experts, for one config on one data set."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from unimask.config.files import Overrides
from unimask.config.options import Config
from unimask.config.reading import to_yaml
from unimask.errors import InputError
from unimask.studies.data_sets import Single
from unimask.studies.entries import entries
from unimask.studies.formats import csv
from unimask.studies.searching import AT_ONCE, Search, Trial, check_budget, run_searches
from unimask.studies.study import open_study
from unimask.tasks import Metric
from unimask.training.runs import seed_range

if TYPE_CHECKING:
    from pandas import DataFrame

BEST = "best.yaml"
TRIALS = "trials.csv"
SUMMARY = "tune.json"


def tune(
    config: str | Path | Mapping[str, Any],
    data: Any = None,
    *,
    overrides: Overrides = None,
    trials: int = 20,
    masks: bool = False,
    seed: int = 0,
    at_once: int = AT_ONCE,
    device: str | torch.device = "auto",
    ray: str | None = None,
    out: str | Path | None = None,
) -> "DataFrame":
    """A row per trial, the best first. Its `attrs` hold the best `config`, which `run` takes, and the `summary`.

    Trials train on the split of `seed` and read no test label. Nothing is written unless `out` names a folder.
    """
    from pandas import DataFrame

    check_budget(trials, at_once, "--trials")
    seed = seed_range(seed, 1)[0]
    entry, *others = entries([config], Single(data), overrides, [seed])
    if entry.module or others:
        raise InputError("tune: takes one config, and writes one. For several, or a module, use compare with --tune.")
    entry.check_data(seed)
    search = Search(entry, seed, masks)
    with open_study(out, (BEST, TRIALS, SUMMARY), device, ray) as study:
        run_searches(study, [search], trials, at_once)
        best = search.best
        rows = [_row(trial, search.metric) for trial in search.trials]
        if not (best and best.config and best.outcome and best.outcome.result):
            raise InputError(f"{entry.name}: every trial failed. The first: {search.first_error}")
        summary = {
            "model": entry.name,
            "data": entry.data,
            "level": entry.graph.level,
            **{key: best.outcome.result[key] for key in ("task", "label_type", "metric", "split")},
            "seed": search.seed,
            "folder": None if out is None else str(out),
            "best": rows[best.number],
            "trials": rows,
        }
        table = DataFrame([row | row["values"] for row in best_first(summary)]).drop(columns="values")
        study.save(BEST, to_yaml(runnable(best.config)))
        study.save(TRIALS, csv(table))
        study.save(SUMMARY, json.dumps(summary, indent=2) + "\n")
    table.attrs = {"config": runnable(best.config), "summary": summary}
    return table


def runnable(config: Config) -> dict[str, Any]:
    """With no parent and no preset, so that nothing can override what the search chose."""
    return {key: value for key, value in config.written().items() if key != "search"}


def best_first(summary: dict[str, Any]) -> list[dict[str, Any]]:
    """A search's trials: the finished ones, the pruned ones and the failed ones, each by their validation score."""
    metric = Metric.pick(summary["metric"])
    others = [row for row in summary["trials"] if row["trial"] != summary["best"]["trial"]]
    scored = [row for row in others if row["state"] != "failed"]
    scored.sort(key=lambda row: (row["state"] != "finished", -metric.merit(row["val"])))
    return [summary["best"], *scored, *(row for row in others if row["state"] == "failed")]


def _row(trial: Trial, metric: Metric) -> dict[str, Any]:
    outcome = trial.outcome
    assert outcome is not None
    return {
        "trial": trial.number,
        "state": outcome.state,
        "val": None if outcome.error else outcome.best(metric).val,
        "epochs": len(outcome.curves),
        "error": outcome.error,
        "values": trial.values,
    }
