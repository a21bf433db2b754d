"""`reads`: the columns that a tower starts from."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tests import small
from unimask.errors import InputError
from unimask.nn import Cut
from unimask.tasks import Model

GRAPH = small.graph()
ENCODINGS = {"degree": {"count": 3}, "mass": {"count": 5}}
every_choice = pytest.mark.parametrize("reads", ["features", "encodings", "both"])


def model(reads):
    return small.model("m3dphormer", GRAPH, encodings=ENCODINGS, model__reads=reads)


@every_choice
def test_is_a_model_without_encodings_on_those_columns(reads):
    ours = model(reads)
    encoded = ours.binding.features.of_sets(("real",), "encodings")
    x = {"features": GRAPH.x, "encodings": encoded, "both": torch.cat([GRAPH.x, encoded], 1)}[reads]
    plain = small.model("m3dphormer", replace(GRAPH, x=x))
    plain.load_state_dict(ours.state_dict())
    torch.testing.assert_close(ours(), plain())


@every_choice
@torch.no_grad()
def test_chunks_and_batches_read_the_same_columns(reads):
    ours = model(reads)
    chunked = Model(small.binding(ours.binding.architecture, GRAPH, small.training_nodes(GRAPH), chunk_rows=16)).eval()
    chunked.load_state_dict(ours.state_dict())
    for got in chunked(), ours.outputs(structure=Cut(ours.structure, np.arange(GRAPH.nodes))).fused:
        torch.testing.assert_close(got, ours(), atol=2e-4, rtol=2e-4)


def test_each_tower_reads_its_own_columns():
    ours = small.model("m3d_plus", GRAPH)
    flipped = small.model("m3d_plus", replace(GRAPH, x=-GRAPH.x))
    pairs = zip(*(built.outputs().towers for built in (ours, flipped)), strict=True)
    assert [torch.equal(*pair) for pair in pairs] == [False, False, True]


def test_a_tower_without_columns_is_refused():
    with pytest.raises(InputError, match=r"model\.towers\.profile\.reads: the config has no encodings"):
        small.model("m3d_plus", GRAPH, encodings=None)
