"""The `model` section of a config. An option written further out is the default for everything inside."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, SerializerFunctionWrapHandler, model_serializer, model_validator

from unimask.nn.biases import Bias
from unimask.nn.features import Reads
from unimask.nn.grammar import WrittenBlock, WrittenChain, parse, uses
from unimask.nn.link_options import LinkOptions
from unimask.nn.pair_scores import PairScore
from unimask.nn.pooling import Pool
from unimask.nn.readouts import Last, Readout
from unimask.nn.routers import Bilevel, Router
from unimask.nn.scores import Dot
from unimask.nn.scoring import Score
from unimask.options import ByName, Options


def _off_is(value: Any) -> BeforeValidator:
    return BeforeValidator(lambda given: value if given is None else given)


Rate = Annotated[float, Field(ge=0, lt=1), _off_is(0.0)]


class ExpertDefaults(Options):
    """The options of an expert that a step, a tower or the model may set for it."""

    score: Annotated[Score, ByName] = Dot()
    """How much a node takes from each node that it reads."""
    heads: int = Field(4, ge=1, le=256)
    """The number of heads; it divides the width."""
    attention_dropout: Rate = 0.0
    """The share of attention weights dropped in training."""
    values: Literal["linear", "keys", "input"] = "linear"
    """What is summed: a linear map of the states, the score's own key map, or the states themselves."""
    terms: Annotated[list[Annotated[Bias, ByName]], _off_is([])] = Field(default_factory=list)
    """Additions to the score, from an entry's kind, a supernode's size, the edge's columns or the pair's paths."""
    init: Literal["torch", "glorot"] = "torch"
    """How the score's and the values' maps start: as PyTorch's linear layers, or Glorot-uniform with zero biases."""
    edge_weights: bool = True
    """Whether the scores `sum`, `mean` and `degree` count an edge by its weight and its repeats, or once."""
    edge_direction: Literal["mask", "incoming"] = "mask"
    """Of two opposite edges, an entry takes the one that its mask means, as with `E.T`; or the one to its reader."""
    label_degrees: bool = False
    """Count a label supernode's entry in its member's degree. A new graph has no such entries, and then differs."""


class StepDefaults(ExpertDefaults):
    """The options of a step that a tower or the model may set for it."""

    block: WrittenBlock = Field(default_factory=lambda: ["norm", "mix", "relu", "dropout", "add"])
    """The chain of row-wise operations around the `mix` of experts."""
    router: Annotated[Router, ByName] = Bilevel()
    """How each node mixes its experts."""
    norm: Annotated[Literal["rms", "layer", "batch", "none"], _off_is("none")] = "rms"
    """What `norm` does in a chain."""
    residual: Annotated[Literal["linear", "identity", "initial", "none"], _off_is("none")] = "linear"
    """What `add` adds: a linear map of the step's input, that input, the first layer's input, or nothing."""
    dropout: Rate = 0.5
    """The rate of `dropout` in a chain."""


class Inner(Options):
    """Options that fall back on those further out."""

    inherits: ClassVar[type[Options]]

    def within(self, outer: Options) -> Self:
        unset = self.inherits.model_fields.keys() - self.model_fields_set
        return self.model_copy(update={name: getattr(outer, name) for name in unset})

    @model_serializer(mode="wrap")
    def _leave_out_inherited(self, write: SerializerFunctionWrapHandler) -> Any:
        unset = self.inherits.model_fields.keys() - self.model_fields_set
        return {name: value for name, value in write(self).items() if name not in unset}


class ExpertOptions(Inner, ExpertDefaults):
    """Attention under one mask. `name: A` is short for `name: {mask: A}`."""

    inherits = ExpertDefaults

    mask: str | Annotated[dict[str, str], Field(min_length=1)]
    """An expression, or one for each kind of entry. Kinds share a softmax; a pair has the first kind that holds it."""
    weight: str | None = None
    """An expression, read as path counts over their row sum, that multiplies the weights after the softmax."""
    then: WrittenChain = Field(default_factory=list)
    """A chain on this expert's output."""
    state: str | None = None
    """A set of `pairs` that holds a state for each entry. Left out, an entry's state is its edge's features."""
    pair: WrittenChain = Field(default_factory=list)
    """For the scores `pair` and `gate`: the chain from q + k to the pair's vector p. Its h is the entry's state."""
    message: WrittenChain = Field(default_factory=list)
    """A chain on each entry's value. Its h is p, or else the entry's state."""
    update: WrittenChain = Field(default_factory=list)
    """The chain from p, or else from the message, to the entry's next state. Its h is the present one."""
    resample: bool = False
    """Draw the mask's `sample(...)` afresh for each training step."""

    @model_validator(mode="before")
    @classmethod
    def _from_expression(cls, given: Any) -> Any:
        return {"mask": given} if isinstance(given, str) else given

    @property
    def kinds(self) -> list[str]:
        return [self.mask] if isinstance(self.mask, str) else list(self.mask.values())

    @property
    def works_on_pairs(self) -> bool:
        """Whether it computes more than a number for each entry."""
        return isinstance(self.score, PairScore) or bool(self.message or self.update)

    @property
    def makes_vectors(self) -> bool:
        """Whether it has p, the chain `pair` on q + k."""
        return isinstance(self.score, PairScore) and self.score.makes_vectors

    @property
    def reads_edge_features(self) -> bool:
        chains = [self.pair, self.update]
        if not self.makes_vectors:  # or else the message's h is p
            chains.append(self.message)
        by_chain = any(uses(parse(chain), name) for chain in chains for name in ("plus", "times", "add"))
        by_score = isinstance(self.score, PairScore) and self.score.reads_state()
        return by_chain or by_score or any(term.reads_edge_features for term in self.terms)

    @property
    def weighs_edges(self) -> bool:
        """Whether it counts an edge by its weight, where its mask allows that."""
        return self.edge_weights and self.score.weighs_edges

    @property
    def written_mask(self) -> str:
        if isinstance(self.mask, str):
            return self.mask
        return "{" + ", ".join(f"{name}: {kind}" for name, kind in self.mask.items()) + "}"


class StepOptions(Inner, StepDefaults):
    """One block around one mix of experts."""

    inherits = StepDefaults

    use: list[str] | None = None
    """Its experts. Left out: every expert that no step names."""
    stage: Literal["layer", "before", "after"] = "layer"
    """Whether it runs in each layer, once before the layers, or once after the readout."""
    repeat: int = Field(1, ge=1, le=256)
    """The number of copies, each with its own weights."""


class TowerDefaults(StepDefaults):
    """The options of a tower that the model may set for it."""

    layers: int = Field(2, ge=0, le=256)
    """Copies of the layer steps, each with its own weights."""
    steps: dict[str, StepOptions] = Field(default_factory=dict)
    """Steps by name, run in written order. Without any, a layer is one step."""
    reads: Reads = "both"
    """The columns that the tower starts from."""
    input: WrittenChain = Field(default_factory=lambda: ["linear", {"skip": ["relu"]}, "dropout"])
    """The chain from the features to the first state."""
    readout: Annotated[Readout, ByName] = Last()
    """How the states before and after each layer become one."""
    head: WrittenChain = Field(default_factory=list)
    """The chain before the linear classifier."""
    pool: Pool = "mean"
    """Where whole graphs are predicted: how a graph's rows become one, before the `head`."""
    pooled: Annotated[list[str], _off_is([])] = Field(default_factory=list)
    """The node sets that are pooled, side by side. Default: `graph` if a mask names that set, else `real`."""


class TowerOptions(Inner, TowerDefaults):
    """A network from the features to logits."""

    inherits = TowerDefaults

    use: list[str] | None = None
    """The experts of a tower that is one step."""
    share: float = Field(1.0, gt=0)
    """Its weight in the mean of the towers' logits."""
    weight_decay: float | None = Field(None, ge=0)
    """Replaces `train.weight_decay` for this tower."""


class ModelOptions(TowerDefaults):
    """The network."""

    width: int = Field(128, ge=1, le=16384)
    """The width of the states."""
    experts: dict[str, ExpertOptions] = Field(min_length=1)
    """Experts by name. Their order matters to the `bilevel` router."""
    towers: dict[str, TowerOptions] = Field(default_factory=dict)
    """Towers by name. Without any, the model is one tower."""
    label_input: Rate = 0.0
    """The share of training nodes whose label is an input, drawn afresh each step. In evaluation, all of them."""
    fuse: Literal["mean", "confidence"] = "mean"
    """The towers' logits by `share`, or two towers' probabilities by a gate on how sure the first one is."""
    link: LinkOptions = Field(default_factory=LinkOptions)
    """Where links are predicted: how the states of two nodes become a score."""


Counts = Annotated[tuple[Annotated[int, Field(ge=0, le=10_000_000)], ...], _off_is(())]


class Categories(Options):
    """Features that are whole numbers from 0. Each column gets an embedding, and those are summed."""

    nodes: Counts = ()
    """The number of categories in each column of the node features, or 0 for one of numbers. Default: the data's."""
    edges: Counts = ()
    """The same for the edge features."""
    width: int | None = Field(None, ge=1, le=16384)
    """Of the nodes' embeddings. Default: `model.width`, which the edges' have."""
