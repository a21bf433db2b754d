"""What a valid config asks for to no effect. A layer refuses it; a run and a backbone say so."""

from collections.abc import Iterator

from unimask.masks import REAL, Algebra
from unimask.nn.architecture import Architecture
from unimask.nn.layout import TowerLayout
from unimask.nn.options import ExpertOptions


def idle_parts(architecture: Architecture, per_graph: bool = False) -> list[str]:
    """A message for each. The output is the real nodes' states, or with `per_graph` the pooled sets'."""
    algebra = architecture.algebra()
    experts = architecture.experts()
    messages = []
    for name in _unheard_experts(architecture, algebra, per_graph):
        messages.append(
            f"model.experts.{name}.mask: only supernodes read in {experts[name].written_mask}, and nothing reads them "
            "afterwards, so this expert cannot change the output. Let the real nodes read, as in member(S)."
        )
    # An option that is written further out may be meant for another expert.
    nothing_drops = all(expert.score.normalise == "sum" for expert in experts.values())
    for name, expert in experts.items():
        own = architecture.model.experts[name].model_fields_set
        if (
            expert.attention_dropout
            and expert.score.normalise == "sum"
            and (nothing_drops or "attention_dropout" in own)
        ):
            messages.append(
                f"model.experts.{name}.attention_dropout: does nothing, as the score '{expert.score.by}' never forms "
                "single weights. Leave it out, or put 'dropout' in `then`."
            )
        messages += [f"model.experts.{name}.{message}" for message in _idle_options(expert, own, algebra)]
    return messages


def _idle_options(expert: ExpertOptions, own: set[str], algebra: Algebra) -> Iterator[str]:
    functions = {function for kind in expert.kinds for function in algebra.term(kind).functions}
    if expert.resample and not any(function.redrawn for function in functions):
        yield (
            f"resample: does nothing, as {expert.written_mask} has no sample(...). Leave it out; or for new random "
            "neighbours at each step, write sample(M_g1, 4)."
        )
    if "terms" in own and len(expert.kinds) == 1:
        for term in expert.terms:
            if term.compares_kinds:
                yield (
                    f"terms: '{term.by}' does nothing, as the mask has one kind. Leave it out, or write kinds, as in "
                    "{near: A, far: A^2}."
                )


def _unheard_experts(architecture: Architecture, algebra: Algebra, per_graph: bool) -> list[str]:
    """Those that run, and from whose result no way leads to the output."""
    running: set[str] = set()
    heard: set[str] = set()
    for tower in architecture.towers().values():
        running.update(name for step in tower.in_order() for name in step.experts)
        heard |= _heard_experts(tower, algebra, outputs={REAL, *tower.pooled} if per_graph else {REAL})
    return [name for name in architecture.model.experts if name in running - heard]


def _heard_experts(tower: TowerLayout, algebra: Algebra, outputs: set[str]) -> set[str]:
    """From the last step to the first, with the node sets whose states are still to be read."""
    heard = set()
    needed = outputs
    for step in reversed(tower.in_order()):
        needed_before = set(needed)
        for name, expert in step.experts.items():
            pairs = {pair for kind in expert.kinds for pair in algebra.pairs(kind)}
            if not (expert.update and expert.state in needed):
                pairs = {(reader, read) for reader, read in pairs if reader in needed}
            if pairs:
                heard.add(name)
                needed_before.update(*pairs, [expert.state] if expert.state else [])
        needed = needed_before
    return heard
