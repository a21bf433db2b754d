"""A trained model, and its predictions on the graph of its run or on another."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from unimask.config.files import Overrides
from unimask.config.load import load_data
from unimask.config.options import Config
from unimask.data import UNLABELLED, Encoder, Graph, load
from unimask.engine import release
from unimask.errors import InputError
from unimask.nn import Model, Scene
from unimask.training.files import Groups
from unimask.training.loop import Trainer, pick_device, seeded
from unimask.training.predictions import check_destination, prediction_table, write_table

if TYPE_CHECKING:
    from pandas import DataFrame

log = logging.getLogger(__name__)

CHUNK_ROWS = 100_000  # for a new graph, which may be far larger than the run's


def snapshot(trainer: Trainer, graph: Graph, train: Tensor) -> Groups:
    """All that predictions need from a trainer that holds its best weights."""
    assert trainer.best is not None
    with torch.no_grad():
        supernodes = trainer.model.supernode_states()
    return {
        "weights": trainer.best_weights,
        "supernodes": supernodes,
        "run": {
            "train_labels": graph.y.where(train, UNLABELLED),
            "val": torch.tensor(trainer.best.val, dtype=torch.float64),
        },
    }


def inputs_fingerprint(graph: Graph) -> str:
    """A hash of the graph without its labels, which recognises it when it is loaded for predictions."""
    return replace(graph, y=graph.y[:0], splits=(), public=None).fingerprint


@dataclass(frozen=True, eq=False)
class Trained:
    """The best weights of one seed, and what ties them to a graph."""

    config: Config
    seed: int
    tensors: Groups
    encoder: Encoder
    fingerprint: str | None = None
    """The `inputs_fingerprint` of the run's graph, if that is not in memory."""
    own_graph: Graph | None = None
    """The run's graph, if it is in memory."""
    on_disk: bool = True
    """Whether `config.data` says where the run's graph is."""

    def graph(self, data: Any = None, overrides: Overrides = None) -> Graph:
        """The run's graph or another, encoded as in training. No label is read."""
        if data is None and self.own_graph is not None:
            return self.own_graph
        if data is None and not self.on_disk:
            raise InputError("This run's graph was a Python object, which is not saved. Give the graph as data.")
        try:
            graph = load(*load_data(data, overrides, self.config.data), encoder=self.encoder)
        except InputError as error:
            if data is None:
                error.add_note("That is where the run found its graph. If it has moved, give it with --data.")
            raise
        for note in graph.notes:
            log.info(note)
        if data is None and not self._is_own(graph):
            log.warning(f"{graph.name} has changed since the run, so it is taken as a new graph.")
        return graph

    def _is_own(self, graph: Graph) -> bool:
        own = self.own_graph
        return graph is own or inputs_fingerprint(graph) == (inputs_fingerprint(own) if own else self.fingerprint)

    def model(self, graph: Graph | None = None, device: str | torch.device = "cpu") -> Model:
        """The model in evaluation mode, on the run's graph or on one from `graph()`."""
        graph, device = graph or self.graph(), pick_device(device)
        chunk = self.config.train.batch_nodes
        with seeded(self.seed):
            if self._is_own(graph):
                labels = self.tensors["run"]["train_labels"]
                seen = labels != UNLABELLED
                scene = Scene(self.config, replace(graph, y=labels), seen, self.seed, device, chunk_rows=chunk)
            elif self.config.model.label_input:
                raise InputError(
                    f"{graph.name} is not the run's graph, and this model reads that graph's training labels "
                    "(model.label_input). Train it on this graph, or again with --set model.label_input=0."
                )
            else:
                states = {name: state.to(device) for name, state in self.tensors.get("supernodes", {}).items()}
                scene = Scene(self.config, graph, None, self.seed, device, states, chunk or CHUNK_ROWS)
            model = Model(scene).to(device)
        try:
            model.load_state_dict(self.tensors["weights"])
        except RuntimeError as error:
            raise InputError(f"The saved weights do not fit the run's config on {graph.name}: {error}") from error
        return model.eval()

    def predict(
        self,
        data: Any = None,
        *,
        out: str | Path | None = None,
        embeddings: bool = False,
        overrides: Overrides = None,
        device: str | torch.device = "auto",
    ) -> "DataFrame":
        """A row per node: `id`, `prediction`, each class's probability, and on request the embedding."""
        if out is not None:
            check_destination(Path(out), self.config.data, load_data(data, overrides, self.config.data)[1])
        device = pick_device(device)
        graph = self.graph(data, overrides)
        try:
            model = self.model(graph, device)
            with torch.no_grad():
                outputs = model.outputs(model.scene.wanted(), embeddings=embeddings)
            table = prediction_table(graph, outputs.logits, outputs.embeddings if embeddings else None)
        finally:
            release()
        if out is not None:
            write_table(table, Path(out))
            log.info(f"Wrote {len(table):,} predictions of seed {self.seed} to {out}")
        return table
