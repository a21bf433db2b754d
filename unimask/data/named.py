"""The public sets that load by name."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from unimask.data import formats
from unimask.data.collections.named import COLLECTIONS
from unimask.data.demo import demo
from unimask.data.download import data_folder, download
from unimask.data.graph import Graph
from unimask.errors import InputError


class NamedSet(NamedTuple):
    folder: str
    """Its files are in `<folder>/raw`, as PyTorch Geometric keeps them."""
    url: str
    files: list[str]
    read: Callable[[list[Path]], Graph]
    metric: str = "accuracy"


def _planetoid(folder: str) -> NamedSet:
    files = [f"ind.{folder.lower()}.{part}" for part in formats.PLANETOID_FILES]
    return NamedSet(folder, "https://github.com/kimiyoung/planetoid/raw/master/data", files, formats.planetoid)


def _amazon(folder: str) -> NamedSet:
    url = "https://github.com/shchur/gnn-benchmark/raw/master/data/npz"
    return NamedSet(folder, url, [f"amazon_electronics_{folder.lower()}.npz"], formats.amazon)


def _heterophilous(folder: str, metric: str = "accuracy") -> NamedSet:
    url = "https://github.com/yandex-research/heterophilous-graphs/raw/main/data"
    return NamedSet(folder, url, [f"{folder}.npz"], formats.heterophilous, metric)


SETS = {
    "cora": _planetoid("Cora"),
    "citeseer": _planetoid("CiteSeer"),
    "pubmed": _planetoid("PubMed"),
    "computers": _amazon("Computers"),
    "photo": _amazon("Photo"),
    "squirrel": _heterophilous("squirrel_filtered"),
    "chameleon": _heterophilous("chameleon_filtered"),
    "minesweeper": _heterophilous("minesweeper", "roc_auc"),
    "ogbn-arxiv": NamedSet("ogbn_arxiv", "https://snap.stanford.edu/ogb/data/nodeproppred", ["arxiv.zip"], formats.ogb),
}
NAMES = ("demo", *SETS, *COLLECTIONS)


def known_name(word: str, *, may_be_path: bool = True) -> str | None:
    """The named set that a word stands for, in any letter case. A folder named as a collection is the user's."""
    name = word.lower().replace("_", "-").removesuffix("-filtered")
    if name in COLLECTIONS and may_be_path and Path(word).exists():
        return None
    return name if name in NAMES else None


def load_named(name: str) -> Graph:
    if name == "demo":
        return demo()
    entry = SETS[name]
    folder = data_folder() / entry.folder / "raw"

    def read(source: Path) -> Graph:
        return replace(entry.read([source / file for file in entry.files]), name=name, metric=entry.metric, own=False)

    if not all((folder / file).is_file() for file in entry.files):
        return download(entry.url, entry.files, folder, read)
    try:
        return read(folder)
    except Exception as error:  # a damaged file can fail its parser in any way
        raise InputError(f"{folder}: is damaged ({error}). Delete the folder to download it again.") from error
