"""A 24-layer post-norm stack under four readouts: how alike its layers make the nodes, and what that costs."""

import argparse
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

import unimask
from unimask.diagnostics.learned import similarity
from unimask.nn.explain import Explanation

READOUTS, SEEDS = ["last", "concat", "max", "gate"], 3

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("picture", help="the PNG to write")
parser.add_argument("--runs", type=Path, default=Path("runs/smoothing"), help="finished runs there are reused")
given = parser.parse_args()

torch.manual_seed(0)
config = Path(__file__).with_name("deep.yaml")
model = unimask.build_model(config, "cora").eval()
untrained = [similarity(states) for states in Explanation(model).states["main"]]
print(f"Untrained: {untrained[0]:.2f} before the first layer, {untrained[-1]:.2f} after the last\n")

figure = Figure((11, 2.9), layout="constrained")
panels = figure.subplots(1, len(READOUTS), sharey=True)
print("| Readout | Test accuracy by seed | Similarity after layer 24 | Similarity of what the classifier reads |")
print("|---|---|---|---|")
for axes, readout in zip(panels, READOUTS, strict=True):
    folder = given.runs / readout
    result = unimask.run(config, "cora", overrides={"model.readout": readout}, runs=SEEDS, out=folder, resume=True)
    runs = [unimask.inspect(folder, seed=seed).to_dict()["run"] for seed in range(SEEDS)]
    layers, read = np.array([run["similarity"]["main"] for run in runs]), [run["readout_similarity"] for run in runs]
    cells = [
        [f"{100 * run.test:.1f}" for run in result.runs],
        *(map("{:.2f}".format, s) for s in (layers[:, -1], read)),
    ]
    print(f"| `{readout}` |", " | ".join(", ".join(cell) for cell in cells), "|")
    axes.plot(untrained, "--", color="#9aa5b1")
    axes.plot(layers.T, color="#1f5fa8")
    axes.plot([26] * SEEDS, read, "o", color="#c2571a", alpha=0.7)
    axes.set(title=f"{readout}: {100 * result.test.mean:.1f}% right", xlabel="Layer", ylim=(-0.03, 1.05))
    axes.set_xticks([0, 6, 12, 18, 26], ["0", "6", "12", "18", "readout"])
    axes.spines[["top", "right"]].set_visible(False)
panels[0].set_ylabel("Mean cosine similarity")
figure.savefig(given.picture, dpi=90)
