import gzip
import io
import pickle
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
import torch
from torch_geometric import datasets

from unimask.data import DataOptions, load, split
from unimask.data.collections import named
from unimask.data.collections.categories import decoded
from unimask.errors import InputError

PARTS = ("train", "val", "test")
RINGS = ["c1ccccc1", "C1CC1", "C1CCC1", "C1CCCC1", "C1CCCCC1", "c1ccncc1", "c1ccsc1", "c1ccoc1", "C1CCOC1", "C1COCCN1"]


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def served(tmp_path, monkeypatch):
    """The folder that stands in for every address."""
    folder = tmp_path / "served"
    folder.mkdir()
    with HTTPServer(("127.0.0.1", 0), partial(Quiet, directory=folder)) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(datasets.ZINC, "url", f"{url}/molecules.zip?dl=1")
        monkeypatch.setattr(datasets.ZINC, "split_url", url + "/{}.index")
        monkeypatch.setattr(datasets.LRGBDataset, "urls", {"peptides-func": f"{url}/peptidesfunc.zip?dl=1"})
        monkeypatch.setattr(datasets.MoleculeNet, "url", url + "/{}")
        monkeypatch.setattr(datasets.TUDataset, "url", url)
        monkeypatch.setattr(named, "OGB_URL", url)
        monkeypatch.setenv("UNIMASK_DATA", str(tmp_path / "data"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield folder
        server.shutdown()


def write_zip(path, files):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)


def load_twice(name, served):
    """The second time, nothing can be downloaded."""
    graph = load(name)
    for path in served.iterdir():
        path.unlink()
    assert load(name).fingerprint == graph.fingerprint
    assert (graph.level, graph.own) == ("graph", False)
    assert torch.equal(load(name, encoder=graph.encoder).x, graph.x)
    return graph


def part_sizes(graph, seed=0):
    return [int(mask.sum()) for mask in split(graph, DataOptions(), seed)[:3]]


def assert_equal_to(graph, theirs):
    assert graph.items == len(theirs)
    for position, data in enumerate(theirs):
        ours = graph.take_graphs([position])
        assert decoded(ours.x.numpy(), graph.encoder.node_values).categories.tolist() == data.x.tolist()
        bonds = decoded(ours.edge_attr.numpy(), graph.encoder.edge_values).categories
        assert bonds.ravel().tolist() == data.edge_attr.ravel().tolist()
        assert (ours.edge_index.tolist(), ours.y.ravel().tolist()) == (
            data.edge_index.tolist(),
            data.y.ravel().tolist(),
        )


def serve_zinc(served):
    def molecule(atoms):
        bonds = torch.randint(4, (atoms, atoms), dtype=torch.int8).triu(1)
        types = torch.randint(28, (atoms,), dtype=torch.int8)
        return {"atom_type": types, "bond_type": bonds + bonds.T, "logP_SA_cycle_normalized": torch.randn(1)}

    torch.manual_seed(0)
    pickles = {f"molecules/{part}.pickle": pickle.dumps([molecule(3 + n) for n in range(5)]) for part in PARTS}
    write_zip(served / "molecules.zip", pickles)
    for part in PARTS:
        (served / f"{part}.index").write_text("4,0,2\n" if part == "train" else "1,3\n")


def test_zinc_equals_that_of_pyg(served, tmp_path, monkeypatch):
    serve_zinc(served)
    theirs = [data for part in PARTS for data in datasets.ZINC(tmp_path / "pyg/ZINC", subset=True, split=part)]
    graph = load_twice("zinc", served)
    assert_equal_to(graph, theirs)
    assert (graph.metric, part_sizes(graph)) == ("mae", [3, 2, 2])
    monkeypatch.setenv("UNIMASK_DATA", str(tmp_path / "pyg"))
    assert load("ZINC").fingerprint == graph.fingerprint


class CallsPrint:
    def __reduce__(self):
        return print, ("called",)


class HidesACall:
    def __reduce__(self):
        storage = Storage()
        return torch._utils._rebuild_tensor_v2, (storage, 0, (1,), (1,), False, {})


class Storage:
    def __reduce__(self):
        return torch.storage._load_from_bytes, (pickle.dumps(CallsPrint(), protocol=2),)


@pytest.mark.parametrize("value", [CallsPrint(), HidesACall()])
def test_a_download_cannot_call_anything(served, tmp_path, capsys, value):
    serve_zinc(served)
    write_zip(served / "molecules.zip", {"molecules/train.pickle": pickle.dumps([{"bond_type": value}] * 5)})
    with pytest.raises(InputError, match=r"(?s)the download failed.*print"):
        load("zinc")
    assert "called" not in capsys.readouterr().out
    assert not [path for path in (tmp_path / "data").rglob("*") if path.is_file()]


def test_peptides_equal_those_of_pyg(served, tmp_path):
    def saved():
        edge_index = torch.tensor([[0, 1], [1, 0]])
        graphs = [(torch.randint(5, (n, 9)), torch.randint(3, (2, 3)), edge_index) for n in (2, 4)]
        torch.save([(*graph, torch.randint(2, (1, 10)).float()) for graph in graphs], file := io.BytesIO())
        return file.getvalue()

    write_zip(served / "peptidesfunc.zip", {f"peptidesfunc/{part}.pt": saved() for part in PARTS})
    theirs = [data for part in PARTS for data in datasets.LRGBDataset(str(tmp_path / "pyg"), "peptides-func", part)]
    graph = load_twice("Peptides-func", served)
    assert_equal_to(graph, theirs)
    assert (graph.metric, graph.label_type, part_sizes(graph)) == ("pr_auc", "multilabel", [2, 2, 2])


def test_ogb_lists_each_bond_once_within_its_molecule(served):
    tables = {
        "raw/num-node-list": "2\n1\n3\n",
        "raw/num-edge-list": "1\n0\n2\n",
        "raw/edge": "0,1\n0,1\n1,2\n",
        "raw/edge-feat": "0,0\n1,0\n2,0\n",
        "raw/node-feat": "5,0\n" * 6,
        "raw/graph-label": "0\n1\n0\n",
        "split/scaffold/train": "2\n",
        "split/scaffold/valid": "0\n",
        "split/scaffold/test": "1\n",
    }
    write_zip(served / "hiv.zip", {f"hiv/{name}.csv.gz": gzip.compress(text.encode()) for name, text in tables.items()})
    graph = load_twice("ogbg-molhiv", served)
    assert graph.edge_index.T.tolist() == [[0, 1], [1, 0], [3, 4], [4, 3], [4, 5], [5, 4]]
    assert graph.edge_attr[:, 0].tolist() == [0, 0, 1, 1, 2, 2]
    assert (graph.metric, graph.splits[0].train.tolist()) == ("roc_auc", [False, False, True])


def test_moleculenet_names_know_their_columns(served):
    pytest.importorskip("rdkit")
    rows = [f'"name, {number}",9.5,{number / 4},{ring}\n' for number, ring in enumerate(RINGS)]
    (served / "delaney-processed.csv").write_text("".join(["Compound ID,predicted,measured,smiles\n", *rows]))
    flags = [f"{ring},{number % 2},{number // 5}\n" for number, ring in enumerate(RINGS)]
    (served / "clintox.csv.gz").write_bytes(gzip.compress("".join(["smiles,approved,toxic\n", *flags]).encode()))
    assert load("clintox").classes == ("approved", "toxic")
    graph = load_twice("esol", served)
    assert (graph.metric, graph.targets, part_sizes(graph)) == ("rmse", ("measured",), [8, 1, 1])
    assert set(datasets.MoleculeNet.names) <= set(named.COLLECTIONS)


def test_tu_names_come_in_ten_folds(served):
    files = {"A": "", "graph_indicator": np.arange(1, 41), "graph_labels": np.arange(40) % 2}
    texts = {f"PTC_MR/PTC_MR_{part}.txt": "".join(f"{line}\n" for line in lines) for part, lines in files.items()}
    write_zip(served / "PTC_MR.zip", texts)
    graph = load_twice("PTC_MR", served)
    assert sum(split(graph, DataOptions(), seed).test for seed in range(10)).tolist() == [1] * 40


@pytest.mark.parametrize(("name", "file"), [("mutag", "MUTAG.zip"), ("bbbp", "BBBP.csv"), ("ogbg-molhiv", "hiv.zip")])
def test_a_wrong_download_leaves_nothing(served, tmp_path, name, file):
    (served / file).write_text("<html>Sign in</html>")
    with pytest.raises(InputError, match="the download failed"):
        load(name)
    assert not [path for path in (tmp_path / "data").rglob("*") if path.is_file()]


def test_a_folder_of_the_same_name_is_the_users(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "proteins").mkdir()
    (tmp_path / "proteins/nodes.csv").write_text("id,label\na,x\nb,y\n")
    (tmp_path / "proteins/edges.csv").write_text("source,target\na,b\n")
    assert load("proteins").ids == ["a", "b"]
