"""Compile functions with Numba and keep the machine code on disk. A cache that fails only costs a compilation.

Numba's own `cache=True` raises where no folder can be written, and hands damaged files to LLVM, which aborts.
"""

import hashlib
import inspect
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import NullCache, _cache_log
from numba.core.ccallback import CFunc
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps

from unimask import disk_cache


def cached_njit(function: Callable[..., Any]) -> Any:
    """`numba.njit(nogil=True)`, compiled anew when the function's file changes."""
    compiled: Any = numba.njit(nogil=True)(function)
    compiled._cache = KernelCache(function, source=Path(inspect.getfile(function)).read_bytes())
    return compiled


def cached_cfunc(function: Callable[..., Any], signature: Any, source: bytes) -> CFunc:
    """`numba.cfunc`, found on disk by the function's qualified name and compiled anew when `source` changes."""
    compiled: Any = CFunc(
        function, (signature.args, signature.return_type), locals={}, options={"error_model": "numpy"}
    )
    compiled._cache = KernelCache(function, source)
    compiled.compile()
    return compiled


def folders() -> list[Path]:
    """Where kernels are looked for. They are saved in the first that takes them."""
    if chosen := getattr(numba.config, "CACHE_DIR", ""):
        return [Path(chosen, "unimask")]
    return [Path(__file__).parent / "__pycache__" / "kernels", disk_cache.folder() / "kernels"]


class KernelCache(NullCache):
    """Numba's cache interface, with one checksummed file for each signature and no index for processes to race on."""

    def __init__(self, function: Callable[..., Any], source: bytes) -> None:
        self.function = function
        self.stamp = hashlib.sha256(source).digest()

    def load_overload(self, sig: Any, target_context: Any) -> CompileResult | None:
        target_context.refresh()
        for path in self._paths(sig, target_context.codegen()):
            if content := disk_cache.read(path, self.stamp):
                _cache_log("[cache] data loaded from %s", path)  # prints under NUMBA_DEBUG_CACHE=1
                return CompileResult._rebuild(target_context, *pickle.loads(content))
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        if cres.library.has_dynamic_globals:  # addresses, which mean nothing to another process
            return
        content = dumps(cres._reduce())
        for path in self._paths(sig, cres.codegen):
            if disk_cache.write(path, content, self.stamp):
                _cache_log("[cache] data saved to %s", path)
                return

    def _paths(self, signature: Any, codegen: Any) -> list[Path]:
        name = f"{self.function.__module__}.{self.function.__qualname__}"
        processor = codegen.magic_tuple()
        identity = name, str(signature), processor, numba.__version__, sys.version
        digest = hashlib.sha256(repr(identity).encode()).hexdigest()[:24]
        return [folder / f"{self.function.__name__}-{digest}.bin" for folder in folders()]
