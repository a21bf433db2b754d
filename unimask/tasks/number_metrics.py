"""Metrics for numbers, in the label's own units. With several targets each is the mean over them."""

import torch
from torch import Tensor

from unimask.tasks.metric import Metric


class MeanAbsoluteError(Metric, by="mae"):
    """The mean absolute error."""

    label_types = ("number",)
    higher_is_better = False
    title = "MAE"

    def compute(self, predictions: Tensor, labels: Tensor) -> Tensor:
        return (predictions - labels).abs().nanmean(0).nanmean()


class RootMeanSquaredError(Metric, by="rmse"):
    """The root of the mean squared error."""

    label_types = ("number",)
    higher_is_better = False
    title = "RMSE"

    def compute(self, predictions: Tensor, labels: Tensor) -> Tensor:
        return (predictions - labels).square().nanmean(0).sqrt().nanmean()


class RSquared(Metric, by="r2"):
    """The share of the labels' variance that the predictions explain: 1 at best, and 0 for the labels' mean."""

    label_types = ("number",)
    higher_is_better = True
    title = "R2"

    def compute(self, predictions: Tensor, labels: Tensor) -> Tensor:
        error = (predictions - labels).square().nansum(0)
        shifted = labels - labels.nan_to_num(-torch.inf).amax(0)  # so that equal labels vary by exactly 0
        variation = (shifted - shifted.nanmean(0)).square().nansum(0)
        return (1 - error / variation).where(variation > 0, torch.nan).nanmean()
