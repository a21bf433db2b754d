"""Times the loading of generated CSV tables, at a tenth of the size and in full.

python benchmarks/loading.py [--nodes 1000000] [--folder DIR]
"""

import argparse
import resource
import sys
import tempfile
import time
from pathlib import Path

import duckdb

from unimask.data import load

EDGES_PER_NODE = 10


def write_tables(folder: Path, nodes: int) -> None:
    """Text ids, eight numbers (one with gaps), two categories and a label; edges with a weight."""
    folder.mkdir(parents=True)
    numbers = ", ".join(f"round(hash(16 * i + {n}) % 100000 / 100, 2) AS number{n}" for n in range(7))
    duckdb.sql(
        f"""SELECT 'user' || i AS id, {numbers}, if(i % 9 = 0, NULL, hash(16 * i + 7) % 80) AS age,
            'plan' || hash(16 * i + 8) % 5 AS plan, 'region' || hash(16 * i + 9) % 20 AS region,
            if(i % 7 = 0, NULL, 'class' || hash(16 * i + 10) % 4) AS label FROM range({nodes}) AS r(i)"""
    ).write_csv(str(folder / "nodes.csv"))
    duckdb.sql(
        f"""SELECT 'user' || hash(16 * i + 11) % {nodes} AS source,
            'user' || hash(16 * i + 12) % {nodes} AS target,
            hash(16 * i + 13) % 100 / 10 AS weight FROM range({nodes * EDGES_PER_NODE}) AS r(i)"""
    ).write_csv(str(folder / "edges.csv"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1_000_000)
    parser.add_argument("--folder", type=Path, help="keep the tables here, and reuse them")
    arguments = parser.parse_args()
    print(f"{'nodes':>10} {'edges':>11} {'CSV MB':>7} {'seconds':>8} {'CPU s':>8} {'peak GB':>8}")
    with tempfile.TemporaryDirectory() as scratch:
        for nodes in (arguments.nodes // 10, arguments.nodes):
            folder = Path(arguments.folder or scratch, str(nodes))
            if not folder.exists():
                write_tables(folder, nodes)
            start = time.perf_counter()
            cpu_start = time.process_time()
            graph = load(folder)
            cpu = time.process_time() - cpu_start
            seconds = time.perf_counter() - start
            size = sum(file.stat().st_size for file in folder.iterdir()) / 1e6
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)
            edges = graph.edge_index.shape[1]
            print(f"{graph.nodes:>10,} {edges:>11,} {size:>7.0f} {seconds:>8.1f} {cpu:>8.1f} {peak:>8.1f}")


if __name__ == "__main__":
    main()
