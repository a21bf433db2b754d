"""Which nodes train, validate and test."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from unimask.data.graph import UNLABELLED, Graph, Split
from unimask.data.options import DataOptions, Shares
from unimask.errors import InputError

PARTS = ("train", "val", "test")


def split(graph: Graph, options: DataOptions, seed: int) -> Split:
    """The split of one run: a supplied one, taken in turn by seed, or else a fresh random one."""
    wanted = options.split
    if isinstance(wanted, Shares):
        return _random(graph, wanted, seed)
    if wanted == "random" or (wanted is None and not graph.splits):
        return _random(graph, Shares(), seed)
    if wanted == "public" and graph.public:
        return graph.public
    if not graph.splits or not (wanted in (None, "public") or graph.splits[0].name.startswith("column")):
        raise InputError(
            f"data.split: {graph.name} has no split called '{wanted}'. "
            "Leave data.split out for the usual one, or give shares such as {train: 0.6, val: 0.2}."
        )
    return graph.splits[seed % len(graph.splits)]


def check_trainable(graph: Graph, chosen: Split) -> None:
    """Refuses a split that cannot be trained and scored. Masks and models can be built on any."""
    if graph.label_type == "class" and len(graph.y[graph.y != UNLABELLED].unique()) < 2:
        raise InputError(f"{graph.name}: its labels hold fewer than two classes. Label nodes of at least two.")
    for part, mask in zip(PARTS, chosen[:3], strict=True):
        if not mask.any():
            raise InputError(
                f"{graph.name}: the split '{chosen.name}' has no labelled {part} nodes. "
                "Label more nodes, or change data.split."
            )


def _random(graph: Graph, shares: Shares, seed: int) -> Split:
    # Not stratified: that would let the labels of test nodes decide which nodes train.
    order = np.random.default_rng(seed % 2**64).permutation(np.flatnonzero(graph.labelled.numpy()))
    test = shares.test or 1 - shares.train - shares.val
    ends = np.rint(np.cumsum([shares.train, shares.val, test]) * len(order)).astype(int)
    train, val, rest = (_mask(rows, graph.nodes) for rows in np.split(order, ends)[:3])
    return Split(train, val, rest, f"random {100 * shares.train:.3g}/{100 * shares.val:.3g}/{100 * test:.3g}")


def _mask(rows: np.ndarray, nodes: int) -> Tensor:
    mask = np.zeros(nodes, bool)
    mask[rows] = True
    return torch.from_numpy(mask)


def supplied(masks: dict[str, Any], labelled: np.ndarray, place: str, name: str = "supplied") -> tuple[Split, ...]:
    """The splits in masks of shape [nodes] or [splits, nodes], by part. A part that is not given is drawn."""
    if not masks:
        return ()
    stacks = {part: np.atleast_2d(mask) for part, mask in masks.items()}
    count = max(map(len, stacks.values()))
    for part, stack in stacks.items():
        if stack.shape not in {(1, len(labelled)), (count, len(labelled))} or not np.isin(stack, (0, 1)).all():
            raise InputError(
                f"{place}: the {part} mask is {stack.dtype} of shape {np.shape(masks[part])}. "
                f"Give True or False for each of the {len(labelled)} nodes, and as many masks for each part."
            )
    return tuple(
        _complete(
            {part: stack[turn % len(stack)].astype(bool) & labelled for part, stack in stacks.items()},
            labelled,
            place,
            name if count == 1 else f"{name} {turn + 1} of {count}",
        )
        for turn in range(count)
    )


def _complete(masks: dict[str, np.ndarray], labelled: np.ndarray, place: str, name: str) -> Split:
    uses = np.sum(list(masks.values()), axis=0)
    if uses.max() > 1:
        node = int(uses.argmax())
        parts = " and ".join(part for part, mask in masks.items() if mask[node])
        raise InputError(f"{place}: node {node} is in {parts}, which leaks its label. Put each node in one part.")
    rows = {part: np.flatnonzero(mask) for part, mask in masks.items()}
    if missing := [part for part in PARTS if part not in masks]:
        shuffled = np.random.default_rng(0).permutation
        free = shuffled(np.flatnonzero((uses == 0) & labelled))
        if missing == ["val"] and not len(free):
            rows["val"], rows["train"] = np.split(shuffled(rows["train"]), [len(rows["train"]) // 5])
        else:
            weights = np.cumsum([3 if part == "train" else 1 for part in missing])
            rows.update(zip(missing, np.split(free, len(free) * weights[:-1] // weights[-1]), strict=True))
        name += f", {' and '.join(missing)} drawn"
    train, val, test = (_mask(rows[part], len(labelled)) for part in PARTS)
    return Split(train, val, test, name)
