"""Everything in a config that defines the network, checked and laid out as towers of steps of experts."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Self

from pydantic import Field, model_validator

from unimask.engine.options import EngineOptions
from unimask.errors import InputError, suggest
from unimask.masks import REAL, Algebra, NodeSet
from unimask.nn.encodings import Encodings
from unimask.nn.grammar import parse, uses
from unimask.nn.options import ExpertOptions, ModelOptions, StepOptions, TowerOptions
from unimask.options import ByName, Options

SOFTMAX_TERMS = ("kind_bias", "kind_balance", "key_size")


@dataclass(frozen=True, eq=False)
class StepLayout:
    key: str  # where the config has it
    options: StepOptions
    experts: dict[str, ExpertOptions]
    readers: frozenset[str]  # the node sets that it changes, if it has experts
    sets: frozenset[str]  # those and the ones that are read


@dataclass(frozen=True, eq=False)
class TowerLayout:
    key: str
    options: TowerOptions
    steps: dict[str, StepLayout]
    sets: tuple[str, ...]  # that have rows in its state, in row order


@contextmanager
def at(key: str) -> Iterator[None]:
    """Name the place of a mistake."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{key}: {error}") from None


class Architecture(Options):
    """The sections of a config that define the network."""

    nodes: dict[str, Annotated[NodeSet, ByName]] = Field(default_factory=dict)
    """Sets of supernodes, by name."""
    masks: dict[str, str] = Field(default_factory=dict)
    """Expressions, named for reuse."""
    encodings: Encodings = Field(default_factory=Encodings)
    """Columns appended to the features."""
    model: ModelOptions
    """The network."""
    engine: EngineOptions = Field(default_factory=EngineOptions)
    """How masks are run."""

    def algebra(self) -> Algebra:
        return Algebra(self.nodes, self.masks)

    def towers(self) -> dict[str, TowerLayout]:
        """Every option filled in. A step, then a tower, that has lost all its experts is left out."""
        return _Layout(self).towers

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.towers()
        return self


class _Layout:
    def __init__(self, architecture: Architecture) -> None:
        self.model, self.algebra = architecture.model, architecture.algebra()
        self.has_encodings = architecture.encodings.width > 0
        for name, over in architecture.encodings.expressions().items():
            with at(f"encodings.{name}.over"):
                self._check_masks([over])
        for name, expert in self.model.experts.items():
            with at(f"model.experts.{name}.mask"):
                self._check_masks(expert.kinds)
            with at(f"model.experts.{name}.weight"):
                self._check_masks([expert.weight] if expert.weight else [])

    def _check_masks(self, expressions: list[str]) -> None:
        for expression in expressions:
            self.algebra.check_no_leak(expression)

    @cached_property
    def written(self) -> dict[str, tuple[str, TowerOptions, dict[str, tuple[str, StepOptions]]]]:
        """Each tower with its key, its options, and the key and options of each of its steps."""
        towers = {}
        for name, tower in (self.model.towers or {"main": TowerOptions()}).items():
            key, tower = f"model.towers.{name}" if self.model.towers else "model", tower.within(self.model)
            if tower.use is not None and tower.steps:
                raise InputError(f"{key}.use: this tower has steps. Write 'use' in each of them.")
            home = "model" if tower.steps is self.model.steps else key
            steps = {name: (f"{home}.steps.{name}", step.within(tower)) for name, step in tower.steps.items()}
            towers[name] = key, tower, steps or {"step": (key, StepOptions(use=tower.use).within(tower))}
        return towers

    @cached_property
    def towers(self) -> dict[str, TowerLayout]:
        towers, order = {}, [REAL, *self.algebra.nodes]
        for name, (key, options, written) in self.written.items():
            steps = {name: self._step(*step) for name, step in written.items()}
            kept = {name: step for name, step in steps.items() if step.experts or not _mixes(step.options)}
            if len(kept) == len(steps) or any(step.experts for step in kept.values()):
                if options.reads == "encodings" and not self.has_encodings:
                    raise InputError(f"{key}.reads: the config has no encodings. Add one, or remove this tower.")
                sets = {REAL}.union(*(step.sets for step in kept.values()))
                towers[name] = TowerLayout(key, options, kept, tuple(s for s in order if s in sets))
        used = {name for tower in towers.values() for step in tower.steps.values() for name in step.experts}
        for name in self.model.experts.keys() - used:
            raise InputError(f"model.experts.{name}: no step mixes it. Name it in the 'use' of a block that has 'mix'.")
        if self.model.fuse == "confidence" and len(self.written) != 2:
            raise InputError("model.fuse: 'confidence' chooses between two towers. Give two, or use 'mean'.")
        return towers

    def _step(self, key: str, options: StepOptions) -> StepLayout:
        for name in set(options.use or ()) - self.model.experts.keys():
            raise InputError(f"{key}.use: unknown expert '{name}'. {suggest(name, self.model.experts)}")
        if options.use and not _mixes(options):
            raise InputError(f"{key}.use: the block has no 'mix'. Add it, or leave out 'use'.")
        named = {name for *_, steps in self.written.values() for _, step in steps.values() for name in step.use or ()}
        names = options.use if options.use is not None else [name for name in self.model.experts if name not in named]
        experts = {name: self.model.experts[name].within(options) for name in names if _mixes(options)}
        for name, expert in experts.items():
            _check_expert(f"model.experts.{name}", expert, self.model.width)
        pairs = {pair for expert in experts.values() for kind in expert.kinds for pair in self.algebra.pairs(kind)}
        return StepLayout(key, options, experts, frozenset(u for u, _ in pairs), frozenset().union(*pairs))


def _mixes(step: StepOptions) -> bool:
    return uses(parse(step.block), "mix") > 0


def _check_expert(key: str, expert: ExpertOptions, width: int) -> None:
    score = expert.score
    if score.has_heads and width % expert.heads:
        nearest = max(1, round(width / expert.heads)) * expert.heads
        raise InputError(f"model.heads: {expert.heads} heads do not divide the width {width}. Try the width {nearest}.")
    for term in (term for term in expert.terms if term in SOFTMAX_TERMS and score.normalise != "softmax"):
        raise InputError(f"{key}.terms: '{term}' needs a softmax, and '{score.by}' has none. Use 'dot' or 'additive'.")
    if expert.weight and score.normalise == "sum":
        raise InputError(f"{key}.weight: the score '{score.by}' takes no weight. Use 'dot' or 'additive'.")
