"""GFLOP/s of the three products of a linear map, as the engine takes them and as torch does.

oneDNN, inside torch, has a call for the forward product only. Where the engine has no kernel, its figures are torch's.
"""

import argparse

import graphs
import torch

from unimask.engine.products import map_gradients, multiply

SIZES = ["750x64x64", "750x80x160", "750x512x512", "3000x64x64", "13752x128x128", "20000x32x32", "170000x128x128"]


def products(rows, features, width):
    x = torch.randn(rows, features)
    weight = torch.randn(width, features)
    bias = torch.randn(width)
    y = torch.empty(rows, width)
    d_y = torch.randn(rows, width)
    d_x = torch.zeros(rows, features)
    return {
        "Forward": lambda: multiply(x, weight.T, start=bias, out=y),
        "Forward, torch": lambda: torch.addmm(bias, x, weight.T, out=y),
        "Forward, oneDNN": lambda: torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], ""),
        "Input's gradient": lambda: multiply(d_y, weight, start=d_x, out=d_x),
        "Input's, torch": lambda: d_x.addmm_(d_y, weight),
        "Weight's and bias's": lambda: map_gradients(x, d_y, of_bias=True),
        "Those, torch": lambda: (d_y.T @ x, d_y.sum(0)),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", default=SIZES, help="each as ROWSxFEATURESxWIDTH")
    options = parser.parse_args()
    graphs.header("Rows x features x width", *products(1, 1, 1))
    for size in options.sizes:
        rows, features, width = map(int, size.split("x"))
        times = graphs.in_turns(list(products(rows, features, width).values()), budget=1.5)
        graphs.row(size, *(f"{2e-9 * rows * features * width / time:.0f}" for time in times))


if __name__ == "__main__":
    main()
