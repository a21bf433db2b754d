"""Compile the kernels for a GPU that is not there, and print what each one needs. Nothing is run.

    python -m tests.engine.test_cuda_compiled [--all] [--arch 90]

Triton gets a driver that only names the target, so each launch is specialised and compiled as it would be on a GPU.
"""

import argparse
import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from tests.engine.test_attention import CASES, SCORES, as_form, random_operands
from unimask.engine import attention, backends
from unimask.engine.patterns import Blocks

triton = pytest.importorskip("triton", reason="Triton is not installed")
rowwise = pytest.importorskip("unimask.engine.cuda.rowwise")
CPU = torch.device("cpu")
FEW = [("dot", "listed", torch.float32, (4, 32, 32)), ("dot", "holes", torch.bfloat16, (2, 16, 16))]
WIDTHS = [(4, 32, 32), (8, 64, 64), (3, 7, 7), (1, 1, 1), (1, 128, 128), (1, 3703, 48), (1, 1100, 1100)]
ALL = [(score, form, torch.float32, WIDTHS[0]) for score, form in CASES]
ALL += itertools.product(["dot"], ["listed", "holes"], [torch.float32, torch.bfloat16], WIDTHS)
ALL += itertools.product(["everything"], ["listed", "only"], [torch.bfloat16, torch.float16, torch.float64], WIDTHS[:2])
ALL += [("fixed", "listed", torch.float32, (1, 3703, 0)), ("additive", "listed", torch.float32, (8, 8, 0))]


def launch_attention(score, form, dtype, widths):
    mask = ~np.eye(300, dtype=bool)  # large enough for hubs
    holes = as_form("listed", ~mask, CPU) if form == "holes" else None
    whole = Blocks(np.zeros(300, int), np.zeros(300, int), 1, CPU, holes)
    pattern = whole if form in ("blocks", "holes") else as_form(form, mask, CPU)
    x, rule = random_operands(score, mask, CPU, dtype, widths), SCORES[score][1]
    y = attention.attend_region(pattern, x, rule._replace(dropout=0.0 if score == "dot" else 0.5))
    sum(result.sum() for result in (y if score == "everything" else y[:1])).backward()


def launch_rowwise(dtype, width, rate):
    x, gates = (torch.ones(64, n, dtype=dtype, requires_grad=True) for n in (width, 2))
    weight, places = torch.ones(width, requires_grad=True), [torch.arange(64)] * 3
    y = rowwise.Norm.apply(x, weight, weight, bool(rate), 1e-5)
    y = rowwise.Activate.apply(y, (1.0, 0.0), rate, x if rate else None)
    rowwise.Mix.apply(gates if rate else None, [0, 1, 1], places, x, y, y).sum().backward()
    rowwise.add_rows(x.detach(), places[0], y.detach())


def facts(kernel):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
        usage = subprocess.check_output(command, text=True)
    registers, stack = map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups())
    ptx = kernel.asm["ptx"]
    return {
        "kernel": kernel.name,
        "registers": registers,
        "spilled_bytes": stack,
        "shared_bytes": kernel.metadata.shared,
        "atomics": len(re.findall(r"\s(atom|red)\.", ptx)),
        "wide_loads": len(re.findall(r"ld\.global\S*\.v4\.", ptx)),
        "matrix_products": len(re.findall(r"mma(_async)?\.sync", ptx)),
    }


def compile_instead_of_launching(arch):
    """Returns the list that the compiled kernels go to."""
    compiled = []
    driver = SimpleNamespace(get_current_device=lambda: 0, get_current_stream=lambda _: 0)
    driver.get_current_target = lambda: triton.backends.compiler.GPUTarget("cuda", arch, 32)
    triton.runtime.driver.set_active(driver)

    def compile_only(function, grid):
        return lambda *arguments, **options: compiled.append(
            function.run(*arguments, grid=grid, warmup=True, **options)
        )

    triton.JITFunction.__getitem__ = compile_only
    backends.PACKAGES["cpu"] = "cuda"
    backends._verdict = lambda device, dtype: backends.Fused.of("cuda")  # a trial would run the kernels
    return compiled


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", action="store_true", help="every score, pattern, type and a range of widths")
    parser.add_argument("--arch", type=int, default=90)
    options = parser.parse_args()
    compiled = compile_instead_of_launching(options.arch)
    rows = itertools.product([torch.float32, torch.bfloat16], [128, 21, 1024], [0.5, 0.0])
    cases = [partial(launch_attention, *case) for case in (dict.fromkeys(ALL) if options.all else FEW)]
    cases += [partial(launch_rowwise, *case) for case in itertools.islice(rows, None if options.all else 1)]
    for case in cases:
        case()
        for kernel in dict.fromkeys(compiled):
            print(json.dumps({"case": " ".join(map(str, case.args)), **facts(kernel)}), flush=True)
        compiled.clear()


def test_kernels_compile_for_an_h100_without_atomics_or_spills():
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.engine.test_cuda_compiled"]
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[2], env=environment)
    kernels = list(map(json.loads, printed.splitlines()))
    passes = [kernel for kernel in kernels if kernel["kernel"].startswith(("forward", "backward"))]
    assert not any(kernel["atomics"] or kernel["spilled_bytes"] for kernel in kernels)
    assert [bool(kernel["matrix_products"]) for kernel in passes] == [False] * 3 + [True] * 3
    assert all(kernel["wide_loads"] and not kernel["shared_bytes"] for kernel in passes[:3])


if __name__ == "__main__":
    main()
