"""Where a trainer's model comes from, a config or a user's factory, and what may be done to speed it up."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from torch import Tensor

from unimask.config.options import Config
from unimask.engine import pooled
from unimask.tasks import Binding, BoundModel, Model, completed
from unimask.tasks.signatures import Factory
from unimask.tasks.user_model import UserModel
from unimask.training.out_of_memory import explained
from unimask.training.replay import Replayed, Step

Stepper = Callable[[float, int], tuple[Tensor, ...]]
"""Takes a step, given its learning rate and the number of steps that are left."""


class FromConfig:
    """Makes the model that a config describes. Its buffers are pooled, and its steps replayed."""

    def settings(self, config: Config) -> Config:
        return config

    def model(self, binding: Binding) -> BoundModel:
        return completed(Model(binding))

    def stepper(self, step: Step, binding: Binding, repeats: bool) -> Stepper:
        return Replayed(step, binding, repeats)

    @contextmanager
    def running(self, binding: Binding) -> Iterator[None]:
        with pooled(), explained(binding):
            yield


@dataclass(frozen=True)
class FromFactory:
    """Makes a user's own module, which runs as plain PyTorch."""

    factory: Factory

    def settings(self, config: Config) -> Config:
        """The config without its network, and without the terms of the loss that only that network has.

        One expert on the edges stands in, so that batches are cut along them.
        """
        kept = config.model_dump(include={"name", "train", "engine"}, exclude={"train": {"loss_on", "losses"}})
        stand_in = Config.model_validate(kept | {"model": {"layers": 1, "experts": {"module": "A"}}})
        return stand_in.model_copy(update={"data": config.data})

    def model(self, binding: Binding) -> BoundModel:
        return completed(UserModel(binding, self.factory))

    def stepper(self, step: Step, binding: Binding, repeats: bool) -> Stepper:
        return lambda lr, steps_left: step(lr)

    @contextmanager
    def running(self, binding: Binding) -> Iterator[None]:
        yield


Maker = FromConfig | FromFactory
FROM_CONFIG = FromConfig()
