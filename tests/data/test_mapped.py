from dataclasses import replace

import numpy as np
import pytest
import torch

from unimask.data import DataOptions, load, mapped, to_pyg
from unimask.data.sorting import in_id_order
from unimask.errors import InputError

X = np.random.default_rng(0).normal(size=(50, 6))
FORMS = [X.astype(np.float32), X, np.asfortranarray(X, np.float32), X.astype(">f4"), X > 0]


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path):
    monkeypatch.setattr(mapped, "MAPPED_FROM", 200)
    monkeypatch.setattr(mapped, "_BLOCK", 64)
    monkeypatch.setenv("UNIMASK_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def from_npz(folder, x):
    np.savez_compressed(folder / "graph.npz", node_features=x, edges=[[0, 1], [1, 2], [2, 3]])
    return load(folder / "graph.npz")


def from_npy(folder, x):
    np.save(folder / "x.npy", x)
    (folder / "nodes.csv").write_text("id,label\n" + "".join(f"n{n},{'ab'[n % 2]}\n" for n in range(len(x))))
    (folder / "edges.csv").write_text("source,target\nn0,n1\n")
    return load(folder, DataOptions(features=str(folder / "x.npy")))


def is_on_disk(tensor):
    psutil = pytest.importorskip("psutil")
    if not psutil.LINUX:
        pytest.skip("only Linux lists the addresses of a process's maps")
    for region in psutil.Process().memory_maps(grouped=False):
        start, end = (int(address, 16) for address in region.addr.split("-"))
        if start <= tensor.data_ptr() < end:
            return ".npy" in region.path


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("read", [from_npz, from_npy])
@pytest.mark.parametrize("x", FORMS, ids=["float32", "float64", "by column", "big-endian", "bool"])
def test_large_features_stay_on_disk(read, x, tmp_path, cache):
    graph = read(tmp_path, x)
    assert torch.equal(graph.x, torch.tensor(x.astype(np.float32)))
    assert is_on_disk(graph.x) and not list(cache.glob("*"))


def test_a_users_copy_can_be_changed(tmp_path):
    assert to_pyg(from_npz(tmp_path, FORMS[0])).x.zero_().sum() == 0


def test_without_a_cache_they_go_into_memory(tmp_path, cache):
    cache.touch()
    graph = from_npz(tmp_path, X)
    assert torch.equal(graph.x, torch.tensor(X).float()) and not is_on_disk(graph.x)


@pytest.mark.parametrize("read", [from_npz, from_npy])
def test_they_are_checked_like_any(read, tmp_path):
    with pytest.raises(InputError, match="nan in row 49, column 0"):
        read(tmp_path, np.where(np.arange(50)[:, None] == 49, np.nan, X))
    with pytest.raises(InputError, match="not objects"):
        read(tmp_path, X.astype(object))


def test_sorted_by_id_they_stay_on_disk(tmp_path):
    graph = in_id_order(replace(from_npz(tmp_path, X), given_ids=[str(-row) for row in range(50)]))
    assert torch.equal(graph.x, torch.tensor(X).float().flip(0))
    assert is_on_disk(graph.x)
