"""Which nodes or graphs train, validate and test."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from unimask.data.collections.scaffolds import SCAFFOLD, SMILES, ByScaffold, with_scaffolds
from unimask.data.collections.whole_graphs import draw_whole_graphs
from unimask.data.encoder import Level
from unimask.data.graph import Graph, Split
from unimask.data.options import DataOptions
from unimask.data.ordering import id_order
from unimask.data.split_forms import Shares, SplitForm
from unimask.errors import InputError

PARTS = ("train", "val", "test")


def split(graph: Graph, options: DataOptions, seed: int) -> Split:
    """The split of one run: the one that `options` asks for, else a supplied one in turn by seed, else a random one."""
    wanted = options.split
    if _is_by_scaffold(graph, options):
        return _draw(ByScaffold(), with_scaffolds(graph), seed)
    if isinstance(wanted, SplitForm):
        if wanted.column == SCAFFOLD and SCAFFOLD not in graph.split_columns and SMILES in graph.item_columns:
            graph = with_scaffolds(graph)
        return _draw(wanted, graph, seed)
    if wanted == "random" or (wanted is None and not graph.splits):
        return _draw(Shares(train=0.8, val=0.1) if graph.level == "link" else Shares(), graph, seed)
    if wanted == "public" and graph.public:
        return graph.public
    if not graph.splits or not (wanted in (None, "public") or graph.splits[0].name.startswith("column")):
        raise InputError(
            f"data.split: {graph.name} has no split called '{wanted}'. "
            "Leave data.split out for the usual one, or give shares such as {train: 0.6, val: 0.2}."
        )
    return graph.splits[seed % len(graph.splits)]


def _is_by_scaffold(graph: Graph, options: DataOptions) -> bool:
    if options.split is None:
        return not graph.splits and SMILES in graph.item_columns
    return options.split == SCAFFOLD and graph.sizes is not None  # for one graph, it is a column's name


def _draw(form: SplitForm, graph: Graph, seed: int) -> Split:
    if graph.level == "node" and graph.topology.graphs > 1:
        return draw_whole_graphs(form, graph, seed)
    return form.draw(graph, seed)


def check_trainable(graph: Graph, chosen: Split) -> None:
    """Refuses a split that cannot be trained and scored. It reads the values of training labels only."""
    for part, mask in zip(PARTS, chosen[:3], strict=True):
        if not mask.any():
            raise InputError(
                f"{graph.name}: the split '{chosen.name}' has no labelled {part} {graph.level}s. "
                f"Label more {graph.level}s, or change data.split."
            )
    if graph.level == "link":  # whose other class is the pairs that are not linked
        return
    y = graph.y[chosen.train].numpy()
    columns = y.reshape(len(y), -1)
    varies = np.fmin.reduce(columns) < np.fmax.reduce(columns)  # both skip NaN
    if graph.label_type == "number" and not varies.all():
        problem = f"fewer than two different values of '{graph.targets[varies.argmin()]}'"
    elif graph.label_type == "multilabel" and not varies.any():
        problem = "no class that some have and others lack"
    elif not varies.any():
        problem = "fewer than two classes"
    else:
        return
    raise InputError(
        f"{graph.name}: the training {graph.level}s of the split '{chosen.name}' hold {problem}. "
        f"Label more {graph.level}s, or change data.split."
    )


def supplied(
    masks: dict[str, Any],
    labelled: np.ndarray,
    place: str,
    name: str = "supplied",
    ids: Sequence[str] | None = None,
    *,
    item: Level = "node",
) -> tuple[Split, ...]:
    """The splits in masks of shape [nodes] or [splits, nodes], by part.

    A part that is not given is drawn. With the nodes' `ids`, that draw does not depend on the order of the rows.
    """
    if not masks:
        return ()
    nodes = len(labelled)
    stacks = {part: np.atleast_2d(mask) for part, mask in masks.items()}
    count = max(map(len, stacks.values()))
    for part, stack in stacks.items():
        if stack.shape not in {(1, nodes), (count, nodes)} or not np.isin(stack, (0, 1)).all():
            raise InputError(
                f"{place}: the {part} mask is {stack.dtype} of shape {np.shape(masks[part])}. "
                f"Give True or False for each of the {nodes} {item}s, and as many masks for each part."
            )
    missing = [part for part in PARTS if part not in masks]
    order = id_order(ids) if ids and missing else np.arange(nodes)
    splits = []
    for turn in range(count):
        given = {part: stack[turn % len(stack)].astype(bool) & labelled for part, stack in stacks.items()}
        _check_disjoint(given, place, item)
        title = name if count == 1 else f"{name} {turn + 1} of {count}"
        if missing:
            title += f", {' and '.join(missing)} drawn"
        splits.append(Split.of_rows(_complete(given, order[labelled[order]]), nodes, title))
    return tuple(splits)


def _check_disjoint(masks: dict[str, np.ndarray], place: str, item: Level) -> None:
    uses = np.sum(list(masks.values()), axis=0)
    if uses.max() > 1:
        node = int(uses.argmax())
        parts = " and ".join(part for part, mask in masks.items() if mask[node])
        raise InputError(f"{place}: {item} {node} is in {parts}, which leaks its label. Put each {item} in one part.")


def _complete(masks: dict[str, np.ndarray], labelled: np.ndarray) -> list[np.ndarray]:
    """The rows of each part. Those of a part without a mask are drawn from the `labelled` rows."""
    rows = {part: labelled[mask[labelled]] for part, mask in masks.items()}
    if missing := [part for part in PARTS if part not in masks]:
        shuffled = np.random.default_rng(0).permutation
        taken = np.any(list(masks.values()), axis=0)
        free = shuffled(labelled[~taken[labelled]])
        if missing == ["val"] and not len(free):
            rows["val"], rows["train"] = np.split(shuffled(rows["train"]), [len(rows["train"]) // 5])
        else:
            weights = np.cumsum([3 if part == "train" else 1 for part in missing])
            rows.update(zip(missing, np.split(free, len(free) * weights[:-1] // weights[-1]), strict=True))
    return [rows[part] for part in PARTS]
