"""The commands for many runs: `compare` and `tune`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

import unimask
from unimask.cli.base import (
    ConfigName,
    Data,
    Device,
    Json,
    Overrides,
    Plugins,
    Runs,
    Seed,
    app,
    command,
    option,
    print_json,
)

Out = Annotated[
    Path | None,
    option("--out", metavar="DIR", help="The study's folder; name it again to resume (default: a new one in runs/)."),
]
AtOnce = Annotated[int, option("--at-once", metavar="N", help="Trials proposed in each round (default: 4).")]
Ray = Annotated[str | None, option("--ray", metavar="ADDRESS", help="Spread the runs over Ray: local, or a cluster.")]

_MOST_TRIALS_SHOWN = 3


@app.command()
def compare(
    configs: Annotated[
        list[str],
        typer.Argument(
            metavar="CONFIG...", help="YAML files, names from `unimask list`, or FILE.py:NAME for a module."
        ),
    ],
    data: Annotated[
        list[str] | None, option("--data", metavar="DATA", help="A data set, as for `run`. May be repeated.")
    ] = None,
    runs: Runs = 1,
    seed: Seed = 0,
    overrides: Overrides = None,
    sweep: Annotated[
        list[str] | None, option("--sweep", metavar="KEY=V1,V2,...", help="Try each value. May be repeated.")
    ] = None,
    ablate: Annotated[
        bool, option("--ablate", help="Also drop each expert, and on collections each encoding; swap the router.")
    ] = False,
    trials: Annotated[int | None, option("--tune", metavar="N", help="First tune every model with N trials.")] = None,
    at_once: AtOnce = 4,
    device: Device = "auto",
    ray: Ray = None,
    out: Out = None,
    as_json: Json = False,
    plugins: Plugins = None,
) -> None:
    """Train several models on the same splits and seeds, and tell wins from ties."""
    with command(plugins):
        from unimask.cli.printing import say
        from unimask.studies.tables import tables

        with _working_in(out, "compare") as folder:
            results = unimask.compare(
                configs,
                data or None,
                overrides=overrides,
                runs=runs,
                seed=seed,
                sweep=sweep,
                ablate=ablate,
                tune=trials,
                at_once=at_once,
                device=device,
                ray=ray,
                out=folder,
            ).attrs["results"]
        if as_json:
            print_json(results)
        else:
            for table in tables(results):
                _print(*table)
        say(f"The tables and report.html are in {folder}")
        if failed := sum(len(row["failures"]) for row in results):
            runs_failed = "1 run" if failed == 1 else f"{failed} runs"
            say(f"Error: {runs_failed} failed. With --out {folder}, the others are not repeated.")
    raise typer.Exit(1 if failed else 0)


@app.command()
def tune(
    config: ConfigName,
    data: Data = None,
    trials: Annotated[int, option("--trials", metavar="N", help="How many trials in all (default: 20).")] = 20,
    masks: Annotated[bool, option("--masks", help="Also search which experts to use.")] = False,
    seed: Annotated[int, option("--seed", metavar="S", help="The seed of the search and its split (default: 0).")] = 0,
    overrides: Overrides = None,
    at_once: AtOnce = 4,
    device: Device = "auto",
    ray: Ray = None,
    out: Out = None,
    as_json: Json = False,
    plugins: Plugins = None,
) -> None:
    """Search a model's settings by the validation score, and write the best as a config."""
    with command(plugins):
        from unimask.cli.printing import say

        with _working_in(out, "tune", config) as folder:
            table = unimask.tune(
                config,
                data,
                overrides=overrides,
                trials=trials,
                masks=masks,
                seed=seed,
                at_once=at_once,
                device=device,
                ray=ray,
                out=folder,
            )
        summary = table.attrs["summary"]
        print_json(summary) if as_json else _print_search(summary)
        with_seed = f" --seed {seed}" if seed else ""
        say(f"To score it on the test {summary['level']}s: unimask run {folder / 'best.yaml'}{with_seed}")


@contextmanager
def _working_in(out: Path | None, name: str, config: str | None = None) -> Iterator[Path]:
    """The study's folder. Meanwhile stdout is kept for the result, as Ray prints there when it loses a worker."""
    from unimask.training.folder import fresh_folder

    with nullcontext(out) if out else fresh_folder(name, config) as folder, redirect_stdout(sys.stderr):
        yield folder


def _print_search(summary: dict[str, Any]) -> None:
    from unimask.studies.resolving import as_typed
    from unimask.studies.tables import titled
    from unimask.studies.tuning import best_first
    from unimask.tasks import Metric

    metric = Metric.pick(summary["metric"])
    best = summary["best"]
    states = [trial["state"] for trial in summary["trials"]]
    shown = [trial for trial in best_first(summary) if trial["state"] == "finished"][:_MOST_TRIALS_SHOWN]
    rows = [[f"Validation {titled(metric)}", *(metric.show(trial["val"]) for trial in shown)]]
    rows += [[key, *(as_typed(trial["values"][key]) for trial in shown)] for key in best["values"]]
    _print(
        f"{summary['model']} on {summary['data']}, split: {summary['split']}, seed {summary['seed']}",
        ["", f"Trial {best['trial']} (best)", *(f"Trial {trial['trial']}" for trial in shown[1:])],
        rows,
        [f"Trials: {', '.join(f'{states.count(state)} {state}' for state in dict.fromkeys(states))}."],
    )


def _print(title: str, headings: list[str], rows: list[list[str]], notes: list[str]) -> None:
    from unimask.cli.printing import print_unfolded, printable

    print(printable(title), end="\n\n")
    print_unfolded(headings, rows)
    print("", *map(printable, notes), "", sep="\n")
