"""Finding the graph of a run again."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from unimask.config.options import Config
from unimask.data import DataOptions, Encoder, Graph, load
from unimask.data.splits import supplied
from unimask.errors import InputError
from unimask.training.identity import inputs_hash
from unimask.training.manifest import GraphRecord


@dataclass(frozen=True, eq=False)
class RunGraph:
    """The graph that a run was trained on: the graph itself if it is in memory, and else the folder's record of it."""

    config: Config
    known: Graph | GraphRecord

    @property
    def in_memory(self) -> Graph | None:
        return self.known if isinstance(self.known, Graph) else None

    def matches(self, graph: Graph) -> bool:
        """Whether this graph has the same nodes, edges and features."""
        return graph is self.known or inputs_hash(self.config, graph) == self._hash

    @contextmanager
    def finding(self, data: Any) -> Iterator[None]:
        """Around the loading of `data`, which is None for the place where the run found its graph."""
        if data is None and isinstance(self.known, GraphRecord) and not self.known.on_disk:
            raise InputError("This run's graph was a Python object, which is not saved. Give the graph as data.")
        try:
            yield
        except InputError as error:
            if data is None:
                error.add_note("That is where the run found its graph. If it has moved, give it with --data.")
            raise

    @cached_property
    def _hash(self) -> str:
        known = self.known
        return inputs_hash(self.config, known) if isinstance(known, Graph) else known.inputs_fingerprint


def load_as_trained(source: Any, options: DataOptions, encoder: Encoder) -> Graph:
    """The graph with its labels, and with the features that a run's `encoder` makes.

    Read afresh, a table may give other features: which columns leak depends on the seeds, and on the release.
    """
    if encoder.id is None:  # not from tables
        return load(source, options)
    labelled = load(source, options.model_copy(update={"id": encoder.id, "features": [], "edge_features": []}))
    splits = labelled.splits
    if encoder.reads_by_position and labelled.given_masks:
        # Format 1 drew the parts that a split lacks in the order of the rows.
        redrawn = supplied(labelled.given_masks, labelled.labelled.numpy(), labelled.name)
        splits = tuple(new._replace(name=old.name) for new, old in zip(redrawn, splits, strict=True))
    return replace(load(source, options, encoder=encoder), y=labelled.y, splits=splits, metric=labelled.metric)
