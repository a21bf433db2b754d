"""Each epoch's validation figures, and a copy of the weights that had the best.

`measure` is part of the step, so it never waits for the device. `read` is the one wait of an epoch.
"""

import math

import torch
from torch import Tensor, nn

from unimask.tasks import Task

State = dict[str, Tensor]


class HostTracker:
    """Scores the validation outputs on the CPU, after the step."""

    def __init__(self, model: nn.Module, task: Task, labels: Tensor, device: str | torch.device = "cpu") -> None:
        self.model = model
        self.metric = task.metric
        self.labels = labels.to(device)
        self.targets = task.targets(labels).to(device)
        self.loss_task = task.to(self.labels.device, torch.float32)
        self.exact_task = task.to(self.labels.device, torch.float64)

    def start_from(self, val: float, val_loss: float, weights: State) -> None:
        """The best epoch so far, of a run that is resumed."""

    def measure(self, loss: Tensor, outputs: Tensor) -> tuple[Tensor, ...]:
        return loss, outputs

    def read(self, measured: tuple[Tensor, ...]) -> list[float]:
        """The loss, the validation loss and the validation score."""
        loss, outputs = measured
        val_loss, val = self._figures(outputs.cpu())
        return [float(loss), float(val_loss), float(val)]

    def best_weights(self) -> State:
        """Call it when the latest epoch is the best so far."""
        return {name: tensor.clone() for name, tensor in self.model.state_dict().items()}

    def _figures(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        val_loss = self.loss_task.validation_loss(outputs, self.targets)
        val = self.metric.compute(self.exact_task.predictions(outputs.double()), self.labels)
        return val_loss.double(), torch.as_tensor(val, dtype=torch.float64, device=outputs.device)


class DeviceTracker(HostTracker):
    """Scores and keeps weights inside the step, so that three numbers are all that an epoch sends to the host."""

    def __init__(self, model: nn.Module, task: Task, labels: Tensor, device: str | torch.device = "cpu") -> None:
        super().__init__(model, task, labels, device)
        self.best = torch.tensor([-math.inf, math.inf], dtype=torch.float64, device=device)  # the merit, and the loss
        # One flat copy for each type, so that keeping the weights is two kernels and not one for each tensor.
        self.copies: list[tuple[list[Tensor], Tensor]] = []
        self.weights: State = {}
        live = model.state_dict()
        for dtype in dict.fromkeys(tensor.dtype for tensor in live.values()):
            group = {name: tensor for name, tensor in live.items() if tensor.dtype == dtype}
            flat = torch.cat([tensor.flatten() for tensor in group.values()])
            pieces = flat.split([tensor.numel() for tensor in group.values()])
            self.weights |= {name: piece.view_as(group[name]) for name, piece in zip(group, pieces, strict=True)}
            self.copies.append((list(group.values()), flat))

    def start_from(self, val: float, val_loss: float, weights: State) -> None:
        self.best.copy_(torch.tensor([self.metric.merit(val), val_loss], dtype=torch.float64))
        for name, tensor in weights.items():
            self.weights[name].copy_(tensor)

    @torch.no_grad()
    def measure(self, loss: Tensor, outputs: Tensor) -> tuple[Tensor, ...]:
        val_loss, val = self._figures(outputs)
        merit = (val * self.metric.merit(1)).where(~val.isnan(), -math.inf)
        better = (merit > self.best[0]) | ((merit == self.best[0]) & (val_loss < self.best[1]))
        better &= (loss + val_loss).isfinite()
        for tensors, kept in [([merit, val_loss], self.best), *self.copies]:
            torch.where(better, torch.cat([tensor.flatten() for tensor in tensors]), kept, out=kept)
        return (torch.stack([loss.double(), val_loss, val]),)

    def read(self, measured: tuple[Tensor, ...]) -> list[float]:
        return measured[0].tolist()

    def best_weights(self) -> State:
        return self.weights


def tracker(model: nn.Module, task: Task, labels: Tensor, device: torch.device) -> HostTracker:
    """A plug-in's metric is computed on the CPU, so that it may use NumPy or scikit-learn."""
    if device.type == "cuda" and task.metric.built_in():
        return DeviceTracker(model, task, labels, device)
    return HostTracker(model, task, labels)
