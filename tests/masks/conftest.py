import numpy as np
import pytest
import torch
from scipy.sparse import csr_array

from unimask.data.graph import Graph
from unimask.masks import MaskArgument, MaskFunction, Metis, NodeSet, SetName


def _graph(nodes, edges=None, seed=0, features=5, **columns):
    """Random edges, some repeated and some self-loops, unless they are given. The last node is then isolated."""
    random = np.random.default_rng(seed)
    if edges is None or isinstance(edges, int):
        edges = random.integers(max(1, nodes - 1), size=(2, 2 * nodes if edges is None else edges))
    x = torch.from_numpy(random.standard_normal((nodes, features), dtype=np.float32))
    y = torch.from_numpy(random.integers(3, size=nodes))
    edge_index = torch.as_tensor(np.asarray(edges), dtype=torch.int64).reshape(2, -1)
    return Graph("test", x, edge_index, y, ("a", "b", "c"), columns=columns)


@pytest.fixture(scope="session")
def make_graph():
    return _graph


@pytest.fixture(autouse=True, scope="package")
def cache_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("UNIMASK_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module")
def plug_ins():
    """Node sets and functions that know nothing of batches, and would differ if they were given one."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(NodeSet, "choices", dict(NodeSet.choices))
        patch.setattr(MaskFunction, "choices", dict(MaskFunction.choices))

        class InDegree(NodeSet, by="in_degree"):
            def members(self, graph):
                return np.unique(np.bincount(graph.edge_index[1], minlength=graph.nodes), return_inverse=True)[1]

        class AboveMean(NodeSet, by="above_mean"):
            def members(self, graph):
                return (graph.x > graph.x.mean(0)).T.numpy()

            def features(self, graph, members, x):
                return super().features(graph, members, x - x.mean(0))

        class Dealt(Metis, by="dealt"):
            def members(self, graph):
                return graph.x[:, 0].argsort().numpy() % self.count

        class Ramp(MaskFunction, by="ramp"):
            """Numbers below and above 1."""

            step: int = 1

            def build(self, scope):
                rows, columns = np.indices((scope.graph.nodes,) * 2)
                return (rows + self.step * columns) % 7 % 4 * 0.375

        class Thinned(MaskFunction, by="thinned"):
            seeded = True

            mask: MaskArgument

            def pairs(self):
                return self.mask.pairs

            def build(self, scope):
                tiles = sorted(scope.tiles(self.mask).items())
                return {pair: tile.to_csr().toarray() & (scope.random.random(tile.shape) < 0.5) for pair, tile in tiles}

        class Outside(MaskFunction, by="outside"):
            supernodes: SetName

            def pairs(self):
                return [(self.supernodes, "real")]

            def build(self, scope):
                return csr_array(2.0 * ~scope.members(self.supernodes).toarray())

        yield
