"""Copies of nodes inside overlapping patches."""

import numpy as np
import pytest
import torch
from torch_geometric.data import Batch

import unimask
from tests import small
from unimask import InputError

NODES = {"cluster": {"by": "metis", "count": 3, "halo": 1}, "copy": {"by": "copies", "of": "cluster"}}


def tile(expression, graph, reader, read, nodes=NODES):
    return unimask.build_mask(expression, graph, nodes=nodes).tiles[reader, read].to_csr().toarray()


@pytest.mark.parametrize("sizes", [[12], [7, 1, 15]])
def test_each_member_of_each_patch_has_one_copy(sizes):
    graphs = [small.data(size) for size in sizes]
    graph = Batch.from_data_list(graphs) if sizes[1:] else graphs[0]
    patches, nodes = tile("member(cluster).T", graph, "cluster", "real").nonzero()
    of_node = tile("member(copy).T", graph, "copy", "real")
    of_patch = tile("inside(copy, cluster)", graph, "copy", "cluster")
    assert len(nodes) > sum(sizes)
    assert np.array_equal(of_node, np.eye(sum(sizes))[nodes])
    assert np.array_equal(of_patch, np.eye(patches.max() + 1)[patches])


def test_copies_follow_the_set_that_they_are_of():
    graph = unimask.data.load(small.graph())
    for count in 2, 5:
        nodes = NODES | {"cluster": {"by": "metis", "count": count, "halo": 1}}
        assert (
            len(tile("I(copy)", graph, "copy", "copy", nodes))
            == tile("member(cluster)", graph, "real", "cluster", nodes).sum()
        )


def test_a_set_that_is_not_the_one_copied_is_refused():
    graph = small.data(12)
    with pytest.raises(InputError, match="no set of metis parts or rings"):
        unimask.build_mask("A", graph, nodes={"copy": {"by": "copies", "of": "label"}})
    with pytest.raises(InputError, match=r"declare copy: \{by: copies, of: graph\}"):
        unimask.build_mask("inside(copy, graph)", graph, nodes=NODES)


def test_graph_vit_runs_gine_inside_each_patch():
    settings = small.SHAPE | {"data.task": "graph", "nodes.cluster.count": 3, "model.layers": 1}
    net = small.randomised(unimask.build_backbone("graph_vit", 16, 2, overrides=settings)).eval()
    graph = small.data(12)
    layer = net.towers.values()[0].layers[0]
    seen = {}
    layer["send"].register_forward_pre_hook(lambda _, given: seen.update(start=given[0], rows=given[2]))
    layer["gine"].mix.then["local"].register_forward_pre_hook(lambda _, given: seen.update(sums=given[0]))
    net(graph.x, graph.edge_index, graph.edge_attr)

    start = dict(zip(seen["rows"].sizes, seen["start"].split(list(seen["rows"].sizes.values())), strict=True))
    edges = np.argwhere(tile("A - I", graph, "real", "real"))
    patches = tile("member(cluster).T", graph, "cluster", "real")
    expected = []
    for patch, node in np.argwhere(patches):
        inside = [number for number, (u, v) in enumerate(edges) if u == node and patches[patch, v]]
        messages = (start["real"][edges[inside, 1]] + start["edge"][inside]).relu()
        expected.append(start["real"][node] + messages.sum(0))
    torch.testing.assert_close(seen["sums"], torch.stack(expected), atol=1e-4, rtol=1e-4)
