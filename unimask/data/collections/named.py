"""The public collections that load by name. Their addresses are those in PyG's data set classes."""

import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from unimask.data.collections import published
from unimask.data.collections.archives import Members, members_of
from unimask.data.collections.npz import from_npz
from unimask.data.collections.tu import folder_of_set, from_tu
from unimask.data.download import data_folder, download_each
from unimask.data.encoder import Encoder, LabelType
from unimask.data.graph import Graph
from unimask.data.options import DataOptions
from unimask.data.split_forms import Folds
from unimask.data.splits import PARTS
from unimask.errors import InputError

OGB_URL = "https://snap.stanford.edu/ogb/data/graphproppred/csv_mol_download"
TU_FOLDS = 10


@dataclass(frozen=True)
class NamedCollection:
    """A published set. Its files are in `<folder>/raw`, as PyG keeps them."""

    folder: str
    label_type: LabelType
    metric: str

    def load(self, name: str, options: DataOptions, encoder: Encoder | None) -> Graph:
        if not encoder and options.label_type not in (None, self.label_type):
            raise InputError(
                f"data.label_type: the labels of {name} are of type {self.label_type}. Leave this key out."
            )
        graph = self.read(name, options.model_copy(update={"label_type": self.label_type}), encoder)
        metric = self.metric if graph.label_type == self.label_type else graph.metric
        return replace(graph, name=name, metric=metric, own=False)

    def read(self, name: str, options: DataOptions, encoder: Encoder | None) -> Graph:
        raise NotImplementedError

    @property
    def raw(self) -> Path:
        return data_folder() / self.folder / "raw"


@dataclass(frozen=True)
class Repacked(NamedCollection):
    """A set that is slow to read as published. It is read once, and kept as an `.npz` beside `raw`."""

    urls: Callable[[], dict[str, str]]
    """The address of each file."""
    arrays: Callable[[Members], published.Arrays]

    def read(self, name: str, options: DataOptions, encoder: Encoder | None) -> Graph:
        path = self.raw.parent / f"{name}.npz"
        if path.is_file():
            return from_npz(path, options, encoder)
        arrays: dict[str, Any] = self._published()
        with ExitStack() as stack:
            try:
                scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="partial-", dir=path.parent))
            except OSError:  # a folder that many share may be read-only
                scratch = stack.enter_context(tempfile.TemporaryDirectory())
            draft = Path(scratch, path.name)
            np.savez_compressed(draft, **arrays)
            graph = from_npz(draft, options, encoder)
            with suppress(OSError):
                draft.replace(path)
        return graph

    def _published(self) -> published.Arrays:
        if not self.raw.is_dir() or not any(self.raw.iterdir()):
            return download_each(self.urls(), self.raw, self._read_raw)
        try:
            return self._read_raw(self.raw)
        except Exception as error:  # a damaged file can fail its parser in any way
            raise InputError(f"{self.raw}: is damaged ({error}). Delete the folder to download it again.") from error

    def _read_raw(self, folder: Path) -> published.Arrays:
        """The files may still be in their zip, or unpacked as PyG leaves them."""
        with ExitStack() as stack:
            members: Members = {}
            for place in [*folder.glob("*.zip"), folder]:
                members |= stack.enter_context(members_of(place))
            return self.arrays(members)


@dataclass(frozen=True)
class MoleculeNetSet(NamedCollection):
    """A table of SMILES, split by scaffold."""

    def read(self, name: str, options: DataOptions, encoder: Encoder | None) -> Graph:
        from torch_geometric.datasets import MoleculeNet

        _, file, stem, smiles, labels = MoleculeNet.names[self.folder]
        positions = list(range(labels.stop)[labels]) if isinstance(labels, slice) else [labels]
        options = options.model_copy(update={"smiles": smiles, "label": options.label or positions, "header": True})
        for path in self.raw / file, self.raw / f"{stem}.csv":
            if path.is_file():
                return self._read(path, options, encoder)
        urls = {file: MoleculeNet.url.format(file)}
        download_each(urls, self.raw, lambda folder: _check_table(folder / file, max(positions)))
        return self._read(self.raw / file, options, encoder)

    def _read(self, path: Path, options: DataOptions, encoder: Encoder | None) -> Graph:
        from unimask.data.collections import molecules

        graph = molecules.from_file(path, options, encoder)
        assert graph is not None
        return graph


@dataclass(frozen=True)
class TuSet(NamedCollection):
    """A set in TU format, with ten stratified folds. As in PyG, attributes are left out."""

    def read(self, name: str, options: DataOptions, encoder: Encoder | None) -> Graph:
        bare = options.model_copy(update={"features": [], "edge_features": []})
        file = f"{self.folder}.zip"
        if self.raw.is_dir() and folder_of_set(self.raw):
            graph = from_tu(self.raw, bare, encoder)
        else:
            if not (self.raw / file).is_file():
                urls = {file: f"{_pyg().TUDataset.url}/{file}"}
                download_each(urls, self.raw, lambda folder: from_tu(folder / file, DataOptions(), None))
            graph = from_tu(self.raw / file, bare, encoder)
        if encoder:
            return graph
        folds = Folds(folds=TU_FOLDS, stratify=True)
        return replace(graph, splits=tuple(folds.draw(graph, turn) for turn in range(TU_FOLDS)))


def _pyg() -> Any:
    from torch_geometric import datasets

    return datasets


def _check_table(path: Path, last_label: int) -> None:
    import pandas as pd

    if pd.read_csv(path).shape[1] <= max(last_label, 1):
        raise ValueError("it is not the table")


def _zinc_urls() -> dict[str, str]:
    zinc = _pyg().ZINC
    return {"molecules.zip": zinc.url, **{f"{part}.index": zinc.split_url.format(part) for part in PARTS}}


def _peptides(name: str, label_type: LabelType, metric: str) -> Repacked:
    return Repacked(
        name, label_type, metric, lambda: {f"{name}.zip": _pyg().LRGBDataset.urls[name]}, published.peptides
    )


TU_NAMES = (
    *("MUTAG", "PROTEINS", "ENZYMES", "DD", "NCI1", "NCI109", "PTC_MR", "Mutagenicity", "AIDS", "BZR", "COX2", "DHFR"),
    *("IMDB-BINARY", "IMDB-MULTI", "COLLAB", "REDDIT-BINARY", "REDDIT-MULTI-5K", "REDDIT-MULTI-12K"),
)
COLLECTIONS: dict[str, NamedCollection] = {
    "zinc": Repacked("ZINC", "number", "mae", _zinc_urls, published.zinc),
    "peptides-func": _peptides("peptides-func", "multilabel", "pr_auc"),
    "peptides-struct": _peptides("peptides-struct", "number", "mae"),
    "ogbg-molhiv": Repacked(
        "ogbg_molhiv", "class", "roc_auc", lambda: {"hiv.zip": f"{OGB_URL}/hiv.zip"}, published.ogb
    ),
    **{name: MoleculeNetSet(name, "number", "rmse") for name in ("esol", "freesolv", "lipo")},
    "lipophilicity": MoleculeNetSet("lipo", "number", "rmse"),
    **{name: MoleculeNetSet(name, "class", "roc_auc") for name in ("hiv", "bace", "bbbp")},
    **{name: MoleculeNetSet(name, "multilabel", "roc_auc") for name in ("tox21", "toxcast", "sider", "clintox")},
    **{name: MoleculeNetSet(name, "multilabel", "pr_auc") for name in ("pcba", "muv")},
    **{name.lower().replace("_", "-"): TuSet(name, "class", "accuracy") for name in TU_NAMES},
}
