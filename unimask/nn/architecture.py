"""Everything in a config that defines the network."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from unimask.engine.options import EngineOptions
from unimask.masks import Algebra, Encoding, MaskEncoding, NodeSet
from unimask.nn.grammar import flattened, parse
from unimask.nn.layout import Layout, TowerLayout
from unimask.nn.options import Categories, ExpertOptions, ModelOptions
from unimask.options import ByName, Component, Options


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
        return Layout(self.model, self.algebra(), self.encodings, self.engine.mode).towers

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
