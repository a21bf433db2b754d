"""Masks to plans to kernels. `operands.py` says what is computed, and `reference.py` computes it plainly."""

from unimask.engine.api import attend
from unimask.engine.backends import using_backend
from unimask.engine.memory import pooled, release
from unimask.engine.options import EngineOptions

__all__ = ["EngineOptions", "attend", "pooled", "release", "using_backend"]
