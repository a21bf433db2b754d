"""`--ablate`: each entry without each of its experts or encodings, and with each other router."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from unimask.errors import InputError
from unimask.studies.entries import Entry, blaming, changed

log = logging.getLogger(__name__)

ROUTERS = ("bilevel", "softmax", "mean")
"""Those that an ablation swaps in."""

Changes = dict[str, dict[str, Any]]
"""The overrides of each ablation, by its name."""


def ablated(wholes: list[Entry]) -> list[Entry]:
    """Each entry, followed by its ablations."""
    return [entry for whole in wholes for entry in (whole, *_ablations(whole))]


def _ablations(whole: Entry) -> Iterator[Entry]:
    ablations = {} if whole.module else _of_experts(whole) | _of_encodings(whole)
    if not ablations:
        cause = "is a module of your own" if whole.module else "has one expert"
        log.warning(f"--ablate: {whole.name} {cause}, so there is nothing to drop or to route.")
    for name, changes in ablations.items():
        try:
            with blaming(f"--ablate: '{whole.name}, {name}' is left out"):
                config = changed(whole.config, changes)
        except InputError as error:
            log.warning(str(error))
        else:
            yield replace(whole, config=config, ablation=name, whole=whole, fixed=(*whole.fixed, *changes))


def _of_encodings(whole: Entry) -> Changes:
    """On a collection, what tells two graphs apart is often an encoding and not an expert."""
    if not whole.graph.is_collection:
        return {}
    return {f"no {name} encoding": {f"encodings.{name}": None} for name in whole.config.encodings}


def _of_experts(whole: Entry) -> Changes:
    config = whole.config
    if len(config.model.experts) == 1:
        return {}
    changes: Changes = {f"no {name} expert": {f"model.experts.{name}": None} for name in config.model.experts}
    routed = [step for tower in config.towers().values() for step in tower.steps.values() if len(step.experts) > 1]
    for router in ROUTERS:
        if any(step.options.router.by != router for step in routed):
            changes[f"{router} router"] = {f"{step.key}.router": router for step in routed}
    return changes
