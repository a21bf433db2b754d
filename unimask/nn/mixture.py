"""The `mix` of a block: its experts, the chain after each, and the router that weighs them."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from unimask.engine.remake import remaking
from unimask.engine.rows import Selection
from unimask.engine.rowwise import mix
from unimask.nn.chaining import build_chain
from unimask.nn.chains import Around, Chain, Setting
from unimask.nn.expert import Expert, Seen
from unimask.nn.grammar import parse
from unimask.nn.layout import StepLayout
from unimask.nn.pair_expert import PairExpert
from unimask.nn.passes import Pass
from unimask.nn.plans import StepPlan
from unimask.nn.weights import Parts, Weights

Piece = tuple[Tensor, Selection, int]
"""A result, the output rows that it is for, and the number of its expert."""


class Mixture(nn.Module):
    """y[u] = the sum over experts e of gate_e[u] then_e(expert_e(h))[u]."""

    def __init__(self, layout: StepLayout, features: int, setting: Setting, edge_features: int) -> None:
        super().__init__()
        self.router = layout.options.router
        self.experts: Parts[Expert] = Parts()
        self.then: Parts[Chain] = Parts()
        for name, options in layout.experts.items():
            key = f"model.experts.{name}"
            expert: Expert
            if options.works_on_pairs:
                expert = PairExpert(key, options, features, setting, edge_features)
            else:
                expert = Expert(key, options, features, setting.width, edge_features)
            self.experts[name] = expert
            self.then[name] = build_chain(parse(options.then), expert.width, replace(setting, key=f"{expert.key}.then"))

        widths = [chain.width for chain in self.then.values()]
        self.width = sum(widths) if self.router.concatenates else widths[0]
        for width in [] if self.router.concatenates else widths:
            setting.require_equal(f"the router '{self.router.by}'", self.width, width)

        # These weights take the experts by position. Saved under the experts' order, they load into no other.
        gate = Weights(self.router.weights(features, len(widths)) if len(widths) > 1 else {})
        if self.router.concatenates:
            gate.register_buffer("side_by_side", torch.empty(0))
        self.order = ",".join(layout.experts)
        self.routing = Parts({self.order: gate})

    @property
    def gate(self) -> Weights:
        """The router's weights."""
        return self.routing[self.order]

    def forward(self, seen: Seen, around: Around, plan: StepPlan, run: Pass) -> Tensor:
        """[the plan's output rows, width]."""
        gates = self.gates(seen, plan)
        if gates is not None and run.gates is not None:
            run.gates.append(gates[: around.real or None])
        if gates is None and any(self.then.values()):  # a chain gives a value even to the rows that read nothing
            gates = plan.presence.present
        if gates is plan.presence.present and plan.all_present:  # they are all 1
            gates = None
        pieces = [self._pieces(name, number, seen, around, plan, run) for number, name in enumerate(self.experts)]
        run.update_pairs()
        if self.router.concatenates:
            return torch.cat([_summed(own, gates) for own in pieces], 1)
        return _summed([piece for own in pieces for piece in own], gates)

    def gates(self, seen: Seen, plan: StepPlan) -> Tensor | None:
        """[the plan's output rows, experts]. A lone expert has none."""
        if len(self.experts) == 1:
            return None
        return self.router.gates(self.gate, partial(seen.states.map, plan.out_in_active), plan.presence)

    def kept(self, name: str) -> int:
        """The numbers that wait for the backward pass in each row that reads under this expert, projections aside."""
        expert = self.experts[name]
        results = expert.options.score.kept_states
        if expert.softmax:
            results += len(expert.options.kinds)
        elif list(self.gate.parameters()):  # a gate's gradient needs what it weighs
            results += 1
        return results * expert.width + 4 * expert.shape.heads + self.then[name].kept(expert.width)

    def __repr__(self) -> str:
        lines = [f"router={self.router.by}"] if len(self.experts) > 1 else []
        for name, expert in self.experts.items():
            then = f" then {self.then[name]!r}" if self.then[name] else ""
            lines.append(f"({name}): {expert!r}{then}")
        return "Mixture(\n  " + "\n  ".join(lines) + "\n)"

    def _pieces(self, name: str, number: int, seen: Seen, around: Around, plan: StepPlan, run: Pass) -> list[Piece]:
        expert = self.experts[name]
        with remaking(plan.active.count * expert.width):
            pieces = [(expert(seen, bundle, run), bundle.out, number) for bundle in plan.experts[name]]
        if not pieces:
            pieces = [(plan.presence.present.new_zeros(plan.out.count, expert.width), plan.whole_out, number)]
        if self.then[name]:
            pieces = [(self.then[name](_summed(pieces, None), around), plan.whole_out, number)]
        return pieces


def _summed(pieces: list[Piece], gates: Tensor | None) -> Tensor:
    tensors, rows, owners = zip(*pieces, strict=True)
    return mix(tensors, gates, rows, owners)
