"""What a plug-in's `Score.score` returned, checked and made ready for the kernels."""

import logging
from functools import cache
from numbers import Real

from torch import Tensor

from unimask.engine.operands import Activation
from unimask.errors import InputError, at
from unimask.nn.returned import described
from unimask.nn.scoring import Score, Scored

log = logging.getLogger(__name__)

_TENSORS = ("q", "k", "reader", "read", "row_weight", "prior", "own")


def ready_for_kernels(score: Score, scored: Scored, readers: int) -> Scored:
    """With a constant `scale`. The engine checks the shapes of its own operands."""
    with at(f"the score '{score.by}'"):
        _check_types(scored)
        scored = _without_the_unused(score, scored)
        if scored.own is not None and scored.own.shape != (readers,):
            raise InputError(f"`own` has the shape {list(scored.own.shape)}. It must be [{readers}].")
        return _scale_in_queries(scored) if isinstance(scored.scale, Tensor) else scored


def _check_types(scored: Scored) -> None:
    if not isinstance(scored, Scored):
        raise InputError(f"`score` gave {described(scored)}. Return unimask.Scored(q, k).")
    for name in _TENSORS:
        if not isinstance(getattr(scored, name), Tensor | None):
            raise InputError(f"`{name}` is {described(getattr(scored, name))}. Give a tensor.")
    if not isinstance(scored.activation, Activation):
        names = ", ".join(activation.name for activation in Activation)
        raise InputError(f"`activation` is {scored.activation!r}. Give a member of unimask.Activation: {names}.")
    if not isinstance(scored.scale, Real | Tensor):
        raise InputError(f"`scale` is {described(scored.scale)}. Give a number or a tensor.")
    bend = scored.bend
    is_constant = isinstance(bend, Tensor) and bend.numel() == 1 and not bend.requires_grad
    if not (isinstance(bend, Real) or is_constant):
        raise InputError("`bend` is a constant, and gets no gradient. Give a number, or learn it in a PairScore.")


def _without_the_unused(score: Score, scored: Scored) -> Scored:
    if scored.own is not None and score.normalise != "sum":
        _warn_once(type(score), '`own` counts only under normalise = "sum". Leave it out, and add I to the mask.')
        return scored._replace(own=None)
    if scored.row_weight is not None and scored.own is None and score.normalise == "sum":
        _warn_once(type(score), '`row_weight` cancels under normalise = "sum", which divides by the row sum.')
    return scored


@cache
def _warn_once(score: type[Score], message: str) -> None:
    log.warning(f"the score '{score.by}': {message}")


def _scale_in_queries(scored: Scored) -> Scored:
    """Through them it gets its gradient."""
    q = scored.q
    scale = scored.scale
    assert isinstance(scale, Tensor)
    if q is None or q.dim() != 3:
        raise InputError("`scale` multiplies q.k, and needs a `q` of [readers, heads, any width].")
    if scale.numel() not in (1, q.shape[1]):
        raise InputError(f"`scale` has the shape {list(scale.shape)}. Give one number, or one for each head.")
    return scored._replace(q=q * scale.reshape(-1, 1), scale=1.0)
