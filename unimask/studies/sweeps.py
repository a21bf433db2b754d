"""`--sweep`: each entry with each combination of some values."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from math import prod
from typing import Any

from unimask.config.files import override_edits
from unimask.config.merge import VARIANTS
from unimask.config.reading import read_value
from unimask.errors import InputError
from unimask.studies.contestants import is_of_the_network
from unimask.studies.entries import Entry, blaming, changed
from unimask.studies.resolving import as_typed

MAX_SWEPT = 1000

Sweep = Mapping[str, Sequence[Any]] | Sequence[str] | None
"""Dotted keys with their values, or `KEY=V1,V2` texts as `--sweep` takes them."""
Axes = dict[str, list[Any]]


def swept(plain: list[Entry], sweep: Sweep) -> list[Entry]:
    """A user's own module is swept over the keys of training alone."""
    axes = _axes(sweep)
    of_training = {key: values for key, values in axes.items() if not is_of_the_network(key)}
    if all(entry.module for entry in plain):
        for key in axes.keys() - of_training.keys():
            raise InputError(f"--sweep {key}: is a key of a config's network. For a module, give a factory per value.")
    return [varied for entry in plain for varied in _grid(entry, of_training if entry.module else axes)]


def _grid(entry: Entry, axes: Axes) -> list[Entry]:
    if not axes:
        return [entry]
    found = []
    for combination in product(*axes.values()):
        values = dict(zip(axes, combination, strict=True))
        with blaming(f"--sweep, for {entry.model}"):
            config = changed(entry.config, values)
        found.append(replace(entry, config=config, swept=values, fixed=(*entry.fixed, *values)))
    return found


def _axes(sweep: Sweep) -> Axes:
    axes: Axes = {}
    for key, values in _pairs(sweep):
        if not isinstance(values, list) or len({as_typed(value) for value in values}) < max(len(values), 2):
            raise InputError(f"--sweep {key}: needs two or more distinct values, as in model.layers=2,3,4.")
        if key in axes:
            raise InputError(f"--sweep {key}: is given twice. List all its values in one.")
        if key.partition(".")[0] in ("data", *VARIANTS):
            raise InputError(f"--sweep {key}: all models get the same data and splits. Run one study for each value.")
        axes[key] = values
    size = prod(map(len, axes.values()))
    if size > MAX_SWEPT:
        raise InputError(f"--sweep: makes {size:,} combinations, and the limit is {MAX_SWEPT:,}. Use `unimask tune`.")
    return axes


def _pairs(sweep: Sweep) -> list[tuple[str, Any]]:
    """Each key with its values, in the types that YAML gives."""
    if isinstance(sweep, Mapping):
        listed = {key: list(values) if isinstance(values, range) else values for key, values in sweep.items()}
        return [(key, override_edits({"values": values})[0].value) for key, values in listed.items()]
    pairs = []
    for text in [sweep] if isinstance(sweep, str) else sweep or ():
        key, _, values = text.partition("=")
        pairs.append((key.strip(), read_value(f"[{values}]", f"--sweep {text:.80}")))
    return pairs
