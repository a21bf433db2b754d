import csv

import numpy as np
import pytest
import torch

import unimask
from unimask.errors import InputError
from unimask.training.predictions import as_text

CLASSES = ["0", "1", "2"]


def test_the_best_seeds_logits_are_reproduced(run, npz, tmp_path):
    logits = {}

    def keep(trainer):
        if trainer.best is trainer.curves[-1]:
            logits[trainer.seed] = trainer.predictions(torch.ones(90, dtype=torch.bool)).float()

    result = run(runs=3, out=tmp_path / "run", on_epoch=keep)
    expected = logits[max(result.runs, key=lambda one: one.val).seed].softmax(1).numpy()
    for data in (None, npz("bare", node_labels=None)):
        table = unimask.predict(tmp_path / "run", data, device="cpu")
        assert list(table) == ["id", "prediction", *CLASSES]
        np.testing.assert_array_equal(table[CLASSES], expected)
    torch.testing.assert_close(unimask.load_run(tmp_path / "run", seed=1).model()(), logits[1])


def test_another_graph_needs_no_labels_and_reads_none(run, npz, arrays):
    # Without parts to rebuild, an isolated newcomer changes no other node.
    result = run(overrides={"nodes.cluster": None})
    more = {"node_features": arrays["node_features"][[*range(90), 0]]} | dict.fromkeys(k for k in arrays if "mask" in k)
    bare = result.predict(npz("bare", **more, node_labels=None))
    assert bare.equals(result.predict(npz("wrong", **more, node_labels=np.arange(91) % 7)))
    np.testing.assert_allclose(bare[CLASSES][:90], result.predict()[CLASSES], atol=1e-5)
    assert len(bare) == 91


def test_embeddings(run):
    result = run()
    table = result.predict(embeddings=True)
    assert list(table)[5:] == [f"embedding_{index}" for index in range(16)]
    np.testing.assert_allclose(table[CLASSES], result.predict()[CLASSES], atol=1e-6)


def test_a_graph_from_python_must_be_given_again(run, npz, tmp_path):
    graph = unimask.load_graph(npz())
    result = run(data=graph, out=tmp_path / "run")
    with pytest.raises(InputError, match="Give the graph"):
        unimask.predict(tmp_path / "run")
    assert unimask.predict(tmp_path / "run", graph).equals(result.predict())


def test_formulas_stay_text_in_cells_and_headings(run, npz, tmp_path):
    graph = unimask.load_graph(npz())
    graph.classes, graph.ids = ["=1+1", "-1", "@a"], [f"+a\r{row}" for row in range(90)]
    table = run(data=graph).predict(out=tmp_path / "p.csv")
    with (tmp_path / "p.csv").open(newline="") as file:
        headings, *rows = csv.reader(file)
    assert headings == ["id", "prediction", "'=1+1", "-1", "'@a"]
    assert [row[0] for row in rows] == [f"'{name}" for name in table["id"]]
    assert {row[1] for row in rows} == set(headings[2:])


@pytest.mark.parametrize("cell", ["=A1", " =A1", "-1+1", "-1\n=A1", "\tx"])
def test_what_counts_as_a_formula(cell):
    assert as_text(cell) == f"'{cell}"


def test_a_class_called_id(run, npz):
    table = run(data=npz(class_names=np.array(["id", "b", "c"]))).predict()
    assert list(table) == ["id", "prediction", "p(id)", "p(b)", "p(c)"]


def test_the_graphs_own_tables_are_not_overwritten(run, tmp_path):
    with pytest.raises(InputError, match="would be lost"):
        run().predict(tmp_path, out=tmp_path / "nodes.csv")
