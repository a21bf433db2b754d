"""A generated graph on which no one mask serves every node."""

import numpy as np

from unimask.data.arrays import from_arrays
from unimask.data.graph import Graph, both_ways

GROUPS, SIZE, CLASSES, CLUES = 128, 10, 32, 512
KINDS = np.array(["local", "cluster", "global"])


def demo() -> Graph:
    """Groups of ten nodes, as many as METIS makes parts by default. A badge is a feature that names a class.

    local: five pairs, each of its own class, in which one node has the badge. The other must read its neighbour.
    cluster: a chain of one class with badges at one end, too far for most of it to reach hop by hop.
    global: a chain of unrelated classes. Each node has many faint clues, which are clear only in a class's mean.
    """
    random = np.random.RandomState(0)  # unlike a Generator's, this stream is the same in every NumPy release
    node = np.arange(GROUPS * SIZE)
    group, seat = np.divmod(node, SIZE)
    kind = np.array([0, 2, 1, 2])[group % 4]
    paired, clustered, lone = (kind == number for number in range(len(KINDS)))
    leads_pair = paired & (seat % 2 == 0)

    drawn = random.randint(CLASSES, size=len(node))
    y = drawn[np.select([paired, clustered], [node - seat % 2, node - seat], node)]
    badges = 3 * np.eye(CLASSES)[y] * (leads_pair | (clustered & (seat < 2)))[:, None]
    clues = (0.27 * random.randn(CLASSES, CLUES)[y] + random.randn(len(node), CLUES)) * lone[:, None]
    x = np.hstack([np.eye(len(KINDS))[kind], badges, clues])  # the kind lets a router tell the three apart

    follower = node[(seat > 0) & ~leads_pair]
    edges = both_ways(np.stack([follower - 1, follower]), len(node))
    return from_arrays("demo", x, edges, y, label_type="class", columns={"kind": KINDS[kind]}, own=False)
