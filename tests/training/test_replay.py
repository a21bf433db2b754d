"""A recorded step against the same step run from Python."""

import pytest
import torch

import unimask
from tests import small
from unimask.engine import memory
from unimask.engine.tape import Tape
from unimask.training import replay

EXTRAS = {"extends": "gcn", "model.label_input": 0.5, "train.average": 5}


@pytest.mark.parametrize("name", [*(name for name in small.MODELS if "/" not in name), EXTRAS])
def test_replay_gives_the_same_bits(name, monkeypatch):
    replays, repeat = [], Tape.replay
    monkeypatch.setattr(Tape, "replay", lambda tape: replays.append(repeat(tape)))
    monkeypatch.setattr(memory, "SMALL", 256)  # so that buffers are reused, as they are on a real graph
    settings = small.SHAPE | {
        "train.epochs": 7,
        "train.schedule": "cosine",
        "train.clip": 0.5,
        "train.baselines": False,
    }
    curves = []
    for worth in 100, 0:
        monkeypatch.setattr(replay, "WORTH_RECORDING", worth)
        curves.append(unimask.run(name, small.graph(), overrides=settings).curves[["loss", "val_loss"]])
    assert curves[0].equals(curves[1])
    assert len(replays) == (0 if name == "goat" else 3)  # its masks are drawn afresh for each step


@pytest.mark.parametrize("function", [lambda x: x * x.sum().item(), lambda x: x[x > 0], torch.nonzero])
def test_a_path_that_depends_on_the_data_is_not_replayed(function):
    tape = Tape()
    tape.record(lambda: function(torch.randn(5)))
    assert not tape.complete
