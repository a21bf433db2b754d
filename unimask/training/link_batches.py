"""The steps of the link task. Each scores some training links and fresh negatives, on the graph without those links."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch

from unimask.data.links.negatives import FreePairs
from unimask.errors import InputError
from unimask.nn import Cut, Structure
from unimask.nn.link_candidates import Candidates
from unimask.tasks.links import LinkBinding
from unimask.training.batches import Batch, Batches, shares_of_epoch
from unimask.training.losses import Loss, Objective
from unimask.training.memory import check_memory
from unimask.training.ranks import ALONE, Ranks

FEWEST_ROUNDS = 4  # so that a step still sees most of the graph
MOST_LINKS = 65_536


class LinkBatches:
    """Each epoch hides each training link in one round. A round is one step, or with `nodes`, one for each cut.

    All that is random follows from the seed and the training links, so no held-out edge can change a weight.
    """

    def __init__(self, binding: LinkBinding, size: int | None, nodes: int | None, seed: int, ranks: Ranks) -> None:
        assert binding.seen is not None
        self.binding = binding
        self.seed = seed
        self.ranks = ranks
        self.links = np.flatnonzero(binding.seen)
        self.cuts = Batches(binding, nodes, seed, ALONE) if binding.chunk_rows else None
        rounds = -(-len(self.links) // (size or MOST_LINKS))
        if size is None:
            rounds = max(rounds, FEWEST_ROUNDS)
        elif rounds == 1:
            raise InputError(
                f"train.batch_links: a step hides the links that it scores, and {size:,} would hide all "
                f"{len(self.links):,}. Lower it, or leave it out."
            )
        self.rounds = ranks.count * -(-rounds // ranks.count)
        self.count = self.rounds * (self.cuts.count if self.cuts else 1)

    def of_epoch(self, epoch: int) -> Iterator[Batch]:
        """This rank's batches."""
        for places, seed, _ in shares_of_epoch(len(self.links), self.rounds, [self.seed, epoch], self.ranks):
            hidden = np.zeros(self.binding.links.items, bool)
            hidden[self.links[places]] = True
            structure = self.binding.without(hidden)
            edges = self.binding.links.pairs_of(hidden)
            random = np.random.default_rng(seed)
            if self.cuts is None:
                yield _batch(structure, edges, self._free.draw(len(edges), random), seed)
                continue
            for cut in self.cuts.of_epoch(seed):
                nodes = cut.items
                inside = edges[np.isin(edges, nodes).all(axis=1)]
                negatives = self._free.among(nodes).draw(len(inside), random)
                in_cut = Cut(structure, nodes, draw=seed)
                yield _batch(in_cut, nodes.searchsorted(inside), nodes.searchsorted(negatives), cut.seed)

    def check_memory(self, train_share: float) -> float:
        """That of the encoder, which computes every node."""
        return check_memory(self.binding, 1, self.cuts.nodes if self.cuts else None, self.ranks)

    def __str__(self) -> str:
        hiding = f"each hiding and scoring about {len(self.links) / self.rounds:,.0f} links"
        if self.cuts:
            return f"{self.rounds:,} rounds per epoch, {hiding} in {self.cuts.count:,} cuts"
        return f"{self.count:,} per epoch, {hiding}"

    @cached_property
    def _free(self) -> FreePairs:
        links = self.binding.links
        return links.free_pairs(links.pairs_of(self.binding.seen))


def _batch(structure: Structure, edges: np.ndarray, negatives: np.ndarray, seed: int) -> Batch:
    """Its own items are the edges."""
    pairs = np.concatenate([edges, negatives])
    rows = np.arange(len(pairs))
    return Batch(Candidates(structure, pairs), rows, rows < len(edges), seed)


class LinkObjective(Objective):
    """The mean over a step's edges and negatives."""

    def of_batch(self, batch: Batch, batches: int) -> Loss:
        labels = torch.from_numpy(batch.own).float()[:, None]
        every_row = torch.ones(len(labels), dtype=torch.bool)
        return Loss(self, batch.structure, every_row, labels, rows=max(len(labels), 1))
