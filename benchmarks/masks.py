"""Time mask building on small and large graphs.

python benchmarks/masks.py cora photo --arxiv arxiv_topology.npz --generated 2000000 --jobs A A^2 metis
python benchmarks/masks.py --molecules 128
"""

import argparse
import os
import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from unimask.data.graph import Graph
from unimask.masks import Algebra, AttributedGraph, Builder, Encoding, TooLarge, Topology

JOBS = ["A", "A^2", "A^3", "sample(A - I, 20)", "sample(A^3, 20)", "expander(6)", "knn(10)"]
JOBS += ["metis", "M_c3 | A", "M_g1 - A", "laplacian", "walk"]
BATCH_JOBS = ["A", "A - I", "A^2", "M_g1", "M_g2", "M_c4", "member(graph).T", "expander(4)", "sample(A^2, 3)"]


def from_edges(name: str, nodes: int, edges: np.ndarray, features: int) -> Graph:
    x = torch.randn(nodes, features, generator=torch.Generator().manual_seed(0))
    return Graph(name, x, torch.from_numpy(edges).long(), torch.zeros(nodes, dtype=torch.int64), ("a",))


def generated(nodes: int) -> Graph:
    """Ten edges per node, with skewed degrees; four in five stay within a community of 1,000. Ids are shuffled."""
    random = np.random.default_rng(0)
    edges = random.integers(nodes, size=(2, 10 * nodes), dtype=np.int32)
    inside = edges[:, : 8 * nodes]
    inside[1] = inside[0] // 1000 * 1000 + 1000 * random.random(8 * nodes, dtype=np.float32) ** 2
    return from_edges(f"generated {nodes:,}", nodes, random.permutation(nodes)[edges % nodes], 8)


def graphs(options: argparse.Namespace) -> Iterator[Graph]:
    for name in options.names:
        from unimask.data import load

        yield load(name)
    if options.arxiv:
        file = np.load(options.arxiv)
        yield from_edges("arxiv", len(file["node_labels"]), file["edges"].T, 128)
    if options.generated:
        yield generated(options.generated)


def run(job: str, graph: Graph) -> str:
    builder = graph.builder(Algebra())
    if job == "metis":
        parts = graph.topology.partition(128)
        sources, targets = graph.edge_index.numpy()
        largest = np.bincount(parts).max() * 128 / graph.nodes
        return f"{np.mean(parts[sources] != parts[targets]):.1%} of edges cut, largest part {largest:.2f} x the mean"
    if job in Encoding.choices:
        Encoding.pick({"by": job, "count": 8}).encode(builder, graph.x)
        return "8 columns"
    try:
        return f"{builder.mask(job).nnz:,} entries"
    except TooLarge as refusal:
        return f"refused at an estimated {refusal.entries:,} entries"


def forget_masks(graph: Graph) -> None:
    """Keep only the adjacency and the parts for the next job."""
    graph.attributed.cache.clear()
    cache = graph.topology.cache
    for key in list(cache):
        if isinstance(key, tuple) and key[0] != "partition":
            del cache[key]


def molecules(count: int) -> Topology:
    """Chains of 10 to 36 atoms, in which about one atom in eight closes a ring of six. Edges stand both ways."""
    random = np.random.default_rng(0)
    sizes = random.integers(10, 37, size=count)
    place = np.concatenate([np.arange(size) for size in sizes])
    chained = np.flatnonzero(place > 0)
    closing = np.flatnonzero((place >= 5) & (random.random(len(place)) < 0.15))
    bonds = np.hstack([[chained - 1, chained], [closing - 5, closing]])
    edges = np.hstack([bonds, bonds[::-1]])
    return Topology(edges[:, np.lexsort(edges[::-1])], sizes)


def time_fresh_batches(batch: Topology, jobs: list[str]) -> None:
    """As in a training step, where nothing is known of the edges yet."""
    algebra = Algebra()
    x = torch.zeros(batch.nodes, 1)
    for job in jobs:
        seconds = []
        for _ in range(200):
            start = time.perf_counter()
            Builder(algebra, AttributedGraph(replace(batch), x)).mask(job)
            seconds.append(time.perf_counter() - start)
        print(f"{batch.graphs} molecules, {batch.nodes:,} nodes  {job:20} {1000 * np.median(seconds):8.3f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="named data sets")
    parser.add_argument("--arxiv", type=Path, help="an .npz with the edges and node_labels of ogbn-arxiv")
    parser.add_argument("--generated", type=int, metavar="NODES", help="a generated graph of this size")
    parser.add_argument("--molecules", type=int, metavar="GRAPHS", help="fresh batches of so many generated molecules")
    parser.add_argument("--jobs", nargs="+", help="expressions, metis, laplacian or walk")
    options = parser.parse_args()
    if options.molecules:
        time_fresh_batches(molecules(options.molecules), options.jobs or BATCH_JOBS)
    jobs = options.jobs or JOBS
    for graph in graphs(options):
        for job in jobs:  # load the kernels and libraries
            run(job, generated(1000))
        with tempfile.TemporaryDirectory() as os.environ["UNIMASK_CACHE"]:
            for job in jobs:
                start = time.perf_counter()
                outcome = run(job, graph)
                print(f"{graph.name:20} {job:20} {time.perf_counter() - start:8.3f} s  {outcome}", flush=True)
                forget_masks(graph)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"peak memory {peak / 1e9:.1f} GB")


if __name__ == "__main__":
    main()
