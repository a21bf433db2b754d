"""The run folder. Its format is a promise: every later release must open it (see docs/runs.md)."""

import logging
import platform
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from itertools import count
from pathlib import Path
from typing import Any

from unimask import plugins
from unimask.config.merge import Tree
from unimask.config.mistakes import validated
from unimask.config.options import Config
from unimask.config.reading import Place, to_yaml
from unimask.data import Encoder, Graph
from unimask.errors import InputError
from unimask.masks import partitions
from unimask.tasks import Metric
from unimask.training.files import FORMAT, Groups, read_json, read_tensors, reading, write, write_json, write_tensors
from unimask.training.identity import difference, graph_hash, identity, inputs_hash, run_identity
from unimask.training.locks import LOCK, locked
from unimask.training.loop import Epoch, Trainer
from unimask.training.migrations import manifest_from_format_1, tensors_from_format_1
from unimask.training.results import SeedResult
from unimask.training.trained import Trained

log = logging.getLogger(__name__)

MANIFEST, CONFIG, VOCABULARY, RESULTS = "run.json", "config.yaml", "vocabulary.json", "results.json"
WEIGHTS, CURVES, RESULT, CHECKPOINT = "weights.safetensors", "curves.csv", "result.json", "checkpoint.safetensors"

CHECKPOINT_SECONDS = 5.0
CHECKPOINT_SHARE = 0.02
"""Of the training time, at most."""

_LIBRARIES = ("unimask", "torch", "numpy", "numba", "scipy", "pymetis", "pydantic", "safetensors")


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


class RunFolder:
    """Writes one run. Nothing is written until `begin`, when the first model has been built."""

    def __init__(self, path: Path, resume: bool) -> None:
        self.path, self.resumed = path, (path / MANIFEST).exists()
        if self.resumed and not resume:
            raise InputError(f"{path}: already holds a run. Use another --out, or add --resume to go on with it.")
        ours = [path / CONFIG, path / VOCABULARY, path / RESULTS, *path.glob("seed-*")]
        if not self.resumed and (taken := [file.name for file in ours if file.exists()]):
            raise InputError(f"{path}: holds {taken[0]}, which the run would overwrite. Use another --out.")
        self._next_checkpoint = 0.0
        self.partitioner = partitions.partitioner()
        """What cuts the graph: for a run that is resumed, what it began with."""
        if self.resumed:
            self._saved, self._saved_config = _read_manifest(path)
            self.partitioner = self._saved["partitioner"]

    @property
    def began_in_format_1(self) -> bool:
        return self.resumed and "began_in_format_1" in self._saved

    def prepare(self, config: Config, graph: Graph, seeds: range, device: str, on_disk: bool, ranks: int = 1) -> None:
        """Say which run this is. One that is resumed must be the same."""
        self._config = config
        self._encoder = graph.encoder
        self._manifest: dict[str, Any] = {
            "format": FORMAT,
            "seed": seeds[0],
            "device": device,
            "ranks": ranks,
            "partitioner": partitions.partitioner(),
            "metric": graph.metric,
            "graph": {
                "name": graph.name,
                "fingerprint": graph_hash(config, graph),
                "inputs_fingerprint": inputs_hash(config, graph),
                "on_disk": on_disk,
            },
            "plugins": plugins.provided(plugins.used_by(config)),
            "versions": _versions(),
            "config": config.written(),
        }
        if not self.resumed:
            return
        saved = self._saved
        saved_config = self._saved_config
        with reading(self.path / MANIFEST):
            theirs = identity(
                saved_config, saved["seed"], saved["graph"]["fingerprint"], saved["metric"] or graph.metric
            )
            changed = [key for key in ("device", "ranks", "versions") if saved[key] != self._manifest[key]]
        if change := difference(theirs, run_identity(config, graph, seeds[0])):
            raise InputError(f"{self.path}: holds another run: {change}. Repeat its command, or use another --out.")
        if len(begun := _seeds(self.path)) > len(seeds):
            raise InputError(f"{self.path}: holds {len(begun)} runs. Give --runs {len(begun)} or more.")
        for key in changed:
            log.warning(f"The run began with other {key} ({saved[key]}), so it may end unlike an unbroken one.")

    def begin(self) -> None:
        if not self.resumed:
            write_json(self.path / MANIFEST, self._manifest)
        elif self._saved["format"] < FORMAT:  # the files that come now are of today's format
            write_json(self.path / MANIFEST, self._saved | {"format": FORMAT})
        for name, text in ((CONFIG, to_yaml(self._config.written())), (VOCABULARY, self._encoder.model_dump_json())):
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
        with reading(folder, fix="Delete this folder, and its seed starts again."):
            tensors = _read_tensors(folder / WEIGHTS, self._config)
            return SeedResult(**read_json(folder / RESULT)), read_curves(folder), tensors


def open_run(path: Path, seed: int | None = None) -> Trained:
    """One seed of a run: by default, the one with the best validation score."""
    manifest, config = _read_manifest(path)
    begun = _seeds(path)
    kept = [number for number in begun if (path / f"seed-{number}" / WEIGHTS).exists() and seed in (None, number)]
    if not kept:
        which = "no seed has" if seed is None else f"seed {seed} has not"
        raise InputError(f"{path}: {which} finished training. Repeat the run's command with --resume.")
    if not (path / RESULTS).exists():
        log.warning(f"{path}: the run did not finish. Its best weights so far are used.")
    with reading(path / VOCABULARY):
        encoder = Encoder.model_validate_json((path / VOCABULARY).read_bytes())
    with reading(path / MANIFEST):
        metric = Metric.pick(manifest["metric"] or "accuracy")  # every metric of format 1 is better the higher it is
        opened = partial(
            Trained,
            config,
            encoder=encoder,
            fingerprint=manifest["graph"]["inputs_fingerprint"],
            on_disk=manifest["graph"]["on_disk"],
            metric=metric.by,
            partitioner=manifest["partitioner"],
        )

    def open_seed(number: int) -> Trained:
        file = path / f"seed-{number}" / WEIGHTS
        with reading(file):
            return opened(number, _read_tensors(file, config))

    return max(map(open_seed, kept), key=lambda trained: metric.merit(float(trained.tensors["run"]["val"])))


def _read_tensors(path: Path, config: Config, parameters: Iterable[str] = ()) -> Groups:
    groups, written_in = read_tensors(path)
    return tensors_from_format_1(groups, config, parameters) if written_in == 1 else groups


def _read_manifest(folder: Path) -> tuple[dict[str, Any], Config]:
    if not (path := folder / MANIFEST).is_file():
        raise InputError(f"{folder}: is not a run folder, as it has no {MANIFEST}. Give the --out of `unimask run`.")
    manifest = read_json(path)
    plugins.load_installed()
    with reading(path):
        if manifest["format"] > FORMAT:
            raise InputError(f"{path}: has format {manifest['format']}, and this release reads {FORMAT}. Upgrade it.")
        if manifest["format"] == 1:
            manifest = manifest_from_format_1(manifest)
        for component, file in dict(manifest["plugins"]).items():
            if component not in plugins.provided():
                raise InputError(
                    f"{folder}: needs the plug-in that defines {component}, which was {file}. "
                    "A run folder never runs code: if you trust that file, give it with --plugin."
                )
        tree = Tree(Place(str(path)))
        tree.content = manifest["config"]
        return manifest, validated(Config, tree)


def _seeds(folder: Path) -> list[int]:
    return sorted(int(found[1]) for path in folder.iterdir() if (found := re.fullmatch(r"seed-([0-9]+)", path.name)))


def read_curves(folder: Path) -> list[Epoch]:
    rows = [line.split(",") for line in (folder / CURVES).read_text(encoding="utf-8").splitlines()[1:]]
    return [Epoch(int(epoch), *map(float, rest)) for epoch, *rest in rows]


def _write_curves(folder: Path, curves: list[Epoch]) -> None:
    write(folder / CURVES, "".join(",".join(map(str, row)) + "\n" for row in (Epoch._fields, *curves)))


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for library in _LIBRARIES:
        with suppress(PackageNotFoundError):
            versions[library] = version(library)
    return versions
