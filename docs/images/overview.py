"""Draw the picture in concepts.md: python docs/images/overview.py"""

from html import escape
from pathlib import Path

import numpy as np

INK = "#1f2933"
FAINT = "#52606d"
LINE = "#9aa5b1"
TOWER = "#e6ebf0"
STEP = "#d7e8fb"
EXPERT = "#fdebc8"
ENTRY = "#d9730d"
MONO = "Menlo, Consolas, 'DejaVu Sans Mono', monospace"
SANS = "Helvetica, Arial, 'DejaVu Sans', sans-serif"

NODES = np.array([[0, 0], [0, 70], [55, 35], [120, 35], [175, 0], [175, 70]])
EDGES = [(0, 1), (0, 2), (1, 2), (2, 3), (3, 4), (3, 5)]


def text(x, y, words, *, size=13, anchor="middle", colour=INK, font=SANS, weight="normal"):
    style = f'font-size="{size}" text-anchor="{anchor}" fill="{colour}" font-family="{font}" font-weight="{weight}"'
    return f'<text x="{x}" y="{y}" {style}>{escape(words)}</text>'


def rectangle(x, y, width, height, fill, *, corner=6, stroke=LINE):
    return f'<rect x="{x}" y="{y}" width="{width}" height="{height}" rx="{corner}" fill="{fill}" stroke="{stroke}"/>'


def box(x, y, width, words, fill="white", font=MONO):
    """x is its left side, and y its middle."""
    return rectangle(x, y - 16, width, 32, fill) + text(x + width / 2, y + 4, words, font=font)


def arrow(path):
    return f'<path d="{path}" fill="none" stroke="{FAINT}" stroke-width="1.3" marker-end="url(#tip)"/>'


def panel(y, height, fill, title, subtitle):
    return (
        rectangle(10, y, 860, height, fill, corner=10, stroke="none")
        + text(26, y + 26, title, size=16, anchor="start", weight="bold")
        + text(104, y + 26, subtitle, anchor="start", colour=FAINT)
    )


def zoom(left, right, top, bottom, fill):
    """A funnel from a box to the panel that opens it."""
    return f'<path d="M{left} {top} H{right} L{right + 24} {bottom} H{left - 24} Z" fill="{fill}"/>'


def tower():
    yield panel(10, 104, TOWER, "Tower", "runs from the features to an embedding. Most models have one.")
    yield zoom(262, 332, 88, 132, STEP)
    yield text(26, 80, "features", anchor="start")
    yield arrow("M88 76 H116")
    yield box(118, 76, 80, "input")
    yield arrow("M198 76 H240")
    yield f'<rect x="242" y="52" width="300" height="48" rx="8" fill="none" stroke="{FAINT}" stroke-dasharray="4 3"/>'
    yield box(252, 76, 90, "step", STEP, SANS)
    yield arrow("M342 76 H360")
    yield box(362, 76, 90, "step", STEP, SANS)
    yield text(497, 80, "x layers", font=MONO)
    yield arrow("M542 76 H568")
    yield box(570, 76, 84, "readout")
    yield arrow("M654 76 H678")
    yield box(680, 76, 66, "head")
    yield arrow("M746 76 H772")
    yield text(778, 80, "embedding", anchor="start")


def step():
    yield panel(132, 196, STEP, "Step", "is a block of row-wise operations around one mix of experts.")
    yield text(26, 242, "state", anchor="start")
    yield arrow("M64 238 H92")
    yield box(94, 238, 64, "norm")
    yield arrow("M158 238 H190")
    yield rectangle(192, 174, 372, 128, "white", corner=8)
    yield text(548, 194, "mix", anchor="end", font=MONO)
    yield zoom(262, 332, 290, 346, EXPERT)
    for y, name in (200, "local"), (238, "cluster"), (276, "global"):
        yield arrow(f"M192 238 C212 238 208 {y} 230 {y}")
        yield box(232, y, 130, f"expert {name}", EXPERT, SANS)
        yield arrow(f"M362 {y} C410 {y} 400 {238 + (y - 238) / 4} 448 {238 + (y - 238) / 4}")
    yield box(450, 238, 84, "router")
    yield arrow("M534 238 H586")
    yield box(588, 238, 124, "relu, dropout")
    yield arrow("M712 238 H732")
    yield box(734, 238, 48, "add")
    yield arrow("M782 238 H804")
    yield text(810, 242, "state", anchor="start")
    yield arrow("M76 238 V315 H758 V256")


def graph(x, y):
    places = NODES + np.array([x, y])
    for one, other in EDGES:
        yield f'<path d="M{places[one, 0]} {places[one, 1]} L{places[other, 0]} {places[other, 1]}" stroke="{FAINT}"/>'
    for number, (left, top) in enumerate(places):
        yield f'<circle cx="{left}" cy="{top}" r="12" fill="white" stroke="{FAINT}"/>'
        yield text(left, top + 4, str(number), size=12)


def matrix(x, y, mask, names, expression, meaning):
    cell = 14
    for number, name in enumerate(names):
        yield text(x + (number + 0.5) * cell, y - 4, name, size=10, colour=FAINT)
        yield text(x - 7, y + number * cell + 11, name, size=10, colour=FAINT)
    for (row, column), reads in np.ndenumerate(mask):
        yield rectangle(x + column * cell, y + row * cell, cell, cell, ENTRY if reads else "white", corner=0)
    middle = x + len(mask) * cell / 2
    yield text(middle, 548, expression, font=MONO)
    yield text(middle, 566, meaning, size=12, colour=FAINT)


def expert():
    yield panel(
        346, 234, EXPERT, "Expert", "is attention under one mask. The mask says who reads whom: row u reads column v."
    )
    yield text(104, 392, "The score says how much.", anchor="start", colour=FAINT)
    yield from graph(48, 432)
    yield text(135, 566, "a graph", size=12, colour=FAINT)

    adjacency = np.eye(6, dtype=bool)
    for one, other in EDGES:
        adjacency[one, other] = adjacency[other, one] = True
    member = np.repeat(np.eye(2, dtype=bool), 3, axis=0)
    with_clusters = np.block([[np.eye(6), member], [member.T, np.zeros((2, 2))]])
    yield from matrix(290, 420, adjacency, "012345", "A", "neighbours")
    yield from matrix(430, 420, (adjacency @ adjacency) & ~adjacency, "012345", "A^2 - A", "two hops away")
    yield from matrix(570, 420, np.ones((6, 6)), "012345", "M_g1", "everyone")
    yield from matrix(716, 420, with_clusters, "012345ab", "M_c4", "via supernodes a and b")


def picture():
    tip = (
        '<marker id="tip" viewBox="0 0 8 8" refX="7" refY="4" markerWidth="6" markerHeight="6" orient="auto">'
        f'<path d="M0 0 L8 4 L0 8 Z" fill="{FAINT}"/></marker>'
    )
    parts = [
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 880 590" width="880" height="590">',
        f"<defs>{tip}</defs>",
        rectangle(0, 0, 880, 590, "white", corner=0, stroke="none"),
        *tower(),
        *step(),
        *expert(),
        "</svg>",
    ]
    return "\n".join(parts) + "\n"


if __name__ == "__main__":
    Path(__file__).with_suffix(".svg").write_text(picture(), encoding="utf-8")
