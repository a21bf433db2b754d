"""The `engine` section of a config."""

from typing import Literal

from unimask.options import Options

Mode = Literal["auto", "sparse", "dense", "paper"]
Backend = Literal["auto", "fused", "torch"]


class EngineOptions(Options):
    """How masks are run. Every mode computes the same function."""

    mode: Mode = "auto"
    """`auto` takes the faster kernel for each region; `paper` goes sparse below a density of 1 / (3 x head width)."""
    backend: Backend = "auto"
    """`fused` is the kernels, and `torch` plain PyTorch. `auto` takes the kernels where they pass a trial."""
