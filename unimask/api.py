"""The functions that `unimask` exports. Each takes what users have: names, paths, dicts and graphs of any kind."""

import logging
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from unimask import masks as algebra
from unimask.config.files import Overrides
from unimask.config.load import load_config, load_data
from unimask.data import load, split, to_pyg
from unimask.errors import InputError
from unimask.nn import Model, Scene
from unimask.plugins import load_installed
from unimask.training.folder import claim, open_run
from unimask.training.loop import pick_device
from unimask.training.ranks import Ranks
from unimask.training.results import Result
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
    return to_pyg(load(*load_data(data, {"data": options})))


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
    seeds, device = seed_range(seed, runs), pick_device(ranks.own(pick_device(device)))
    resolved, source, preset = load_config(config, data, overrides)
    with nullcontext() if out is None or ranks.rank else claim(Path(out), resume) as folder, ranks.joined(device):
        graph = load(source, resolved.data)
        for note in graph.notes:
            log.info(note)
        if folder:
            folder.prepare(resolved, graph, seeds, str(device), on_disk=source is None, ranks=ranks.count)
        if ranks.count > 1:
            ranks.require_same(graph=graph.fingerprint, seeds=seeds, config=resolved.model_dump(exclude={"data"}))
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
    overrides: Overrides = None,
    device: Device = "auto",
) -> "DataFrame":
    """A row per node of the run's graph, or of `data`: `id`, `prediction` and each class's probability."""
    return load_run(folder).predict(data, out=out, embeddings=embeddings, overrides=overrides, device=device)


def build_model(
    config: ConfigLike, data: Any = None, *, overrides: Overrides = None, seed: int = 0, device: Device = "cpu"
) -> Model:
    """An `nn.Module` for your own loop: `model()` gives [nodes, classes] logits.

    It sees the labels of `model.train_mask`: the graph's `train_mask`, or what `data.split` asks for. With neither it
    sees none, since any node may be one that you test on. Its weights come from torch's generator, as any module's do.
    """
    resolved, source, _ = load_config(config, data, overrides)
    graph, device = load(source, resolved.data), pick_device(device)
    if not graph.classes:
        raise InputError(f"{graph.name}: has no labels, so the number of classes is unknown. Give it `y`.")
    has_split = graph.splits or resolved.data.split
    seen = split(graph, resolved.data, seed).train if has_split else torch.zeros(graph.nodes, dtype=torch.bool)
    scene = Scene(resolved, graph, seen, seed, device)
    if not has_split and any(scene.labels(name) is not None for name in scene.sets):
        log.warning(f"{graph.name} has no train_mask, so the label supernodes stay empty. Set one to fill them.")
    if not has_split and resolved.model.label_input:
        log.warning(f"{graph.name} has no train_mask, so model.label_input has no label to show. Set one.")
    model = Model(scene).to(device)
    model.train_mask = seen
    return model


def build_mask(
    expression: str,
    data: Any = None,
    *,
    nodes: Mapping[str, Any] | None = None,
    masks: Mapping[str, str] | None = None,
    seed: int = 0,
) -> "algebra.Mask":
    """The mask of an expression, for `attend`. `nodes` and `masks` are those sections of a config."""
    load_installed()
    source, options = load_data(data)
    graph = load(source, options)
    return algebra.build_mask(expression, graph, split(graph, options, seed).train, nodes, masks, seed)
