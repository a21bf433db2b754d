"""A metric: one number for how good predictions are, and which way is better."""

import math
import re
from typing import Any, ClassVar, Self

from torch import Tensor

from unimask.errors import InputError, suggest
from unimask.options import Component


class Metric(Component):
    """A new metric is a subclass, `class MedianError(Metric, by="median_error")`, with `compute`."""

    named_in = ("data.metric",)

    label_types: ClassVar[tuple[str, ...]]
    """The label types that it scores: `class`, `number`, `multilabel`, `link`."""
    higher_is_better: ClassVar[bool]
    is_share: ClassVar[bool] = False
    """Whether it runs from 0 to 1 and is shown in percent. Otherwise it is shown as it is."""
    title: ClassVar[str] = ""
    """Its name in tables. Default: its name in configs."""

    def __init_subclass__(cls, by: str | None = None) -> None:
        for name in "label_types", "higher_is_better":
            if by and not hasattr(cls, name):
                raise InputError(f"the metric {cls.__name__} must set {name}. It decides which epoch is kept.")
        if by and "title" not in vars(cls):
            cls.title = by
        super().__init_subclass__(by=by)

    @classmethod
    def pick(cls, given: Any) -> Self:
        if isinstance(given, str) and (written := re.fullmatch(r"(?i)hits@([1-9][0-9]{0,8})", given)):
            given = {"by": "hits", "k": int(written[1])}
        if isinstance(given, str) and given not in cls.choices:
            raise InputError(
                f"data.metric: no metric is called '{given}'. {suggest(given, cls.choices)} A plug-in's needs --plugin."
            )
        return super().pick(given)

    def compute(self, predictions: Tensor, labels: Tensor) -> Tensor:
        """The score, or NaN where the labels leave it undefined.

        `predictions` is [rows, outputs] in float64: logits, or numbers in the label's own units. `labels` is [rows]
        for one class each, and otherwise [rows, outputs] with NaN for an empty cell. A plug-in's are on the CPU.
        """
        raise NotImplementedError(f"the metric '{self.by}' must define compute(self, predictions, labels)")

    def score(self, predictions: Tensor, labels: Tensor) -> float | None:
        value = float(self.compute(predictions.double(), labels)) if len(labels) else math.nan
        return value if math.isfinite(value) else None

    def merit(self, value: float) -> float:
        """The score, signed so that more is better. All that picks a best epoch, seed or trial compares these."""
        if math.isnan(value):
            return -math.inf
        return value if self.higher_is_better else -value

    def show(self, value: float) -> str:
        """The number in a table: a share in percent, and anything else to four digits."""
        if self.is_share:
            return f"{100 * value:.2f}"
        return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:#.4g}".rstrip(".")

    def say(self, value: float) -> str:
        """The number in a sentence."""
        return f"{self.show(value)}%" if self.is_share else self.show(value)

    @classmethod
    def for_labels(cls, label_type: str) -> dict[str, "Metric"]:
        """The built-in metrics that score this type of label."""
        members = [member for member in cls.choices.values() if member.built_in() and label_type in member.label_types]
        return {name: metric for member in members for name, metric in member.reported().items()}

    @classmethod
    def reported(cls) -> dict[str, "Metric"]:
        """The forms of this metric that results list, by their names in configs."""
        return {cls.by: cls()}
