"""`--ablate`: each entry without each of its experts, and with each other router."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from unimask.config.options import Config
from unimask.errors import InputError
from unimask.studies.entries import Entry, blaming, changed

log = logging.getLogger(__name__)

ROUTERS = ("bilevel", "softmax", "mean")
"""Those that an ablation swaps in."""


def ablated(wholes: list[Entry]) -> list[Entry]:
    """Each entry, followed by its ablations."""
    return [entry for whole in wholes for entry in (whole, *_ablations(whole))]


def _ablations(whole: Entry) -> Iterator[Entry]:
    if len(whole.config.model.experts) == 1:
        cause = "is a module of your own" if whole.module else "has one expert"
        log.warning(f"--ablate: {whole.name} {cause}, so there is nothing to drop or to route.")
        return
    for name, changes in _changes(whole.config).items():
        try:
            with blaming(f"--ablate: '{whole.name}, {name}' is left out"):
                config = changed(whole.config, changes)
        except InputError as error:
            log.warning(str(error))
        else:
            yield replace(whole, config=config, ablation=name, whole=whole, fixed=(*whole.fixed, *changes))


def _changes(config: Config) -> dict[str, dict[str, Any]]:
    """The overrides of each ablation, by its name."""
    changes: dict[str, dict[str, Any]] = {}
    for name in config.model.experts:
        changes[f"no {name} expert"] = {f"model.experts.{name}": None}
    routed = [step for tower in config.towers().values() for step in tower.steps.values() if len(step.experts) > 1]
    for router in ROUTERS:
        if any(step.options.router.by != router for step in routed):
            changes[f"{router} router"] = {f"{step.key}.router": router for step in routed}
    return changes
