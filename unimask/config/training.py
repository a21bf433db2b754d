"""The `train:` section of a config."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from unimask.options import ByName, Options
from unimask.tasks import LossTerm

Term = Annotated[LossTerm, ByName]


def _terms(given: Any) -> Any:
    """`towers: 0.7` is `towers: {by: towers, weight: 0.7}`. The built-in terms come first, and `output` is on."""
    if not isinstance(given, dict):
        return given
    given = {"output": 1.0} | given
    built_in = [name for name, term in LossTerm.choices.items() if term.built_in()]
    terms = {}
    for name in dict.fromkeys([*built_in, *given]):
        term = given.get(name)
        if name == "output" and term is None:
            term = 0.0
        if isinstance(term, int | float):
            term = {"weight": term}
        if term is not None:
            terms[name] = {"by": name, **term} if isinstance(term, dict) else term
    return terms


class TrainOptions(Options):
    """How a model is trained. The weights of the epoch with the best validation score are kept."""

    epochs: PositiveInt = 200
    """The most epochs to train for."""
    patience: PositiveInt | None = 50
    """Stop after this many epochs without a better validation score."""
    batch_nodes: PositiveInt | None = None
    """Train on batches of about this many nodes, each a union of METIS parts. Off: on the whole graph at once."""
    batch_graphs: PositiveInt = 32
    """In a collection, the graphs in one step of each rank."""
    batch_links: PositiveInt | None = None
    """For links, those that one step of each rank hides and scores. Default: a quarter, and at most 65,536."""
    optimizer: Literal["adam", "adamw"] = "adam"
    """`adamw` decays the weights directly, and `adam` through the gradient."""
    lr: PositiveFloat = 1e-3
    """The learning rate, at its peak."""
    weight_decay: NonNegativeFloat | None = 0.0
    """Weight decay, for the towers that set none of their own."""
    warmup: NonNegativeInt | None = None
    """Epochs over which the learning rate rises in a line to `lr`. They do not count against `patience`."""
    schedule: Literal["constant", "cosine"] | None = "constant"
    """After the warm-up, `cosine` lowers the learning rate towards zero at `epochs`."""
    clip: PositiveFloat | None = None
    """The largest norm of all gradients together."""
    average: PositiveInt | None = None
    """Score and keep a moving average of the weights, over about this many updates."""
    precision: Literal["float32", "tf32", "bfloat16"] = "float32"
    """Of the factors of matrix products in training. Weights, states and sums stay float32. Only a GPU gains speed."""
    loss_on: tuple[str, ...] = Field(("real",), min_length=1)
    """The rows in the loss: `real` for the training nodes, and node sets built by label."""
    losses: Annotated[dict[str, Term], BeforeValidator(_terms, json_schema_input_type=dict[str, Term | float])] = Field(
        default_factory=dict, validate_default=True
    )
    """The terms of the loss by name, each with its weight. `output` has the weight 1 unless it is given another."""
    class_weights: Literal["auto", "balanced"] | dict[str, PositiveFloat] | None = "auto"
    """`balanced` gives all classes equal weight, and `auto` does so for `macro_f1` alone. Or class name: weight."""
    baselines: bool | None = True
    """On your own data, also score the majority class or mean, and a model without edges. For links, two heuristics."""
    tensorboard: bool | None = False
    """Also write the curves for TensorBoard into the run folder. Needs the extra `tensorboard`."""
