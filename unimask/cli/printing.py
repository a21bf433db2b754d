"""What the commands show: results on stdout, progress and messages on stderr."""

import logging
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table

if TYPE_CHECKING:
    from unimask.diagnostics.tables import TextTable
    from unimask.tasks import Metric
    from unimask.training.loop import Trainer
    from unimask.training.results import Result, Spread

_MOST_CLASSES_SHOWN = 50


def printable(text: object) -> str:
    """Users' text must not steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], str(text))


def _console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def say(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


class _Say(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


@contextmanager
def messages() -> Iterator[None]:
    """Show what the package logs."""
    log = logging.getLogger("unimask")
    handler = _Say()
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


@contextmanager
def progress(shown: bool = True) -> Iterator[Callable[["Trainer"], None]]:
    """A callback for each epoch that moves a bar, if stderr is a terminal."""
    console = _console(stderr=True)
    columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    style = {"transient": True, "redirect_stdout": False, "disable": not (shown and console.is_terminal)}
    with Progress(*columns, console=console, refresh_per_second=4, **style) as bar:  # type: ignore[arg-type]
        task = bar.add_task("preparing", total=None)

        def on_epoch(trainer: "Trainer") -> None:
            last = trainer.curves[-1]
            text = f"seed {trainer.seed}  loss {last.loss:.3f}  val {trainer.metric.say(last.val)}"
            bar.update(task, description=text, completed=last.epoch, total=trainer.options.epochs)
            if last.epoch == 1:
                bar.reset(task, completed=1)

        yield on_epoch


def print_table(headings: list[str], rows: Iterable[Iterable[object]], text_columns: int = 1) -> None:
    """The first columns are text, and the others figures."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, heading in enumerate(headings):
        table.add_column(printable(heading), justify="left" if index < text_columns else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(printable, row))
    _console().print(table)


def print_unfolded(headings: list[str], rows: list[list[str]], text_columns: int = 1) -> None:
    """A figure folded over two lines is misread, so this table is as wide as it needs to be."""
    lines = [[printable(cell).replace("\n", " ") for cell in line] for line in (headings, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    for line in lines:
        texts = map(str.ljust, line[:text_columns], widths)
        figures = map(str.rjust, line[text_columns:], widths[text_columns:])
        print("  ".join([*texts, *figures]).rstrip())


def print_parts(parts: "list[str | TextTable]", show_table: Callable[..., None]) -> None:
    """Paragraphs and tables, with an empty line between each two."""
    for number, part in enumerate(parts):
        if number:
            print()
        if isinstance(part, str):
            print(printable(part))
        else:
            show_table(*part)


def _shown(metric: "Metric", score: "Spread | None", runs: int) -> str:
    if score is None:
        return "-"
    return metric.show(score.mean) + (f" ± {metric.show(score.std)}" if runs > 1 else "")


def print_result(result: "Result") -> None:
    from unimask.tasks import Metric
    from unimask.training.results import BASELINE_NAMES

    runs = len(result.runs)
    metric = Metric.pick(result.metric)
    encoder = result.trained.encoder
    predicted = "links" if encoder.level == "link" else ", ".join(encoder.targets)
    labels = f"{result.classes} classes" if result.classes else f"predicting {predicted}"
    sizes = f"{result.nodes:,} nodes, {result.edges:,} edges, {result.features:,} features, {labels}"
    if result.graphs > 1:
        sizes = f"{result.graphs:,} graphs, {sizes}"
    items = f"{encoder.level}s"
    units = "Scores" if metric.higher_is_better else "Errors"
    if metric.is_share:
        units += " in %"
    elif result.label_type == "number" and not metric.higher_is_better:
        units += " in the label's own units"
    print(printable(f"{result.model} on {result.data}: {sizes}"))
    print(printable(f"Split: {result.split}. {units}, over {runs} {'runs' if runs > 1 else 'run'}.\n"))

    rows = [[result.model, _shown(metric, result.val, runs), _shown(metric, result.test, runs)]]
    for key, name in BASELINE_NAMES.items():
        if key in result.baselines:
            rows.append([name, "", _shown(metric, result.baselines[key], runs)])
    print_table(["", f"Validation {metric.title}", f"Test {metric.title}"], rows)

    others = {Metric.pick(name): score for name, score in result.metrics.items() if name != result.metric}
    if others:
        scores = (f"{other.title} {_shown(other, score, runs)}" for other, score in others.items())
        print(f"\nAlso on the test {items}: {', '.join(scores)}")
    best = next(run for run in result.runs if run.seed == result.trained.seed)
    if best.per_class:
        print(f"\nTest {items} by class, for seed {best.seed}:")
        _print_classes(best.per_class, items)
    # The score again, since many classes push its table off the screen.
    cost = f"{result.parameters:,} parameters and {1000 * result.epoch_seconds:,.1f} ms per epoch on {result.device}"
    print(f"\nTest {metric.title} {_shown(metric, result.test, runs)}, with {cost}")
    print(printable(f"Saved in {result.folder}"))


def _print_classes(per_class: dict[str, dict[str, float]], items: str) -> None:
    smallest_last = sorted(per_class.items(), key=lambda item: -item[1]["nodes"])
    rows = (
        [name, *(f"{100 * row[share]:.2f}" for share in ("precision", "recall", "f1")), f"{row['nodes']:,}"]
        for name, row in smallest_last[:_MOST_CLASSES_SHOWN]
    )
    print_table(["Class", "Precision", "Recall", "F1", items.title()], rows)
    if len(smallest_last) > _MOST_CLASSES_SHOWN:
        print(f"and {len(smallest_last) - _MOST_CLASSES_SHOWN:,} smaller classes, which results.json lists")


def print_zoo(models: list[dict[str, Any]]) -> None:
    rows = (
        [model["config"], "\n".join([f"{model['name']}. {model['about']}", *(f"- {d}" for d in model["differs"])])]
        for model in models
    )
    print_table(["Config", "Model, and how it differs from its source"], rows, text_columns=2)
