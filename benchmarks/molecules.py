"""Epochs on molecules through `unimask.run`.

python benchmarks/molecules.py zinc [--data zinc.npz] [--epochs 3]    beside the same models from PyG's layers
python benchmarks/molecules.py scale [--molecules 1000000]            generated ones, at a tenth and in full
"""

import argparse
import os
import tempfile
import time
from pathlib import Path
from statistics import median
from unittest.mock import patch

import graphs
import numpy as np
import plain_molecules
import preparing

import unimask
from unimask.training.loop import Trainer


def ours(name, source, settings):
    """The seconds and the validation error of each epoch, and the peak memory."""
    constant = {"warmup": 0, "schedule": "constant", "patience": None, "baselines": False}
    curves = unimask.run(name, source, overrides={"train": constant} | settings, device="cpu").curves
    return list(zip(curves["seconds"], curves["val"], strict=True)), graphs.peak_megabytes()


def one_epoch(source, settings):
    """The CPU seconds from the first batch to the end of validation, and the peak memory of the whole run."""
    trainer_step = Trainer.step
    seconds = []

    def timed(trainer, lr):
        trainer.binding.take(np.arange(1))  # which prepares the encodings
        start = time.process_time()
        result = trainer_step(trainer, lr)
        seconds.append(time.process_time() - start)
        return result

    with patch.object(Trainer, "step", timed):
        _, megabytes = ours("gin_plus", source, settings | {"train.epochs": 1})
    return seconds[0], megabytes


def zinc(options):
    graphs.header("Model", "PyG, s", "unimask, s", "Ratio", "PyG, lowest MAE", "unimask, lowest MAE")
    for name in options.models:
        theirs = graphs.in_new_process(plain_molecules.train, name, options.data, options.epochs)
        own, _ = graphs.in_new_process(ours, name, options.data, {"train.epochs": options.epochs})
        slow, fast = (median(seconds for seconds, _ in curves) for curves in (theirs, own))
        errors = (f"{min(error for _, error in curves):.3f}" for curves in (theirs, own))
        graphs.row(name, f"{slow:.1f}", f"{fast:.1f}", f"{slow / fast:.1f}", *errors)


def scale(options):
    graphs.header("Molecules", "Epoch, CPU s", "Peak, MB")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(options.folder or scratch)
        folder.mkdir(parents=True, exist_ok=True)
        os.environ["UNIMASK_CACHE"] = str(folder / "cache")
        settings = {"train.batch_graphs": options.batch, "model.layers": options.layers}
        for count in options.molecules // 10, options.molecules:
            seconds, megabytes = graphs.in_new_process(one_epoch, preparing.generated(folder, count), settings)
            graphs.row(f"{count:,}", f"{seconds:.1f}", f"{megabytes:,.0f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["zinc", "scale"])
    parser.add_argument("--data", default="zinc", help="a file must be called zinc, so that the presets apply")
    parser.add_argument("--models", nargs="+", default=list(plain_molecules.SHAPES))
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--molecules", type=int, default=1_000_000)
    parser.add_argument("--batch", type=int, default=256)
    parser.add_argument("--layers", type=int, default=2)
    parser.add_argument("--folder", type=Path, help="keep the generated tables and the cache here")
    options = parser.parse_args()
    {"zinc": zinc, "scale": scale}[options.what](options)


if __name__ == "__main__":
    main()
