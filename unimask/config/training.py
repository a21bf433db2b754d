"""The `train:` section of a config."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from unimask.options import Options


class Agree(Options):
    """A loss that pulls the towers' predictions together."""

    weight: NonNegativeFloat = 1.0
    """Its weight. A bare number in place of this mapping means the same."""
    tau: PositiveFloat = 1.0
    """The logits are multiplied by this before the softmax."""


def _bare_weight(given: Any) -> Any:
    return {"weight": given} if isinstance(given, int | float) else given


class Losses(Options):
    """The weight of each term of the loss."""

    output: NonNegativeFloat | None = 1.0
    """Cross-entropy of the model's output, summed over the rows of `loss_on`, over the number of training nodes."""
    towers: NonNegativeFloat | None = None
    """The same for each tower's own output, summed over towers."""
    agree: Annotated[Agree | None, BeforeValidator(_bare_weight, json_schema_input_type=Agree | float | None)] = None
    """Mean cross-entropy between each two towers, both ways, on the nodes outside the training set."""
    balance: NonNegativeFloat | None = None
    """Squared coefficient of variation of the experts' summed gates, averaged over steps."""


class TrainOptions(Options):
    """How a model is trained. The weights of the epoch with the best validation score are kept."""

    epochs: PositiveInt = 200
    """The most epochs to train for."""
    patience: PositiveInt | None = 50
    """Stop after this many epochs without a better validation score."""
    batch_nodes: PositiveInt | None = None
    """Train on batches of about this many nodes, each a union of METIS parts. Off: on the whole graph at once."""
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
    losses: Losses = Field(default_factory=Losses)
    """The terms of the loss."""
    class_weights: Literal["auto", "balanced"] | dict[str, PositiveFloat] | None = "auto"
    """`balanced` gives all classes equal weight, and `auto` does so for `macro_f1` alone. Or class name: weight."""
    baselines: bool | None = True
    """On your own data, also score the majority class and a model that sees only the features."""
    tensorboard: bool | None = False
    """Also write the curves for TensorBoard into the run folder. Needs the extra `tensorboard`."""
