"""A run's result depends on its graph, its config and its seed, and on nothing around it."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch

import unimask


@contextmanager
def float64_by_default():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


MODES = [partial(torch.autocast, "cpu"), torch.inference_mode, torch.no_grad, float64_by_default]


def curves(result):
    return result.curves.drop(columns="seconds")


def test_runs_in_threads_follow_their_seeds(run):
    def outcome(seed):
        result = run(seed=seed, overrides={"train.epochs": 25})
        return curves(result).to_dict(), result.predict().to_dict()

    with ThreadPoolExecutor(3) as threads:
        together = list(threads.map(outcome, [0, 1, 0]))
    assert together == [outcome(0), outcome(1), outcome(0)]


def test_a_seed_gives_one_model(tiny, npz):
    first, again, other = (unimask.build_model(tiny, npz(), seed=seed).eval()() for seed in (0, 0, 1))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("settings", [{}, {"train": {"batch_nodes": 30, "average": 3}, "model.label_input": 0.5}])
def test_a_callers_modes_change_nothing(run, tiny, npz, mode, settings, tmp_path):
    settings = settings | {"train.baselines": True, "train.epochs": 3, "encodings": {"laplacian": {"count": 2}}}
    expected = run(overrides=settings)
    with mode():
        found = run(overrides=settings, out=tmp_path / "run")
        table = unimask.predict(tmp_path / "run")
        model = unimask.build_model(tiny, npz(), seed=0)
    assert curves(found).equals(curves(expected))
    assert found.baselines == expected.baselines
    assert table.equals(expected.predict())
    logits = model.eval()()
    logits.sum().backward()
    assert torch.equal(logits, unimask.build_model(tiny, npz(), seed=0).eval()())


def test_a_result_shares_no_memory_with_the_users_graph(run, npz):
    graph = unimask.load_graph(npz())
    result = run(data=graph)
    before = result.predict()
    graph.x.mul_(3)
    graph.edge_index.zero_()
    assert result.predict().equals(before)


@pytest.fixture
def tables(arrays, tmp_path):
    def write(seed):
        ids = np.array([f"n{row}" for row in range(90)])
        nodes = pd.DataFrame(arrays["node_features"].round(3)).add_prefix("x")
        nodes = nodes.assign(id=ids, label=np.array(["a", "b", "c"])[arrays["node_labels"]])
        edges = pd.DataFrame(ids[arrays["edges"]], columns=["source", "target"]).assign(weight=np.arange(300) % 7)
        folder = tmp_path / f"order-{seed}"
        folder.mkdir()
        nodes = nodes.sample(frac=1, random_state=seed).reset_index(drop=True)
        nodes.to_csv(folder / "nodes.csv", index=False)
        edges.sample(frac=1, random_state=seed).to_csv(folder / "edges.csv", index=False)
        return folder, nodes

    return write


def test_shuffled_tables_give_the_same_run_in_the_users_order(run, tables, tmp_path):
    (first, first_nodes), (second, second_nodes) = tables(1), tables(2)
    result = run(data=first, out=tmp_path / "run")
    assert curves(run(data=second)).equals(curves(result))
    own = result.predict(splits=True)
    shuffled = unimask.predict(tmp_path / "run", second, splits=True)
    assert list(own["id"]) == list(first_nodes["id"])
    assert list(shuffled["id"]) == list(second_nodes["id"])
    assert own.set_index("id").sort_index().equals(shuffled.set_index("id").sort_index())
    right = own["prediction"] == first_nodes["label"]
    assert right[own["split"] == "test"].mean() == result.test.mean
    chances = unimask.load_run(tmp_path / "run").model()().softmax(1)
    np.testing.assert_allclose(chances.detach(), own[["a", "b", "c"]], atol=1e-6)


def test_a_built_model_has_the_users_rows(tiny, tables):
    by_id = []
    for folder, nodes in tables(1), tables(2):
        model = unimask.build_model(tiny, folder, overrides={"data.split": "random"}, seed=0).eval()
        rows = torch.column_stack([model().detach(), model.train_mask])
        by_id.append(pd.DataFrame(rows.numpy(), index=nodes["id"]).sort_index())
    assert by_id[0].equals(by_id[1])
