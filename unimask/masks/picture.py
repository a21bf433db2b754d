"""A mask as a picture of a fixed size. Each pixel shows the share of its pairs that are entries."""

import io
from collections.abc import Iterable
from typing import Protocol

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.figure import Figure
from scipy.sparse import csr_array

from unimask.masks import sparse
from unimask.masks.tiles import REAL, Tile, Tiles
from unimask.masks.topology import Topology

PIXELS = 160  # along the real nodes
SUPERNODE_SHARE = 0.25  # a set of supernodes is drawn this wide beside the real nodes, however many it has
FAINTEST = 1e-4
# It starts well above white, so that a pixel with a single entry still shows.
_INK = LinearSegmentedColormap.from_list("ink", ["#b9d3ee", "#4a8acb", "#0b2c5c"]).with_extremes(bad="white")
_MOST_LINKS = 4_000_000  # that are looked at to find clusters
_PARTS = 32


class Drawable(Protocol):
    """What a picture needs of a `Mask`, which imports this module to show itself in a notebook."""

    @property
    def sizes(self) -> dict[str, int]: ...
    @property
    def used_sizes(self) -> dict[str, int]: ...
    @property
    def tiles(self) -> Tiles: ...


def draw(axes: Axes, mask: Drawable, cluster: np.ndarray | None = None) -> None:
    """Rows read columns. The real nodes go in order of `cluster`, by default one that is found in the mask."""
    cluster = clusters(mask) if cluster is None else cluster
    sizes = {name: size for name, size in mask.used_sizes.items() if size}
    widths = [1 if name == REAL else SUPERNODE_SHARE for name in sizes]
    edges = np.cumsum([0, *widths])
    span = {name: (edges[n], edges[n + 1]) for n, name in enumerate(sizes)}
    pixel = {name: _pixels(_order(mask, name, cluster), PIXELS * widths[n]) for n, name in enumerate(sizes)}
    for (reader, read), tile in mask.tiles.items():
        if tile.nnz:
            shares, extent = coverage(tile, pixel[reader], pixel[read]), (*span[read], *span[reader][::-1])
            shown = np.ma.masked_where(shares == 0, shares.clip(FAINTEST))
            axes.imshow(shown, _INK, LogNorm(FAINTEST, 1), extent=extent, interpolation="none")
    for edge in edges[1:-1]:
        axes.axhline(edge, color="#c2571a", linewidth=0.7)
        axes.axvline(edge, color="#c2571a", linewidth=0.7)
    middles = edges[:-1] + np.divide(widths, 2)
    axes.set_xticks(middles, [f"{name}\n{size:,}" for name, size in sizes.items()], fontsize=8)
    axes.set_yticks(middles, list(sizes), fontsize=8, rotation=90, va="center")
    axes.set(xlim=(0, edges[-1]), ylim=(edges[-1], 0), aspect="equal")
    axes.tick_params(length=0)
    axes.spines[:].set_color("#9aa5b1")


def png(mask: Drawable, title: str) -> bytes:
    figure, picture = Figure((4, 4.3), layout="constrained"), io.BytesIO()
    draw(axes := figure.subplots(), mask)
    axes.set_title(title, fontsize=10)
    figure.savefig(picture, format="png", dpi=110)
    return picture.getvalue()


def coverage(tile: Tile, row_pixel: np.ndarray, column_pixel: np.ndarray) -> np.ndarray:
    """The share of each pixel's pairs that are entries, given the pixel of each row and column. No block is listed."""
    down, across = (sparse.indicator(at, int(at.max()) + 1).astype(np.float64) for at in (row_pixel, column_pixel))
    counts = (down.T @ (tile.listed @ across) - down.T @ (tile.holes @ across)).toarray()
    if tile.groups:
        counts += ((down.T @ tile.groups.left()) @ (tile.groups.right() @ across)).toarray()
    return counts / np.outer(np.bincount(row_pixel), np.bincount(column_pixel))


def clusters(mask: Drawable) -> np.ndarray:
    """A cluster for each real node: the supernode or block that it belongs to, or else a METIS part of the entries."""
    nodes, among_real = mask.sizes[REAL], mask.tiles.get((REAL, REAL))
    for tile in _from_real(mask):
        if len(np.unique(first := _first_read(tile))) > 2:
            return first
    if among_real and among_real.groups and among_real.groups.count > 1:
        return among_real.groups.row
    if among_real and (marks := among_real.listed if among_real.listed.nnz else among_real.holes).nnz:
        links = np.stack([sparse.entry_rows(marks), marks.indices])[:, :: 1 + marks.nnz // _MOST_LINKS]
        return parts(Topology.of_one_graph(links, nodes))
    return np.zeros(nodes, int)


def parts(topology: Topology) -> np.ndarray:
    """Parts that are few enough to see."""
    return topology.partition(min(_PARTS, 1 + topology.nodes // 8))


def first_supernode(members: csr_array) -> np.ndarray:
    """For each real node, the first supernode that it is a member of, or -1."""
    return _first_read(Tile.of(sparse.transpose(members)))


def _from_real(mask: Drawable) -> Iterable[Tile]:
    """The tiles between real nodes and supernodes, with the real nodes as rows."""
    for (reader, read), tile in mask.tiles.items():
        if (reader == REAL) != (read == REAL):
            yield tile if reader == REAL else tile.T


def _first_read(tile: Tile) -> np.ndarray:
    first, rows = np.full(tile.shape[0], -1), np.flatnonzero(tile.row_counts())
    first[rows] = tile.columns_at(rows, np.zeros_like(rows))
    return first


def _order(mask: Drawable, name: str, cluster: np.ndarray) -> np.ndarray:
    """The rows of a set in drawing order. Supernodes that each stand for one node follow their nodes."""
    tile = mask.tiles.get((name, REAL))
    if name != REAL and tile and (tile.row_counts() == 1).all():
        return np.argsort(np.argsort(np.argsort(cluster, kind="stable"))[_first_read(tile)], kind="stable")
    return np.argsort(cluster, kind="stable") if name == REAL else np.arange(mask.sizes[name])


def _pixels(order: np.ndarray, most: float) -> np.ndarray:
    """The pixel of each row."""
    pixel = np.empty(len(order), np.int64)
    pixel[order] = np.arange(len(order)) * min(len(order), int(most)) // len(order)
    return pixel
