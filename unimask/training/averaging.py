"""A moving average of a model's weights."""

import torch
from torch import Tensor, nn


class Average:
    """Keeps in `model` the mean of `learner`'s weights: a plain one for `window` updates, an exponential one after."""

    def __init__(self, model: nn.Module, learner: nn.Module, window: int) -> None:
        self.weights = model.state_dict()
        self.window = window
        self.pairs = list(zip(self.weights.values(), learner.state_dict().values(), strict=True))
        self.updates = torch.zeros((), device=self.pairs[0][0].device)  # a tensor, so that a replayed step counts too

    @torch.no_grad()
    def update(self) -> None:
        share = self.updates.add_(1).clamp(max=self.window).reciprocal()
        for mean, latest in self.pairs:
            if mean.is_floating_point():
                mean.lerp_(latest, share)
            else:
                mean.copy_(latest)

    def state(self) -> dict[str, Tensor]:
        """The live tensors, by name: copy into them to restore a state."""
        return self.weights | {"updates": self.updates}
