"""`inspect`: which mask suits a graph before training, and what a model learned after."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from unimask.config.files import Overrides
from unimask.config.load import load_config
from unimask.config.options import Config
from unimask.config.zoo import zoo_files
from unimask.data import Graph, split
from unimask.diagnostics.inspection import Inspection, rows_of
from unimask.diagnostics.labels import Labels
from unimask.diagnostics.learned import Learned
from unimask.diagnostics.survey import bind, survey
from unimask.engine import release
from unimask.errors import InputError, at
from unimask.nn.options import ExpertOptions
from unimask.tasks import Model
from unimask.training.devices import pick_device
from unimask.training.files import reading
from unimask.training.folder import CURVES, MANIFEST, open_run, read_curves
from unimask.training.loop import Epoch
from unimask.training.memory import Estimate
from unimask.training.results import Result
from unimask.training.runs import seed_range
from unimask.training.trained import Trained

log = logging.getLogger(__name__)

# What masks alone are inspected in, so that `--set` finds the keys that a config has.
_BARE = {"nodes": {"cluster": {"by": "metis"}, "label": {"by": "label"}, "hub": {"by": "learned"}}}


def inspect(
    target: str | Path | Mapping[str, Any] | Result | None = None,
    data: Any = None,
    *,
    mask: str | Sequence[str] | None = None,
    overrides: Overrides = None,
    seed: int | None = None,
    all_labels: bool = False,
    node: str | int | None = None,
    out: str | Path | None = None,
    device: str | torch.device = "auto",
) -> Inspection:
    """The figures of a config's masks, of those in `mask`, or of a run: its folder, or the result of `run`.

    Test nodes count as unlabelled without `all_labels`. Nothing is written unless `out` names a folder.
    """
    extra = list(dict.fromkeys([mask] if isinstance(mask, str) else mask or ()))
    if target is None and not extra:
        raise InputError("inspect: needs a config, a run folder or a mask, as in: unimask inspect --mask 'A^2 - A'")
    if out is not None:
        _check_folder(Path(out))
    device = pick_device(device)
    trained, curves = _open(target, seed)
    if trained:
        config = trained.config
        seed = trained.seed
        graph, _ = trained.labelled_graph(data, overrides)
    elif node is not None:
        raise InputError("--node: explains a prediction, so it needs a run folder. Train one with `unimask run`.")
    else:
        seed = seed_range(seed or 0, 1)[0]
        config, graph = _load(target, data, overrides, extra)
    chosen = split(graph, config.data, seed)
    labels = Labels.of(graph, shown=graph.labelled if all_labels else ~chosen.test)
    with at("--node"):
        explained = rows_of(graph, [] if node is None else [node])

    try:
        learned = None
        if trained:
            scored, name = (chosen.test, "test") if all_labels else (chosen.val, "validation")
            model = trained.model(graph, device)
            assert isinstance(model, Model)
            learned = Learned(model, graph, labels, scored.numpy(), name, seed, curves)
        builder = learned.model.binding.builder if learned else graph.builder(config.algebra(), chosen.train, seed)
        experts = {} if target is None else config.experts()
        given = {f"({e})" if e in experts else e: ExpertOptions(mask=e).within(config.model) for e in extra}
        masks, noise = survey(experts | given, config, builder, labels)
        found = Inspection(config.name if experts else None, graph, chosen.name, all_labels, noise, masks, builder)
        if learned:
            found = replace(found, learned=learned, node=learned.explain(*explained) if explained else None)
        elif experts and graph.outputs:
            estimate = Estimate(bind(config, graph, chosen, seed), float(chosen.train.float().mean()))
            found = replace(found, training_memory=round(estimate.bytes(config.train.batch_nodes)))
        if out is not None:
            from unimask.diagnostics.report import save  # brings in matplotlib and pandas

            log.info(f"Wrote {save(found, Path(out))}")
    finally:
        release()
    return found


def _check_folder(out: Path) -> None:
    nearest = next(path for path in (out.absolute(), *out.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise InputError(f"--out: {nearest} is a file. Name a folder for the page.")


def _load(target: Any, data: Any, overrides: Overrides, masks: list[str]) -> tuple[Config, Graph]:
    bare = _BARE | {"model": {"experts": {"any": "I"}}}
    loaded = load_config(bare if target is None else target, data, overrides)
    with at("--mask"):
        loaded.config.algebra().sets(*masks)  # A mistake should not wait for a large graph to load.
    loaded, graph = loaded.with_graph()
    for note in graph.notes:
        log.info(note)
    return loaded.config, graph


def _open(target: Any, seed: int | None) -> tuple[Trained | None, dict[int, list[Epoch]]]:
    """The trained model and each seed's curves, if the target is a run."""
    if isinstance(target, Result):
        if seed not in (None, target.trained.seed):
            raise InputError(
                f"seed: a result keeps its best seed alone, {target.trained.seed}. Inspect the run folder."
            )
        return target.trained, target.history
    if not isinstance(target, str | Path) or not os.path.isdir(target):  # noqa: PTH112 (never raises)
        return None, {}
    if str(target) in zoo_files() and not Path(target, MANIFEST).exists():
        return None, {}
    trained = open_run(Path(target), seed)
    curves = {}
    for path in Path(target).glob(f"seed-*/{CURVES}"):
        with reading(path):
            curves[int(path.parent.name.removeprefix("seed-"))] = read_curves(path.parent)
    return trained, dict(sorted(curves.items()))
