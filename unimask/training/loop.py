"""The training loop: one model, one split, one seed; on the whole graph or in batches, alone or on several ranks."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from unimask.config.options import Config
from unimask.data import Graph, Split, check_trainable
from unimask.engine.precision import precision
from unimask.errors import InputError
from unimask.nn import Model, Pass, Scene
from unimask.training.averaging import Average
from unimask.training.batches import Batches
from unimask.training.losses import Loss
from unimask.training.memory import make_room
from unimask.training.metrics import score
from unimask.training.optimizer import Adam, learning_rate
from unimask.training.out_of_memory import explained
from unimask.training.ranks import ALONE, Ranks
from unimask.training.replay import Replayed
from unimask.training.tracking import OnHost, tracker


class Epoch(NamedTuple):
    """One point of the curves."""

    epoch: int
    loss: float
    val_loss: float
    val: float
    lr: float
    seconds: float


class Diverged(InputError):
    """The loss, or the model's output, is no longer a number."""

    trained: Any = None
    """The best weights before that, as a `Trained`, if there were any."""


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch's generators, the source of all of a model's randomness, and put their states back afterwards."""
    with torch.random.fork_rng(devices=range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []):
        torch.default_generator.manual_seed(seed)
        torch.cuda.manual_seed_all(seed)  # it waits until a GPU is first used, and starts none
        yield


def pick_device(name: str | torch.device) -> torch.device:
    """`auto` is the GPU if there is one."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, index = str(name).lower().replace("gpu", "cuda").partition(":")
    if kind not in ("cpu", "cuda") or (index and not index.isdecimal()):
        raise InputError(f"device '{name}' is unknown. Choose from: auto, cpu, cuda, cuda:N.")
    if kind == "cuda" and int(index or 0) >= (count := torch.cuda.device_count()):
        raise InputError(f"device '{name}' is not there: PyTorch finds {count or 'no'} CUDA GPU(s). Use --device cpu.")
    return torch.device(kind, int(index)) if index and kind == "cuda" else torch.device(kind)


class _Objective(nn.Module):
    """The loss as a module's result, since DistributedDataParallel looks for the used weights from there."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, scene: Scene, loss: Loss) -> Tensor:
        return loss(self.model.outputs(loss.wanted, run=Pass(scene)))


class Trainer:
    """Make it and fit it inside `seeded(seed)`. It never reads a test label."""

    def __init__(
        self, config: Config, graph: Graph, split: Split, seed: int, device: torch.device, ranks: Ranks = ALONE
    ) -> None:
        _check_split(graph, split)
        self.config, self.options, self.metric, self.seed = config, config.train, graph.metric, seed
        self.scene = Scene(config, graph, split.train, seed, device, chunk_rows=config.train.batch_nodes)
        self.ranks, self.batches = ranks, None
        if self.scene.chunk_rows or ranks.count > 1:
            self.batches = Batches(self.scene, config.train.batch_nodes, seed, ranks)
        # The learner takes the updates. The model is scored and kept: the learner itself, or its average.
        self.model = self.learner = Model(self.scene).to(device)
        self.average = None
        if config.train.average:
            with seeded(seed):  # so that the learner trains as it does without an average
                self.model = Model(self.scene).to(device)
            self.average = Average(self.model, self.learner, config.train.average)
        self._objective = ranks.averaging(_Objective(self.learner))
        self.loss = Loss(config.train, self.scene, graph, split.train, device)
        groups = self.learner.parameter_groups(config.train.weight_decay or 0.0)
        self.optimizer = Adam(groups, decoupled=config.train.optimizer == "adamw")
        self.val_rows, self.val_labels = self.scene.wanted(split.val), graph.y[split.val]
        self.curves: list[Epoch] = []
        self.best: Epoch | None = None
        self.best_weights: dict[str, Tensor] = {}

    @torch.enable_grad()
    def step(self, lr: float | Tensor) -> tuple[Tensor, Tensor]:
        """An epoch's updates and its evaluation: the loss and the validation logits. In full batch it never waits."""
        self.learner.train()
        if self.batches is None:
            return self._update(self.scene, self.loss, lr), self._validate()
        losses = []
        for batch in self.batches.of_epoch(len(self.curves) + 1):
            with seeded(batch.seed):  # so that ranks differ, and a checkpoint needs no random state of theirs
                losses.append(self._update(batch.scene, self.loss.of_batch(batch, self.batches.count), lr))
        self.model.eval()
        make_room(self.scene)
        logits = self.ranks.first(lambda: self._validate().cpu())
        return self.ranks.mean(torch.stack(losses).mean()), logits.to(self.scene.device)

    def _update(self, scene: Scene, loss: Loss, lr: float | Tensor) -> Tensor:
        self.optimizer.zero_grad()
        value = self._objective(scene, loss)
        value.backward()
        if self.options.clip:
            torch.nn.utils.clip_grad_norm_(self.optimizer.moments, self.options.clip, foreach=True)
        self.optimizer.step(lr)
        if self.average:
            self.average.update()
        return value.detach()

    @torch.no_grad()
    def _validate(self) -> Tensor:
        return self.model.eval().outputs(self.val_rows).logits

    def fit(self, *on_epoch: Callable[["Trainer"], None]) -> None:
        """Train to the end, and leave the best weights in the model. A callback may raise to stop early."""
        track = tracker(self.model, self.metric, self.val_labels, self.scene.device)
        if self.best:
            track.start_from(self.best.val, self.best.val_loss, self.best_weights)
        step = Replayed(lambda lr: track.measure(*self.step(lr)), self.scene, repeats=self.batches is None)
        while not self.finished:
            with explained(self.scene), precision(self.options.precision):
                self._epoch(step, track, len(self.curves) + 1)
            for callback in on_epoch:
                callback(self)
        self.restore_best()

    def _epoch(self, step: Replayed, track: OnHost, number: int) -> None:
        start, lr = time.perf_counter(), learning_rate(self.options, number)
        loss, val_loss, val = track.read(step(lr, self.options.epochs - number))
        if not math.isfinite(loss + val_loss):
            raise Diverged(self._why_diverged(number, loss))
        epoch = Epoch(number, loss, val_loss, val, lr, time.perf_counter() - start)
        self.curves.append(epoch)
        # A small validation set soon reaches its top score, long before the probabilities are any good.
        if self.best is None or (val, -val_loss) > (self.best.val, -self.best.val_loss):
            self.best, self.best_weights = epoch, track.best_weights()

    @property
    def finished(self) -> bool:
        done, options = len(self.curves), self.options
        waited = done - max(self.best.epoch if self.best else 0, options.warmup or 0)
        return done >= options.epochs or (options.patience is not None and waited >= options.patience)

    def restore_best(self) -> None:
        self.best_weights = {name: tensor.cpu() for name, tensor in self.best_weights.items()}
        self.model.load_state_dict(self.best_weights)
        self.model.eval()

    @torch.no_grad()
    def logits(self, nodes: Tensor) -> Tensor:
        with explained(self.scene):
            return self.model.outputs(self.scene.wanted(nodes)).logits.cpu()

    def state(self) -> dict[str, dict[str, Tensor]]:
        """All that the next epoch depends on."""
        assert self.best is not None
        device = self.scene.device
        return {
            "weights": self.learner.state_dict(),
            **({"average": self.average.state()} if self.average else {}),
            "best": self.best_weights,
            "optimizer": self.optimizer.state(),
            "loop": {
                "random": torch.get_rng_state(),
                **({"gpu_random": torch.cuda.get_rng_state(device)} if device.type == "cuda" else {}),
                "curves": torch.tensor(self.curves, dtype=torch.float64),
                "best_epoch": torch.tensor(self.best.epoch),
            },
        }

    def restore(self, state: dict[str, dict[str, Tensor]]) -> None:
        """Go on from where `state` was taken."""
        self.learner.load_state_dict(state["weights"])
        self.best_weights = state["best"]
        for name, tensor in self.optimizer.state().items():
            tensor.copy_(state["optimizer"][name])
        for name, tensor in self.average.state().items() if self.average else ():
            tensor.copy_(state["average"][name])
        torch.set_rng_state(state["loop"]["random"])
        if self.scene.device.type == "cuda" and "gpu_random" in state["loop"]:
            torch.cuda.set_rng_state(state["loop"]["gpu_random"], self.scene.device)
        self.curves = [Epoch(int(number), *rest) for number, *rest in state["loop"]["curves"].tolist()]
        self.best = self.curves[int(state["loop"]["best_epoch"]) - 1]

    def _why_diverged(self, epoch: int, loss: float) -> str:
        if epoch == 1 and not math.isfinite(loss):
            cause = "No weight had been updated yet, so the likely cause is features of huge size. Scale them."
        else:
            cause = (
                f"The likely cause is too high a learning rate (train.lr is {self.options.lr:g}). "
                "Lower it, or set train.clip=1 or train.warmup=10."
            )
        return f"The loss turned NaN or infinite at epoch {epoch} of seed {self.seed}. {cause}"


def _check_split(graph: Graph, split: Split) -> None:
    check_trainable(graph, split)
    labels = graph.y[split.val]
    if score(graph.metric, torch.zeros(len(labels), len(graph.classes)).numpy(), labels.numpy()) is None:
        raise InputError(
            f"data.metric: {graph.metric} is undefined, as all {len(labels)} validation nodes have the class "
            f"'{graph.classes[int(labels[0])]}'. Give data.split more validation nodes, or set data.metric=accuracy."
        )
