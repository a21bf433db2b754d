"""What `tune` may change: a range or a list of choices for each dotted key."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, get_args

from unimask.config.merge import VARIANTS, Tree
from unimask.config.mistakes import UnknownKey, validated
from unimask.config.options import Config, Range
from unimask.config.reading import Place
from unimask.data import Graph
from unimask.errors import InputError
from unimask.masks import Metis
from unimask.nn.pooling import Pool
from unimask.studies.contestants import is_of_the_network
from unimask.studies.entries import Entry, blaming, changed

if TYPE_CHECKING:
    from optuna import Trial

Space = dict[str, Range | list[Any]]

CANDIDATES = {
    "neighbours": ("A",),
    "ring": ("sample(A^2 - A, 20)",),
    "similar": ("knn(10)",),
    "parts": ("M_c3", "M_c4"),
    "far": ("M_g3", "M_g2", "expander(6)"),
}
"""The experts that mask search may add, each with the masks that it may have. All stay sparse or factored."""
CANDIDATES_FOR_COLLECTIONS = {
    "neighbours": ("A",),
    "ring": ("sample(A^2 - A, 20)",),
    "far": ("M_g1", "M_g2", "expander(6)"),
}
"""Their graphs are small enough to read whole, and too small for a fixed count of parts or of similar nodes."""
_EXPERTS = "model.experts."
_TRAINING: Space = {"train.lr": Range(low=2e-4, high=3e-2, log=True), "train.weight_decay": [0.0, 5e-5, 5e-4, 5e-3]}


def search_space(entry: Entry, masks: bool) -> Space:
    """The config's `search:` section or else the default space, with the experts if asked, less the fixed keys."""
    config = entry.config
    space = dict(_written(config, config.search))
    if entry.module:
        for key in filter(is_of_the_network, space):
            raise InputError(f"{entry.name}: search.{key}: a module has only the keys of training. Remove this one.")
    if not space:
        space = _default_space(entry)
    if masks:
        space = _experts(config, entry.graph) | space
    free = {key: values for key, values in space.items() if not any(_overlap(key, other) for other in entry.fixed)}
    if not free:
        raise InputError(f"{entry.name}: every key of its search space is fixed: {', '.join(space)}. Leave one unset.")
    return free


def suggest(space: Space, trial: "Trial", config: Config) -> dict[str, Any]:
    """A value for each key."""
    values = {}
    for key, allowed in space.items():
        if isinstance(allowed, list):  # Optuna's own choices cannot be lists or mappings.
            values[key] = allowed[trial.suggest_categorical(key, range(len(allowed)))]
        elif allowed.whole and not isinstance(value_of(config, key), float):
            step = int(allowed.step or 1)
            values[key] = trial.suggest_int(key, int(allowed.low), int(allowed.high), step=step, log=allowed.log)
        else:
            value = trial.suggest_float(key, allowed.low, allowed.high, step=allowed.step, log=allowed.log)
            values[key] = min(max(float(f"{value:.{12 if allowed.step else 3}g}"), allowed.low), allowed.high)
    if len(_dropped(values) & config.model.experts.keys()) == len(config.model.experts) and not any(
        value is not None for key, value in values.items() if _expert(key)
    ):
        key = _EXPERTS + next(iter(config.model.experts))  # A model needs an expert, so the first one stays.
        values[key] = value_of(config, key)
    return values


def applied(config: Config, values: Mapping[str, Any]) -> Config:
    """The config with these values. An expert that is null takes its other keys with it, and may be absent already."""
    gone = [_EXPERTS + name for name in _dropped(values)]
    changes = {key: value for key, value in values.items() if not any(_overlap(key, other) for other in gone)}
    added = [name for key in changes if (name := _expert(key)) and name not in config.model.experts]
    steps = [step for tower in config.towers().values() for step in tower.steps.values() if step.experts]
    if added and all(step.options.use is not None for step in steps):  # No step takes the experts that none names.
        step = min(steps, key=lambda step: step.options.stage != "layer")
        changes.setdefault(f"{step.key}.use", [*step.experts, *added])
    return changed(config, changes | {key: None for key in gone if _expert(key) in config.model.experts})


def value_of(config: Config, key: str) -> Any:
    """The value at a dotted key, or None. An expert stands for its mask, as in a file."""
    if expert := config.model.experts.get(_expert(key) or ""):
        return expert.mask if isinstance(expert.mask, str) else {"mask": expert.mask}
    found: Any = config.written()
    for name in key.split("."):
        found = found.get(name) if isinstance(found, dict) else None
    return found


def _expert(key: str) -> str | None:
    return key.removeprefix(_EXPERTS) if key.startswith(_EXPERTS) and key.count(".") == 2 else None


def _dropped(values: Mapping[str, Any]) -> set[str]:
    return {name for key, value in values.items() if value is None and (name := _expert(key))}


def _overlap(one: str, other: str) -> bool:
    return f"{one}.".startswith(f"{other}.") or f"{other}.".startswith(f"{one}.")


def _default_space(entry: Entry) -> Space:
    training = _in_batches_of_graphs(entry.config) if entry.graph.is_collection else _TRAINING
    return training if entry.module else training | _of_network(entry.config, entry.graph)


def _in_batches_of_graphs(config: Config) -> Space:
    """An epoch has many noisy steps in place of one exact one, so each is smaller."""
    size = config.train.batch_graphs
    return {
        "train.lr": Range(low=1e-4, high=1e-2, log=True),
        "train.weight_decay": [0.0, 1e-5, 1e-4, 1e-3],
        "train.batch_graphs": sorted({max(size // 2, min(size, 2)), size, 2 * size}),
    }


def _of_network(config: Config, graph: Graph) -> Space:
    """Sizes are searched around the config's own, since models differ in what a layer is and costs."""
    model = config.model
    experts = [e for tower in config.towers().values() for step in tower.steps.values() for e in step.experts.values()]
    halves = all(model.width % (2 * (expert.heads if expert.score.has_heads else 1)) == 0 for expert in experts)
    narrower = [model.width // 2] if halves else []
    space: Space = {
        "model.dropout": Range(low=0, high=0.5 if graph.is_collection else 0.8, step=0.1),
        "model.width": [*narrower, model.width, 2 * model.width],
        "model.layers": Range(low=max(model.layers - 2, 1), high=model.layers + 2),
    }
    if graph.level == "graph":
        space["model.pool"] = list(get_args(Pool))
    if any(expert.score.normalise == "softmax" for expert in experts):
        space["model.attention_dropout"] = Range(low=0, high=0.6, step=0.1)
    for name, nodes in config.algebra().sets(*(kind for expert in experts for kind in expert.kinds)).items():
        if isinstance(nodes, Metis):
            space[f"nodes.{name}.count"] = sorted({max(nodes.count * quarters // 4, 1) for quarters in (1, 2, 4, 8)})
    return space


def _experts(config: Config, graph: Graph) -> Space:
    """Each expert may go, and each candidate that the config lacks may come."""
    algebra = config.algebra()
    own = config.model.experts
    present = {algebra.term(kind).text for expert in own.values() for kind in expert.kinds}
    space: Space = {_EXPERTS + name: [value_of(config, _EXPERTS + name), None] for name in own}
    candidates = CANDIDATES_FOR_COLLECTIONS if graph.is_collection else CANDIDATES
    for name, masks in candidates.items():
        fitting = []
        for mask in masks if name not in own else ():
            with suppress(InputError):
                is_empty = algebra.reads_labels(mask) and not graph.has_node_classes
                if not is_empty and algebra.term(mask).text not in present:
                    applied(config, {_EXPERTS + name: mask})
                    fitting.append(mask)
        if fitting:
            space[_EXPERTS + name] = [None, *fitting]
    return space


def _written(config: Config, section: Mapping[str, Any], above: str = "") -> Iterator[tuple[str, Range | list[Any]]]:
    """The entries of a `search:` section, checked. Keys may be nested, dotted or both."""
    for name, given in section.items():
        key = above + name
        place = f"{config.name}: search.{key}"
        if isinstance(given, dict) and given and given.keys().isdisjoint(Range.model_fields):
            yield from _written(config, given, f"{key}.")
            continue
        if key.partition(".")[0] in ("data", "search", *VARIANTS):
            raise InputError(f"{place}: cannot be searched, as all trials get the same data and split. Remove it.")
        if not (given and isinstance(given, dict | list)):
            raise InputError(f"{place}: should be choices such as [2, 3, 4], or a range such as {{low: 2, high: 4}}.")
        if isinstance(given, dict):
            tree = Tree(Place(place))
            tree.content = given
            given = validated(Range, tree)
        for value in given if isinstance(given, list) else [given.low]:
            try:
                applied(config, {key: value})
            except UnknownKey:
                with blaming(f"{config.name}: search"):
                    raise
            except InputError:
                continue  # It may suit the values of other keys, as heads do a width.
        yield key, given
