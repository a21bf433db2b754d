"""The training loop: one model, one split, one seed; on the whole graph or in batches, alone or on several ranks."""

import math
import time
from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from unimask.config.options import Config
from unimask.data import Graph, Split, check_trainable
from unimask.engine.precision import precision
from unimask.errors import InputError
from unimask.tasks import BoundModel, Metric, Task, binding_for
from unimask.tasks.binding import Part
from unimask.training.averaging import Average
from unimask.training.choice import batches_for, objective_for
from unimask.training.files import Groups
from unimask.training.losses import Loss
from unimask.training.makers import FROM_CONFIG, Maker, Stepper
from unimask.training.memory import check_memory, make_room
from unimask.training.optimizer import Adam, learning_rate
from unimask.training.randomness import CPU, RandomStream, seeded
from unimask.training.ranks import ALONE, Ranks
from unimask.training.tracking import HostTracker, tracker

KEPT_PARTS = 16  # passes of validation whose plans last between epochs


class Epoch(NamedTuple):
    """One point of the curves."""

    epoch: int
    loss: float
    val_loss: float
    val: float
    lr: float
    seconds: float

    def merit(self, metric: Metric) -> tuple[float, float]:
        """More is better. The loss settles a tie: a small validation set soon reaches its top score."""
        return metric.merit(self.val), -self.val_loss


class Diverged(InputError):
    """The loss, or the model's output, is no longer a number."""

    trained: Any = None
    """The best weights before that, as a `Trained`, if there were any."""


class _LossOfModel(nn.Module):
    """The loss as a module's result, since DistributedDataParallel looks for the used weights from there."""

    def __init__(self, model: BoundModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, loss: Loss) -> Tensor:
        return loss(self.model.outputs(loss.wanted, loss.structure))


class Trainer:
    """Trains one model on one split. It never reads a test label, and all its randomness follows from its seed."""

    def __init__(
        self,
        config: Config,
        graph: Graph,
        split: Split,
        seed: int,
        device: torch.device,
        ranks: Ranks = ALONE,
        checks_memory: bool = False,
        maker: Maker = FROM_CONFIG,
    ) -> None:
        check_trainable(graph, split)
        self.config = config
        self.graph = graph
        self.options = config.train
        self.split = split
        self.seed = seed
        self.ranks = ranks
        self.maker = maker
        self.task = Task.of(graph, config.data.task, graph.y[split.train], config.train.class_weights)
        self.metric = self.task.metric

        self.train_labels = graph.with_labels_of(split.train).y
        self.binding = binding_for(
            config, graph, self.task, self.train_labels, seed=seed, device=device, chunk_rows=config.train.batch_nodes
        )
        self.device = self.binding.device
        self.val_labels = self.binding.labels_of(split, "val")
        _check_metric_is_defined(self.task, graph, split, self.val_labels)
        self.batches = batches_for(self.binding, config.train, split.train, ranks)
        self.peak_memory = self._check_memory() if checks_memory else None  # before any weight exists

        # The learner takes the updates. The model is scored and kept: the learner itself, or its average.
        self.random = RandomStream(seed, self.device)
        with self.random.drawing():
            self.learner = maker.model(self.binding)
        self.model = self.learner
        self.average = None
        if config.train.average:
            with seeded(seed, self.device):  # so that the learner trains as it does without an average
                self.model = maker.model(self.binding)
            self.average = Average(self.model, self.learner, config.train.average)

        self._loss_of_learner = ranks.averaging(_LossOfModel(self.learner))
        self.objective = objective_for(self.binding, config.train, split.train, self.train_labels)
        groups = self.learner.parameter_groups(config.train.weight_decay or 0.0)
        names = {weight: name for name, weight in self.learner.named_parameters()}
        self.optimizer = Adam(groups, names, decoupled=config.train.optimizer == "adamw")
        self.curves: list[Epoch] = []
        self.best: Epoch | None = None
        self.best_weights: dict[str, Tensor] = {}

    def _check_memory(self) -> float:
        train_share = float(self.split.train.float().mean())
        if self.batches:
            return self.batches.check_memory(train_share)
        return check_memory(self.binding, train_share, None, self.ranks)

    @cached_property
    def loss(self) -> Loss:
        """That of the whole graph."""
        return self.objective.of_graph()

    @torch.enable_grad()
    def step(self, lr: float | Tensor) -> tuple[Tensor, Tensor]:
        """An epoch's updates and its evaluation: the loss and the validation outputs. In full batch it never waits."""
        self.learner.train()
        if self.batches is None:
            return self._update(self.loss, lr), self._validate()
        losses = []
        for batch in self.batches.of_epoch(len(self.curves) + 1):
            with seeded(batch.seed, self.device):  # so that ranks differ, and a checkpoint needs no state of theirs
                losses.append(self._update(self.objective.of_batch(batch, self.batches.count), lr))
        self.model.eval()
        make_room(self.binding)
        outputs = self.ranks.first(lambda: self._validate().cpu())
        return self.ranks.mean(torch.stack(losses).mean()), outputs.to(self.device)

    def _update(self, loss: Loss, lr: float | Tensor) -> Tensor:
        self.optimizer.zero_grad()
        value = self._loss_of_learner(loss)
        value.backward()
        if self.options.clip:
            torch.nn.utils.clip_grad_norm_(self.optimizer.moments, self.options.clip, foreach=self.device.type != "mps")
        self.optimizer.step(lr)
        if self.average:
            self.average.update()
        return value.detach()

    @torch.no_grad()
    def _validate(self) -> Tensor:
        return self.model.eval().outputs_of(self._kept_validation or self.binding.held_out(self.split, "val")).fused

    @cached_property
    def _kept_validation(self) -> Iterable[Part]:
        """The passes with their masks and plans, unless they are so many that each epoch should make them anew."""
        parts = list(islice(self.binding.held_out(self.split, "val"), KEPT_PARTS + 1))
        return parts if len(parts) <= KEPT_PARTS else ()

    def fit(self, *on_epoch: Callable[["Trainer"], None]) -> None:
        """Train to the end, and leave the best weights in the model. A callback may raise to stop early."""
        track = tracker(self.model, self.task, self.val_labels, self.device)
        if self.best:
            track.start_from(self.best.val, self.best.val_loss, self.best_weights)
        # A plug-in may keep state in Python, which a replay would freeze.
        repeats = self.batches is None and all(term.built_in() for term in self.objective.terms)
        step = self.maker.stepper(lambda lr: track.measure(*self.step(lr)), self.binding, repeats)
        while not self.finished:
            with self.random.drawing(), self.maker.running(self.binding), precision(self.options.precision):
                self._epoch(step, track, len(self.curves) + 1)
            for callback in on_epoch:
                callback(self)
        if self.best and not math.isfinite(self.best.val):
            raise InputError(
                f"data.metric: {self.metric.by} is {self.best.val} at the best epoch of seed {self.seed}. "
                "Mend the metric, or set another."
            )
        self.restore_best()

    def _epoch(self, step: Stepper, track: HostTracker, number: int) -> None:
        start = time.perf_counter()
        lr = learning_rate(self.options, number)
        loss, val_loss, val = track.read(step(lr, self.options.epochs - number))
        if not math.isfinite(loss + val_loss):
            raise Diverged(self._why_diverged(number, loss))
        epoch = Epoch(number, loss, val_loss, val, lr, time.perf_counter() - start)
        self.curves.append(epoch)
        if self.best is None or epoch.merit(self.metric) > self.best.merit(self.metric):
            self.best = epoch
            self.best_weights = track.best_weights()

    @property
    def finished(self) -> bool:
        done = len(self.curves)
        waited = done - max(self.best.epoch if self.best else 0, self.options.warmup or 0)
        return done >= self.options.epochs or (self.options.patience is not None and waited >= self.options.patience)

    def restore_best(self) -> None:
        self.best_weights = {name: tensor.cpu() for name, tensor in self.best_weights.items()}
        self.model.load_state_dict(self.best_weights)
        self.model.eval()

    def predictions(self, items: Tensor) -> Tensor:
        """For the nodes or graphs in a Boolean mask, in float64 on the CPU."""
        return self._predictions(self.binding.parts(items))

    def on_test_part(self) -> tuple[Tensor, Tensor]:
        """The predictions, and the labels that they are scored against."""
        return self._predictions(self.binding.held_out(self.split, "test")), self.binding.labels_of(self.split, "test")

    @torch.no_grad()
    def _predictions(self, parts: Iterable[Part]) -> Tensor:
        with self.maker.running(self.binding):
            outputs = self.model.outputs_of(parts).fused
        return self.task.predictions(outputs.cpu().double())

    def state(self) -> Groups:
        """All that the next epoch depends on."""
        assert self.best is not None
        loop = {
            "random": self.random.states[CPU],
            "curves": torch.tensor(self.curves, dtype=torch.float64),
            "best_epoch": torch.tensor(self.best.epoch),
        }
        if self.device != CPU:
            loop[f"{self.device.type}_random"] = self.random.states[self.device]
        state = {"weights": self.learner.state_dict(), "best": self.best_weights, "optimizer": self.optimizer.state()}
        if self.average:
            state["average"] = self.average.state()
        return state | {"loop": loop}

    def restore(self, state: Groups) -> None:
        """Go on from where `state` was taken."""
        self.learner.load_state_dict(state["weights"])
        self.best_weights = state["best"]
        for name, tensor in self.optimizer.state().items():
            tensor.copy_(state["optimizer"][name])
        for name, tensor in self.average.state().items() if self.average else ():
            tensor.copy_(state["average"][name])
        loop = state["loop"]
        self.random.states[CPU] = loop["random"]
        if f"{self.device.type}_random" in loop:
            self.random.states[self.device] = loop[f"{self.device.type}_random"]
        self.curves = [Epoch(int(number), *rest) for number, *rest in loop["curves"].tolist()]
        self.best = self.curves[int(loop["best_epoch"]) - 1]

    def _why_diverged(self, epoch: int, loss: float) -> str:
        if epoch == 1 and not math.isfinite(loss):
            cause = "No weight had been updated yet, so the likely cause is features of huge size. Scale them."
        else:
            cause = (
                f"The likely cause is too high a learning rate (train.lr is {self.options.lr:g}). "
                "Lower it, or set train.clip=1 or train.warmup=10."
            )
        return f"The loss turned NaN or infinite at epoch {epoch} of seed {self.seed}. {cause}"


def _check_metric_is_defined(task: Task, graph: Graph, split: Split, labels: Tensor) -> None:
    guesses = task.constant(graph.y[split.train]).expand(len(labels), -1)
    # A little noise, since a metric such as a correlation is undefined for constant predictions too.
    noise = torch.rand(guesses.shape, generator=torch.Generator().manual_seed(0))
    if task.metric.score(guesses + noise, labels) is None:
        items = f"{graph.level}s"
        raise InputError(
            f"data.metric: {graph.metric} is undefined, as the labels of the {len(labels)} validation {items} do not "
            f"vary. Give data.split more validation {items}, or set another data.metric."
        )
