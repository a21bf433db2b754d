import sys
from dataclasses import replace

import networkx as nx
import numpy as np
import pytest

from unimask.errors import InputError
from unimask.masks import Algebra, Builder, Metis, partition, partitions

KARATE = np.array(nx.karate_club_graph().edges).T


@pytest.mark.parametrize("count", [1, 2, 9, 17, 30, 33, 34, 128])
@pytest.mark.parametrize("edges", [KARATE, 0, [[0] * 33, range(1, 34)]], ids=["karate", "no edges", "star"])
def test_no_part_is_empty_and_metis_prints_nothing(make_graph, capfd, edges, count):
    parts = partition(make_graph(34, edges), count)
    assert parts.dtype == np.int32 and parts.shape == (34,)
    assert np.unique(parts).tolist() == list(range(min(count, 34)))
    assert capfd.readouterr() == ("", "")


def test_direction_repeats_and_self_loops_change_nothing(make_graph):
    messy = np.hstack([KARATE[::-1], KARATE[:, :9], [range(20), range(20)]])
    assert np.array_equal(partition(make_graph(34, messy), 4), partition(make_graph(34, KARATE), 4))


@pytest.mark.parametrize("at_once", [10**9, 2000])
def test_planted_parts_are_found_with_and_without_clumping(make_graph, monkeypatch, at_once):
    monkeypatch.setattr(partitions, "_METIS_ENTRIES", at_once)
    random = np.random.default_rng(0)
    sources = random.integers(2000, size=20_000)
    targets = (sources + 4 * random.integers(500, size=20_000) + (np.arange(20_000) < 500)) % 2000
    parts = partition(make_graph(2000, [sources, targets]), 4)
    assert np.mean(parts[sources] != parts[targets]) < 0.05 and np.bincount(parts).max() <= 525


def test_halo_grows_each_part(make_graph):
    builder = Builder(Algebra({"cluster": Metis(count=4), "grown": Metis(count=4, halo=2)}), make_graph(34, KARATE))
    assert builder.mask("(A^2 @ member(cluster))").tiles["real", "cluster"].to_csr().toarray().T.tolist() == (
        builder.members("grown").toarray().tolist()
    )


def test_parts_are_kept_on_disk_by_content(make_graph, monkeypatch, tmp_path):
    monkeypatch.setenv("UNIMASK_CACHE", str(tmp_path))
    monkeypatch.setattr(partitions, "_KEEP_ON_DISK", 0)
    graph = make_graph(34, KARATE)
    parts = partition(graph, 4)
    (path,) = (tmp_path / "partitions").iterdir()
    for damage in b"", path.read_bytes()[:-9], b"not an array":
        path.write_bytes(damage)
        assert np.array_equal(partition(replace(graph, cache={}), 4), parts)
    monkeypatch.setitem(sys.modules, "pymetis", None)
    assert np.array_equal(partition(replace(graph, name="renamed", cache={}), 4), parts)
    with pytest.raises(InputError, match="pymetis"):
        partition(make_graph(34, KARATE[:, 1:]), 4)
