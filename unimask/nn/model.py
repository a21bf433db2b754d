"""The model: one or more towers, and how their logits are fused."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unimask.masks import REAL
from unimask.nn.scene import Scene, Wanted
from unimask.nn.step import Pass, Step
from unimask.nn.tower import Tower


class Outputs(NamedTuple):
    """Each has a row per wanted node."""

    logits: Tensor
    towers: list[Tensor]  # each tower's own logits
    gates: list[Tensor]  # [rows, experts] for each step that routes; the last has the wanted rows only. None in chunks
    embeddings: Tensor | None  # what the classifiers read

    @property
    def gate_totals(self) -> list[Tensor]:
        return [gates.sum(0) for gates in self.gates]


class Confidence(nn.Sequential):
    """c p1 + (1 - c) p2, with c a learned function of the variance and entropy of p1."""

    def __init__(self) -> None:
        super().__init__(nn.Linear(2, 16), nn.ReLU(), nn.Linear(16, 1))

    def fuse(self, first: Tensor, second: Tensor) -> Tensor:
        first, second = first.log_softmax(1), second.log_softmax(1)
        chances = first.exp()
        sure = self(torch.stack([chances.var(1, correction=0), -(chances * first).sum(1)], 1))
        return torch.logaddexp(F.logsigmoid(sure) + first, F.logsigmoid(-sure) + second)


class Model(nn.Module):
    """`model()` gives the [nodes, classes] logits of its scene's graph."""

    def __init__(self, scene: Scene) -> None:
        super().__init__()
        self.scene = scene
        self._towers = [Tower(name, layout, scene) for name, layout in scene.towers.items()]
        self.towers = nn.ModuleList(self._towers)
        self.confidence = (
            Confidence() if scene.architecture.model.fuse == "confidence" and len(self.towers) == 2 else None
        )
        steps = {path: step for path, step in self.named_modules() if isinstance(step, Step)}
        for path, step in steps.items():
            step.path = path
        self._resamples = any(step.resamples for step in steps.values())
        self.to(scene.device)

    def forward(self) -> Tensor:
        return self.outputs(self.scene.everyone).logits

    def outputs(self, wanted: Wanted, embeddings: bool = False, run: Pass | None = None) -> Outputs:
        """Compute the wanted rows, and no more of the last layer than they need."""
        run = run or Pass(self.scene)
        run.scene.follow(self._towers[0].classifier.weight)
        keeps_all = self.training or torch.is_grad_enabled() or run.trace is not None or run.states is not None
        run.chunked = bool(run.scene.chunk_rows) and not keeps_all
        if self.training and self._resamples:
            run.draw = int(torch.randint(1, 1 << 62, ()))
        if share := run.scene.architecture.model.label_input:
            run.labels = labels = run.scene.training_labels()
            if self.training:
                run.labels = labels * (torch.rand_like(labels[:, :1]) < share)
        with torch.autocast(run.scene.device.type, enabled=False):  # kernels take one type; see `train.precision`
            towers, states = zip(*(tower(wanted, run, embeddings) for tower in self._towers), strict=True)
        return Outputs(self._fuse(towers), list(towers), run.gates, torch.cat(states, 1) if embeddings else None)

    def _fuse(self, towers: tuple[Tensor, ...]) -> Tensor:
        if self.confidence is not None:
            return self.confidence.fuse(*towers)
        if len(towers) == 1:
            return towers[0]
        shares = [tower.layout.options.share for tower in self._towers]
        weighted = [logits * (share / sum(shares)) for logits, share in zip(towers, shares, strict=True)]
        return torch.stack(weighted).sum(0)

    def parameter_groups(self, weight_decay: float) -> list[dict[str, Any]]:
        decays = [(tower, tower.layout.options.weight_decay) for tower in self._towers]
        parts = [*decays, *([(self.confidence, None)] if self.confidence else [])]
        return [
            {"params": list(part.parameters()), "weight_decay": weight_decay if own is None else own}
            for part, own in parts
        ]

    def traced(self) -> Pass:
        """An evaluation of every row that keeps what each step saw."""
        return self._observe(self.scene.everyone, Pass(self.scene, trace={}, states={}))

    def supernode_states(self) -> dict[str, Tensor]:
        """What the label supernodes show to each step. A scene that replays them needs no labels."""
        scene, shown = self.scene, dict[str, Tensor]()
        if any(scene.node_sets[name].reads_labels for name in scene.used_sets if name != REAL):
            self._observe(scene.wanted(torch.arange(scene.size(REAL)) == 0), Pass(scene, shown=shown))
        return shown

    @torch.no_grad()
    def _observe(self, wanted: Wanted, run: Pass) -> Pass:
        training = self.training
        self.eval().outputs(wanted, run=run)
        self.train(training)
        return run
