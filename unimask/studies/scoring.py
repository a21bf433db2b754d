"""From the outcomes of cells to one result per entry, with ranks and paired differences."""

from math import sqrt
from statistics import fmean, median, stdev
from typing import Any

import numpy as np
from pydantic_core import to_jsonable_python
from scipy.special import stdtrit

from unimask.studies.cells import Outcome
from unimask.studies.entries import Entry
from unimask.tasks import Metric
from unimask.training.results import SeedResult, summary

Row = dict[str, Any]
"""What `run --json` prints, and the figures that come of comparing."""


def paired(scores: list[float], others: list[float]) -> dict[str, float | None]:
    """The mean of the differences seed by seed, and Student's 95% interval for it, which one seed cannot give."""
    differences = [score - other for score, other in zip(scores, others, strict=True)]
    mean = fmean(differences)
    count = len(differences)
    if count < 2:
        return {"mean": mean, "low": None, "high": None}
    half = float(stdtrit(count - 1, 0.975)) * stdev(differences) / sqrt(count)
    return {"mean": mean, "low": mean - half, "high": mean + half}


def mean_ranks(merits: list[list[float]]) -> list[float]:
    """For merits by model and seed. The highest has rank 1, and equals share their ranks."""
    table = np.array(merits)
    return [float(((table > own).sum(0) + ((table == own).sum(0) + 1) / 2).mean()) for own in table]


def scored(outcomes: dict[Entry, dict[int, Outcome]]) -> list[Row]:
    """A row for each entry, from the outcome of each of its seeds."""
    rows = {entry: _merged(entry, by_seed) for entry, by_seed in outcomes.items()}
    data_sets = list(dict.fromkeys(entry.data for entry in rows))
    for data in data_sets:
        # An entry that lacks a seed is not ranked: the seeds that it has may be the easy ones.
        _rank({entry: row for entry, row in rows.items() if entry.data == data and not row["failures"]})

    # A model that failed on a data set would shift the others' ranks there, and have none of its own.
    ranks: dict[str, list[float | None]] = {}
    for row in rows.values():
        ranks.setdefault(row["model"], []).append(row["rank"])
    for row in rows.values():
        known = [rank for rank in ranks[row["model"]] if rank is not None]
        row["mean_rank"] = fmean(known) if len(known) == len(data_sets) else None
    return list(rows.values())


def _rank(rows: dict[Entry, Row]) -> None:
    """Fills in how the rows of one data set stand to each other. Differences are in the metric's own units."""
    tests = {entry: [run["test"] for run in row["runs"] if run["test"] is not None] for entry, row in rows.items()}
    if not (tests and all(tests.values())):
        return
    metric = next(iter(rows)).metric
    merits = {entry: [metric.merit(score) for score in scores] for entry, scores in tests.items()}
    best = max(merits, key=lambda entry: fmean(merits[entry]))
    for (entry, row), rank in zip(rows.items(), mean_ranks(list(merits.values())), strict=True):
        row["rank"] = rank
        row["difference"] = paired(tests[entry], tests[best])
        row["verdict"] = "best" if entry is best else _verdict(row["difference"], metric)
        if entry.whole in tests:
            row["effect"] = paired(tests[entry], tests[entry.whole])


def _verdict(difference: dict[str, Any], metric: Metric) -> str | None:
    if difference["high"] is None:
        return None
    at_best = max(metric.merit(difference["low"]), metric.merit(difference["high"]))
    return "worse" if at_best < 0 else "tie"


def _merged(entry: Entry, outcomes: dict[int, Outcome]) -> Row:
    finished = [outcome for outcome in outcomes.values() if outcome.result]
    results = [outcome.result for outcome in finished if outcome.result]
    runs = [SeedResult(**result["runs"][0]) for result in results]
    peaks = [outcome.peak_memory_mb for outcome in finished if outcome.peak_memory_mb is not None]
    as_run = summary(entry.config, entry.graph, runs, [outcome.curves for outcome in finished])
    return {
        "model": entry.name,
        "data": entry.data,
        "level": entry.graph.level,
        "preset": entry.preset,
        "device": results[0]["device"] if results else None,
        **to_jsonable_python(as_run),
        "peak_memory_mb": median(peaks) if peaks else None,
        **dict.fromkeys(("rank", "mean_rank", "difference", "verdict", "effect")),
        "config": entry.model,
        "swept": entry.swept,
        "ablation": entry.ablation,
        "failures": [{"seed": seed, "error": outcome.error} for seed, outcome in outcomes.items() if outcome.error],
    }
