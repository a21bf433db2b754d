import sys
import zlib

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from unimask.errors import InputError
from unimask.masks import Algebra, Metis, partitions, sparse

KARATE = np.array(nx.karate_club_graph().edges).T


@pytest.fixture(params=[partitions.METIS, partitions.BISECTION])
def each_partitioner(request):
    if request.param == partitions.METIS:
        pytest.importorskip("pymetis")
    with partitions.using(request.param):
        yield


def links_of(graph):
    return sparse.pattern(nx.to_scipy_sparse_array(graph) + sparse.identity(len(graph)))


def cut(links, count, partitioner):
    with partitions.using(partitioner):
        return partitions.cut_into_parts(links, count)


@pytest.mark.parametrize("count", [1, 2, 9, 17, 30, 33, 34, 128])
@pytest.mark.parametrize("edges", [KARATE, 0, [[0] * 33, range(1, 34)]], ids=["karate", "no edges", "star"])
@pytest.mark.usefixtures("each_partitioner")
def test_no_part_is_empty_and_metis_prints_nothing(make_graph, capfd, edges, count):
    parts = make_graph(34, edges).topology.partition(count)
    assert parts.dtype == np.int32 and parts.shape == (34,)
    assert np.unique(parts).tolist() == list(range(min(count, 34)))
    assert capfd.readouterr() == ("", "")


@pytest.mark.usefixtures("each_partitioner")
def test_direction_repeats_and_self_loops_change_nothing(make_graph):
    messy = np.hstack([KARATE[::-1], KARATE[:, :9], [range(20), range(20)]])
    assert np.array_equal(make_graph(34, messy).topology.partition(4), make_graph(34, KARATE).topology.partition(4))


@pytest.mark.parametrize("at_once", [10**9, 2000])
@pytest.mark.usefixtures("each_partitioner")
def test_planted_parts_are_found_with_and_without_clumping(make_graph, monkeypatch, at_once):
    monkeypatch.setattr(partitions, "_METIS_ENTRIES", at_once)
    random = np.random.default_rng(0)
    sources = random.integers(2000, size=20_000)
    targets = (sources + 4 * random.integers(500, size=20_000) + (np.arange(20_000) < 500)) % 2000
    parts = make_graph(2000, [sources, targets]).topology.partition(4)
    assert np.mean(parts[sources] != parts[targets]) < 0.05 and np.bincount(parts).max() <= 525


def test_halo_grows_each_part(make_graph):
    builder = make_graph(34, KARATE).builder(Algebra({"cluster": Metis(count=4), "grown": Metis(count=4, halo=2)}))
    assert builder.mask("(A^2 @ member(cluster))").tiles["real", "cluster"].to_csr().toarray().T.tolist() == (
        builder.members("grown").toarray().tolist()
    )


@pytest.mark.usefixtures("each_partitioner")
def test_parts_are_kept_on_disk_by_content(monkeypatch, tmp_path):
    monkeypatch.setenv("UNIMASK_CACHE", str(tmp_path))
    monkeypatch.setattr(partitions, "_KEEP_ON_DISK", 0)
    links = links_of(nx.karate_club_graph())
    parts = partitions.cut_into_parts(links, 4)
    (path,) = (tmp_path / "partitions").iterdir()
    good = path.read_bytes()
    for damage in b"", good[:-9], b"not an array", good[:-40] + bytes(40):
        path.write_bytes(damage)
        assert np.array_equal(partitions.cut_into_parts(links, 4), parts)
    monkeypatch.setattr(partitions, "_cut", None)
    assert np.array_equal(partitions.cut_into_parts(links.copy(), 4), parts)


def test_the_disk_keeps_each_partitioners_parts_apart(monkeypatch, tmp_path):
    pytest.importorskip("pymetis")
    links = links_of(nx.karate_club_graph())
    fresh = {name: cut(links, 5, name).tolist() for name in (partitions.METIS, partitions.BISECTION)}
    assert fresh[partitions.METIS] != fresh[partitions.BISECTION]
    monkeypatch.setenv("UNIMASK_CACHE", str(tmp_path))
    monkeypatch.setattr(partitions, "_KEEP_ON_DISK", 0)
    for name in [*fresh, *fresh]:
        assert cut(links, 5, name).tolist() == fresh[name]


def test_without_pymetis_our_own_cuts_and_says_so_once(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "pymetis", None)
    partitions._say_that_metis_is_missing.cache_clear()
    links = links_of(nx.karate_club_graph())
    assert partitions.partitioner() == partitions.BISECTION
    for count in 2, 3:
        assert np.array_equal(partitions.cut_into_parts(links, count), cut(links, count, partitions.BISECTION))
    assert ["pymetis" in message for message in caplog.messages] == [True]
    with pytest.raises(InputError, match="pymetis is not installed"):
        cut(links, 2, partitions.METIS)
    with pytest.raises(InputError, match="Did you mean 'metis'"):
        cut(links, 2, "metiss")
    assert partitions.partitioner() == partitions.BISECTION


@given(st.integers(2, 400), st.floats(0, 1), st.integers(0, 3), st.integers(0, 2), st.integers(0, 99))
def test_our_parts_are_balanced_on_any_graph(nodes, share, degree, hubs, seed):
    graph = nx.gnm_random_graph(nodes, degree * nodes // 2, seed)
    graph.add_edges_from((hub, node) for hub in range(hubs) for node in range(hub, nodes, hub + 1))
    count = max(1, int(share**3 * nodes))
    sizes = np.bincount(cut(links_of(graph), count, partitions.BISECTION), minlength=count)
    assert len(sizes) == count
    assert max(1, 0.96 * nodes / count - 1) <= sizes.min() <= sizes.max() <= 1.04 * nodes / count + 1


@pytest.mark.parametrize("count", [2, 7, 64])
@pytest.mark.parametrize("graph", [nx.grid_2d_graph(50, 50), nx.powerlaw_cluster_graph(2500, 3, 0.5, seed=0)], ids=str)
def test_our_cut_is_near_that_of_metis(graph, count):
    pytest.importorskip("pymetis")
    links = links_of(graph)

    def edges_cut(partitioner):
        parts = cut(links, count, partitioner)
        return np.count_nonzero(parts[sparse.entry_rows(links)] != parts[links.indices])

    assert edges_cut(partitions.BISECTION) <= 1.15 * edges_cut(partitions.METIS)


def test_our_parts_never_change_since_saved_runs_rely_on_them():
    nodes = np.arange(1000)
    edges = sparse.from_pairs(np.tile(nodes, 2), np.concatenate([nodes**2 % 997, (nodes + 7) % 1000]), (1000, 1000))
    parts = cut(edges + sparse.transpose(edges) + sparse.identity(1000), 12, partitions.BISECTION)
    assert zlib.crc32(parts.astype(np.uint8).tobytes()) == 2026512226
