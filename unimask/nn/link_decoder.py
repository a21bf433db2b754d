"""From the states of nodes to the scores of candidate links. Each is a supernode that reads, and is never read."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from unimask.engine import pairwise
from unimask.engine.attention import attend_region
from unimask.engine.linear import Source, dense
from unimask.engine.operands import Operands, Rule
from unimask.engine.patterns import Listed
from unimask.engine.rows import Selection
from unimask.errors import InputError, at
from unimask.masks import REAL, Algebra
from unimask.nn.chaining import build_chain
from unimask.nn.chains import Around, Chain, Linear, Setting
from unimask.nn.grammar import parse
from unimask.nn.link_candidates import Candidates, overlap_counts
from unimask.nn.link_options import LinkExpertOptions
from unimask.nn.options import ModelOptions
from unimask.nn.weights import Parts


class NodeStates(NamedTuple):
    """All that the decoder computes for each node. Any number of candidates can be scored from it."""

    sources: Tensor
    targets: Tensor
    read: dict[str, tuple[Tensor, ...]]  # by expert


class LinkExpert(nn.Module):
    """out[u, v] = then(the sum, mean or max of pre(h[w])), over the w that both u and v read."""

    def __init__(self, key: str, options: LinkExpertOptions, model: ModelOptions, link_width: int) -> None:
        super().__init__()
        self.key = key
        self.options = options
        self.pre = _chain(f"{key}.pre", options.pre, model.width, model)
        self.then = _chain(f"{key}.then", options.then, self.read_width(model), model)
        if self.then.width != link_width:
            raise InputError(
                f"{key}.then: gives the width {self.then.width}, and model.link.ends gives {link_width}. "
                "End both with the same 'linear'."
            )

    def read_width(self, model: ModelOptions) -> int:
        return self.pre.width

    def of_nodes(self, h: Tensor) -> tuple[Tensor, ...]:
        return (_run(self.pre, h),)

    def forward(self, link: Tensor, nodes: tuple[Tensor, ...], candidates: Candidates) -> Tensor:
        with at(f"{self.key}.mask"):
            pattern = candidates.read_by_both(*self.options.masks)
        read = self.read(link, nodes, pattern, candidates)
        if self.training or not self.then:
            return _run(self.then, read)
        # Most candidates read nothing, and without dropout one of those stands for all.
        reads_any = np.diff(pattern.matrix.indptr) > 0
        alike = np.where(reads_any, np.arange(len(read)), -1)
        _, distinct, copies = np.unique(alike, return_index=True, return_inverse=True)
        return _run(self.then, read[candidates.index(distinct)]).index_select(0, candidates.index(copies))

    def read(self, link: Tensor, nodes: tuple[Tensor, ...], pattern: Listed, candidates: Candidates) -> Tensor:
        out = pairwise.aggregate(pattern, nodes[0], reduce="max" if self.options.score == "max" else "sum")
        if self.options.score == "mean":
            return out / candidates.tensor(np.diff(pattern.matrix.indptr).clip(1))[:, None]
        return out


class AttendingExpert(LinkExpert):
    """The link's own state is the query, and the nodes give the keys and values."""

    def __init__(self, key: str, options: LinkExpertOptions, model: ModelOptions, link_width: int) -> None:
        super().__init__(key, options, model, link_width)
        if model.width % model.heads:
            raise InputError(f"model.heads: {model.heads} heads do not divide the width {model.width}. Change either.")
        self.heads = model.heads
        self.query = Linear(link_width, model.width)
        self.keys = Linear(self.pre.width, model.width)
        self.values = Linear(self.pre.width, model.width)

    def read_width(self, model: ModelOptions) -> int:
        return model.width

    def of_nodes(self, h: Tensor) -> tuple[Tensor, ...]:
        (h,) = super().of_nodes(h)
        return self._by_head(self.keys(h)), self._by_head(self.values(h))

    def read(self, link: Tensor, nodes: tuple[Tensor, ...], pattern: Listed, candidates: Candidates) -> Tensor:
        k, v = nodes
        q = self._by_head(self.query(link))
        if not pattern.listed_entries:
            return torch.zeros_like(q).flatten(1)
        return attend_region(pattern, Operands(v, q, k), Rule(scale=q.shape[2] ** -0.5), alone=True).out.flatten(1)

    def _by_head(self, x: Tensor) -> Tensor:
        return x.unflatten(1, (self.heads, -1))


class CountingExpert(LinkExpert):
    """A pair encoding: a linear map of log(1 + c), for the three `overlap_counts`."""

    def __init__(self, key: str, options: LinkExpertOptions, model: ModelOptions, link_width: int) -> None:
        if options.pre:
            raise InputError(f"{key}.pre: the score 'count' reads no states. Set this to null.")
        super().__init__(key, options, model, link_width)
        self.counts = Linear(3, model.width)

    def of_nodes(self, h: Tensor) -> tuple[Tensor, ...]:
        return ()

    def read(self, link: Tensor, nodes: tuple[Tensor, ...], pattern: Listed, candidates: Candidates) -> Tensor:
        return self.counts(candidates.tensor(np.log1p(overlap_counts(pattern.matrix, candidates.degrees))))


_EXPERTS = {"dot": AttendingExpert, "count": CountingExpert}


class LinkDecoder(nn.Module):
    """score(u, v) = linear(head(ends(h[u] * h[v]) + the sum of the experts)), for h of [nodes, model.width].

    Where the order of the ends counts, each has a linear map of its own before the product.
    """

    def __init__(self, model: ModelOptions, algebra: Algebra, is_ordered: bool) -> None:
        super().__init__()
        options = model.link
        self.sides = nn.ModuleList(Linear(model.width, model.width) for _ in range(2 if is_ordered else 0))
        self.ends = _chain("model.link.ends", options.ends, model.width, model)
        self.experts: Parts[LinkExpert] = Parts()
        for name, expert in options.experts.items():
            key = f"model.link.experts.{name}"
            _check_masks(key, expert, algebra)
            self.experts[name] = _EXPERTS.get(expert.score, LinkExpert)(key, expert, model, self.ends.width)
        self.head = _chain("model.link.head", options.head, self.ends.width, model)
        self.score = Linear(self.head.width, 1)

    def of_nodes(self, h: Tensor) -> NodeStates:
        sources, targets = [side(h) for side in self.sides] or (h, h)
        return NodeStates(sources, targets, {name: expert.of_nodes(h) for name, expert in self.experts.items()})

    def forward(self, nodes: NodeStates, candidates: Candidates) -> Tensor:
        """[candidates, 1]: logits."""
        sources, targets = candidates.keep("ends", partial(candidates.index, candidates.pairs.T))
        link = _run(self.ends, nodes.sources.index_select(0, sources) * nodes.targets.index_select(0, targets))
        read = [expert(link, nodes.read[name], candidates) for name, expert in self.experts.items()]
        return self.score(_run(self.head, sum(read, link)))

    def describe(self) -> Iterator[tuple[str, str, list[nn.Module]]]:
        """Each part's name in the config, what it does, and its modules."""
        yield "ends", f"their product, then {self.ends!r}", [self.sides, self.ends]
        for name, expert in self.experts.items():
            read = " and ".join(dict.fromkeys(expert.options.masks))
            yield name, f"{expert.options.score} over what both ends read in {read}, then {expert.then!r}", [expert]
        yield "head", f"{self.head!r}, then the score", [self.head, self.score]


def _check_masks(key: str, expert: LinkExpertOptions, algebra: Algebra) -> None:
    with at(f"{key}.mask"):
        for expression in expert.masks:
            algebra.check_no_leak(expression)
            if set(algebra.pairs(expression)) != {(REAL, REAL)}:
                raise InputError(f"{expression} has entries for supernodes. Give a mask among real nodes, such as A^2.")


def _chain(key: str, written: list, width: int, model: ModelOptions) -> Chain:
    setting = Setting(key, model.norm, model.residual, model.dropout, width=model.width, input=width, first=width)
    return build_chain(parse(written), width, setting)


def _run(chain: Chain, x: Tensor) -> Tensor:
    """Its `add` and `times` read x itself."""
    source = Source(x)
    every_row = Selection(np.arange(len(x)), len(x), x.device)
    return dense(chain(x, Around(source, source, every_row, real=0)))
