"""A trained model, and its predictions on the graph of its run or on another."""

import logging
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from unimask.config.files import Overrides
from unimask.config.load import load_data
from unimask.config.options import Config
from unimask.data import Encoder, Graph, Split, load, split
from unimask.data.links import LinkGraph
from unimask.data.splits import PARTS
from unimask.engine import release
from unimask.errors import InputError
from unimask.masks import partitions
from unimask.tasks import Binding, BoundModel, LinkModel, Task, binding_for
from unimask.training.devices import pick_device
from unimask.training.files import Groups
from unimask.training.link_predictions import LinkScorer, check_request
from unimask.training.loop import Trainer
from unimask.training.makers import FROM_CONFIG, Maker
from unimask.training.predictions import check_destination, prediction_table, write_table
from unimask.training.randomness import own_modes, seeded
from unimask.training.run_graph import RunGraph, load_as_trained

if TYPE_CHECKING:
    from pandas import DataFrame

log = logging.getLogger(__name__)

CHUNK_ROWS = 100_000  # for a new graph, which may be far larger than the run's


def snapshot(trainer: Trainer) -> Groups:
    """All that predictions need from a trainer that holds its best weights."""
    assert trainer.best is not None
    return {
        "weights": trainer.best_weights,
        "supernodes": trainer.model.supernode_states(),
        "task": trainer.task.fitted,
        "run": {
            "train_labels": trainer.train_labels,
            "split": torch.stack(trainer.split[:3]),
            "val": torch.tensor(trainer.best.val, dtype=torch.float64),
        },
    }


@dataclass(frozen=True, eq=False)
class Trained:
    """The best weights of one seed, and what ties them to a graph."""

    config: Config
    seed: int
    tensors: Groups
    encoder: Encoder
    run_graph: RunGraph
    partitioner: str = field(default_factory=partitions.partitioner)
    """What cut the run's graph. Other parts would give other predictions."""
    maker: Maker = FROM_CONFIG

    def graph(self, data: Any = None, overrides: Overrides = None) -> Graph:
        """The run's graph or another, encoded as in training. No label is read."""
        if data is None and self.run_graph.in_memory:
            return self.run_graph.in_memory
        with self.run_graph.finding(data):
            graph = load(*load_data(data, overrides, self.config.data), encoder=self.encoder)
        for note in graph.notes:
            log.info(note)
        if data is None and not self.is_own(graph):
            log.warning(f"{graph.name} has changed since the run, so it is taken as a new graph.")
        return graph

    def labelled_graph(self, data: Any = None, overrides: Overrides = None) -> tuple[Graph, Split]:
        """The run's own graph with its labels, and the split that this seed was trained on."""
        source, options = load_data(data, overrides, self.config.data)
        if options.split != self.config.data.split:
            raise InputError("data.split: a run keeps the split that it was trained on. Leave this key out.")
        graph = self.run_graph.in_memory
        if data is not None or graph is None:
            with self.run_graph.finding(data):
                graph = load_as_trained(source, options, self.encoder)
        if not self.is_own(graph):
            raise InputError(
                f"{graph.name}: is not the graph that this run was trained on, or has changed since. Give that graph "
                "with --data. For the masks on another graph, inspect the run's config.yaml."
            )
        chosen = split(graph, self.config.data, self.seed)
        seen = graph.with_labels_of(chosen.train).y
        if seen.shape != self.train_labels.shape or not torch.allclose(seen, self.train_labels, 0, 0, equal_nan=True):
            raise InputError(
                f"{graph.name}: its labels or its split have changed since the run, so the held-out nodes are unknown. "
                "Give the graph as it was with --data, or train again."
            )
        return graph, chosen

    @property
    def train_labels(self) -> Tensor:
        """The `y` of the run's graph, with all but the training nodes unlabelled."""
        return self.tensors["run"]["train_labels"]

    def is_own(self, graph: Graph) -> bool:
        return self.run_graph.matches(graph)

    @own_modes()
    def model(self, graph: Graph | None = None, device: str | torch.device = "cpu") -> BoundModel:
        """The model in evaluation mode, on the run's graph or on one from `graph()`."""
        graph = graph or self.graph()
        with partitions.using(self.partitioner):
            binding = self._bound(graph, pick_device(device, self.config.engine.backend))
        with seeded(self.seed, binding.device):
            model = self.maker.model(binding)
        try:
            model.load_state_dict(self.tensors["weights"])
        except RuntimeError as error:
            raise InputError(f"The saved weights do not fit the run's config on {graph.name}: {error}") from error
        return model.eval()

    @own_modes()
    def predict(
        self,
        data: Any = None,
        *,
        out: str | Path | None = None,
        embeddings: bool = False,
        splits: bool = False,
        pairs: Any = None,
        top: int | None = None,
        overrides: Overrides = None,
        device: str | torch.device = "auto",
    ) -> "DataFrame":
        """A row per item: `id`, `prediction`, a column for each class or target, and on request split and embedding.

        For links: `source`, `target` and `score`, of the `pairs` in a table or of each node's `top` new neighbours.
        """
        check_request(self.encoder.level, pairs=pairs, top=top, out=out, of_items=embeddings or splits)
        if out is not None:
            check_destination(Path(out), self.config.data, load_data(data, overrides, self.config.data)[1])
        device = pick_device(device, self.config.engine.backend)
        graph = self.graph(data, overrides)
        parts = self._parts(graph, data, overrides) if splits else None
        try:
            model = self.model(graph, device)
            with torch.no_grad(), self.maker.running(model.binding):
                if isinstance(model, LinkModel):
                    scorer = LinkScorer(model)
                    table = scorer.top(top) if top else scorer.of_pairs(pairs, self.config.data)
                else:
                    outputs = model.outputs_of(model.binding.parts(), embeddings=embeddings)
                    table = prediction_table(graph, model.binding.task, outputs.fused, outputs.embeddings, parts)
        finally:
            release()
        if out is not None:
            write_table(table, Path(out))
            log.info(f"Wrote {len(table):,} predictions of seed {self.seed} to {out}")
        return table

    def _bound(self, graph: Graph, device: torch.device) -> Binding:
        config = self.config
        task = Task.unfitted(graph, config.data.task).with_fitted(self.tensors.get("task", {}))
        bind = partial(binding_for, config, graph, task, seed=self.seed, device=device)
        if isinstance(graph, LinkGraph):
            # Supplied pairs stay held out, so that their scores are the run's. A drawn split has served its purpose.
            labels = graph.with_labels_of(graph.splits[0].train).y if graph.splits else None
            return bind(labels=labels, chunk_rows=config.train.batch_nodes or CHUNK_ROWS)
        if self.is_own(graph):
            return bind(labels=self.train_labels, chunk_rows=config.train.batch_nodes)
        if config.model.label_input and not graph.is_collection:
            raise InputError(
                f"{graph.name} is not the run's graph, and this model reads that graph's training labels "
                "(model.label_input). Train it on this graph, or again with --set model.label_input=0."
            )
        supernodes = self.tensors.get("supernodes")
        return bind(labels=None, chunk_rows=config.train.batch_nodes or CHUNK_ROWS, saved_supernodes=supernodes)

    def _parts(self, graph: Graph, data: Any, overrides: Overrides) -> list[str]:
        """For each node or graph: train, val, test, or nothing."""
        if not self.is_own(graph):
            raise InputError(f"--splits: {graph.name} is not the run's graph, so it has no split. Leave this out.")
        masks = self.tensors["run"].get("split")
        if masks is None:  # format 1 saved none
            masks = torch.stack(self.labelled_graph(data, overrides)[1][:3])
        names = [*PARTS, ""]
        part = masks.int().argmax(0).where(masks.any(0), len(PARTS))
        return [names[number] for number in part.tolist()]
