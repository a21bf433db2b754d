import io

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.image import imread

from tests import small
from tests.masks.graphs import mask_on
from unimask.masks import Mask, Tile, picture

NODES = {"cluster": {"by": "metis", "count": 4}}


def mask(expression, nodes=NODES):
    graph = small.graph()
    return mask_on(expression, graph, small.training_nodes(graph), nodes)


def drawn(built):
    picture.draw(axes := Figure().subplots(), built)
    return axes


@pytest.mark.parametrize("expression", ["E", "M_c3 - A | expander(2)", "M_g1 - A"])
def test_a_pixel_is_the_mean_of_its_pairs(expression):
    built, random = mask(expression), np.random.default_rng(0)
    down, across = random.permutation(40) % 7, random.permutation(40) % 5
    dense = built.to_dense().numpy()[:40, :40]
    expected = [[dense[down == row][:, across == column].mean() for column in range(5)] for row in range(7)]
    np.testing.assert_allclose(picture.coverage(built.tiles["real", "real"], down, across), expected)


def test_clusters_become_diagonal_blocks():
    parts = np.sort(small.graph().topology.partition(4))
    (image,) = drawn(mask("M_c3")).images
    assert np.array_equal(~image.get_array().mask, parts[:, None] == parts)
    membership = next(image for image in drawn(mask("M_c4")).images if image.get_array().shape == (40, 4))
    assert np.array_equal(membership.get_array().filled(0).argmax(1), parts)


def test_blocks_are_labelled_and_unused_sets_left_out():
    assert [tick.get_text() for tick in drawn(mask("M_g3")).get_xticklabels()] == ["real\n40", "label\n3"]


@pytest.mark.parametrize("expression", ["A", "A - A", "M_c1", "M_g1 - A | M_g2", "member(hop).T"])
def test_a_notebook_gets_a_png(expression):
    shown = imread(io.BytesIO(mask(expression, NODES | {"hop": {"by": "hops"}})._repr_png_()))
    blue = (shown[..., 2] - shown[..., 0] > 0.2).any()
    assert blue == (expression != "A - A")


def test_a_million_nodes_take_as_many_pixels_as_a_thousand():
    (image,) = drawn(Mask({"real": 10**6}, {("real", "real"): Tile.full((10**6, 10**6))}, "M_g1")).images
    assert image.get_array().shape == (picture.PIXELS, picture.PIXELS) and (image.get_array() == 1).all()
