"""Times the loading and splitting of collections, with an empty cache and again with a full one.

python benchmarks/preparing.py [DATA ...] [--molecules 1000000] [--split scaffold] [--folder DIR]

Without DATA it generates a table of molecules, at a tenth of the size and in full.
"""

import argparse
import os
import resource
import runpy
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from unimask.data import DataOptions, load, split

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "molecules" / "generate.py"))
BATCH = 32
BATCHES = 1000


def generated(folder: Path, count: int) -> Path:
    """Molecules of about 25 atoms, as drugs have."""
    path = folder / f"molecules_{count}.csv"
    if not path.exists():
        EXAMPLE["write"](path, [("smiles", "solubility"), *EXAMPLE["molecules"](count, rings=(3,))])
    return path


def measure(source: str | Path, options: DataOptions, turn: str) -> None:
    start = time.perf_counter()
    cpu_start = time.process_time()
    graph = load(source, options)
    split(graph, options, seed=0)
    seconds = time.perf_counter() - start
    cpu = time.process_time() - cpu_start

    batches = np.random.default_rng(0).integers(graph.items, size=(BATCHES, BATCH))
    graph.take_graphs(batches[0])
    start = time.process_time()
    for batch in batches:
        graph.take_graphs(batch)
    milliseconds = 1e3 * (time.process_time() - start) / BATCHES
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)
    sizes = f"{graph.name:<18} {graph.items:>9,} {graph.nodes:>11,}"
    print(f"{sizes} {turn:>6} {seconds:>8.1f} {cpu:>8.1f} {milliseconds:>9.3f} {peak:>8.1f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="*", help="named sets or files, with a label for each graph")
    parser.add_argument("--molecules", type=int, default=1_000_000)
    parser.add_argument("--split", help="as data.split")
    parser.add_argument("--folder", type=Path, help="keep the generated tables and the cache here")
    arguments = parser.parse_args()
    sizes = f"{'data':<18} {'graphs':>9} {'nodes':>11}"
    print(f"{sizes} {'load':>6} {'seconds':>8} {'CPU s':>8} {'batch ms':>9} {'peak GB':>8}")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(arguments.folder or scratch)
        folder.mkdir(parents=True, exist_ok=True)
        os.environ["UNIMASK_CACHE"] = str(folder / "cache")
        counts = (arguments.molecules // 10, arguments.molecules)
        for source in arguments.data or [generated(folder, count) for count in counts]:
            for turn in "first", "second":
                measure(source, DataOptions(split=arguments.split), turn)


if __name__ == "__main__":
    main()
