"""A whole config, after its parents, presets and overrides are merged."""

from typing import Annotated, Any, Self

from pydantic import Field, PlainSerializer, PositiveFloat, WrapValidator, model_validator

from unimask.config.training import TrainOptions
from unimask.data import DataOptions
from unimask.errors import suggest
from unimask.masks import Algebra
from unimask.nn import Architecture
from unimask.options import Options


class Range(Options):
    """Numbers to search. They are whole if `low`, `high` and `step` are, unless the key holds a fraction."""

    low: float
    """The lowest."""
    high: float
    """The highest."""
    step: PositiveFloat | None = None
    """The distance between two of them."""
    log: bool = False
    """Spread the trials evenly over the orders of magnitude."""

    @property
    def whole(self) -> bool:
        return all(number % 1 == 0 for number in (self.low, self.high, self.step or 1))

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.low > self.high:
            raise ValueError(f"'low' ({self.low:g}) is above 'high' ({self.high:g}). Swap them.")
        if self.log and (self.low <= 0 or self.step):
            raise ValueError("'log' needs a 'low' above 0 and no 'step'. Change those, or list the choices.")
        return self


# `tune` checks these, together with their keys. To every other command they mean nothing.
Searched = Annotated[list[Any] | Range, WrapValidator(lambda given, _: given), PlainSerializer(lambda given: given)]


class Config(Architecture):
    """A model, how to train it, and optionally its graph."""

    name: str = "model"
    """The name in results. Default: the file's name. Not inherited."""
    about: str = ""
    """One line for `unimask list`. Not inherited."""
    differs: tuple[str, ...] = ()
    """How the model departs from its source. Not inherited."""
    train: TrainOptions = Field(default_factory=TrainOptions)
    """How to train."""
    data: DataOptions = Field(default_factory=DataOptions)
    """The graph, unless `--data` names another, and how to read and split it."""
    search: dict[str, Searched] = Field(default_factory=dict)
    """Choices or a range for each dotted key, in place of the default space of `unimask tune`."""

    @model_validator(mode="after")
    def _check_loss(self) -> Self:
        sets = Algebra(self.nodes).nodes
        labelled = ["real", *(name for name, nodes in sets.items() if nodes.reads_labels)]
        for name in self.train.loss_on:
            if name not in labelled:
                raise ValueError(
                    f"train.loss_on: no node set with labels is called '{name}'. {suggest(name, labelled)}"
                )
        if not any(term.weight and term.reads_labels for term in self.train.losses.values()):
            raise ValueError("train.losses: no term reads the labels. Give 'output' or 'towers' a weight above 0.")
        return self

    def written(self) -> dict[str, Any]:
        """Plain values that load as this config again, with every default spelled out."""
        content = self.model_dump(mode="json")
        content["data"] = self.data.model_dump(mode="json", exclude_defaults=True)
        return {key: content.pop(key) for key in ("name", "about", "differs")} | content
