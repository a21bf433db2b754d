"""The masks of the five headline models, side by side."""

import argparse
import io

from matplotlib.figure import Figure
from PIL import Image

import unimask
from unimask.config.load import load_config
from unimask.masks import picture

# Left out: the experts with which nodes read their own cluster back, and CoBFormer's pooling.
MODELS = {
    "m3dphormer": ["local", "cluster", "global"],
    "goat": ["local", "global"],
    "cobformer": ["local", "cluster", "global"],
    "exphormer": ["local", "global"],
    "graph_vit": ["local", "pool", "cluster"],
}
PARTS = 12  # few enough to see each

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("out", help="the PNG to write")
parser.add_argument("--data", default="cora")
given = parser.parse_args()

figure = Figure((13, 8.4))
grid = figure.subplots(3, len(MODELS), gridspec_kw={"left": 0.02, "right": 0.99, "top": 0.92, "bottom": 0.05})
figure.subplots_adjust(hspace=0.32, wspace=0.12)
for column, (config, experts) in zip(grid.T, MODELS.items(), strict=True):
    found = unimask.inspect(config, given.data, overrides={"nodes.cluster": {"by": "metis", "count": PARTS}})
    masks = {mask.name: mask for mask in found.masks}
    written = load_config(config).config.model.experts
    column[0].text(0.5, 1.17, found.model, transform=column[0].transAxes, ha="center", fontsize=15, weight="bold")
    for axes, name in zip(column, experts, strict=False):
        picture.draw(axes, masks[name].mask, found.graph.topology.partition(PARTS))
        axes.set_title(" | ".join(written[name].kinds), fontsize=10)
    for axes in column[len(experts) :]:
        axes.set_axis_off()
figure.savefig(drawn := io.BytesIO(), dpi=100)
Image.open(drawn).convert("RGB").quantize(128).save(given.out, optimize=True)
