"""An architecture as towers of steps of experts, with every option handed down and checked."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from unimask.engine.options import Mode
from unimask.errors import InputError, at, suggest
from unimask.masks import REAL, Algebra, Encoding, MaskEncoding, NodeSet, Pairs
from unimask.nn.expert_checks import check_expert
from unimask.nn.grammar import parse, uses
from unimask.nn.options import ExpertOptions, ModelOptions, StepOptions, TowerOptions


@dataclass(frozen=True, eq=False)
class StepLayout:
    """A step with every option filled in."""

    key: str  # where the config has it
    options: StepOptions
    experts: dict[str, ExpertOptions]
    readers: frozenset[str]  # the node sets that it changes, if it has experts
    sets: frozenset[str]  # those and the ones that are read
    mode: Mode

    @cached_property
    def identity(self) -> Hashable:
        """Equal for steps that have the same plan on any graph."""
        experts = [(name, expert.model_dump_json()) for name, expert in self.experts.items()]
        # A notebook may define a plug-in again under the same name.
        classes = [type(part) for expert in self.experts.values() for part in (expert.score, *expert.terms)]
        return self.mode, repr(experts), *classes


@dataclass(frozen=True, eq=False)
class TowerLayout:
    """A tower with every option filled in."""

    key: str
    options: TowerOptions
    steps: dict[str, StepLayout]
    sets: tuple[str, ...]  # that have rows in its state, in row order
    pair_sets: tuple[str, ...]  # whose states its experts keep beside that

    @property
    def pooled(self) -> list[str]:
        """The sets from which a graph's vector is made."""
        return self.options.pooled or ["graph" if "graph" in self.sets else REAL]

    def reads_edge_features(self, node_sets: Mapping[str, NodeSet]) -> bool:
        has_pairs = self.pair_sets or any(isinstance(node_sets.get(name), Pairs) for name in self.sets)
        experts = [expert for step in self.steps.values() for expert in step.experts.values()]
        return bool(has_pairs) or any(expert.reads_edge_features for expert in experts)

    def stage(self, stage: str) -> dict[str, StepLayout]:
        """The steps of `before`, of one `layer` or of `after`. The copies of a repeated one are `name#1`, `name#2`."""
        steps = {}
        for name, step in self.steps.items():
            copies = step.options.repeat if step.options.stage == stage else 0
            for copy in range(1, copies + 1):
                steps[f"{name}#{copy}" if copies > 1 else name] = step
        return steps

    def in_order(self) -> list[StepLayout]:
        """The steps as they run, each as often as it does."""
        stages = ["before", *["layer"] * self.options.layers, "after"]
        return [step for stage in stages for step in self.stage(stage).values()]


class _WrittenStep(NamedTuple):
    key: str
    options: StepOptions


class _WrittenTower(NamedTuple):
    key: str
    options: TowerOptions
    steps: dict[str, _WrittenStep]


class Layout:
    """Works out the towers of an architecture, and refuses one that makes no sense."""

    def __init__(self, model: ModelOptions, algebra: Algebra, encodings: Mapping[str, Encoding], mode: Mode) -> None:
        self.model = model
        self.algebra = algebra
        self.encodings = encodings
        self.mode = mode
        for name, encoding in encodings.items():
            _check_encoder(f"encodings.{name}.encoder", encoding)
            if isinstance(encoding, MaskEncoding):
                self._check_masks(f"encodings.{name}.over", [encoding.over])
        for name, expert in self.model.experts.items():
            self._check_masks(f"model.experts.{name}.mask", expert.kinds)
            self._check_masks(f"model.experts.{name}.weight", [expert.weight] if expert.weight else [])
            if expert.state and not isinstance(self.algebra.nodes.get(expert.state), Pairs):
                raise InputError(
                    f"model.experts.{name}.state: '{expert.state}' is no set of pairs. Declare one, as in "
                    f"nodes: {{{expert.state}: {{by: pairs, of: A - I}}}}."
                )

    def _check_masks(self, key: str, expressions: list[str]) -> None:
        with at(key):
            for expression in expressions:
                self.algebra.check_no_leak(expression)

    @cached_property
    def written(self) -> dict[str, _WrittenTower]:
        towers = {}
        for name, own in (self.model.towers or {"main": TowerOptions()}).items():
            key = f"model.towers.{name}" if self.model.towers else "model"
            tower = own.within(self.model)
            if tower.use is not None and tower.steps:
                raise InputError(f"{key}.use: this tower has steps. Write 'use' in each of them.")
            home = "model" if tower.steps is self.model.steps else key
            steps = {name: _WrittenStep(f"{home}.steps.{name}", s.within(tower)) for name, s in tower.steps.items()}
            if not steps:
                steps["step"] = _WrittenStep(key, StepOptions(use=tower.use).within(tower))
            towers[name] = _WrittenTower(key, tower, steps)
        return towers

    @cached_property
    def towers(self) -> dict[str, TowerLayout]:
        towers = {name: tower for name, written in self.written.items() if (tower := self._tower(written))}
        used = {name for tower in towers.values() for step in tower.steps.values() for name in step.experts}
        for name in self.model.experts.keys() - used:
            raise InputError(f"model.experts.{name}: no step mixes it. Name it in the 'use' of a block that has 'mix'.")
        if self.model.fuse == "confidence" and len(self.written) != 2:
            raise InputError("model.fuse: 'confidence' chooses between two towers. Give two, or use 'mean'.")
        return towers

    def _tower(self, written: _WrittenTower) -> TowerLayout | None:
        steps = {name: self._step(*step) for name, step in written.steps.items()}
        kept = {name: step for name, step in steps.items() if step.experts or not _mixes(step.options)}
        if len(kept) < len(steps) and not any(step.experts for step in kept.values()):
            return None
        if written.options.reads == "encodings" and not self.encodings:
            raise InputError(f"{written.key}.reads: the config has no encodings. Add one, or remove this tower.")
        sets = {REAL}.union(*(step.sets for step in kept.values()))
        in_row_order = tuple(name for name in (REAL, *self.algebra.nodes) if name in sets)
        experts = [expert for step in kept.values() for expert in step.experts.values()]
        pair_sets = tuple(dict.fromkeys(expert.state for expert in experts if expert.state))
        for name in sets.intersection(pair_sets):
            raise InputError(
                f"nodes.{name}: is an expert's `state`, and a mask names it too. Declare a set of pairs for each use."
            )
        for name in set(written.options.pooled) - sets:
            raise InputError(
                f"{written.key}.pooled: no mask of this tower names '{name}'. {suggest(name, in_row_order)}"
            )
        return TowerLayout(written.key, written.options, kept, in_row_order, pair_sets)

    def _step(self, key: str, options: StepOptions) -> StepLayout:
        for name in set(options.use or ()) - self.model.experts.keys():
            raise InputError(f"{key}.use: unknown expert '{name}'. {suggest(name, self.model.experts)}")
        if options.use and not _mixes(options):
            raise InputError(f"{key}.use: the block has no 'mix'. Add it, or leave out 'use'.")
        names = self._unnamed_experts() if options.use is None else options.use
        experts = {name: self.model.experts[name].within(options) for name in names if _mixes(options)}
        for name, expert in experts.items():
            check_expert(f"model.experts.{name}", expert, self.model.width)
        pairs = {pair for expert in experts.values() for kind in expert.kinds for pair in self.algebra.pairs(kind)}
        return StepLayout(
            key=key,
            options=options,
            experts=experts,
            readers=frozenset(reader for reader, _ in pairs),
            sets=frozenset().union(*pairs),
            mode=self.mode,
        )

    def _unnamed_experts(self) -> list[str]:
        steps = [step for tower in self.written.values() for step in tower.steps.values()]
        named = {name for step in steps for name in step.options.use or ()}
        return [name for name in self.model.experts if name not in named]


def _check_encoder(key: str, encoding: Encoding) -> None:
    try:
        mixes = uses(parse(encoding.encoder), "mix")
    except ValueError as error:
        raise InputError(f"{key}: {error}") from None
    if mixes:
        raise InputError(f"{key}: 'mix' stands in a block. Leave it out here.")


def _mixes(step: StepOptions) -> bool:
    return uses(parse(step.block), "mix") > 0
