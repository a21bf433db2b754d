"""`compare`: models x data sets x seeds, all on the same splits."""

import hashlib
import json
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from unimask.config.files import Overrides
from unimask.config.reading import to_yaml
from unimask.data import split
from unimask.errors import InputError
from unimask.studies import formats
from unimask.studies.ablations import ablated
from unimask.studies.cells import Cell, Outcome
from unimask.studies.entries import Entry, entries
from unimask.studies.scoring import Row, scored
from unimask.studies.searching import AT_ONCE, Search, check_budget, run_searches
from unimask.studies.study import Study, open_study
from unimask.studies.sweeps import Sweep, swept
from unimask.studies.tables import runs_frame, summary_frame, tables
from unimask.studies.tuning import runnable
from unimask.training.runs import seed_range

if TYPE_CHECKING:
    from pandas import DataFrame

FILES = ("compare.json", "table.csv", "runs.csv", "table.md", "table.tex", "report.html")
MAX_RUNS = 1_000_000


def compare(
    configs: Any,
    data: Any = None,
    *,
    overrides: Overrides = None,
    runs: int = 1,
    seed: int = 0,
    sweep: Sweep = None,
    ablate: bool = False,
    tune: int | None = None,
    at_once: int = AT_ONCE,
    device: str | torch.device = "auto",
    ray: str | None = None,
    out: str | Path | None = None,
) -> "DataFrame":
    """A row per model and data set. `attrs["results"]` is what `--json` prints.

    `data` is one data set or a list of them. A list of PyG graphs with a label each is one data set.

    `configs` is a model, a list of them, or a dict of them by name. A model is a config, a factory of your own
    `nn.Module`, or `{"module": factory, "train": {...}}`.

    A run that fails is named in the column `error`, and stops no other. Nothing is written unless `out` is given.
    """
    seeds = seed_range(seed, runs)
    if tune is not None:
        check_budget(tune, at_once, "--tune")
    rows = entries(configs, data, overrides, seeds)
    for entry in {entry.data: entry for entry in rows}.values():
        entry.check_data(seed)
    if out is not None:
        rows = [_recognisable(entry, seed) for entry in rows]
    rows = swept(rows, sweep)
    rows = ablated(rows) if ablate else rows
    if (size := len(rows) * len(seeds)) > MAX_RUNS:
        raise InputError(f"--runs: the study would have {size:,} runs, and the limit is {MAX_RUNS:,}. Ask for fewer.")
    searches = _searches(rows, seeds) if tune else {}

    with open_study(out, FILES, device, ray) as study:
        run_searches(study, list(dict.fromkeys(searches.values())), tune or 0, at_once)
        results: list[Row] = [row | {"trials": tune or 0} for row in scored(_train(study, rows, seeds, searches))]
        for entry, row in zip(rows, results, strict=True):
            for run in row["runs"] if tune else ():
                run["tuned"] = _keep_choice(study, searches[entry, run["seed"]])
        table = summary_frame(results)
        if study.folder:
            _write(study, results, table)
    table.attrs["results"] = results
    return table


def _recognisable(entry: Entry, seed: int) -> Entry:
    if entry.module is None:
        return entry
    return replace(entry, module=entry.module.recognisable(entry.config, entry.graph, seed))


def _searches(rows: list[Entry], seeds: range) -> dict[tuple[Entry, int], Search]:
    """One for each split, as what one split tunes on is tested in another."""
    by_split: dict[tuple[Entry, bytes], Search] = {}
    searches = {}
    for entry in rows:
        for seed in seeds:
            masks = torch.stack(split(entry.graph, entry.config.data, seed)[:3])
            key = entry, hashlib.sha256(masks.numpy().data).digest()
            if key not in by_split:
                by_split[key] = Search(entry, seed)
            searches[entry, seed] = by_split[key]
    return searches


def _train(
    study: Study, rows: list[Entry], seeds: range, searches: dict[tuple[Entry, int], Search]
) -> dict[Entry, dict[int, Outcome]]:
    cells = {}
    outcomes = {}
    for entry in rows:
        for seed in seeds:
            config = entry.config
            if search := searches.get((entry, seed)):
                if not (search.best and search.best.config):
                    outcomes[entry, seed] = Outcome(error=f"every trial failed. The first: {search.first_error}")
                    continue
                config = search.best.config
            label = f"{entry.name} on {entry.data}, seed {seed}"
            cells[entry, seed] = Cell(label, config, entry.graph, seed, module=entry.module)
    outcomes |= zip(cells, study.run(list(cells.values())), strict=True)
    return {entry: {seed: outcomes[entry, seed] for seed in seeds} for entry in rows}


def _keep_choice(study: Study, search: Search) -> dict[str, Any]:
    assert search.best and search.best.config
    if search.entry.module:  # no file can hold it
        return {"values": search.best.values, "config": None}
    text = to_yaml(runnable(search.best.config))
    name = f"tuned/{hashlib.sha256(text.encode()).hexdigest()[:12]}.yaml"
    study.save(name, text)
    return {"values": search.best.values, "config": str(study.folder / name) if study.folder else None}


def _write(study: Study, results: list[Row], table: "DataFrame") -> None:
    from unimask.studies.report import report  # brings in matplotlib

    shown = tables(results)
    study.save("compare.json", json.dumps(results, indent=2) + "\n")
    study.save("table.csv", formats.csv(table))
    study.save("runs.csv", formats.csv(runs_frame(results)))
    study.save("table.md", formats.markdown(shown))
    study.save("table.tex", formats.latex(shown))
    study.save("report.html", report(results))
