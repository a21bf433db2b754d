import re
import tracemalloc

import pytest
import torch

import unimask
from tests import small
from unimask.engine import pooled, release, using_backend
from unimask.errors import InputError
from unimask.masks import topology
from unimask.training import memory
from unimask.training.estimate import KERNELS, Estimate
from unimask.training.ranks import Ranks

CPU = torch.device("cpu")


@pytest.fixture
def limit(monkeypatch):
    """Sets the gigabytes that a run may add to the process."""
    monkeypatch.setattr(memory, "held", lambda device: 0)
    return lambda gigabytes: monkeypatch.setenv("UNIMASK_MEMORY", str(gigabytes))


def test_a_run_that_cannot_fit_is_refused_at_once_with_a_batch_that_can(limit, monkeypatch, tmp_path):
    def run(**settings):
        unimask.run("m3dphormer", graph, overrides={"model.width": 512, "train": settings}, out=tmp_path / "run")

    def cut(*_):
        raise InterruptedError("it has begun to work")

    graph = small.graph(20_000)
    monkeypatch.setattr(topology, "cut_into_parts", cut)
    limit(1)
    with pytest.raises(InputError, match=r"in full batch, .* about \d\.\d GB .* 1\.0 GB is available") as refusal:
        run()
    assert not (tmp_path / "run").exists()
    nodes = int(re.findall(r"train.batch_nodes=(\d+)", str(refusal.value))[0])
    with pytest.raises(InputError, match=f"in batches of 19,000 nodes, .* train.batch_nodes={nodes},"):
        run(batch_nodes=19_000)
    with pytest.raises(InterruptedError):
        run(batch_nodes=nodes)


@pytest.mark.parametrize(("given", "message"), [(0.01, "Any train.batch_nodes needs"), ("8GB", "number of gigabytes")])
def test_other_refusals(run, limit, given, message):
    limit(given)
    with pytest.raises(InputError, match=message):
        run()


def test_ranks_share_a_machine_and_a_container_has_its_own_limit(tmp_path, monkeypatch):
    (tmp_path / "memory.stat").write_text("anon 300\nfile 500\n")
    (tmp_path / "memory.max").write_text("max\n")
    assert memory._left_in_container(tmp_path) == float("inf")
    (tmp_path / "memory.max").write_text("1000\n")
    assert memory._left_in_container(tmp_path) == 700
    monkeypatch.setattr(memory, "_left_in_container", lambda: 700)
    assert memory.free(CPU, Ranks(0, 4, 0, 2)) == 350


@pytest.mark.parametrize("name", ["gcn", "gat", "ablations/no_cluster"])
def test_the_estimate_is_near_what_a_step_allocates(name, monkeypatch):
    """tracemalloc sees the plans and the engine's buffers, which are NumPy's, and none of the libraries."""
    monkeypatch.setattr("unimask.training.estimate.KERNELS", 0)
    small.model(name, small.graph()).train()().sum().backward()  # loads the kernels
    graph = small.graph(100_000)
    model = small.model(name, graph).train()
    release()
    tracemalloc.start()
    try:
        estimate = Estimate(model.binding, 1).bytes(None)
        with pooled():
            model().sum().backward()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        release()
    assert estimate == pytest.approx(peak, rel=0.3)


def test_the_estimate_counts_what_is_kept_for_each_pair():
    graph = small.graph(200)
    model = small.model("grit", graph)
    saved = {}

    def note(tensor):
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with using_backend("torch"), torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        model.train()()
    assert 0.3 < (Estimate(model.binding, 1).bytes(None) - KERNELS) / sum(saved.values()) < 3
