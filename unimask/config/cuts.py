"""The edits that must understand masks: those of node sets, which may exist unwritten and which experts need."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from unimask.config.merge import Edit, Key, NothingToRemove, Tree
from unimask.masks import Algebra, Encoding, NodeSet


def apply(tree: Tree, edits: list[Edit]) -> None:
    """`Tree.apply`, and then the wider cut: a removed node set takes with it all that needs it."""
    _check_removed_encodings(tree, edits)
    unwritten = {name: nodes.by for name, nodes in Algebra().nodes.items() if name not in tree.get("nodes")}
    cuts = []
    for name, by in unwritten.items():
        own = [edit for edit in edits if edit.key[:2] == ("nodes", name)]
        if len(own) == 1 and own[0].key[2:] == () and own[0].value is None:
            cuts.append(own[0])
        elif own and all(edit.key[2:] not in ((), ("by",)) or edit.value == {} for edit in own):
            tree.apply([Edit(("nodes", name, "by"), by, own[0].place)])  # So that `nodes.cluster.count=64` works.

    before = dict(tree.get("nodes"))
    tree.apply([edit for edit in edits if edit not in cuts])
    removed = {name: tree.place(("nodes", name)) for name in before if name not in tree.get("nodes")}
    nodes = before | tree.get("nodes")
    for cut in cuts:  # An unwritten set exists if a mask needs it.
        if not any(_needing(cut.key[1], tree, nodes)):
            raise NothingToRemove(cut, list(tree.get("nodes")))
        removed[cut.key[1]] = cut.place

    for name, place in removed.items():
        for key in list(_needing(name, tree, nodes)):
            tree.remove(key)
            tree.places[key[:-1]] = place
        if isinstance(loss_on := tree.get("train").get("loss_on"), list):
            tree.get("train")["loss_on"] = [other for other in loss_on if other != name]


def _check_removed_encodings(tree: Tree, edits: list[Edit]) -> None:
    """`walk: null` is allowed where it is off already. A misspelt name is not."""
    known = [*tree.get("encodings"), *Encoding.choices]
    for edit in edits:
        if edit.key[0] != "encodings" or not edit.key[1:]:
            continue
        if edit.value is None and not edit.key[2:] and edit.key[1] not in known:
            raise NothingToRemove(edit, list(dict.fromkeys(known)))
        known.append(edit.key[1])


def _needing(name: str, tree: Tree, nodes: dict[str, Any]) -> Iterator[Key]:
    """The experts and encodings that need a node set. Mistakes wait for validation, which says where they are."""
    with suppress(ValueError):
        algebra = Algebra({key: NodeSet.pick(given) for key, given in nodes.items()}, tree.get("masks"))
        for section in (("model", "experts"), ("encodings",)):
            for entry in tree.get(*section):
                options = tree.get(*section, entry)
                written = [*map(options.get, ("mask", "weight", "over")), *tree.get(*section, entry, "mask").values()]
                with suppress(ValueError):
                    if name in algebra.sets(*(text for text in written if isinstance(text, str))):
                        yield (*section, entry)
