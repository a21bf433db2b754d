"""`unimask.attend` beside gather and scatter: forward and backward under the mask A."""

from contextlib import nullcontext
from statistics import geometric_mean

import graphs
import plain
import torch

import unimask
from unimask.engine import pooled, using_backend


def compare(graph, heads, dim):
    nodes = torch.arange(graph.num_nodes)
    entries, mask = torch.cat([graph.edge_index, nodes.expand(2, -1)], 1), unimask.build_mask("A", graph)
    *inputs, slope = (torch.randn(len(nodes), heads, dim, requires_grad=True) for _ in range(4))

    def both_ways(attend, where):
        return lambda: torch.autograd.grad(attend(*inputs, where), inputs, slope)

    ours, theirs = both_ways(unimask.attend, mask), both_ways(plain.attend, entries)
    torch.testing.assert_close(ours(), theirs(), atol=1e-3, rtol=1e-3)
    return graphs.seconds(theirs), graphs.seconds(ours)


def main():
    parser = graphs.arguments(__doc__)
    parser.add_argument("--shapes", nargs="+", default=["4x32"], help="heads x head width")
    parser.add_argument("--backend", default="auto", choices=["auto", "fused", "torch"])
    parser.add_argument("--pooled", action="store_true", help="reuse buffers, as the trainer does")
    options = parser.parse_args()
    graphs.header("Graph", "Heads x width", "Plain, ms", "unimask, ms", "Ratio")
    for shape in options.shapes:
        ratios = []
        for name in options.graphs:
            with using_backend(options.backend), pooled() if options.pooled else nullcontext():
                theirs, ours = compare(graphs.load(name, options.arxiv), *map(int, shape.split("x")))
            ratios.append(theirs / ours)
            graphs.row(name, shape, graphs.milliseconds(theirs), f"{ours * 1e3:.3g}", f"{ratios[-1]:.1f}")
        graphs.row("geometric mean", shape, "", "", f"{geometric_mean(ratios):.1f}")


if __name__ == "__main__":
    main()
