"""Features for predicting the links of nodes that have none of their own."""

import hashlib
from collections.abc import Sequence

import numpy as np

from unimask.data.graph import both_ways
from unimask.data.structure import structural_features

SIGNATURE_BYTES = 8


def features_from_edges(edge_index: np.ndarray, nodes: int, is_ordered: bool) -> np.ndarray:
    """The structural features. Where the order of the ends counts, the log-degrees out and in as well."""
    features = structural_features(both_ways(edge_index, nodes), nodes)
    if not is_ordered:
        return features
    degrees = [np.bincount(ends, minlength=nodes) for ends in edge_index]
    return np.column_stack([features, *np.log1p(degrees)]).astype(np.float32)


def signatures(ids: Sequence[str]) -> np.ndarray:
    """[nodes, 64] of 1 and -1, from a hash of each id.

    Degrees cannot tell one community from another. Summed over neighbours, these show how much two neighbourhoods
    overlap, and a node keeps its own when others join the graph.
    """
    hashes = (hashlib.blake2b(name.encode(errors="replace"), digest_size=SIGNATURE_BYTES).digest() for name in ids)
    bits = np.unpackbits(np.frombuffer(b"".join(hashes), np.uint8)).reshape(len(ids), -1)
    return 2 * bits.astype(np.float32) - 1
