"""Writes molecules.csv and new.csv beside this file. The molecules are put together at random.

Their solubility is made up: each fragment adds its own amount, and there is a little noise.
"""

import csv
import random
from collections.abc import Iterator
from pathlib import Path

RINGS = {
    "c1ccc({})cc1": -1.1,
    "c1ccc({})nc1": -0.3,
    "c1cnc({})nc1": 0.1,
    "c1ccc({})s1": -0.9,
    "c1ccc({})o1": -0.5,
    "C1CCC({})CC1": -1.3,
    "C1CCN({})CC1": -0.2,
    "C1CC({})C1": -0.7,
    "C1COC({})C1": 0.2,
}
"""Each has a place for what follows it."""
LINKS = {"C": -0.3, "CC": -0.6, "O": 0.1, "CN": 0.3, "C(=O)N": 0.4, "COC": 0.2}
ENDS = {"C": -0.3, "CCC": -0.9, "CCl": -0.7, "C(F)(F)F": -0.8, "CO": 0.9, "CN": 0.8, "C(=O)O": 0.7, "C#N": 0.0}
NOISE = 0.15


def molecules(count: int, rings: tuple[int, ...] = (1, 2, 2), seed: int = 0) -> Iterator[tuple[str, float]]:
    """SMILES and solubilities. A molecule is a chain of rings, as many as one of `rings`, between two end groups."""
    draw = random.Random(seed)
    for _ in range(count):
        last = draw.choice(list(ENDS))
        smiles = last
        solubility = ENDS[last] + draw.gauss(0, NOISE)
        for depth in range(1, draw.choice(rings) + 1):
            ring = draw.choice(list(RINGS))
            link = draw.choice(list(LINKS))
            smiles = link + ring.replace("1", str(depth)).format(smiles)
            solubility += RINGS[ring] + LINKS[link]
        yield smiles, round(solubility, 2)


def write(path: Path, rows: list[tuple]) -> None:
    with path.open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)


if __name__ == "__main__":
    distinct = list(dict(molecules(800)).items())
    known = [(f"M{number:03}", *molecule) for number, molecule in enumerate(distinct[:600], start=1)]
    new = [(f"N{number}", smiles) for number, (smiles, _) in enumerate(distinct[600:607], start=1)]
    never_closed = ("N8", "Cc1ccc(CO)cc")
    write(Path(__file__).with_name("molecules.csv"), [("id", "smiles", "solubility"), *known])
    write(Path(__file__).with_name("new.csv"), [("id", "smiles"), *new, never_closed])
