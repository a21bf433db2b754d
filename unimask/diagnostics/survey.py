"""Masks before training: what each costs, what each node reads through it, and how well that should serve."""

from dataclasses import asdict, dataclass, field, fields
from typing import Any

import numpy as np

from unimask.config.options import Config
from unimask.data import Graph, Split
from unimask.diagnostics import theory
from unimask.diagnostics.cost import RegionFigures, plan
from unimask.diagnostics.labels import Labels
from unimask.diagnostics.reach import Reach
from unimask.errors import InputError
from unimask.masks import REAL, Builder, Mask
from unimask.masks.mask import Tiles, subtract, unite
from unimask.nn.options import ExpertOptions
from unimask.tasks import Binding, Task, binding_for

THEORY_CELLS = 1_000_000  # nodes x classes. Past this, the chances are those of a seeded sample of nodes.


@dataclass(eq=False)
class MaskFigures:
    """The fields that are shown are the keys of the JSON."""

    name: str
    expression: str
    entries: int
    density: float
    receptive_field: float
    label_consistency: float | None
    sampled_nodes: int | None
    leaks_labels: bool
    memory: dict[str, int]
    regions: list[RegionFigures]
    mask: Mask = field(repr=False)
    by_node: dict[str, np.ndarray] = field(repr=False)
    """`receptive_field`, `label_consistency` and `chance` of each real node, with NaN where there is none."""
    chance: float | None = None
    best_share: float | None = None

    def to_dict(self) -> dict[str, Any]:
        shown = {entry.name: getattr(self, entry.name) for entry in fields(self) if entry.repr}
        return shown | {"regions": [asdict(region) for region in shown.pop("regions")]}


def bind(config: Config, graph: Graph, chosen: Split, seed: int) -> Binding:
    """As a run on this split would."""
    task = Task.of(graph, config.data.task, graph.y[chosen.train])
    return binding_for(config, graph, task, graph.with_labels_of(chosen.train).y, seed=seed)


def union_of_kinds(expert: ExpertOptions) -> str:
    """The expression for all that an expert reads."""
    if len(expert.kinds) == 1:
        return expert.kinds[0]
    return " | ".join(f"({kind})" for kind in expert.kinds)


def survey(
    experts: dict[str, ExpertOptions], config: Config, builder: Builder, labels: Labels | None
) -> tuple[list[MaskFigures], float | None]:
    """The figures of each mask, and the noise that the theorem was given. `labels` are those of the nodes."""
    if labels is None:
        return [_figures(name, expert, config, builder) for name, expert in experts.items()], None
    classes = len(labels.graph.classes)
    noise = None
    # The features of a collection are mostly categories, which are no Gaussians around a class's mean.
    if labels.has_theory and not labels.graph.is_collection and classes > 1 and labels.y.max() >= 0:
        noise = theory.noise_of(labels.graph.x.numpy(), labels.y, classes)
    found = []
    for name, expert in experts.items():
        figures = _figures(name, expert, config, builder)
        reach = Reach.of(figures.mask, builder.members)
        _add_consistency(figures, reach, labels)
        if noise is not None:
            _add_chances(figures, reach, labels.y, classes, noise)
        found.append(figures)
    chances = np.stack([figures.by_node["chance"] for figures in found])
    if (everywhere := ~np.isnan(chances).any(0)).any():
        for figures, share in zip(found, theory.best_shares(chances[:, everywhere]), strict=True):
            figures.best_share = float(share)
    return found, noise


def mean(values: np.ndarray) -> float | None:
    """Of the values that are not NaN."""
    defined = values[~np.isnan(values)]
    return float(defined.mean(dtype=np.float64)) if len(defined) else None


def _add_consistency(figures: MaskFigures, reach: Reach, labels: Labels) -> None:
    figures.by_node["label_consistency"] = labels.consistency(reach)
    figures.label_consistency = mean(figures.by_node["label_consistency"])
    if len(reach.rows) < reach.nodes:
        figures.sampled_nodes = len(reach.rows)


def _add_chances(figures: MaskFigures, reach: Reach, y: np.ndarray, classes: int, noise: float) -> None:
    known = np.random.default_rng(0).permutation(np.flatnonzero(y >= 0))
    nodes = np.sort(known[np.isin(known, reach.rows)][: THEORY_CELLS // classes])
    if len(nodes):
        figures.by_node["chance"][nodes] = theory.chance(reach.class_counts(nodes, y, classes), y[nodes], noise)
        figures.chance = mean(figures.by_node["chance"])


def _figures(name: str, expert: ExpertOptions, config: Config, builder: Builder) -> MaskFigures:
    """Those that need no labels."""
    mask = builder.mask(union_of_kinds(expert))
    nodes = mask.sizes[REAL]
    entries = sum((tile.row_counts() for (u, _), tile in mask.tiles.items() if u == REAL), np.zeros(nodes, np.int64))
    by_node = {"receptive_field": entries, **{key: np.full(nodes, np.nan) for key in ("label_consistency", "chance")}}
    rows_by_graph = np.sum([builder.sizes(node_set) for node_set in mask.used_sizes], axis=0, dtype=np.float64)
    regions, memory = plan(_kinds(expert, builder), mask.sizes, expert, config.model.width, config.engine.mode)
    return MaskFigures(
        name=name,
        expression=mask.expression,
        entries=mask.nnz,
        density=mask.nnz / float(np.square(rows_by_graph).sum()),
        receptive_field=float(entries.mean()),
        label_consistency=None,
        sampled_nodes=None,
        leaks_labels=_leaks(expert, builder),
        memory=memory,
        regions=regions,
        mask=mask,
        by_node=by_node,
    )


def _kinds(expert: ExpertOptions, builder: Builder) -> dict[str | None, Tiles]:
    """The entries of each kind by its name. A pair belongs to the first kind that has it."""
    if isinstance(expert.mask, str):
        return {None: builder.mask(expert.mask).tiles}
    kinds: dict[str | None, Tiles] = {}
    taken: Tiles = {}
    for name, expression in expert.mask.items():
        kinds[name] = subtract(builder.mask(expression).tiles, taken)
        taken = unite(taken, kinds[name])
    return kinds


def _leaks(expert: ExpertOptions, builder: Builder) -> bool:
    try:
        for expression in expert.kinds:
            builder.algebra.check_no_leak(expression)
    except InputError:
        return True
    return False
