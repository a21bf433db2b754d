"""A user's own module as a row of a study."""

import logging
from dataclasses import dataclass, field
from uuid import uuid4

from unimask.config.options import Config
from unimask.data import Graph, split
from unimask.studies.digests import digest
from unimask.tasks import Task, binding_for
from unimask.tasks.signatures import Factory
from unimask.tasks.user_model import UserModel
from unimask.training.randomness import own_modes, seeded

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class OwnModule:
    """A factory, and what stands for it in a cell's key."""

    factory: Factory
    identity: str = field(default_factory=lambda: uuid4().hex)
    """Left out, no cell of an earlier call is this module's."""

    @own_modes()
    def recognisable(self, config: Config, graph: Graph, seed: int) -> "OwnModule":
        """With an identity that a later call gives it too, unless it has changed.

        That is a hash of the factory and of one module that it makes, which shows what it took from files.
        """
        train = split(graph, config.data, seed).train
        task = Task.of(graph, config.data.task, graph.y[train])
        binding = binding_for(config, graph, task, graph.with_labels_of(train).y)
        try:
            for _ in range(2):  # PyG's first layer of a class in a process holds more than the later ones
                with seeded(0):
                    made = UserModel(binding, self.factory).module
        except Exception:  # Its runs will say why.
            return self
        identity = digest(self.factory, made)
        if identity is None:
            log.info(f"{config.name}: refers to code or values that cannot be hashed, so it is trained at every call.")
            return self
        return OwnModule(self.factory, identity)
