"""The section `model.link` of a config: how the states of two nodes become the score of a link between them."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from unimask.nn.grammar import WrittenChain
from unimask.options import Options


class LinkExpertOptions(Options):
    """A candidate link reads the nodes that both its ends read. `name: A - I` is short for `name: {mask: A - I}`."""

    mask: str = "A - I"
    """What each end reads, among the real nodes. With `A - I`, the link reads the common neighbours."""
    target_mask: str | None = None
    """Another mask for the target. With `E.T` for the source and `E` here, it reads each w of u -> w -> v."""
    score: Literal["sum", "mean", "max", "dot", "count"] = "sum"
    """`dot` is attention, with `model.heads` heads. `count` reads no states: it maps how many nodes there are."""
    pre: WrittenChain = Field(default_factory=list)
    """A chain on the states of the nodes, before they are read."""
    then: WrittenChain = Field(default_factory=list)
    """A chain on what the link has read."""

    @model_validator(mode="before")
    @classmethod
    def _from_expression(cls, given: Any) -> Any:
        return {"mask": given} if isinstance(given, str) else given

    @property
    def masks(self) -> tuple[str, str]:
        """The source's and the target's."""
        return self.mask, self.target_mask or self.mask


def _without_nulls(given: Any) -> Any:
    if isinstance(given, dict):
        return {name: expert for name, expert in given.items() if expert is not None}
    return {} if given is None else given


class LinkOptions(Options):
    """The decoder of the link task: score(u, v) = linear(head(ends(h[u] * h[v]) + the sum of the experts))."""

    ends: WrittenChain = Field(default_factory=lambda: ["linear", "relu"])
    """The chain on the product of the two ends' states."""
    experts: Annotated[dict[str, LinkExpertOptions], BeforeValidator(_without_nulls)] = Field(default_factory=dict)
    """What else a candidate link reads, by name."""
    head: WrittenChain = Field(default_factory=list)
    """The chain before the last linear map."""
