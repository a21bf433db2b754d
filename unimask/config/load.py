"""The order of merging: each parent and then the file, with its task's section and its preset; `--data`; `--set`."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from unimask.config.cuts import apply
from unimask.config.files import TASKS, File, Overrides, lineage, override_edits, take_variants
from unimask.config.merge import Edit, Tree, edits_of
from unimask.config.mistakes import UnknownKey, validated
from unimask.config.options import Config
from unimask.config.reading import Place, read_file
from unimask.config.splits import apply_to_data
from unimask.config.zoo import SUFFIXES, ZOO
from unimask.data import DataOptions, Graph, load, source_name
from unimask.data.named import known_name
from unimask.errors import InputError
from unimask.plugins import load_installed

LOCATION = ("name", "path", "edges", "nodes")
"""The keys of `data:` that say which graph is meant."""
SAVED = "the run"


class Loaded(NamedTuple):
    """`unimask.data.load(source, config.data)` gives the graph."""

    config: Config
    source: Any
    """The graph, if it was given as an object. A name or a file has become part of `config.data`."""
    preset: str | None
    level: str
    """The entry of `tasks:` that was applied."""
    resolve: Callable[[str], "Loaded"]
    """The same config for another level."""

    def at_level(self, level: str) -> "Loaded":
        """For data with labels at this level, unless `data.task` names one."""
        return self if level == self.level or self.config.data.task in TASKS else self.resolve(level)

    def with_graph(self, read: Callable[[Any, DataOptions], Graph] = load) -> "tuple[Loaded, Graph]":
        """Loads the data, and settles the config by it: only the data can tell whether nodes or graphs have labels."""
        graph = read(self.source, self.config.data)
        settled = self.at_level(graph.level)
        if settled.config.data != self.config.data:
            graph = read(self.source, settled.config.data)
        return settled, graph


def load_config(config: str | Path | Mapping[str, Any], data: Any = None, overrides: Overrides = None) -> Loaded:
    """A zoo name, a file or a dict, resolved for the graph that `data` stands for, as far as its name tells."""
    load_installed()
    files = lineage(config)
    settings = take_variants(override_edits(overrides), files)
    source, data_edits = _data_edits(data)
    written = _data_options([file.edits for file in files], data_edits, settings)
    name = source_name(source, written).lower()
    preset = name if any(("presets", name) in file.variants for file in files) else None

    def merged(chosen: dict[str, str]) -> Config:
        layers = [edits for file in files for edits in file.layers(chosen["tasks"], chosen["presets"])]
        tree = Tree(files[-1].place)
        for edits in (*layers, settings):
            apply(tree, [edit for edit in edits if edit.key[0] != "data"])
        options = _data_options(layers, data_edits, settings)
        return validated(Config, tree).model_copy(update={"data": options})

    def resolve(level: str) -> Loaded:
        in_force = {"tasks": level, "presets": name}
        resolved = merged(in_force)
        for section, other in _own_variants(files):  # A mistyped key should not wait for the day when it is used.
            try:
                merged(in_force | {section: other})
            except UnknownKey:
                raise
            except InputError:
                continue
        return Loaded(resolved, source, preset, level, resolve)

    if written.task in TASKS:
        return resolve(written.task)
    if isinstance(source, Graph):
        return resolve(source.level)
    try:
        return resolve("node")
    except InputError:
        with suppress(InputError):  # a preset or a setting may suit graphs alone
            return resolve("graph")
        raise


def load_data(data: Any, overrides: Overrides = None, base: DataOptions | None = None) -> tuple[Any, DataOptions]:
    """The arguments of `unimask.data.load`, where there is no model to configure."""
    settings = override_edits(overrides)
    for edit in settings:
        if edit.key[0] != "data":
            raise InputError(f"{edit.place}: only keys under 'data' can be set here, not {'.'.join(edit.key)}.")
    written = edits_of({"data": base.model_dump(mode="json", exclude_defaults=True)}, Place(SAVED)) if base else []
    source, data_edits = _data_edits(data)
    return source, _data_options([written], data_edits, settings)


def _own_variants(files: list[File]) -> list[tuple[str, str]]:
    return [key for file in files if not Path(file.place.origin).is_relative_to(ZOO) for key in file.variants]


def _data_edits(data: Any) -> tuple[Any, list[Edit] | None]:
    """A name, a folder or a file becomes keys of `data:`, so that the resolved config says where its graph is."""
    if not isinstance(data, str | Path):
        return data, None if data is None else []
    if Path(data).suffix.lower() not in SUFFIXES:
        source_name(data)  # Refuses what does not exist.
        key = "name" if isinstance(data, str) and known_name(data) else "path"
        return None, [Edit(("data", key), str(data), Place("--data", folder=Path()))]
    path = Path(data)
    edits = edits_of(read_file(path), Place(str(path), folder=path.parent))
    for edit in edits:
        if edit.key[0] in DataOptions.model_fields and edit.key[0] not in Config.model_fields:
            raise InputError(f"{edit.place}: {edit.key[0]}: belongs under 'data:'. Indent it below that line.")
    if not any(edit.key in [("data", key) for key in LOCATION] for edit in edits):
        raise InputError(f"{path}: names no graph. It needs a 'data:' section with 'edges' and 'nodes', or 'path'.")
    return None, [edit for edit in edits if edit.key[0] == "data"]


def _data_options(layers: list[list[Edit]], given: list[Edit] | None, settings: list[Edit]) -> DataOptions:
    tree = Tree(Place("data"))
    for edits in layers:
        apply_to_data(tree, edits)
    if given is not None and any(tree.get("data").get(key) for key in LOCATION):
        _forget_graph(tree, given)
    apply_to_data(tree, given or [])
    apply_to_data(tree, settings)
    options = validated(DataOptions, tree, ("data",))
    anchored = {
        key: getattr(options.relative_to(tree.place(("data", key)).folder or Path()), key) for key in tree.get("data")
    }
    options = options.model_copy(update=anchored)
    for key, file in _files(options).items():
        place = tree.place(("data", key))
        if options.path and file and _passed_over(key, file, options.path) and not _is_a_runs(place):
            raise InputError(
                f"{place}: {file} lies outside the graph's folder, {options.path}. "
                "Move it there, or set data.path=null and name both tables."
            )
    return options


def _files(options: DataOptions) -> dict[str, str | None]:
    return {"edges": options.edges, "nodes": options.nodes} | (
        {"features": options.feature_file} if options.feature_file else {}
    )


def _passed_over(key: str, file: str, folder: str) -> bool:
    """Whether the folder's own file would be read in place of this one."""
    if key == "features":
        folder = str(_folder_of(folder))
    outside = Path(file).exists() and not Path(file).resolve().is_relative_to(Path(folder).resolve())
    return outside and (key != "features" or Path(folder, Path(file).name).is_file())


def _folder_of(path: str) -> Path:
    """Where a graph's feature file lies: in its folder, or beside its one file."""
    return Path(path).parent if Path(path).is_file() else Path(path)


def _is_a_runs(place: Place) -> bool:
    """A run folder may hold such a path, and its run read the folder's own file."""
    return place.origin == SAVED or (
        Path(place.origin).is_file() and Path(place.origin).with_name("run.json").is_file()
    )


def _forget_graph(tree: Tree, given: list[Edit]) -> None:
    """Another graph takes the place of the config's and is read alike. A folder may have files of the same names."""
    old = validated(DataOptions, tree, ("data",))
    folder = next((edit for edit in given if edit.place.origin == "--data" and "path" in edit.key), None)
    for key, file in ({"name": None, "path": None} | _files(old)).items():
        tree.remove(("data", key))
        if not file or not folder:
            continue
        own = Path(_folder_of(folder.value) if key == "features" else folder.value, Path(file).name)
        if own.is_file():
            tree.apply([Edit(("data", key), str(own), folder.place)])
            if key == "features" and old.keep:  # the columns that were listed with the file
                tree.apply([Edit(("data", "keep"), old.keep, folder.place)])
