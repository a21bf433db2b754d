"""The functions that train and predict. Each takes what users have: names, paths, dicts and graphs of any kind."""

import logging
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from unimask.config.files import Overrides
from unimask.config.load import load_config, load_data
from unimask.data import load, to_pyg
from unimask.data.links import LinkGraph
from unimask.data.links.arrays import links_to_pyg
from unimask.errors import InputError
from unimask.masks import partitions
from unimask.tasks import Task
from unimask.training.devices import pick_device
from unimask.training.folder import Beginning, claim, open_run
from unimask.training.identity import graph_hash
from unimask.training.migrations import with_meaning_of_format_1
from unimask.training.ranks import Ranks
from unimask.training.results import Result
from unimask.training.run_graph import load_as_trained
from unimask.training.runs import OnEpoch, seed_range, train
from unimask.training.trained import Trained

if TYPE_CHECKING:
    from pandas import DataFrame
    from torch_geometric.data import Data

log = logging.getLogger(__name__)

ConfigLike = str | Path | Mapping[str, Any]
Device = str | torch.device


def load_graph(data: Any = None, **options: Any) -> "Data":
    """A PyG `Data` from a name, a folder, a file, frames or networkx. `options` are the keys of a `data:` section."""
    graph = load(*load_data(data, {"data": {"node_order": "rows", **options}}))
    return links_to_pyg(graph) if isinstance(graph, LinkGraph) else to_pyg(graph)


def run(
    config: ConfigLike,
    data: Any = None,
    *,
    overrides: Overrides = None,
    runs: int = 1,
    seed: int = 0,
    device: Device = "auto",
    out: str | Path | None = None,
    resume: bool = False,
    on_epoch: OnEpoch | None = None,
) -> Result:
    """Train `runs` seeds from `seed` on. Nothing is written unless `out` names a folder.

    Under torchrun all ranks train one model together, and each gets the result.
    """
    if resume and out is None:
        raise InputError("--resume: needs --out, the folder of the run to go on with.")
    ranks = Ranks.launched()
    seeds = seed_range(seed, runs)
    loaded = load_config(config, data, overrides)
    Task.named(loaded.config.data.task)  # a mistyped name should not wait for the data to load
    backend = loaded.config.engine.backend
    device = pick_device(ranks.own(pick_device(device, backend)), backend)
    with ExitStack() as stack:
        folder = None if out is None or ranks.rank else stack.enter_context(claim(Path(out), resume))
        stack.enter_context(ranks.joined(device))
        beginning = ranks.first(folder.beginning if folder else lambda: Beginning(partitions.partitioner()))
        stack.enter_context(partitions.using(beginning.partitioner))
        if beginning.in_format_1:
            loaded = loaded._replace(config=with_meaning_of_format_1(loaded.config))
        if beginning.old_encoder:
            loaded, graph = loaded.with_graph(partial(load_as_trained, encoder=beginning.old_encoder))
        else:
            loaded, graph = loaded.with_graph(partial(load, seeds=seeds))
        resolved = loaded.config
        preset = loaded.preset
        for note in graph.notes:
            log.info(note)
        if folder:
            folder.prepare(resolved, graph, seeds, str(device), on_disk=loaded.source is None, ranks=ranks.count)
        if ranks.count > 1:
            ranks.require_same(
                graph=graph_hash(resolved, graph), seeds=seeds, config=resolved.model_dump(exclude={"data"})
            )
        return train(resolved, graph, seeds, device, folder=folder, on_epoch=on_epoch, preset=preset, ranks=ranks)


def load_run(folder: str | Path, seed: int | None = None) -> Trained:
    """The trained model in a run folder: that of `seed`, or else the one with the best validation score."""
    return open_run(Path(folder), seed)


def predict(
    folder: str | Path,
    data: Any = None,
    *,
    out: str | Path | None = None,
    embeddings: bool = False,
    splits: bool = False,
    pairs: Any = None,
    top: int | None = None,
    seed: int | None = None,
    overrides: Overrides = None,
    device: Device = "auto",
) -> "DataFrame":
    """A row per node or graph of the run's data, or of `data`: `id`, `prediction`, and each class or target.

    For links: `source`, `target` and `score`, of the `pairs` in a file or a frame, or of each node's `top` suggestions.
    """
    return load_run(folder, seed).predict(
        data, out=out, embeddings=embeddings, splits=splits, pairs=pairs, top=top, overrides=overrides, device=device
    )
