"""The scores of given pairs, and each node's likeliest new neighbours, from node states that are computed once."""

import logging
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from scipy.sparse import csr_array, diags_array
from torch import Tensor

from unimask.data import DataOptions
from unimask.data.links.negatives import every_pair
from unimask.errors import InputError
from unimask.masks import sparse
from unimask.masks.topology import place_in_graph
from unimask.nn.link_candidates import Candidates
from unimask.tasks.links import LinkModel

if TYPE_CHECKING:
    from pandas import DataFrame

log = logging.getLogger(__name__)

EVERY_PAIR_UP_TO = 4_000_000
SHORTLISTED = 4  # for each suggestion, from each of the two shortlists
FEWEST_SHORTLISTED = 40
SHORTLISTED_IN_ALL = 1_000_000  # at least, so that a small graph has long shortlists
BLOCK_CELLS = 1 << 23  # sources times targets, at a time
BLOCK_PAIRS = 1 << 19
HUB = 1000  # neighbours, past which having this node in common says little and costs much
FITTED_PAIRS = 20_000


def check_request(level: str, *, pairs: Any, top: int | None, out: str | Path | None, of_items: bool) -> None:
    """Refuses options of `predict` that do not suit the run. `of_items` is whether it asks for embeddings or splits."""
    if level != "link":
        if pairs is not None or top is not None:
            raise InputError(f"--pairs and --top: are for links, and this run predicts for {level}s. Leave them out.")
        return
    if (pairs is None) == (top is None):
        raise InputError("This run predicts links. Give either --pairs FILE to score some, or --top K to suggest some.")
    if of_items:
        raise InputError("--embeddings and --splits: are for nodes and graphs, and this run predicts links. Drop them.")
    if top is not None and (not isinstance(top, int | np.integer) or top < 1):
        raise InputError(f"--top: should be a whole number of 1 or more, not {top!r}.")
    if isinstance(pairs, str | Path) and out is not None and Path(pairs).resolve() == Path(out).resolve():
        raise InputError(f"{out}: holds the pairs to score, and would be lost. Give --out another name.")


class LinkScorer:
    """A model in evaluation mode, with the states of its graph's nodes. Use it without gradients."""

    def __init__(self, model: LinkModel) -> None:
        self.model = model
        self.links = model.binding.links
        self.states = model.node_states()

    def logits(self, pairs: np.ndarray) -> np.ndarray:
        logits = self.model.decode(self.states, Candidates(self.model.binding.structure, pairs))
        if not logits.isfinite().all():
            raise InputError(f"{self.links.name}: the model's output is not finite. Look for features of huge size.")
        return logits[:, 0].cpu().double().numpy()

    def table(self, pairs: np.ndarray, logits: np.ndarray) -> "DataFrame":
        """The score is the logit: probabilities would round to 1, and tie where the model does not."""
        import pandas as pd

        ids = self.links.node_ids
        return pd.DataFrame({"source": ids[pairs[:, 0]], "target": ids[pairs[:, 1]], "score": logits})

    def of_pairs(self, given: Any, options: DataOptions) -> "DataFrame":
        """For a file, a frame or a list of pairs of ids, in their order."""
        from unimask.data.links.edge_lists import read_pairs  # brings in duckdb and pandas

        pairs = read_pairs(given, self.links, options)
        return self.table(pairs, self.logits(pairs))

    def top(self, count: int) -> "DataFrame":
        """For each source in the order of the user's rows, its best targets that are no known edge, best first."""
        links = self.links
        sources = links.source_nodes
        if links.whole.rows is not None:
            sources = sources[links.whole.rows.numpy()[sources].argsort()]
        free = links.free_pairs(links.pairs_of())
        found = []
        for pairs in self._candidates(sources, count):
            pairs = pairs[free.holds(pairs)]
            logits = self.logits(pairs)
            place_of_source = np.cumsum(np.diff(pairs[:, 0], prepend=-1) != 0)
            best = _highest(place_of_source, logits, count)
            found.append((pairs[best], logits[best]))
        return self.table(*map(np.concatenate, zip(*found, strict=True)))

    def _candidates(self, sources: np.ndarray, count: int) -> Iterator[np.ndarray]:
        """Blocks of [pairs, 2], source after source."""
        targets = self.links.target_nodes
        each = max(SHORTLISTED * count, FEWEST_SHORTLISTED, SHORTLISTED_IN_ALL // len(sources))
        if len(sources) * len(targets) <= EVERY_PAIR_UP_TO or 2 * each >= len(targets):
            return (every_pair(block, targets) for block in _blocks(sources, BLOCK_PAIRS // len(targets)))
        log.info(f"suggestions: the best of up to {2 * each:,} likely candidates for each node")
        shortlist = Shortlist(self, each)
        return map(shortlist.pairs, _blocks(sources, min(BLOCK_CELLS // len(targets), BLOCK_PAIRS // each)))


class Shortlist:
    """Likely targets, where there are too many pairs to decode: those near in the graph, and those alike in state."""

    def __init__(self, scorer: LinkScorer, each: int) -> None:
        self.scorer = scorer
        self.each = each
        links = scorer.links
        self.nodes = links.nodes
        self.targets = links.target_nodes
        known = links.pairs_of()
        if not links.encoder.has_ordered_ends:
            known = np.concatenate([known, known[:, ::-1]])
        loops = np.column_stack([links.source_nodes] * 2)
        sources, targets = np.concatenate([known, loops]).T
        self.taken = sparse.from_pairs(sources, targets, (self.nodes, self.nodes))
        adjacency = scorer.model.binding.graph.topology.adjacency
        self.neighbours = sparse.without(adjacency, sparse.identity(self.nodes)).astype(np.float32)
        degrees = sparse.row_counts(self.neighbours)
        self.onward = csr_array(diags_array((degrees <= HUB) / np.log(np.maximum(degrees, 2))) @ self.neighbours)
        self.onward.eliminate_zeros()

    def pairs(self, sources: np.ndarray) -> np.ndarray:
        taken = self.taken[sources]
        near = self._near(sources, taken).tocoo()
        alike = self._alike(sources, taken)
        rows = np.concatenate([near.row, np.repeat(np.arange(len(sources)), self.each)])
        both = sparse.from_pairs(rows, np.concatenate([near.col, alike.ravel()]), taken.shape)
        return np.column_stack([sources[sparse.entry_rows(both)], both.indices])

    def _near(self, sources: np.ndarray, taken: csr_array) -> csr_array:
        """The best by Adamic-Adar. From one kind of node to another, the paths have three steps."""
        paths = self.neighbours[sources] @ self.onward
        if self.scorer.links.encoder.two_kinds:
            paths = self._best(paths) @ self.onward
        return self._best(paths - paths.multiply(taken))

    def _best(self, paths: csr_array) -> csr_array:
        rows = sparse.entry_rows(paths)
        best = _highest(rows, paths.data, self.each)
        return csr_array((paths.data[best], (rows[best], paths.indices[best])), paths.shape)

    def _alike(self, sources: np.ndarray, taken: csr_array) -> np.ndarray:
        """[sources, each]: the best by a weighted product of the states."""
        states = self.scorer.states.sources
        products = states[sources] @ self._weighted_targets
        is_target = np.isin(taken.indices, self.targets)
        rows = sparse.entry_rows(taken)[is_target]
        products[rows, self.targets.searchsorted(taken.indices[is_target])] = -torch.inf
        return self.targets[products.topk(self.each, sorted=False).indices.cpu().numpy()]

    @cached_property
    def _weighted_targets(self) -> Tensor:
        """[width, targets], with the weights by which the product of two states comes nearest to the decoder."""
        links = self.scorer.links
        states = self.scorer.states
        random = np.random.default_rng(0)
        edges = random.choice(links.pairs_of(), FITTED_PAIRS)
        others = np.column_stack([random.choice(side, FITTED_PAIRS) for side in (links.source_nodes, self.targets)])
        pairs = np.concatenate([edges, others])
        products = (states.sources[pairs[:, 0]] * states.targets[pairs[:, 1]]).cpu().double().numpy()
        weights = np.linalg.lstsq(products - products.mean(0), self.scorer.logits(pairs), rcond=1e-3)[0]
        return (states.targets[self.targets] * torch.from_numpy(weights).to(states.targets)).T


def _blocks(sources: np.ndarray, size: int) -> list[np.ndarray]:
    return np.array_split(sources, -(-len(sources) // max(size, 1)))


def _highest(groups: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """The places of the `count` highest values of each group, group after group and highest first."""
    order = np.lexsort([-values, groups])
    return order[place_in_graph(np.bincount(groups)) < count]
