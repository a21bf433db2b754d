"""One graph or molecule, with each node shaded by its share of a prediction."""

import networkx as nx
import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from unimask.data import Graph
from unimask.data.graph import distinct_pairs
from unimask.diagnostics.effects import NodeEffects
from unimask.diagnostics.molecule import Bonds

MOST_INCHES = np.array([9.0, 7.0])
EDGE_INCHES = 0.6  # where there is room
MOST_LAID_OUT_BY_DISTANCE = 200
MOST_LETTERS = 3
MARGIN = 0.7  # in lengths of an edge, as is the next
BETWEEN_LINES = 0.11


def draw(found: NodeEffects) -> Figure:
    """Red raises the prediction and blue lowers it. A node shows its kind, with its number beside it."""
    positions, bonds = _layout(found)
    low = positions.min(0) - MARGIN
    high = positions.max(0) + MARGIN
    inches = min(EDGE_INCHES, *(MOST_INCHES / (high - low)))
    width, height = inches * (high - low)
    figure = Figure((max(width, 4.5) + 0.2, height + 0.9), layout="constrained", label="Each node's share")
    axes = figure.subplots()
    axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect="equal")
    axes.set_axis_off()

    diameter = max(0.55 * 72 * inches, 5)  # in points
    thickness = min(1.3, diameter / 12)
    axes.add_collection(LineCollection(_lines(positions, bonds), colors="#5b6675", linewidths=thickness, zorder=1))
    signed = np.copysign(found.shares, found.effects)
    largest = found.shares.max() or 1
    shades = ScalarMappable(Normalize(-largest, largest), "RdBu_r")
    colours = shades.to_rgba(signed)
    axes.scatter(
        positions[:, 0],
        positions[:, 1],
        s=diameter**2,
        c=colours,
        edgecolors="#5b6675",
        linewidths=thickness / 2,
        zorder=2,
    )

    shows_kinds = any(found.kinds) and max(map(len, found.kinds)) <= MOST_LETTERS
    for node, (x, y) in enumerate(positions if diameter >= 10 else ()):
        ink = "white" if found.shares[node] > 0.6 * largest else "#1c2430"
        text = found.kinds[node] if shows_kinds else str(node)
        axes.text(x, y, text, ha="center", va="center_baseline", color=ink, fontsize=0.45 * diameter)
        if shows_kinds:
            axes.text(x + 0.22, y + 0.24, str(node), color="#5b6675", fontsize=0.3 * diameter)

    bar = figure.colorbar(shades, ax=axes, location="bottom", shrink=min(1, 4 / max(width, 4.5)), aspect=35)
    bar.ax.xaxis.set_major_formatter(PercentFormatter(1))
    bar.ax.tick_params(labelsize=8)
    bar.set_label("Share: blue lowers the prediction, red raises it", fontsize=9)
    return figure


def _layout(found: NodeEffects) -> tuple[np.ndarray, Bonds]:
    """Positions in which a usual edge has the length 1."""
    if found.molecule:
        positions = found.molecule.positions
        bonds = found.molecule.bonds
    else:
        positions, bonds = _layout_of_graph(found.graph)
    lengths = [np.linalg.norm(positions[u] - positions[v]) for u, v in bonds]
    # In a dense graph edges are long, and the nodes need room of their own.
    room = 1.2 * np.ptp(positions, axis=0).max() / np.sqrt(len(positions))
    unit = float(np.median(lengths)) if lengths else room
    return positions / ((unit if found.molecule else min(unit, room)) or 1), bonds


def _layout_of_graph(graph: Graph) -> tuple[np.ndarray, Bonds]:
    bonds = dict.fromkeys(map(tuple, distinct_pairs(graph.edge_index.numpy(), graph.nodes).T.tolist()), 1)
    drawn = nx.empty_graph(graph.nodes)
    drawn.add_edges_from(bonds)
    places = nx.spring_layout(drawn, seed=0)
    if 2 < graph.nodes <= MOST_LAID_OUT_BY_DISTANCE and nx.is_connected(drawn):
        places = nx.kamada_kawai_layout(drawn)
    return np.array([places[node] for node in drawn]), bonds


def _lines(positions: np.ndarray, bonds: Bonds) -> list[np.ndarray]:
    """A bond has as many lines side by side as its order."""
    lines = []
    for ends, order in bonds.items():
        line = positions[list(ends)]
        dx, dy = line[1] - line[0]
        sideways = np.array([-dy, dx]) * BETWEEN_LINES / (np.hypot(dx, dy) or 1)
        lines += [line + (number - (order - 1) / 2) * sideways for number in range(order)]
    return lines
