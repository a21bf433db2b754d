"""Training as a GPU does it. All but the last two tests run that code on CPU tensors."""

import warnings
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import MagicMock, Mock

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import unimask
from tests import small
from unimask.engine.linear import Source
from unimask.engine.precision import precision
from unimask.engine.rows import Selection
from unimask.engine.tape import READS_DATA, _depends_on_data
from unimask.nn.expert import Expert
from unimask.tasks import Metric, Task
from unimask.training import loop, replay, tracking

ZOO = [name for name in small.MODELS if "/" not in name]
QUICK = small.SHAPE | {"train.baselines": False}
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def track_on_device(monkeypatch):
    monkeypatch.setattr(loop, "tracker", lambda *arguments: tracking.DeviceTracker(*arguments[:3]))


def graph_with(label_type):
    graph = small.graph()
    if label_type == "class":
        return graph
    if label_type == "number":
        return replace(graph, y=graph.x[:, :2].double(), label_type="number", classes=(), targets=("a", "b"), metric="")
    return replace(graph, y=(graph.x[:, :3] > 0).float(), label_type="multilabel", metric="")


@pytest.mark.parametrize("label_type", ["class", "number"])
def test_the_device_keeps_the_same_best_weights_even_when_resumed(label_type, monkeypatch, tmp_path):
    def run(**options):
        settings = QUICK | {"train.epochs": 30, "train.lr": 0.05}
        return unimask.run("graphgps", graph_with(label_type), overrides=settings, device="cpu", **options)

    def stop_after_the_best(trainer, number, epoch=loop.learning_rate):
        if number == expected.runs[0].best_epoch + 1:
            raise KeyboardInterrupt
        return epoch(trainer, number)

    expected = run()
    assert expected.runs[0].best_epoch < 30
    track_on_device(monkeypatch)
    monkeypatch.setattr("unimask.training.folder.CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr("unimask.training.folder.CHECKPOINT_SHARE", 1e9)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "learning_rate", stop_after_the_best)
        run(out=tmp_path / "run")
    got = run(out=tmp_path / "run", resume=True)
    assert got.curves[["loss", "val_loss", "val"]].equals(expected.curves[["loss", "val_loss", "val"]])
    torch.testing.assert_close(got.trained.tensors["weights"], expected.trained.tensors["weights"], atol=0, rtol=0)


def test_the_device_never_keeps_weights_that_diverged():
    model, labels = torch.nn.Linear(1, 1), torch.tensor([0, 1])
    track, before = tracking.DeviceTracker(model, Task.of(small.graph()), labels), model.weight.item()
    track.measure(torch.tensor(1.0), 1 - torch.eye(2))
    model.weight.data += 1
    track.measure(torch.tensor(torch.nan), torch.eye(2))
    assert track.best_weights()["weight"].item() == before


class Waits(TorchDispatchMode):
    """Notes each operation that reads a tensor on the host, or makes one from the host's numbers."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op is torch.ops.aten.lift_fresh.default or (READS_DATA & set(op.tags) and _depends_on_data(op, args)):
            self.found.append(op)
        return op(*args, **(kwargs or {}))


METRICS = [(kind, metric) for kind in ("class", "number", "multilabel") for metric in Metric.for_labels(kind)]


@pytest.mark.parametrize(
    ("name", "label_type", "metric"),
    [(name, "class", "accuracy") for name in ZOO] + [("gcn", *pair) for pair in METRICS[1:]],
)
def test_a_settled_step_never_waits_for_the_device(name, label_type, metric, monkeypatch):
    def call(replayed, lr, steps_left):
        lr = torch.tensor(lr)
        with nullcontext() if steps_left else waits:
            return replayed.step(lr)

    waits = Waits()
    monkeypatch.setattr("unimask.engine.memory.SMALL", 1 << 60)  # the pool is the CPU's, and its buffers are NumPy's
    track_on_device(monkeypatch)
    monkeypatch.setattr(replay.Replayed, "__call__", call)
    graph = replace(graph_with(label_type), metric=metric)
    unimask.run(name, graph, overrides=QUICK | {"train.epochs": 2, "train.clip": 1}, device="cpu")
    assert bool(waits.found) == (name == "goat"), waits.found  # its masks are drawn afresh for each step


@pytest.mark.parametrize(
    ("name", "waits_until", "expected"),
    [("gcn", 1, "sssCrrr"), ("gcn", 3, "ssssss"), ("goat", 0, "ssssss"), ("gcn", 0, "sssFsss")],
)
def test_a_step_is_captured_unless_it_waits(name, waits_until, expected, monkeypatch, caplog):
    """Against a stand-in for torch.cuda: s is a step from Python, C its capture, F one that fails, and r a replay."""

    @contextmanager
    def graph(*_, **__):
        yield
        if "F" in expected:
            events[-1] = "F"
            raise RuntimeError("CUDA error: operation failed due to a previous error during capture\nSearch for it")
        events[-1] = "C"

    def step(lr):
        events.append("s")
        if len(events) <= waits_until and modes[-1] == "warn":
            warnings.warn("called a synchronizing CUDA operation", stacklevel=1)

    events, modes, binding = [], [0], small.model(name, small.graph()).binding
    stand_in = MagicMock(graph=graph, set_sync_debug_mode=modes.append, get_sync_debug_mode=lambda: modes[-1])
    stand_in.stream = stand_in.device = nullcontext
    stand_in.CUDAGraph = lambda: SimpleNamespace(replay=lambda: events.append("r"))
    monkeypatch.setattr(torch, "cuda", stand_in)
    captured = replay.Captured(step, binding)
    for _ in range(6):
        captured(0.25)
    assert ("".join(events), modes[-1], captured.lr.item()) == (expected, 0, 0.25)
    assert caplog.text.count("runs from Python") == expected.count("F")


@pytest.mark.parametrize("positions", [None, [1, 2, 3], [0, 2, 5]])
def test_bfloat16_rounds_the_factors_of_a_map_and_no_sum(positions):
    def results():
        y = Source(x).map(rows, weight, bias)
        return y, *torch.autograd.grad(y, (x, weight, bias), slope)

    torch.manual_seed(0)
    rows = positions and Selection(np.array(positions), 6, torch.device("cpu"))
    x, weight, bias = (torch.randn(shape, requires_grad=True) for shape in [(6, 16), (16, 16), 16])
    slope = torch.randn(3 if rows else 6, 16).bfloat16().float()
    with precision("bfloat16"):
        got = results()
    assert not torch.allclose(got[0], results()[0], atol=1e-3)
    x.data, weight.data = x.bfloat16().float(), weight.bfloat16().float()
    torch.testing.assert_close(got, results())


@pytest.mark.parametrize(("name", "products"), [("float32", "ieee"), ("tf32", "tf32"), ("bfloat16", "tf32")])
def test_a_precision_holds_during_training_alone(run, name, products, monkeypatch):
    def step(trainer, lr, step=loop.Trainer.step):
        seen.add(torch.backends.cuda.matmul.fp32_precision)
        return step(trainer, lr)

    seen, before, exact = set(), torch.backends.cuda.matmul.fp32_precision, run().curves["loss"]
    monkeypatch.setattr(loop.Trainer, "step", step)
    losses = run(overrides={"train.precision": name}).curves["loss"]
    assert (seen, torch.backends.cuda.matmul.fp32_precision) == ({products}, before)
    assert losses.equals(exact) == (name != "bfloat16") and np.allclose(losses, exact, rtol=0.05)


def test_a_full_gpu_names_the_costliest_expert(run, monkeypatch):
    monkeypatch.setattr(Expert, "forward", Mock(side_effect=torch.OutOfMemoryError("CUDA out of memory.")))
    with pytest.raises(torch.OutOfMemoryError) as caught:
        run(overrides={"model.experts.far": "A^3", "model.layers": 1})
    assert "costliest expert is 'far' (A^3)" in caught.value.__notes__[0]
    assert "sample(A^3, 20)" in caught.value.__notes__[0]


@needs_gpu
@pytest.mark.parametrize("name", ZOO)
def test_a_gpu_computes_what_the_cpu_does(name):
    on_cpu, on_gpu = (small.model(name, small.graph()).to(device) for device in ("cpu", "cuda"))
    results = []
    for model in on_cpu, on_gpu:
        logits = model()
        gradients = torch.autograd.grad(logits.square().mean(), list(model.parameters()), materialize_grads=True)
        results.append([logits, *gradients])
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-3, check_device=False)


@needs_gpu
@pytest.mark.parametrize("name", ZOO)
def test_a_cuda_graph_gives_the_same_bits_and_its_folder_opens_on_a_cpu(name, monkeypatch, tmp_path):
    from unimask.training.folder import open_run

    replays, repeat, curves = [], torch.cuda.CUDAGraph.replay, []
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(repeat(graph)))
    for warm_up in 100, 3:
        monkeypatch.setattr(replay, "WARM_UP", warm_up)
        settings, out = QUICK | {"train.epochs": 7, "train.schedule": "cosine"}, tmp_path / str(warm_up)
        result = unimask.run(name, small.graph(), overrides=settings, device="cuda", out=out)
        curves.append(result.curves[["loss", "val_loss"]])
    assert curves[0].equals(curves[1])
    assert len(replays) == (0 if name == "goat" else 4)
    on_cpu = open_run(out).model(small.graph(), "cpu")()
    torch.testing.assert_close(on_cpu, result.trained.model(device="cuda")().cpu(), atol=1e-3, rtol=1e-3)
