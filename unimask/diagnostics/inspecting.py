"""`inspect`: which mask suits a graph before training, and what a model learned after."""

import logging
import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch

from unimask.config.files import Overrides
from unimask.config.load import load_config
from unimask.config.options import Config
from unimask.config.zoo import zoo_files
from unimask.data import Graph, load, split
from unimask.diagnostics.inspection import Inspection
from unimask.diagnostics.links import on_training_edges
from unimask.diagnostics.question import Question
from unimask.diagnostics.subject import Subject
from unimask.engine import release
from unimask.errors import InputError, at
from unimask.nn.options import ExpertOptions
from unimask.training.devices import pick_device
from unimask.training.files import reading
from unimask.training.folder import CURVES, MANIFEST, open_run, read_curves
from unimask.training.loop import Epoch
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
    graph: str | int | None = None,
    label: str | int | None = None,
    out: str | Path | None = None,
    device: str | torch.device = "auto",
) -> Inspection:
    """The figures of a config's masks, of those in `mask`, or of a run: its folder, or the result of `run`.

    `node` or `graph` is the id of one whose prediction is explained; for a graph, that of the class or target `label`.
    Test labels are hidden without `all_labels`. Nothing is written unless `out` names a folder.
    """
    extra = list(dict.fromkeys([mask] if isinstance(mask, str) else mask or ()))
    if target is None and not extra:
        raise InputError("inspect: needs a config, a run folder or a mask, as in: unimask inspect --mask 'A^2 - A'")
    if out is not None:
        _check_folder(Path(out))
    device = pick_device(device)
    trained, curves = _open(target, seed)
    question = Question(node, graph, label)
    question.check(trained)

    if trained is None:
        seeds = seed_range(seed or 0, 1)
        config, loaded = _load(target, data, overrides, extra, seeds)
        subject = Subject(config, loaded, split(loaded, config.data, seeds[0]), seeds[0], all_labels, question)
    elif trained.encoder.level == "link":
        loaded = trained.graph(data, overrides)
        chosen = split(loaded, trained.config.data, trained.seed)
        subject = Subject(trained.config, loaded, chosen, trained.seed, all_labels, question)
    elif graph is not None and data is not None:  # as for `predict`: any graphs, and no label is read
        subject = Subject(trained.config, trained.graph(data, overrides), None, trained.seed, all_labels, question)
    else:
        loaded, chosen = trained.labelled_graph(data, overrides)
        subject = Subject(trained.config, loaded, chosen, trained.seed, all_labels, question)
    if subject.graph.level == "link":
        subject = on_training_edges(subject)
        trained = None

    experts = {} if target is None else subject.config.experts()
    given = {f"({e})" if e in experts else e: ExpertOptions(mask=e).within(subject.config.model) for e in extra}
    try:
        if trained:
            found = subject.after_training(trained, curves, device, experts | given)
        else:
            found = subject.before_training(experts | given, is_a_model=bool(experts))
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


def _load(target: Any, data: Any, overrides: Overrides, masks: list[str], seeds: range) -> tuple[Config, Graph]:
    bare = _BARE | {"model": {"experts": {"any": "I"}}}
    loaded = load_config(bare if target is None else target, data, overrides)
    with at("--mask"):
        loaded.config.algebra().sets(*masks)  # A mistake should not wait for a large graph to load.
    loaded, graph = loaded.with_graph(partial(load, seeds=seeds))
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
