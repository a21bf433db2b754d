"""Every GPU target beside the usual code, in one run: `attend` on the device and from the host, an epoch, memory."""

import gc
import os
import runpy
from statistics import geometric_mean

import graphs
import plain
import torch

import unimask
from unimask import data
from unimask.engine import backends

GPU = torch.cuda.is_available()
DEVICE = "cuda" if GPU else "cpu"
SIX = [name for name in graphs.SEVEN if name != "chameleon"]


def seconds(work, budget, calls=1):
    """The wall time of a call, when so many are queued before waiting for the device."""

    def finished():
        for _ in range(calls if GPU else 1):
            work()
        torch.cuda.synchronize() if GPU else None

    return graphs.seconds(finished, budget, 3 if budget else 1) / (calls if GPU else 1)


def replayed(work, calls=1):
    """So many calls as one CUDA graph, which leaves the host out of their time."""
    if not GPU:
        return work
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            work()
    with torch.cuda.graph(graph, stream=side):
        for _ in range(calls):
            work()
    return graph.replay


def attend_calls(graph, heads, dim, peer):
    """Forward and backward under the mask A, by name. They must agree."""
    nodes = torch.arange(graph.num_nodes)
    entries = torch.cat([graph.edge_index, nodes.expand(2, -1)], 1).to(DEVICE)
    *inputs, slope = torch.randn(4, len(nodes), heads, dim, device=DEVICE)

    def both_ways(attend, mask):
        def call():
            leaves = [x.detach().requires_grad_() for x in inputs]  # a leaf stays tied to its first stream
            return torch.autograd.grad(attend(*leaves, mask), leaves, slope)

        return call

    calls = {"plain": both_ways(plain.attend, entries)}
    calls["unimask"] = both_ways(unimask.attend, unimask.build_mask("A", graph))
    if peer:
        calls["peer"] = both_ways(peer["attend"], peer["Mask"].build(entries, len(nodes), len(nodes)))
    for call in calls.values():
        torch.testing.assert_close(call(), calls["plain"](), atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(calls["unimask"](), calls["unimask"](), atol=0, rtol=0)
    return calls


def attend_table(loaded, shape, peer, budget):
    sides = ["plain", "unimask"] + ["peer"] * bool(peer)
    print(
        f"\nattend, {shape[0]} heads of {shape[1]}, in ms. Target: 22 times plain on the device, as a geometric mean."
    )
    graphs.header("Graph", *(f"{side}, {how}" for how in ("device", "eager") for side in sides), "Device ratio")
    ratios = []
    for name, graph in loaded.items():
        calls = attend_calls(graph, *shape, peer).values()
        device = [seconds(replayed(call, 20), budget, 5) / 20 for call in calls]
        eager = [seconds(call, budget, 50) for call in calls]
        ratios.append(device[0] / device[1])
        graphs.row(name, *(f"{time * 1e3:.3g}" for time in device + eager), f"{ratios[-1]:.1f}")
    graphs.row("geometric mean", *[""] * 2 * len(sides), f"{geometric_mean(ratios):.1f}")


def with_peak(measure, *arguments):
    """A time, and the most GPU memory that tensors held while it was taken, in GB."""
    if not GPU:
        return measure(*arguments), float("nan")
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    return measure(*arguments), (torch.cuda.max_memory_allocated() - before) / 1e9


def our_epoch(graph, parts, model, budget):
    settings = {"nodes.cluster.count": parts, "train.epochs": 100 if budget else 1, "train.patience": None}
    settings |= {"train.baselines": False} | {f"model.{key}": value for key, value in model.items()}
    return unimask.run("m3dphormer", graph, overrides=settings, device=DEVICE).epoch_seconds


def plain_epoch(graph, part, model, budget, compiled):
    given = (tensor.to(DEVICE) for tensor in (graph.x, graph.edge_index, graph.y, graph.train_mask, part))
    net = plain.M3Dphormer(*given, **model)
    optimizer = torch.optim.Adam(net.parameters(), 1e-3, weight_decay=5e-4, fused=True, capturable=compiled and GPU)
    if compiled and GPU:
        torch.compiler.reset()
        net.compile(dynamic=False)
    return seconds(replayed(lambda: net.epoch(optimizer)) if compiled else lambda: net.epoch(optimizer), budget)


def epoch_table(loaded, model, budget):
    print("\nAn M3Dphormer epoch in float32, in ms. Targets: 8 times eager on every graph, 2 times compiled as a")
    print("geometric mean, and a third of plain's memory on arxiv.")
    times = "Plain, eager", "Plain, compiled and replayed", "unimask"
    graphs.header("Graph", *times, "Against eager", "Against compiled", "Plain, GB", "unimask, GB")
    ratios = []
    for name, graph in loaded.items():
        parts = {"arxiv": 2048, "ring": 2}.get(name, 128)
        part = torch.from_numpy(data.load(graph).topology.partition(parts)).long()
        ours, small = with_peak(our_epoch, graph, parts, model, budget)
        eager, large = with_peak(plain_epoch, graph, part, model, budget, False)
        compiled = plain_epoch(graph, part, model, budget, True)
        ratios.append((eager / ours, compiled / ours))
        cells = (eager * 1e3, compiled * 1e3, ours * 1e3, *ratios[-1], large, small)
        graphs.row(name, *(f"{cell:.3g}" for cell in cells))
    graphs.row(
        "geometric mean", "", "", "", *(f"{geometric_mean(side):.3g}" for side in zip(*ratios, strict=True)), "", ""
    )


def ring(size=8):
    from torch_geometric.data import Data

    node = torch.arange(size)
    edges = torch.stack([node.repeat(2), torch.cat([node.roll(1), node.roll(-1)])])
    split = {"train_mask": node < 4, "val_mask": (node >= 4) & (node < 6), "test_mask": node >= 6}
    return Data(torch.randn(size, 4), edges, y=node % 2, **split)


def main():
    parser = graphs.arguments(__doc__, SIX)
    parser.add_argument(
        "--peer", help="a Python file with `Mask.build(entries, rows, columns)` and `attend` to time too"
    )
    parser.add_argument(
        "--smoke", action="store_true", help="check the script on 8 nodes; with TRITON_INTERPRET=1 it needs no GPU"
    )
    options = parser.parse_args()
    if not GPU:
        if not options.smoke or os.environ.get("TRITON_INTERPRET") != "1":
            parser.error("PyTorch finds no CUDA GPU. Without one, only --smoke runs, under TRITON_INTERPRET=1.")
        backends.PACKAGES["cpu"] = "cuda"
    print(torch.cuda.get_device_name() if GPU else "No GPU: Triton's interpreter ran, so these figures mean nothing.")
    peer = options.peer and runpy.run_path(options.peer, run_name="peer")
    if options.smoke:
        loaded, shape, model, budget = {"ring": ring()}, (2, 8), {"width": 16, "heads": 2, "layers": 1}, 0
    else:
        loaded, shape, model, budget = {n: graphs.load(n, options.arxiv) for n in options.graphs}, (4, 32), {}, 0.5
    attend_table(loaded, shape, peer, budget)
    epoch_table(loaded, model, budget)


if __name__ == "__main__":
    main()
