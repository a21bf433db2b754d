"""Everything in a config that defines the network, checked and laid out as towers of steps of experts."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, NamedTuple, Self

from pydantic import BeforeValidator, Field, model_validator

from unimask.engine.options import EngineOptions, Mode
from unimask.errors import InputError, at, suggest
from unimask.masks import REAL, Algebra, Encoding, MaskEncoding, NodeSet, Pairs
from unimask.nn.expert_checks import check_expert
from unimask.nn.grammar import flattened, parse, uses
from unimask.nn.options import Categories, ExpertOptions, ModelOptions, StepOptions, TowerOptions
from unimask.options import ByName, Component, Options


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


def _named_by_key(given: Any) -> Any:
    """`walk: {count: 8}` is `walk: {by: walk, count: 8}`. The built-in names come first, in a fixed order."""
    if not isinstance(given, dict):
        return {} if given is None else given
    built_in = [name for name, encoding in Encoding.choices.items() if encoding.built_in()]
    names = [name for name in dict.fromkeys([*built_in, *given]) if given.get(name) is not None]
    return {name: {"by": name, **given[name]} if isinstance(given[name], dict) else given[name] for name in names}


class Architecture(Options):
    """The sections of a config that define the network."""

    nodes: dict[str, Annotated[NodeSet, ByName]] = Field(default_factory=dict)
    """Sets of supernodes, by name."""
    masks: dict[str, str] = Field(default_factory=dict)
    """Expressions, named for reuse."""
    encodings: Annotated[dict[str, Annotated[Encoding, ByName]], BeforeValidator(_named_by_key)] = Field(
        default_factory=dict
    )
    """Columns appended to the features."""
    categories: Categories = Field(default_factory=Categories)
    """Features that are categories, and get embeddings."""
    model: ModelOptions
    """The network."""
    engine: EngineOptions = Field(default_factory=EngineOptions)
    """How masks are run."""

    def algebra(self) -> Algebra:
        return Algebra(self.nodes, self.masks)

    def towers(self) -> dict[str, TowerLayout]:
        """Every option filled in. A step, then a tower, that has lost all its experts is left out."""
        return _Layout(self).towers

    def experts(self) -> dict[str, ExpertOptions]:
        """Each expert with the options that it has in the first step that uses it."""
        steps = [step for tower in self.towers().values() for step in tower.steps.values()]
        return {name: next(s.experts[name] for s in steps if name in s.experts) for name in self.model.experts}

    def expressions(self) -> list[str]:
        """Every mask that the network builds."""
        experts = self.model.experts.values()
        masks = [kind for expert in experts for kind in expert.kinds]
        weights = [expert.weight for expert in experts if expert.weight]
        encoded = [encoding.over for encoding in self.encodings.values() if isinstance(encoding, MaskEncoding)]
        states = [f"I({expert.state})" for expert in experts if expert.state]
        return [*masks, *weights, *encoded, *states]

    def mask_parts(self) -> list[Any]:
        """The node sets and the classes of the mask functions that the network needs."""
        algebra = self.algebra()
        functions = {function for expression in self.expressions() for function in algebra.term(expression).functions}
        return [*algebra.sets(*self.expressions()).values(), *functions]

    def reads_edge_features(self) -> bool:
        return any(tower.reads_edge_features(self.nodes) for tower in self.towers().values())

    def network_parts(self) -> list[Component]:
        """The readouts, routers, scores, biases and operations that each forward pass runs."""
        parts: list[Component] = []
        chains = [encoding.encoder for encoding in self.encodings.values()]
        for tower in self.towers().values():
            parts.append(tower.options.readout)
            chains += [tower.options.input, tower.options.head]
            for step in tower.steps.values():
                parts.append(step.options.router)
                chains.append(step.options.block)
                for expert in step.experts.values():
                    parts += [expert.score, *expert.terms]
                    chains += [expert.then, expert.pair, expert.message, expert.update]
        return parts + [operation for chain in chains for operation in flattened(parse(chain))]

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.towers()
        return self


class _WrittenStep(NamedTuple):
    key: str
    options: StepOptions


class _WrittenTower(NamedTuple):
    key: str
    options: TowerOptions
    steps: dict[str, _WrittenStep]


class _Layout:
    """Works out the towers of an architecture, and refuses one that makes no sense."""

    def __init__(self, architecture: Architecture) -> None:
        self.architecture = architecture
        self.model = architecture.model
        self.algebra = architecture.algebra()
        for name, encoding in architecture.encodings.items():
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
        if written.options.reads == "encodings" and not self.architecture.encodings:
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
            mode=self.architecture.engine.mode,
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
