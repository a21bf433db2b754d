"""What a run reports. The fields are those of `unimask run --json`."""

from dataclasses import asdict, dataclass, field, fields
from statistics import fmean, median, median_low, stdev
from typing import TYPE_CHECKING, Any

from unimask.config.options import Config
from unimask.data import Graph
from unimask.training.loop import Epoch
from unimask.training.trained import Trained

if TYPE_CHECKING:
    from pandas import DataFrame

BASELINE_NAMES = {
    "features_only": "Features only",
    "majority": "Majority class",
    "mean": "Training mean",
    "common_neighbours": "Common neighbours",
    "adamic_adar": "Adamic-Adar",
}


@dataclass(frozen=True)
class Spread:
    """The mean over runs and the sample standard deviation, which is 0 for one run."""

    mean: float
    std: float

    @classmethod
    def of(cls, scores: list[float | None]) -> "Spread | None":
        known = [score for score in scores if score is not None]
        return cls(fmean(known), stdev(known) if len(known) > 1 else 0.0) if known else None


@dataclass(frozen=True)
class SeedResult:
    """One run, at its best validation epoch. Test figures are missing where they were not asked for or undefined."""

    seed: int
    val: float
    test: float | None
    best_epoch: int
    epochs: int
    epoch_seconds: float
    parameters: int
    split: str
    metrics: dict[str, float | None] = field(default_factory=dict)
    per_class: dict[str, dict[str, float]] = field(default_factory=dict)
    baselines: dict[str, float | None] = field(default_factory=dict)


@dataclass(frozen=True)
class Result:
    """All runs of one config on one graph."""

    model: str
    data: str
    task: str
    label_type: str
    metric: str
    split: str
    preset: str | None
    device: str
    graphs: int
    nodes: int
    edges: int
    features: int
    classes: int
    val: Spread
    test: Spread | None
    metrics: dict[str, Spread | None]
    baselines: dict[str, Spread | None]
    parameters: int
    epoch_seconds: float
    folder: str | None
    runs: list[SeedResult]
    trained: Trained = field(repr=False, compare=False)
    """The model of the seed with the best validation score."""
    history: dict[int, list[Epoch]] = field(repr=False, compare=False)
    """Each seed's epochs; `curves` is the same as a table."""

    def to_dict(self) -> dict[str, Any]:
        """What `unimask run --json` prints."""
        return {entry.name: _plain(getattr(self, entry.name)) for entry in fields(self) if entry.repr}

    @property
    def curves(self) -> "DataFrame":
        """A row per seed and epoch."""
        from pandas import DataFrame

        rows = [(seed, *epoch) for seed, epochs in self.history.items() for epoch in epochs]
        return DataFrame(rows, columns=["seed", *Epoch._fields])

    def predict(self, data: Any = None, **options: Any) -> "DataFrame":
        """`unimask.predict` for this run."""
        return self.trained.predict(data, **options)


def summary(config: Config, graph: Graph, runs: list[SeedResult], curves: list[list[Epoch]]) -> dict[str, Any]:
    """The fields of a `Result` that follow from the graph and the seeds. A study's row may have no seed."""
    splits = list(dict.fromkeys(run.split for run in runs))
    names = {"metrics": runs[0].metrics if runs else (), "baselines": runs[0].baselines if runs else ()}
    return {
        "task": config.data.task or graph.level,
        "label_type": graph.label_type,
        "metric": graph.metric,
        "split": f"{len(splits)} splits from {splits[0]}" if len(splits) > 1 else next(iter(splits), None),
        "graphs": graph.topology.graphs,
        "nodes": graph.nodes,
        "edges": graph.edges,
        "features": graph.x.shape[1],
        "classes": len(graph.classes),
        "val": Spread.of([run.val for run in runs]),
        "test": Spread.of([run.test for run in runs]),
        "metrics": {name: Spread.of([run.metrics.get(name) for run in runs]) for name in names["metrics"]},
        "baselines": {name: Spread.of([run.baselines.get(name) for run in runs]) for name in names["baselines"]},
        "parameters": median_low(run.parameters for run in runs) if runs else None,
        "epoch_seconds": median(epoch.seconds for epochs in curves for epoch in epochs) if runs else None,
        "runs": runs,
    }


def _plain(value: Any) -> Any:
    if isinstance(value, Spread | SeedResult):
        return asdict(value)
    if isinstance(value, dict):
        return {name: _plain(inner) for name, inner in value.items()}
    return [_plain(inner) for inner in value] if isinstance(value, list) else value
