"""Two scores of a pair that need no training, and that a model of links should beat."""

import torch

from unimask.data import Split
from unimask.nn.link_candidates import Candidates, overlap_counts
from unimask.tasks.links import EVALUATED_PAIRS, LinkBinding

NEIGHBOURS = "A - I"


def heuristics(binding: LinkBinding, split: Split) -> dict[str, float | None]:
    """The test scores of the number of common neighbours and of Adamic-Adar, on the graph that the model sees."""
    pairs, labels = binding.links.held_out(split, "test", binding.seed).rows()
    counts = []
    for piece in Candidates(binding.structure, pairs).pieces(EVALUATED_PAIRS):
        common = piece.read_by_both(NEIGHBOURS, NEIGHBOURS).matrix
        counts.append(torch.from_numpy(overlap_counts(common, piece.degrees)))
    scores = torch.cat(counts).round(decimals=9)  # so that the order of a sum breaks no tie
    metric = binding.task.metric
    return {
        "common_neighbours": metric.score(scores[:, :1], labels),
        "adamic_adar": metric.score(scores[:, 1:2], labels),
    }
