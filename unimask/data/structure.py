"""Features for a graph that has none."""

import numpy as np

DEGREE_BINS = 12


def structural_features(undirected: np.ndarray, nodes: int) -> np.ndarray:
    """Each node's degree, one-hot by power of two, and the log-degrees around it, from edges listed `both_ways`.

    Nothing is fitted or random, so a feature means the same on any graph and in any order of the nodes.
    """
    node, neighbour = undirected
    degree = np.bincount(node, minlength=nodes)

    def neighbours_mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(node, values[neighbour], nodes) / np.maximum(degree, 1)

    size = np.log1p(degree)
    near = neighbours_mean(size)
    spread = np.sqrt(np.maximum(neighbours_mean(size**2) - near**2, 0))
    bins = np.eye(DEGREE_BINS, dtype=np.float32)[np.minimum(np.frexp(degree)[1], DEGREE_BINS - 1)]
    return np.column_stack([size, near, spread, neighbours_mean(near), bins]).astype(np.float32)
