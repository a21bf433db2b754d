"""Large CPU buffers, used again: the first write to fresh memory costs more than most kernels do.

Weak references here call back into C alone. Python swallows whatever a callback raises, and that may be a Ctrl-C.
"""

import ctypes
import math
import mmap
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from unimask.engine.backends import torch_only
from unimask.engine.transforms import lasting

SMALL = 1 << 16  # bytes; below this the C allocator keeps its pages
SLAB = 1 << 24  # smaller buffers are cut from one of this size, since NumPy asks for huge pages on large arrays only
HUGE_PAGE = 1 << 21
SPARE = 1.02  # idle and busy buffers together stay within this factor of the most ever busy
NEAR = 1.2  # a buffer up to this much larger than needed will do
FREE = 1 << 28  # or within this many bytes

Result = TypeVar("Result")


class Pool:
    """Buffers by size, each of them idle or lent to an array. Threads may share a pool."""

    def __init__(self, free: int = FREE) -> None:
        self.free = free
        self.idle: dict[int, list[memoryview]] = {}
        self.lent: dict[int, tuple[weakref.ref[np.ndarray], memoryview]] = {}  # by the id of the reference
        self.returned: deque[weakref.ref[np.ndarray]] = deque()  # references whose arrays are gone
        self.slab = memoryview(b"")
        self.held = 0  # bytes, idle and busy
        self.peak = 0  # the most that were busy at once
        self.lock = threading.Lock()

    def take(self, shape: tuple[int, ...], size: int) -> np.ndarray:
        """A float32 array whose memory comes back by itself when the last tensor on it is gone."""
        grain = max(1 << size.bit_length() >> 4, 64)  # sizes are rounded up, so that near ones meet
        with self.lock:
            self._collect()
            buffer = self._buffer(-(-size // grain) * grain)
            array = np.ndarray(shape, np.float32, buffer)
            watch = weakref.ref(array, self.returned.append)
            self.lent[id(watch)] = watch, buffer
        return array

    def buffer_at(self, address: int) -> memoryview | None:
        """The whole buffer behind a tensor that is still in use."""
        with self.lock:
            return next((buffer for _, buffer in self.lent.values() if _address(buffer) == address), None)

    def release(self) -> None:
        """Let go of the idle buffers."""
        with self.lock:
            self._collect()
            self._trim(0)
            self.peak = self.held
            self.slab = memoryview(b"")

    def _collect(self) -> None:
        while self.returned:
            _, buffer = self.lent.pop(id(self.returned.popleft()))
            self.idle[len(buffer)].append(buffer)

    def _buffer(self, size: int) -> memoryview:
        """An idle buffer of this size or a little more, or else a new one."""
        if self.idle.setdefault(size, []):
            return self.idle[size].pop()
        if near := [other for other, idle in self.idle.items() if idle and size < other < NEAR * size]:
            return self.idle[min(near)].pop()
        self.held += size
        busy = self.held - sum(other * len(idle) for other, idle in self.idle.items())
        self.peak = max(self.peak, busy)
        self._trim(max(SPARE * self.peak, self.free))
        if size > SLAB // 4:
            return _aligned(size)
        slab = self.slab if size <= len(self.slab) else _aligned(SLAB)
        self.slab = slab[size:]
        return slab[:size]

    def _trim(self, allowed: float) -> None:
        for size, idle in self.idle.items():
            while idle and self.held > allowed:
                idle.pop()
                self.held -= size


def _aligned(size: int) -> memoryview:
    raw = np.empty(size + HUGE_PAGE, np.uint8)
    return raw.data[-raw.ctypes.data % HUGE_PAGE :][:size]


def _address(buffer: memoryview) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(buffer))


_shared = Pool()
_pool: ContextVar[Pool | None] = ContextVar("pool", default=None)


def release() -> None:
    """Give idle buffers back to the system."""
    _shared.release()
    if sys.platform == "linux" and (trim := getattr(_c_library(), "malloc_trim", None)):
        trim(0)  # glibc keeps freed pages until it is asked


@contextmanager
def pooled(pool: Pool | None = None) -> Iterator[None]:
    """Inside, this thread takes large buffers from a pool: the one given, the one in use, or the shared one.

    A buffer may be let go on any thread and at any later time. A backward pass that runs elsewhere allocates plainly.
    """
    mark = _pool.set(pool or _pool.get() or _shared)
    try:
        yield
    finally:
        _pool.reset(mark)


def fresh(like: Tensor, *shape: int) -> Tensor:
    """An unset tensor with the type and device of `like`, and its shape unless another is given."""
    shape = shape or like.shape
    size = 4 * math.prod(shape)
    if size < SMALL or not like.is_cpu or like.dtype is not torch.float32 or torch_only():
        return like.new_empty(shape)
    pool = _pool.get()
    if pool is not None:
        return torch.from_numpy(pool.take(shape, size))
    tensor = like.new_empty(shape)
    if size >= 2 * HUGE_PAGE and sys.platform == "linux":
        _ask_for_huge_pages(tensor)
    return tensor


def _ask_for_huge_pages(tensor: Tensor) -> None:
    """A hint, as NumPy gives for its large arrays. The first write then meets far fewer page faults."""
    skipped = -tensor.data_ptr() % mmap.PAGESIZE
    start = ctypes.c_void_p(tensor.data_ptr() + skipped)
    _c_library().madvise(start, ctypes.c_size_t(tensor.nbytes - skipped), mmap.MADV_HUGEPAGE)


@cache
def _c_library() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def cache_on(function: Callable[..., Result]) -> Callable[..., Result]:
    """Like `functools.cache`, but results go when their first argument does."""
    results: dict[weakref.ref[Any], dict[tuple[Any, ...], Result]] = {}

    @wraps(function)
    def cached(owner: Any, *arguments: Any) -> Result:
        known = results.get(weakref.ref(owner))
        if known is None:
            known = results.setdefault(weakref.ref(owner, results.pop), {})
        if arguments not in known:
            with lasting():
                known[arguments] = function(owner, *arguments)
        return known[arguments]

    return cached
