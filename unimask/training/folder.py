"""The run folder. Its format is a promise: every later release must open it (see docs/runs.md)."""

import logging
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from itertools import count
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from unimask.config.options import Config
from unimask.config.reading import to_yaml
from unimask.data import Encoder, Graph
from unimask.errors import InputError
from unimask.masks import partitions
from unimask.tasks import Metric
from unimask.training.files import Groups, read_json, read_tensors, reading, write, write_json, write_tensors
from unimask.training.identity import difference, identity, run_identity
from unimask.training.locks import LOCK, locked
from unimask.training.loop import Epoch, Trainer
from unimask.training.manifest import MANIFEST, Manifest
from unimask.training.migrations import tensors_from_format_1
from unimask.training.results import SeedResult
from unimask.training.run_graph import RunGraph
from unimask.training.trained import Trained

log = logging.getLogger(__name__)

CONFIG = "config.yaml"
VOCABULARY = "vocabulary.json"
RESULTS = "results.json"
WEIGHTS = "weights.safetensors"
CURVES = "curves.csv"
RESULT = "result.json"
CHECKPOINT = "checkpoint.safetensors"

CHECKPOINT_SECONDS = 5.0
CHECKPOINT_SHARE = 0.02
"""Of the training time, at most."""


@contextmanager
def fresh_folder(config: str, data: str | None) -> Iterator[Path]:
    """A new folder under runs/. Making it is what reserves its name, as other commands may start at the same time."""
    stem = re.sub(r"[^\w.-]", "_", "-".join(Path(part).stem[:40] for part in (config, data) if part))
    try:
        Path("runs").mkdir(exist_ok=True)
        for number in count(1):
            with suppress(FileExistsError):
                (path := Path("runs", f"{stem}-{number}")).mkdir()
                break
    except OSError as error:
        raise InputError(f"runs: no run folder can be made there: {error.strerror}. Name one with --out.") from None
    try:
        yield path
    finally:
        with suppress(OSError):
            path.rmdir()  # Only if it is still empty, after a mistake in the input.


@contextmanager
def claim(path: Path, resume: bool) -> Iterator["RunFolder"]:
    """The folder, for this process alone."""
    is_new = not path.exists()
    with locked(path, "run"):
        try:
            yield RunFolder(path, resume)
        except (KeyboardInterrupt, OSError) as error:
            error.add_note(f"To go on, repeat the command with --out {path} --resume")
            raise
        finally:
            if not (path / MANIFEST).exists():  # A mistake in the input leaves nothing behind.
                with suppress(OSError):
                    (path / LOCK).unlink()
                    if is_new:
                        path.rmdir()


class Beginning(NamedTuple):
    """What a run began with, and so must go on with."""

    partitioner: str
    in_format_1: bool = False
    old_encoder: Encoder | None = None
    """Of a run of format 1, whose tables today's rules might read otherwise."""


class RunFolder:
    """Writes one run. Nothing is written until `begin`, when the first model has been built."""

    def __init__(self, path: Path, resume: bool) -> None:
        holds_run = (path / MANIFEST).exists()
        if holds_run and not resume:
            raise InputError(f"{path}: already holds a run. Use another --out, or add --resume to go on with it.")
        ours = [path / CONFIG, path / VOCABULARY, path / RESULTS, *path.glob("seed-*")]
        if not holds_run and (taken := [file.name for file in ours if file.exists()]):
            raise InputError(f"{path}: holds {taken[0]}, which the run would overwrite. Use another --out.")
        self.path = path
        self.saved = Manifest.read(path) if holds_run else None
        """Of the run that is resumed."""
        self._next_checkpoint = 0.0

    def beginning(self) -> Beginning:
        if self.saved is None:
            return Beginning(partitions.partitioner())
        has_old_vocabulary = self.saved.began_in_format_1 and (self.path / VOCABULARY).exists()
        encoder = _read_encoder(self.path) if has_old_vocabulary else None
        return Beginning(self.saved.partitioner, self.saved.began_in_format_1, encoder)

    def prepare(self, config: Config, graph: Graph, seeds: range, device: str, on_disk: bool, ranks: int = 1) -> None:
        """Say which run this is. One that is resumed must be the same."""
        self._encoder = graph.encoder
        self._manifest = Manifest.of(config, graph, seed=seeds[0], device=device, ranks=ranks, on_disk=on_disk)
        saved = self.saved
        if saved is None:
            return
        theirs = identity(saved.config, saved.seed, saved.graph.fingerprint, saved.metric or graph.metric)
        if change := difference(theirs, run_identity(config, graph, seeds[0])):
            raise InputError(f"{self.path}: holds another run: {change}. Repeat its command, or use another --out.")
        if len(begun := _seeds(self.path)) > len(seeds):
            raise InputError(f"{self.path}: holds {len(begun)} runs. Give --runs {len(begun)} or more.")
        for key in "device", "ranks", "versions":
            before = getattr(saved, key)
            if before != getattr(self._manifest, key):
                log.warning(f"The run began with other {key} ({before}), so it may end unlike an unbroken one.")

    def begin(self) -> None:
        # A saved manifest is written again, since the files that come now are of today's format.
        (self.saved or self._manifest).write(self.path)
        texts = {CONFIG: to_yaml(self._manifest.config.written()), VOCABULARY: self._encoder.model_dump_json()}
        for name, text in texts.items():
            if not (self.path / name).exists():
                write(self.path / name, text)
        (self.path / RESULTS).unlink(missing_ok=True)  # It stands for a finished run, and more seeds are coming.
        self._next_checkpoint = time.monotonic() + CHECKPOINT_SECONDS

    def of(self, seed: int) -> Path:
        return self.path / f"seed-{seed}"

    def checkpoint(self, trainer: Trainer) -> None:
        """Save the trainer if it is time: on a clock, so that fast epochs do not pay for it."""
        if (start := time.monotonic()) >= self._next_checkpoint:
            write_tensors(self.of(trainer.seed) / CHECKPOINT, trainer.state())
            _write_curves(self.of(trainer.seed), trainer.curves)
            self._next_checkpoint = start + max(CHECKPOINT_SECONDS, (time.monotonic() - start) / CHECKPOINT_SHARE)

    def restore(self, trainer: Trainer) -> None:
        if (path := self.of(trainer.seed) / CHECKPOINT).exists():
            with reading(path, fix="Delete it, and this seed starts again."):
                trainer.restore(_read_tensors(path, trainer.config, trainer.optimizer.names))
            log.info(f"seed {trainer.seed}: resumed after epoch {len(trainer.curves)}")

    def save(self, seed: int, tensors: Groups, curves: list[Epoch], result: SeedResult | None) -> None:
        """The result goes last, as it marks the seed finished. One that diverged has none."""
        write_tensors(self.of(seed) / WEIGHTS, tensors)
        _write_curves(self.of(seed), curves)
        if result:
            write_json(self.of(seed) / RESULT, asdict(result))
            (self.of(seed) / CHECKPOINT).unlink(missing_ok=True)

    def finished(self, seed: int) -> tuple[SeedResult, list[Epoch], Groups] | None:
        folder = self.of(seed)
        if not (folder / RESULT).exists():
            return None
        fix = f"Delete {folder}, and that seed starts again."
        with reading(folder / WEIGHTS, fix):
            tensors = _read_tensors(folder / WEIGHTS, self._manifest.config)
        with reading(folder, fix):
            return SeedResult(**read_json(folder / RESULT)), read_curves(folder), tensors


def open_run(path: Path, seed: int | None = None) -> Trained:
    """One seed of a run: by default, the one with the best validation score."""
    manifest = Manifest.read(path)
    config = manifest.config
    files = {number: path / f"seed-{number}" / WEIGHTS for number in _seeds(path) if seed in (None, number)}
    kept = [number for number, file in files.items() if file.exists()]
    if not kept:
        which = "no seed has" if seed is None else f"seed {seed} has not"
        raise InputError(f"{path}: {which} finished training. Repeat the run's command with --resume.")
    if not (path / RESULTS).exists():
        log.warning(f"{path}: the run did not finish. Its best weights so far are used.")
    encoder = _read_encoder(path)
    metric = Metric.pick(manifest.metric or "accuracy")  # every metric of format 1 is better the higher it is

    def open_seed(number: int) -> tuple[float, Trained]:
        with reading(files[number]):
            tensors = _read_tensors(files[number], config)
            merit = metric.merit(float(tensors["run"]["val"]))
        return merit, Trained(config, number, tensors, encoder, RunGraph(config, manifest.graph), manifest.partitioner)

    return max(map(open_seed, kept), key=itemgetter(0))[1]


def _read_encoder(folder: Path) -> Encoder:
    with reading(folder / VOCABULARY):
        return Encoder.model_validate_json((folder / VOCABULARY).read_bytes())


def _read_tensors(path: Path, config: Config, parameters: Iterable[str] = ()) -> Groups:
    groups, written_in = read_tensors(path)
    return tensors_from_format_1(groups, config, parameters) if written_in == 1 else groups


def _seeds(folder: Path) -> list[int]:
    return sorted(int(found[1]) for path in folder.iterdir() if (found := re.fullmatch(r"seed-([0-9]+)", path.name)))


def read_curves(folder: Path) -> list[Epoch]:
    rows = [line.split(",") for line in (folder / CURVES).read_text(encoding="utf-8").splitlines()[1:]]
    return [Epoch(int(epoch), *map(float, rest)) for epoch, *rest in rows]


def _write_curves(folder: Path, curves: list[Epoch]) -> None:
    write(folder / CURVES, "".join(",".join(map(str, row)) + "\n" for row in (Epoch._fields, *curves)))
