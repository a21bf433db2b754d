"""The share of edges cut, the balance and the CPU time of both partitioners.

python benchmarks/partitions.py [DATA ...]
"""

import sys
import time

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array, kron

import unimask
from unimask.masks import partitions, sparse


def grid(side):
    line = diags_array([1.0, 1.0], offsets=[-1, 1], shape=(side, side))
    return sparse.pattern(kron(line, eye_array(side)) + kron(eye_array(side), line) + eye_array(side**2))


def links_of(name):
    graph = unimask.load_graph(name)
    edges = sparse.from_pairs(*graph.edge_index.numpy(), (graph.num_nodes, graph.num_nodes))
    return csr_array(edges + sparse.transpose(edges) + sparse.identity(graph.num_nodes))


def measure(links, count, partitioner):
    with partitions.using(partitioner):
        partitions.cut_into_parts(grid(20), 4)  # loads the kernels
        start = time.process_time()
        parts = partitions.cut_into_parts(links, count)
        seconds = time.process_time() - start
    nodes = len(parts)
    cut = np.count_nonzero(parts[sparse.entry_rows(links)] != parts[links.indices]) / (links.nnz - nodes)
    sizes = np.bincount(parts)
    return f"{partitioner}: cut {cut:6.2%}, sizes {sizes.min()} to {sizes.max()}, {seconds:.3f} s"


if __name__ == "__main__":
    partitions._KEEP_ON_DISK = sys.maxsize
    graphs = {name: links_of(name) for name in sys.argv[1:] or ["cora", "photo"]} | {"300 x 300 grid": grid(300)}
    for name, links in graphs.items():
        for count in 8, 128:
            results = [measure(links, count, partitioner) for partitioner in (partitions.METIS, partitions.BISECTION)]
            print(f"{name}, {count} parts", *results, sep=" | ")
