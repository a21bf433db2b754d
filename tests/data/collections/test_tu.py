import shutil

import pytest
import torch
from torch_geometric.io import read_tu_data

from unimask.data import DataOptions, load
from unimask.errors import InputError

FILES = {
    "A": "1, 2\n2, 1\n4, 5\n4, 6\n5, 4\n6, 4\n",
    "graph_indicator": "1\n1\n2\n3\n3\n3\n",
    "graph_labels": "1\n-1\n1\n",
    "node_labels": "0\n2\n1\n1\n0\n2\n",
    "edge_labels": "0\n0\n1\n2\n1\n2\n",
    "node_attributes": "100\n300\n100\n300\n100\n300\n",
}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "TOY").mkdir()
    for part, text in FILES.items():
        (tmp_path / "TOY" / f"TOY_{part}.txt").write_text(text)
    return tmp_path / "TOY"


def test_a_folder_and_a_zip_read_as_in_pyg(folder, tmp_path):
    graph = load(folder)
    theirs, *_ = read_tu_data(str(folder), "TOY")
    assert (graph.classes, graph.y.tolist(), graph.sizes.tolist()) == (("-1", "1"), theirs.y.tolist(), [2, 1, 3])
    assert graph.x[:, 0].tolist() == theirs.x[:, 1:].argmax(1).tolist()
    assert graph.x[:, 1].tolist() == [-1, 1] * 3
    assert graph.edge_attr.ravel().tolist() == theirs.edge_attr.argmax(1).tolist()
    assert graph.take_graphs([2]).edge_index.tolist() == theirs.edge_index[:, 2:].tolist()
    assert load(shutil.make_archive(tmp_path / "toy", "zip", tmp_path, "TOY")).fingerprint == graph.fingerprint
    assert load(folder, DataOptions(features=[])).encoder.node_categories == (4,)


def test_new_graphs_are_scaled_as_the_run_was(folder):
    encoder = load(folder).encoder
    (folder / "TOY_node_attributes.txt").write_text("400\n" * 6)
    (folder / "TOY_graph_labels.txt").unlink()
    assert torch.equal(load(folder, encoder=encoder).x[:, 1], torch.full((6,), 2.0))


def test_graph_attributes_are_numbers_to_predict(folder):
    (folder / "TOY_graph_labels.txt").rename(folder / "TOY_graph_attributes.txt")
    assert load(folder).y.tolist() == [[1], [-1], [1]]


@pytest.mark.parametrize(
    ("part", "text", "message"),
    [
        ("A", "0, 1\n" * 6, "line 1 of TOY_A.txt names a node outside 1 to 6"),
        ("A", "1, 3\n" * 6, "joins two graphs"),
        ("node_labels", "1\n", "TOY_node_labels.txt has 1 lines"),
        ("graph_labels", "a\nb\nc\n", "TOY_graph_labels.txt: .*'a'"),
    ],
)
def test_a_wrong_file_is_named(folder, part, text, message):
    (folder / f"TOY_{part}.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        load(folder)
