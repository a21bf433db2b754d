"""The options of one expert that cannot go together."""

from unimask.errors import InputError, at
from unimask.nn.options import ExpertOptions
from unimask.nn.pair_scores import PairScore


def check_expert(key: str, expert: ExpertOptions, width: int) -> None:
    """`key` is the expert's place in the config."""
    _check_pairs(key, expert)
    score = expert.score
    if score.has_heads and width % expert.heads:
        nearest = max(1, round(width / expert.heads)) * expert.heads
        raise InputError(f"model.heads: {expert.heads} heads do not divide the width {width}. Try the width {nearest}.")
    with at(f"{key}.terms"):
        _check_terms(expert)
    if expert.weight and score.normalise == "sum":
        raise InputError(f"{key}.weight: the score '{score.by}' takes no weight. Use 'dot' or 'additive'.")


def _check_terms(expert: ExpertOptions) -> None:
    names = [term.by for term in expert.terms]
    for term in expert.terms:
        term.check_score(expert.score)
        if names.count(term.by) > 1:
            raise InputError(f"'{term.by}' stands twice. Keep one.")


def _check_pairs(key: str, expert: ExpertOptions) -> None:
    score = expert.score
    if expert.pair and not expert.makes_vectors:
        raise InputError(f"{key}.pair: the score '{score.by}' has no vector for each pair. Use 'pair' or 'gate'.")
    if expert.update and not expert.state:
        raise InputError(f"{key}.update: needs a set of pairs to keep the new states in. Name one as `state`.")
    if expert.state and not expert.works_on_pairs:
        raise InputError(f"{key}.state: nothing reads it. Add a `message`, or use the score 'pair' or 'gate'.")
    if isinstance(score, PairScore) and len(expert.kinds) > 1 and not score.takes_kinds():
        raise InputError(f"{key}.mask: kinds share a softmax, and the score '{score.by}' has none. Join them with |.")
    if isinstance(score, PairScore) and not score.has_heads and (expert.terms or expert.attention_dropout):
        unused = "terms" if expert.terms else "attention_dropout"
        raise InputError(f"{key}.{unused}: the score '{score.by}' has no attention weights. Set it to null here.")
    if expert.message and getattr(score, "self", False):
        raise InputError(f"{key}.message: a node's own value is no entry's. Leave out the score's `self`.")
