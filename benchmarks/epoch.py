"""An M3Dphormer epoch (a training step and an evaluation) through `unimask.run`, beside the usual code."""

from functools import partial
from statistics import geometric_mean

import graphs
import plain
import torch

import unimask
from unimask import data
from unimask.engine.products import map_gradients, multiply

WIDTH, LAYERS = 128, 3


def parts(name):
    return 2048 if name == "arxiv" else 128


def ours(name, arxiv):
    graph = graphs.load(name, arxiv)  # it has no name, so no preset applies
    epochs = 6 if name == "arxiv" else 30
    settings = {"nodes.cluster.count": parts(name), "train.epochs": epochs, "train.patience": None}
    return unimask.run("m3dphormer", graph, overrides=settings, device="cpu").epoch_seconds, graphs.peak_megabytes()


def theirs(name, arxiv):
    graph = graphs.load(name, arxiv)
    part = torch.from_numpy(data.load(graph).topology.partition(parts(name))).long()
    model = plain.M3Dphormer(graph.x, graph.edge_index, graph.y, graph.train_mask, part)
    optimizer = torch.optim.Adam(model.parameters(), 1e-3, weight_decay=5e-4)
    return graphs.seconds(lambda: model.epoch(optimizer), 3, 1 if name == "arxiv" else 3), graphs.peak_megabytes()


def floor(name, arxiv):
    """Five width-by-width products per node and layer, each forward, twice backward and once in evaluation."""
    x, out = torch.randn(2, graphs.load(name, arxiv).num_nodes, WIDTH)
    w = torch.randn(WIDTH, WIDTH)
    forward = partial(multiply, x, w.T, out=out)
    products = [forward, forward, partial(multiply, x, w, out=out), partial(map_gradients, x, out, of_bias=False)]
    return 5 * LAYERS * graphs.seconds(lambda: [product() for product in products], 0.3)


def main():
    options = graphs.arguments(__doc__).parse_args()
    graphs.header(
        "Graph", "Plain, ms", "unimask, ms", "Ratio", "Floor, ms", "Over the floor", "Plain, MB", "unimask, MB"
    )
    ratios = []
    for name in options.graphs:
        (slow, large), (fast, small) = (graphs.in_new_process(side, name, options.arxiv) for side in (theirs, ours))
        least = floor(name, options.arxiv)
        ratios.append(slow / fast)
        times = [graphs.milliseconds(slow), graphs.milliseconds(fast), f"{ratios[-1]:.1f}", graphs.milliseconds(least)]
        graphs.row(name, *times, f"{fast / least:.1f}", f"{large:,.0f}", f"{small:,.0f}")
    graphs.row("geometric mean", "", "", f"{geometric_mean(ratios):.1f}", *[""] * 4)


if __name__ == "__main__":
    main()
