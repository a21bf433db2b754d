"""A model: a backbone and a head, bound to one graph or collection."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from unimask.engine.linear import dense, take
from unimask.engine.rows import Rows
from unimask.masks import REAL
from unimask.masks.mask import spans
from unimask.nn import Backbone, Structure
from unimask.nn.chains import Linear
from unimask.nn.expert import Seen
from unimask.nn.passes import Pass
from unimask.nn.plans import StepPlan
from unimask.nn.savings import LeanPass, TowerOutput
from unimask.nn.step import Step
from unimask.nn.tower import Tower
from unimask.nn.weights import Parts
from unimask.tasks.binding import Binding, Part
from unimask.tasks.task import Task


class Outputs(NamedTuple):
    """Each has a row per wanted node or graph."""

    fused: Tensor  # the task's outputs
    towers: list[Tensor]  # each tower's own
    gates: list[Tensor]  # [rows, experts] for each step that routes; the last has the wanted rows only. None in chunks
    embeddings: Tensor | None  # what the classifiers read

    @classmethod
    def joined(cls, parts: "list[Outputs]") -> "Outputs":
        """Those of several passes, without their gates."""
        if len(parts) == 1:
            return parts[0]
        embeddings = [part.embeddings for part in parts if part.embeddings is not None]
        return cls(
            fused=torch.cat([part.fused for part in parts]),
            towers=[torch.cat(rows) for rows in zip(*(part.towers for part in parts), strict=True)],
            gates=[],
            embeddings=torch.cat(embeddings) if embeddings else None,
        )


class Head(nn.Module):
    """A linear classifier for each tower, and the way in which their outputs become one."""

    def __init__(self, classifiers: Mapping[str, Linear], shares: list[float], by_confidence: bool) -> None:
        super().__init__()
        self.classifiers = Parts(classifiers)
        self.shares = [share / sum(shares) for share in shares]
        self.confidence = None
        if by_confidence and len(classifiers) == 2:
            self.confidence = nn.Sequential(nn.Linear(2, 16), nn.ReLU(), nn.Linear(16, 1))

    def forward(self, towers: list[Tensor], task: Task) -> Tensor:
        """The fused outputs, from those of the classifiers."""
        if self.confidence is not None:
            first, second = towers
            return task.blend(first, second, trust=self.confidence(task.doubt(first, second)))
        if len(towers) == 1:
            return towers[0]
        return torch.stack([outputs * share for outputs, share in zip(towers, self.shares, strict=True)]).sum(0)


class BoundModel(nn.Module):
    """What a trainer trains. `model()` gives [items, outputs]: logits, or numbers in the label's own units."""

    def __init__(self, binding: Binding) -> None:
        super().__init__()
        self.binding = binding
        self.train_mask: Tensor | None = None
        """From `build_model`: the nodes whose labels it sees, in the order of the user's rows."""

    def forward(self) -> Tensor:
        self.binding.follow(next(self.parameters()))
        outputs = self.outputs_of(self.binding.parts()).fused
        predictions = self.binding.task.to(outputs.device, outputs.dtype).predictions(outputs)
        return self.binding.graph.in_given_order(predictions)

    def outputs(
        self, wanted: Rows | None = None, structure: Structure | None = None, *, embeddings: bool = False
    ) -> Outputs:
        """The wanted rows (default: all items) of the graph, of a cut or of a batch of graphs."""
        raise NotImplementedError

    def outputs_of(self, parts: Iterable[Part], *, embeddings: bool = False) -> Outputs:
        return Outputs.joined([self.outputs(*part, embeddings=embeddings) for part in parts])

    def parameter_groups(self, weight_decay: float) -> list[dict[str, Any]]:
        """For an optimizer."""
        return [{"params": list(self.parameters()), "weight_decay": weight_decay}]

    def supernode_states(self) -> dict[str, Tensor]:
        """What it needs, beside its weights, to predict on a graph without labels."""
        return {}


class Model(BoundModel):
    """The backbone and the head of a config."""

    def __init__(self, binding: Binding) -> None:
        super().__init__(binding)
        architecture = binding.architecture
        towers = {}
        classifiers = {}
        for name, layout in architecture.towers().items():
            towers[name] = Tower(layout, architecture, binding.sizes)
            classifiers[name] = Linear(towers[name].width, binding.width)
        shares = [tower.layout.options.share for tower in towers.values()]
        self.backbone = Backbone(architecture, binding.sizes, towers, seed=binding.seed)
        self.head = Head(classifiers, shares, by_confidence=architecture.model.fuse == "confidence")

    @property
    def structure(self) -> Structure:
        """That of the whole graph, where the weights are."""
        self.binding.follow(self.backbone.placement)
        return self.binding.structure

    def outputs(
        self, wanted: Rows | None = None, structure: Structure | None = None, *, embeddings: bool = False
    ) -> Outputs:
        """It does no more work than the wanted rows need."""
        if self.backbone.sizes.per_graph:  # every node counts
            plain = self.plain_outputs(wanted, structure)
            return plain if embeddings else plain._replace(embeddings=None)
        with self.backbone.running():
            run = self.begin(structure)
            chunk_rows = None
            if run.structure.is_whole and not self.training and not torch.is_grad_enabled():
                chunk_rows = self.binding.chunk_rows
            run.gates = None if chunk_rows else []
            lean = partial(LeanPass, run=run, wanted=wanted or run.structure.wanted(), chunk_rows=chunk_rows)
            results = [
                lean(tower, embeddings=embeddings).outputs(self.head.classifiers[name])
                for name, tower in self.backbone.towers.items()
            ]
            return self._fused(results, run)

    def plain_outputs(self, wanted: Rows | None = None, structure: Structure | None = None) -> Outputs:
        """The same by the towers' plain forward pass, which computes every row. `outputs` is tested against it."""
        with self.backbone.running():
            run = self.begin(structure)
            run.gates = []
            results = []
            for name, tower in self.backbone.towers.items():
                embeddings = tower(run)
                if wanted or not tower.per_graph:
                    rows = run.structure.select(wanted or run.structure.wanted(), tower.output_rows(run.structure))
                    embeddings = take(embeddings, rows)
                results.append(TowerOutput(self.head.classifiers[name](embeddings), embeddings))
            return self._fused(results, run)

    def begin(self, structure: Structure | None = None) -> Pass:
        structure = structure or self.structure
        binding = self.binding
        features = binding.features_of(structure)
        return self.backbone.begin(
            structure, features, binding.label_input(structure), saved_supernodes=binding.saved_supernodes
        )

    def parameter_groups(self, weight_decay: float) -> list[dict[str, Any]]:
        """For an optimizer: each tower with its classifier and its own weight decay, then the rest."""
        groups = []
        for name, tower in self.backbone.towers.items():
            own = tower.layout.options.weight_decay
            weights = [*tower.parameters(), *self.head.classifiers[name].parameters()]
            groups.append({"params": weights, "weight_decay": weight_decay if own is None else own})
        if self.head.confidence is not None:
            groups.append({"params": list(self.head.confidence.parameters()), "weight_decay": weight_decay})
        return groups

    @torch.no_grad()
    def supernode_states(self) -> dict[str, Tensor]:
        """What the label supernodes show to each step in evaluation. With these, a graph needs no labels."""
        structure = self.structure
        node_sets = structure.node_sets
        supernodes = [name for name in self.binding.used_sets if name != REAL]
        labelled = [name for name in supernodes if node_sets[name].reads_labels and structure.size(name)]
        shown: dict[str, Tensor] = {}
        if not labelled:
            return shown

        def note(step: Step, _: nn.Module, arguments: tuple[Seen, Any, StepPlan, Pass]) -> None:
            seen, _around, plan, _run = arguments
            for name, span in spans(plan.active.sizes).items():
                if name in labelled:
                    shown[f"{step.path}/{name}"] = dense(seen.states.states)[span].cpu().clone()
                    if seen.member_counts is not None:
                        shown[f"{step.path}/{name}/members"] = seen.member_counts[span].cpu().clone()

        steps = [step for tower in self.backbone.towers.values() for step in tower.steps]
        hooks = [step.mix.register_forward_pre_hook(partial(note, step)) for step in steps if step.mix]
        was_training = self.training
        try:
            self.eval().outputs(structure.wanted(torch.arange(structure.size(REAL)) == 0))
        finally:
            self.train(was_training)
            for hook in hooks:
                hook.remove()
        return shown

    def _fused(self, results: list[TowerOutput], run: Pass) -> Outputs:
        towers = [result.logits for result in results]
        embeddings = [result.embeddings for result in results if result.embeddings is not None]
        return Outputs(
            fused=self.head(towers, self.binding.task),
            towers=towers,
            gates=run.gates or [],
            embeddings=torch.cat(embeddings, 1) if embeddings else None,
        )
