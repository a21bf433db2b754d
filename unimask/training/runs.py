"""Runs of one config on one graph, seed after seed, with or without a folder."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from statistics import median
from typing import Any

import numpy as np
import torch

from unimask.config.options import Config
from unimask.data import Graph, split
from unimask.engine import release
from unimask.errors import InputError
from unimask.tasks import LinkBinding, Metric, Task
from unimask.tasks.class_metrics import per_class
from unimask.tasks.signatures import Factory
from unimask.training.baselines import baselines
from unimask.training.files import Groups, write_json
from unimask.training.folder import RESULTS, RunFolder
from unimask.training.link_baselines import heuristics
from unimask.training.loop import Diverged, Epoch, Trainer
from unimask.training.makers import FROM_CONFIG, FromFactory
from unimask.training.notices import announce
from unimask.training.randomness import own_modes
from unimask.training.ranks import ALONE, Ranks
from unimask.training.results import Result, SeedResult, summary
from unimask.training.run_graph import RunGraph
from unimask.training.tensorboard import check_tensorboard, tensorboard
from unimask.training.trained import Trained, snapshot

log = logging.getLogger(__name__)

MAX_SEED = 2**31 - 1

OnEpoch = Callable[[Trainer], None]
Finished = tuple[SeedResult, list[Epoch], Groups]


def seed_range(seed: int, runs: int) -> range:
    if not isinstance(runs, int | np.integer) or runs < 1:
        raise InputError(f"--runs: should be a whole number of 1 or more, not {runs!r}.")
    if not isinstance(seed, int | np.integer) or seed < 0 or seed + runs - 1 > MAX_SEED:
        raise InputError(f"--seed: every seed should be a whole number from 0 to {MAX_SEED:,}; the first is {seed!r}.")
    return range(seed, seed + runs)


@own_modes()
def train(
    config: Config,
    graph: Graph,
    seeds: range,
    device: torch.device,
    *,
    folder: RunFolder | None = None,
    on_epoch: OnEpoch | None = None,
    test: bool = True,
    preset: str | None = None,
    ranks: Ranks = ALONE,
    module: Factory | None = None,
) -> Result:
    """Train each seed on its own split. With `test=False`, no test label is read. Only rank 0 has a folder.

    `module` makes a user's own `nn.Module`, which is trained in place of the config's network.
    """
    if module is not None and folder:
        raise InputError("out: a run folder holds no code, so it cannot hold a module of your own. Leave this out.")
    maker = FROM_CONFIG if module is None else FromFactory(module)
    config = maker.settings(config)
    if config.train.tensorboard and not ranks.rank:
        check_tensorboard(has_folder=folder is not None)
    metric = Task.unfitted(graph, config.data.task).metric
    runs: list[SeedResult] = []
    history: dict[int, list[Epoch]] = {}
    announces = module is None  # the notices and the estimate of memory are about a config's network

    def train_seed(seed: int) -> Finished:
        nonlocal announces
        chosen = split(graph, config.data, seed)
        trainer = Trainer(config, graph, chosen, seed, device, ranks, checks_memory=announces, maker=maker)
        if announces:
            announce(trainer)
        announces = False  # later seeds use the same memory again, and have nothing new to say
        _fit(trainer, folder, on_epoch)
        return ranks.first(partial(_finish, trainer, folder, test))

    try:
        for seed in seeds:
            finished = ranks.first(partial(folder.finished, seed) if folder else lambda: None)
            run, history[seed], tensors = finished or train_seed(seed)
            if all(metric.merit(run.val) > metric.merit(other.val) for other in runs):
                best = Trained(config, seed, tensors, graph.encoder, RunGraph(config, graph), maker=maker)
            runs.append(run)
            scores = f"val {metric.say(run.val)}" + ("" if run.test is None else f", test {metric.say(run.test)}")
            log.info(f"seed {seed}: {graph.metric} {scores}, at epoch {run.best_epoch} of {run.epochs}")
    finally:
        release()

    result = Result(
        model=config.name,
        data=graph.name,
        preset=preset,
        device=str(device),
        folder=str(folder.path) if folder else None,
        **summary(config, graph, runs, list(history.values())),
        trained=best,
        history=history,
    )
    if folder:
        write_json(folder.path / RESULTS, result.to_dict())
    return result


def _finish(trainer: Trainer, folder: RunFolder | None, test: bool) -> Finished:
    graph = trainer.graph
    tensors = snapshot(trainer)
    scores: dict[str, Any] = _test_scores(trainer) if test else {"test": None}
    if test and isinstance(trainer.binding, LinkBinding):
        scores["baselines"] = heuristics(trainer.binding, trainer.split) if trainer.options.baselines else {}
    elif test and graph.own and trainer.options.baselines:
        scores["baselines"] = baselines(trainer.config, graph, trainer.split, trainer.seed, trainer.device)
    assert trainer.best is not None
    result = SeedResult(
        seed=trainer.seed,
        val=trainer.best.val,
        best_epoch=trainer.best.epoch,
        epochs=len(trainer.curves),
        epoch_seconds=median(epoch.seconds for epoch in trainer.curves),
        parameters=sum(weight.numel() for weight in trainer.model.parameters()),
        split=trainer.split.name,
        **scores,
    )
    if folder:
        folder.save(trainer.seed, tensors, trainer.curves, result)
    return result, trainer.curves, tensors


def _fit(trainer: Trainer, folder: RunFolder | None, on_epoch: OnEpoch | None) -> None:
    ranks = trainer.ranks
    state = ranks.first(partial(_resume, trainer, folder))
    if state and ranks.rank:
        trainer.restore(state)
    callbacks = [on_epoch] if on_epoch else []
    with ExitStack() as stack:
        if folder:
            callbacks.insert(0, folder.checkpoint)
            if trainer.options.tensorboard:
                callbacks.insert(0, stack.enter_context(tensorboard(folder.of(trainer.seed), len(trainer.curves) + 1)))
        try:
            trainer.fit(*callbacks)
        except Diverged as error:
            if trainer.best:
                _keep_best(trainer, folder, error)
            raise


def _resume(trainer: Trainer, folder: RunFolder | None) -> Groups | None:
    """Go on from the folder's checkpoint, and return the state if other ranks need it."""
    if folder:
        folder.begin()
        folder.restore(trainer)
    if not trainer.curves or trainer.ranks.count == 1:
        return None
    return {group: {name: t.cpu() for name, t in tensors.items()} for group, tensors in trainer.state().items()}


def _keep_best(trainer: Trainer, folder: RunFolder | None, error: Diverged) -> None:
    assert trainer.best is not None
    graph = trainer.graph
    trainer.restore_best()
    tensors = trainer.ranks.first(partial(snapshot, trainer))
    error.trained = Trained(
        trainer.config, trainer.seed, tensors, graph.encoder, RunGraph(trainer.config, graph), maker=trainer.maker
    )
    if folder:
        folder.save(trainer.seed, tensors, trainer.curves, None)
        error.add_note(f"The best weights, of epoch {trainer.best.epoch}, are kept in {folder.path}.")


def _test_scores(trainer: Trainer) -> dict[str, Any]:
    graph = trainer.graph
    predictions, labels = trainer.on_test_part()
    metrics = Metric.for_labels(graph.label_type) | {graph.metric: trainer.metric}
    scores = {name: metric.score(predictions, labels) for name, metric in metrics.items()}
    if scores[graph.metric] is None:
        log.warning(f"seed {trainer.seed}: the test labels do not vary, so their {graph.metric} is undefined.")
    by_class = per_class(predictions, labels, graph.classes) if graph.classes else {}
    return {"test": scores[graph.metric], "metrics": scores, "per_class": by_class}
