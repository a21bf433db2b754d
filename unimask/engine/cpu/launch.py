"""Compile a kernel for the shapes of its arguments, keep it on disk, and run its tasks on torch's own threads.

A second pool of threads would fight torch's, which spin between operations. So a kernel is a C function of one
array of words (next task, tasks, arguments) that each thread of torch's OpenMP team calls.
"""

import ctypes
import hashlib
import struct
from array import array
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from enum import IntEnum
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numba
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from torch import Tensor

from unimask.engine.cpu.vectors import INDEX, Built, Table, absent, nothing, primitive
from unimask.engine.tape import recording
from unimask.kernel_cache import cached_cfunc

NUMBERS: dict[torch.dtype, Any] = {
    torch.float32: types.float32,
    torch.float64: types.float64,
    torch.int32: types.int32,
    torch.int64: types.int64,
}
ENTRY = """
def entry(words):
    arguments, task = unpack(words), claim(words)
    while task < words[1]:
        body(task, {})
        task = claim(words)
"""
STRIDED = (tuple, (torch.float32,), "int64", "int64")
inline: Callable[..., Any] = numba.njit(inline="always")


class Strided(NamedTuple):
    """A float32 matrix whose width is not compiled in. A kernel gets (its numbers, row step, column step)."""

    matrix: Tensor


class Kernel:
    """Decorates `body(task, ...)`; calling it with `(tasks, ...)` runs the body once for each task.

    Arguments are numbers, None, tuples of arguments and tensors: of one dimension for plain numbers, else a
    `Table`. The value of an `IntEnum` is compiled in.
    """

    def __init__(self, body: Callable[..., None]) -> None:
        self.body = body
        self.compiled: dict[tuple[Any, ...], Any] = {}

    def __call__(self, tasks: int, *arguments: Any) -> None:
        words = [0, tasks]
        shapes = _pack(arguments, words)
        entry = self.compiled.get(shapes)
        if entry is None:
            entry = self.compiled.setdefault(shapes, self._compile(shapes))
        launch = partial(_in_threads, entry, array("q", words))
        launch()
        if tape := recording.get():
            tape.launched(launch, arguments)

    def _compile(self, shapes: tuple[Any, ...]) -> Any:
        def unpack(_: Any) -> Built:
            return _kind(shapes), lambda context, builder, words: _unpack(context, builder, shapes, [words, 2])

        scope = {"__name__": __name__, "unpack": primitive(unpack), "claim": _claim, "body": inline(self.body)}
        names = ", ".join(f"arguments[{n}]" for n in range(len(shapes) - 1))  # Numba cannot inline a call with *
        # Numba reads a function's lines from the file that it names, so this one must name no real file.
        exec(compile(ENTRY.format(names), "<string>", "exec"), scope)
        entry: Any = scope["entry"]
        # The name finds the kernel on disk, and keeps its symbols apart from those of other shapes.
        digest = hashlib.sha256(repr((self.body.__module__, self.body.__qualname__, shapes)).encode()).hexdigest()
        entry.__name__ = self.body.__name__
        entry.__qualname__ = f"{self.body.__name__}_{digest[:16]}"
        return cached_cfunc(entry, types.void(types.CPointer(types.int64)), _sources())


@cache
def _sources() -> bytes:
    """All the code that a kernel may inline."""
    here = Path(__file__).parent
    return b"".join(path.read_bytes() for path in [*sorted(here.glob("*.py")), here.parent / "operands.py"])


def _pack(values: tuple[Any, ...], words: list[int]) -> tuple[Any, ...]:
    """Append the arguments' words, and return what a kernel is specialised on. This runs on every launch."""
    shapes: list[Any] = [type(values)]
    for value in values:
        kind = type(value)
        if kind is int or kind is bool:
            words.append(value)
            shapes.append("int64")
        elif value is None:
            shapes.append(None)
        elif kind is Strided:
            words += value.matrix.data_ptr(), 0, *value.matrix.stride()
            shapes.append(STRIDED)
        elif issubclass(kind, Tensor):
            words += value.data_ptr(), value.stride(0)
            shapes.append((value.dtype, *value.shape[1:]))
        elif kind is float:
            words.append(_bits(value))
            shapes.append("float64")
        else:
            shapes.append(_pack(value, words) if isinstance(value, tuple) else value)
    return tuple(shapes)


@lru_cache(256)
def _bits(number: float) -> int:
    return struct.unpack("q", struct.pack("d", number))[0]


def _kind(shape: Any) -> Any:
    match shape:
        case None:
            return absent
        case IntEnum() | "int64":
            return types.int64
        case "float64":
            return types.float64
        case (torch.dtype() as dtype,):
            return types.CPointer(NUMBERS[dtype])
        case (torch.dtype() as dtype, *inner):
            return Table(NUMBERS[dtype], *[1, *inner][-2:])
    return types.BaseTuple.from_types([_kind(item) for item in shape[1:]], None if shape[0] is tuple else shape[0])


def _unpack(context: Any, builder: ir.IRBuilder, shape: Any, cursor: list[Any]) -> ir.Value:
    def word() -> ir.Value:
        cursor[1] += 1
        return builder.load(builder.gep(cursor[0], [INDEX(cursor[1] - 1)]))

    kind = _kind(shape)
    match shape:
        case None:
            return nothing(context)
        case IntEnum():
            return INDEX(int(shape))
        case str():
            return builder.bitcast(word(), context.get_value_type(kind))
        case (torch.dtype(), *inner):
            data = builder.inttoptr(word(), context.get_value_type(kind.dtype).as_pointer())
            step = word()
            return cgutils.make_anonymous_struct(builder, [data, step]) if inner else data
    return context.make_tuple(builder, kind, [_unpack(context, builder, item, cursor) for item in shape[1:]])


@primitive
def _claim(_: Any) -> Built:
    return types.int64, lambda context, builder, words: builder.atomic_rmw("add", words, INDEX(1), "monotonic")


@cache
def _openmp_team() -> Any:
    """The entry point of the OpenMP runtime that torch links, if it has the GNU interface."""
    team = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    if team is not None:
        team.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
        team.restype = None
    return team


def _in_threads(entry: Any, block: "array[int]") -> None:
    block[0] = 0  # the next task
    words = block.buffer_info()[0]
    threads = torch.get_num_threads() if block[1] > 1 else 1
    if team := _openmp_team():
        team(entry.address, words, threads, 0)  # all threads or one: a smaller team would end torch's others
    else:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(ctypes.CFUNCTYPE(None, ctypes.c_void_p)(entry.address), [words] * threads))
