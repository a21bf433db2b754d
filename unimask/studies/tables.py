"""The results of a comparison as tables: data frames of numbers, and text for people."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from unimask.studies.formats import ScoreTable
from unimask.studies.scoring import Row
from unimask.tasks import Metric
from unimask.training.results import BASELINE_NAMES

if TYPE_CHECKING:
    from pandas import DataFrame


def summary_frame(results: list[Row]) -> "DataFrame":
    """A row per model and data set."""
    from pandas import DataFrame

    swept = swept_keys(results)
    has_ablations = any(row["ablation"] for row in results)

    def flat(row: Row) -> dict[str, Any]:
        def parts(key: str, *others: str) -> dict[str, Any]:
            found = row[key] or {}
            return {key: found.get("mean"), **{f"{key}_{other}": found.get(other) for other in others}}

        return {
            **{key: row[key] for key in ("model", "data", "metric", "split")},
            **{key: row["swept"].get(key) for key in swept},
            "runs": len(row["runs"]),
            **parts("val", "std"),
            **parts("test", "std"),
            **{key: row[key] for key in ("rank", "mean_rank")},
            **parts("difference", "low", "high"),
            "verdict": row["verdict"],
            **(parts("effect", "low", "high") if has_ablations else {}),
            **{key: row[key] for key in ("parameters", "epoch_seconds", "peak_memory_mb", "trials")},
            "error": row["failures"][0]["error"] if row["failures"] else None,
        }

    return DataFrame(map(flat, results)).astype({"parameters": "Int64"})


def runs_frame(results: list[Row]) -> "DataFrame":
    """A row per finished run."""
    from pandas import DataFrame

    keys = ["seed", "split", "val", "test", "best_epoch", "epochs", "epoch_seconds", "parameters"]
    rows = [[row["model"], row["data"], row["metric"], *map(run.get, keys)] for row in results for run in row["runs"]]
    return DataFrame(rows, columns=["model", "data", "metric", *keys])


def swept_keys(results: list[Row]) -> list[str]:
    """A user's own module may lack some."""
    return list(max((row["swept"] for row in results), key=len))


def titled(metric: Metric) -> str:
    """Its name, and that it is in percent or that less is better, where that is so."""
    title = f"{metric.title} in %" if metric.is_share else metric.title
    return title if metric.higher_is_better else f"{title} (lower is better)"


def by_data(results: list[Row]) -> dict[str, list[Row]]:
    names = dict.fromkeys(row["data"] for row in results)
    return {name: [row for row in results if row["data"] == name] for name in names}


def tables(results: list[Row]) -> list[ScoreTable]:
    """One for each data set, and then, if there are several, one for all."""
    groups = by_data(results)
    each = [_table(data, rows) for data, rows in groups.items()]
    return [*each, _overview(groups)] if len(groups) > 1 else each


def _table(data: str, rows: list[Row]) -> ScoreTable:
    seeds = len(rows[0]["runs"]) + len(rows[0]["failures"])
    split = next(
        (row["split"] for row in sorted(rows, key=lambda row: len(row["failures"])) if row["split"]), "unknown"
    )
    columns: dict[str, Callable[[Row], str]] = {
        "Model": lambda row: row["model"],
        "Validation": lambda row: _score(row, "val"),
        "Test": lambda row: _score(row, "test"),
        "Mean rank": lambda row: _number(row["rank"], ".2f"),
        "From the best": _from_best,
        "From the whole": lambda row: _interval(row, "effect"),
        "Parameters": lambda row: _number(row["parameters"], ","),
        "s/epoch": lambda row: _number(row["epoch_seconds"], ".4f"),
        "Peak MB": lambda row: _number(row["peak_memory_mb"], ",.0f"),
    }
    notes = [
        f"Mean ± standard deviation over {seeds} seeds. Differences are paired by seed, with their 95% interval; "
        "a tie is one whose interval reaches 0."
        if seeds > 1
        else "One seed cannot tell a difference from chance. Ask for five or more runs."
    ]
    if any(row["ablation"] for row in rows):
        notes.append("The whole is the model before its ablation.")
    else:
        del columns["From the whole"]
    if trials := rows[0]["trials"]:
        items = f"{rows[0]['level']}s"
        notes.append(f"Every model was tuned with the same budget: {trials} trials on each split's validation {items}.")
    if rows[0]["task"] == "link" and (heuristics := next(filter(None, (row["baselines"] for row in rows)), None)):
        metric = Metric.pick(rows[0]["metric"])
        scores = (f"{BASELINE_NAMES[name]} {metric.show(score['mean'])}" for name, score in heuristics.items())
        notes.append(f"To beat, on the test links: {', '.join(scores)}.")
    notes += [f"Failed: {row['model']}, seed {f['seed']}: {f['error']}" for row in rows for f in row["failures"][:1]]
    title = f"{data}: {titled(Metric.pick(rows[0]['metric']))}, split: {split}"
    return ScoreTable(title, list(columns), [[cell(row) for cell in columns.values()] for row in rows], notes)


def _overview(groups: dict[str, list[Row]]) -> ScoreTable:
    found = {(row["model"], data): row for data, rows in groups.items() for row in rows}
    ranks = {row["model"]: row["mean_rank"] for row in found.values()}
    metrics = {data: Metric.pick(rows[0]["metric"]) for data, rows in groups.items()}
    headings = [f"{data}: {titled(metric)}" for data, metric in metrics.items()]
    rows = [
        [model, *(_score(found.get((model, data)), "test") for data in groups), _number(rank, ".2f")]
        for model, rank in ranks.items()
    ]
    notes = ["Models are ranked on each seed. Each data set has the same weight in the mean."]
    return ScoreTable("All data sets: test scores, on the splits above", ["Model", *headings, "Mean rank"], rows, notes)


def _number(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


def _score(row: Row | None, key: str) -> str:
    if not row or not row[key]:
        return "failed" if row and not row["runs"] else "-"
    metric = Metric.pick(row["metric"])
    runs = len(row["runs"])
    text = metric.show(row[key]["mean"])
    if runs > 1:
        text += f" ± {metric.show(row[key]['std'])}"
    return f"{text} ({runs} of {runs + len(row['failures'])})" if row["failures"] else text


def _from_best(row: Row) -> str:
    if row["verdict"] == "best":
        return "best"
    interval = _interval(row, "difference")
    return f"tie: {interval}" if row["verdict"] == "tie" else interval


def _interval(row: Row, key: str) -> str:
    difference = row[key]
    if not difference:
        return "-"
    metric = Metric.pick(row["metric"])
    mean = _signed(metric, difference["mean"])
    if difference["low"] is None:
        return mean
    return f"{mean} ({_signed(metric, difference['low'])}, {_signed(metric, difference['high'])})"


def _signed(metric: Metric, value: float) -> str:
    size = metric.show(abs(value))
    return f"-{size}" if value < 0 and size != metric.show(0.0) else f"+{size}"
