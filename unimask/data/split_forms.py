"""The forms of `data.split` that draw a split. Each is its own options, and knows how to draw."""

import heapq
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, ConfigDict, Discriminator, Field, Tag, model_validator
from pydantic_core import PydanticCustomError

from unimask.data.graph import Graph, Split
from unimask.data.split_ranks import group_ranks, strata, time_ranks
from unimask.errors import InputError, suggest
from unimask.options import Options


class SplitForm(Options):
    """A way to share out the labelled nodes, or the graphs where those have the labels."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    @property
    def column(self) -> str | None:
        """The column that it reads, if any."""
        return None

    def draw(self, graph: Graph, seed: int) -> Split:
        raise NotImplementedError


class Shares(SplitForm):
    """The shares of the labelled nodes in a random split."""

    train: float = Field(0.6, gt=0, lt=1)
    """The share to train on."""
    val: float = Field(0.2, gt=0, lt=1)
    """The share that picks the best epoch."""
    test: float | None = Field(None, gt=0, lt=1)
    """The share to report on. Default: all the rest."""

    @model_validator(mode="after")
    def _fit_in_the_whole(self) -> Self:
        if self.train + self.val + (self.test or 1e-6) > 1 + 1e-9:
            raise ValueError("train, val and test must each get a share, and add up to 1 at most. Lower one of them.")
        return self

    def draw(self, graph: Graph, seed: int) -> Split:
        nodes = _shuffled(graph, seed)
        return Split.of_rows(np.split(nodes, self._ends(len(nodes)))[:3], graph.items, f"random {self._percentages}")

    @property
    def _shares(self) -> list[float]:
        return [self.train, self.val, self.test or 1 - self.train - self.val]

    @property
    def _percentages(self) -> str:
        return "/".join(f"{100 * share:.3g}" for share in self._shares)

    def _ends(self, count: int) -> np.ndarray:
        """Where each part ends in a row of this many nodes."""
        return np.rint(np.cumsum(self._shares) * count).astype(int)

    def _cut_between_ranks(self, graph: Graph, ranks: np.ndarray, key: str) -> list[np.ndarray]:
        """The rows of each part: rising ranks, cut as near to the shares as keeps equal ranks together."""
        distinct, sizes = np.unique(ranks[ranks >= 0], return_counts=True)
        if len(distinct) < 3:
            raise InputError(
                f"data.split.{key}: the labelled {graph.level}s have {len(distinct)} different values of "
                f"'{self.column}', and each of the three parts needs its own. Name another column."
            )
        totals = np.cumsum(sizes)
        parts = []
        first = 0
        for later_parts, end in zip((2, 1, 0), self._ends(totals[-1]), strict=True):
            last = first + int(np.abs(totals[first : len(totals) - later_parts] - end).argmin())
            parts.append(np.flatnonzero((distinct[first] <= ranks) & (ranks <= distinct[last])))
            first = last + 1
        return parts


class Stratified(Shares):
    """A random split in which each class, or each tenth of a number's values, has the same shares."""

    stratify: bool
    """With `false` it is a plain random split."""

    def draw(self, graph: Graph, seed: int) -> Split:
        if not self.stratify:
            return super().draw(graph, seed)
        # A class too small for its share still gets one node to train on.
        cuts = [np.split(nodes, self._ends(len(nodes)).clip(1)) for nodes in _by_stratum(graph, _shuffled(graph, seed))]
        parts = [np.concatenate([cut[part] for cut in cuts]) for part in range(3)]
        return Split.of_rows(parts, graph.items, f"stratified {self._percentages}")


class ByTime(Shares):
    """The earliest nodes train and the latest test, whatever the seed. Nodes of one time stay in one part."""

    by: str
    """A column of numbers or dates."""

    @property
    def column(self) -> str:
        return self.by

    def draw(self, graph: Graph, seed: int) -> Split:
        ranks = time_ranks(graph, self.by)
        parts = self._cut_between_ranks(graph, ranks, "by")
        train, val, test = (_written(graph.split_columns[self.by][rows[ranks[rows].argmax()]]) for rows in parts)
        name = f"by '{self.by}': train to {train}, val to {val}, test to {test}"
        return Split.of_rows(parts, graph.items, name + _left_out(graph, ranks))


class ByGroup(Shares):
    """A random split of whole groups, so that no group is in two parts."""

    group: str
    """The column that names each node's group."""

    @property
    def column(self) -> str:
        return self.group

    def draw(self, graph: Graph, seed: int) -> Split:
        ranks = group_ranks(graph, self.group, _random(seed))
        name = f"groups of '{self.group}' {self._percentages}"
        parts = self._cut_between_ranks(graph, ranks, "group")
        return Split.of_rows(parts, graph.items, name + _left_out(graph, ranks))


class PerClass(SplitForm):
    """A random split with the same count of training nodes in each class."""

    per_class: int = Field(ge=1)
    """The count of nodes of each class to train on."""
    val: int = Field(500, ge=1)
    """The count of other nodes that pick the best epoch."""
    test: int | None = Field(1000, ge=1)
    """The count of other nodes to report on. `null` takes all the rest."""

    def draw(self, graph: Graph, seed: int) -> Split:
        if graph.label_type != "class":
            raise InputError(
                f"data.split.per_class: needs one class for each {graph.level}, but the label type of {graph.name} "
                f"is {graph.label_type}. Give shares such as {{train: 0.6, val: 0.2}}."
            )
        classes = _by_stratum(graph, _shuffled(graph, seed))
        smallest = min(classes, key=len)
        if 0 < len(smallest) < self.per_class:
            raise InputError(
                f"data.split.per_class: the class '{graph.classes[int(graph.y[smallest[0]])]}' has only "
                f"{len(smallest):,} {graph.level}s. Ask for fewer than {self.per_class:,}, "
                "or give shares with stratify: true."
            )
        train = np.concatenate([nodes[: self.per_class] for nodes in classes])
        # Shuffled anew: in the first order, a small class's leading nodes are all gone, so it would come too late.
        rest = _random(seed + 1).permutation(np.concatenate([nodes[self.per_class :] for nodes in classes]))
        if len(rest) < self.val + (self.test or 1):
            raise InputError(
                f"data.split: {len(rest):,} labelled {graph.level}s are left beside those that train, too few for "
                f"val: {self.val} and test: {self.test or 'the rest'}. Lower data.split.val or data.split.test."
            )
        val = rest[: self.val]
        test = rest[self.val :][: self.test]
        name = f"{self.per_class:,} per class, {len(val):,} val, {len(test):,} test"
        return Split.of_rows([train, val, test], graph.items, name)


class Folds(SplitForm):
    """Cross-validation. The folds are the same for every seed, and seed s tests on fold s modulo their count."""

    folds: int = Field(ge=2)
    """The count of folds. As many runs test every labelled node once."""
    stratify: bool = False
    """Whether each class, or each tenth of a number's values, is spread evenly over the folds."""
    group: str | None = None
    """A column whose groups each stay in one fold."""

    @model_validator(mode="after")
    def _one_way_to_deal(self) -> Self:
        if self.stratify and self.group:
            raise ValueError("folds can be stratified or keep groups whole, not both. Leave out stratify or group.")
        return self

    @property
    def column(self) -> str | None:
        return self.group

    def draw(self, graph: Graph, seed: int) -> Split:
        nodes = _shuffled(graph, 0)
        if self.stratify:
            nodes = np.concatenate(_by_stratum(graph, nodes))
        ranks = group_ranks(graph, self.group, _random(0)) if self.group else np.arange(graph.items)
        nodes = nodes[ranks[nodes] >= 0]
        if (count := len(np.unique(ranks[nodes]))) < self.folds:
            units = f"groups of '{self.group}'" if self.group else f"labelled {graph.level}s"
            raise InputError(f"data.split.folds: there are only {count:,} {units}. Ask for that many folds at most.")

        turn = seed % self.folds
        tested = self._deal(ranks[nodes], self.folds) == turn
        rest = nodes[~tested]
        piles = self._deal(ranks[rest], max(self.folds - 1, 4))  # so that most nodes train, however few the folds
        validated = piles == piles.max()
        name = f"{'stratified ' if self.stratify else ''}fold {turn + 1} of {self.folds}"
        if self.group:
            name += f", in groups of '{self.group}'{_left_out(graph, ranks)}"
        return Split.of_rows([rest[~validated], rest[validated], nodes[tested]], graph.items, name)

    def _deal(self, ranks: np.ndarray, piles: int) -> np.ndarray:
        """Each node's pile. Nodes are dealt in turn; groups go, largest first, to the smallest pile."""
        if not self.group:
            return np.arange(len(ranks)) % piles
        _, group_of_node, sizes = np.unique(ranks, return_inverse=True, return_counts=True)
        pile_of_group = np.empty(len(sizes), int)
        heap = [(0, pile) for pile in range(piles)]
        for group in np.argsort(-sizes, kind="stable"):
            size, pile = heap[0]
            pile_of_group[group] = pile
            heapq.heapreplace(heap, (size + sizes[group], pile))
        return pile_of_group[group_of_node]


def _random(seed: int) -> np.random.Generator:
    return np.random.default_rng(seed % 2**64)


def _shuffled(graph: Graph, seed: int) -> np.ndarray:
    """The labelled nodes, in an order that does not depend on what their labels are."""
    return _random(seed).permutation(np.flatnonzero(graph.labelled.numpy()))


def _by_stratum(graph: Graph, nodes: np.ndarray) -> list[np.ndarray]:
    """The nodes of each stratum, in the order given."""
    stratum = strata(graph, nodes)
    order = np.argsort(stratum, kind="stable")
    return np.split(nodes[order], np.flatnonzero(np.diff(stratum[order])) + 1)


def _left_out(graph: Graph, ranks: np.ndarray) -> str:
    count = np.count_nonzero(graph.labelled.numpy() & (ranks < 0))
    return f"; {count:,} labelled {graph.level}s have no value and are left out" if count else ""


def _written(time: Any) -> str:
    return np.format_float_positional(time, trim="-") if isinstance(time, float | np.floating) else str(time)


_FORM_BY_KEY: dict[str, type[SplitForm]] = {
    "per_class": PerClass,
    "folds": Folds,
    "by": ByTime,
    "group": ByGroup,
    "stratify": Stratified,
}


def _form_name(given: Any) -> str:
    if isinstance(given, dict):
        return next((form for key, form in _FORM_BY_KEY.items() if key in given), Shares).__name__
    return type(given).__name__ if isinstance(given, SplitForm) else "name"


def _refuse_unknown_keys(given: Any) -> Any:
    """A misspelt key picks no form, so its hint comes from the keys of all forms."""
    known = [*Shares.model_fields, *_FORM_BY_KEY]
    for key in given if isinstance(given, dict) else ():
        if key not in known:
            hint = suggest(str(key), known)
            raise PydanticCustomError("unknown_key", "unknown key. {hint}", {"key": key, "hint": hint})
    return given


SplitChoice = Annotated[
    Annotated[Shares, Tag("Shares")]
    | Annotated[Stratified, Tag("Stratified")]
    | Annotated[PerClass, Tag("PerClass")]
    | Annotated[ByTime, Tag("ByTime")]
    | Annotated[ByGroup, Tag("ByGroup")]
    | Annotated[Folds, Tag("Folds")]
    | Annotated[str, Tag("name")],
    Discriminator(_form_name),
    BeforeValidator(_refuse_unknown_keys),
]
