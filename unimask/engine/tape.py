"""Record a function's kernel launches and torch operations once, then repeat them on the same buffers.

It is to a CPU what a CUDA graph is to a GPU. On a small graph a third of an epoch goes to Python, autograd and
making views; a replay has none of them, and gives the same bits.
"""

from collections.abc import Callable
from contextvars import ContextVar
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from unimask.engine import memory

MOST_KEPT = 1 << 28  # bytes of torch's own results, which a tape cannot reuse as it does pooled buffers
READS_DATA = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
recording: ContextVar["Tape | None"] = ContextVar("recording", default=None)


class Tape(TorchDispatchMode):
    """The calls that a function made, to be made again.

    The function must take the same path each time, and see tensors' values through torch operations alone.
    """

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Callable[[], Any]] = []
        self.complete = True  # until the path turns out to depend on the data, or too much would be kept
        self._pool = memory.Pool(free=1 << 62)  # its own, so that nothing else is lent a buffer that it replays on
        self._kept: dict[int, torch.UntypedStorage] = {}  # by address
        self._room = MOST_KEPT

    def record(self, function: Callable[[], Any]) -> Any:
        """Run the function. Each replay writes its results into the tensors that it returns now."""
        memory.release()
        mark = recording.set(self)
        try:
            with memory.pooled(self._pool), self:
                return function()
        finally:
            recording.reset(mark)

    @torch.no_grad()
    def replay(self) -> None:
        for call in self.calls:
            call()

    def launched(self, call: Callable[[], None], arguments: Any) -> None:
        if self.complete:
            for tensor in _tensors(arguments):
                self._storage(tensor)
            self.calls.append(call)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first operation imports torch's compiler, which takes seconds

    def __torch_dispatch__(self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        if self.complete and (role := _role(op)):
            self._note(op, role, args, kwargs or {}, result)
        return result

    def _note(self, op: Any, role: str, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> None:
        if role == "makes":
            self._room -= sum(tensor.nbytes for tensor in _tensors(result))
        if self._room < 0 or (role == "reads" and _depends_on_data(op, args)):
            self.complete = False
            self.calls = []
            self._kept = {}
            return
        args = self._fixed(args)
        kwargs = {name: self._fixed(value) for name, value in kwargs.items()}
        if role == "changes":
            self.calls.append(partial(op, *args, **kwargs))
            return
        outs = self._fixed(result if isinstance(result, tuple) else (result,))
        twin, names = _out_variant(op)
        if twin and all(isinstance(out, Tensor) for out in outs):
            self.calls.append(partial(twin, *args, **kwargs, **dict(zip(names, outs, strict=True))))
        else:
            self.calls.append(partial(_copy_results, partial(op, *args, **kwargs), _tensors(outs)))

    def _fixed(self, value: Any) -> Any:
        """Each tensor as it is shaped now, without its hold on a pooled buffer."""
        if isinstance(value, Tensor):
            where = self._storage(value), value.storage_offset(), value.shape, value.stride()
            return torch.empty(0, dtype=value.dtype).set_(*where)
        return type(value)(map(self._fixed, value)) if type(value) in (list, tuple) else value

    def _storage(self, tensor: Tensor) -> torch.UntypedStorage:
        storage = tensor.untyped_storage()
        if (address := storage.data_ptr()) not in self._kept:
            buffer = self._pool.buffer_at(address)
            self._kept[address] = torch.frombuffer(buffer, dtype=torch.uint8).untyped_storage() if buffer else storage
        return self._kept[address]


def _tensors(value: Any) -> list[Tensor]:
    if isinstance(value, tuple | list):
        return [tensor for item in value for tensor in _tensors(item)]
    return [value] if isinstance(value, Tensor) else []


def _copy_results(call: Callable[[], Any], outs: list[Tensor]) -> None:
    for out, result in zip(outs, _tensors(call()), strict=True):
        out.copy_(result)


@cache
def _role(op: Any) -> str | None:
    """Whether an operation reads data into shapes or numbers, changes tensors, makes some, or does no work."""
    name = op.overloadpacket.__name__
    if op.is_view or torch.Tag.inplace_view in op.tags or name in ("_unsafe_view", "unsafe_split") or "empty" in name:
        return None
    if READS_DATA.intersection(op.tags):
        return "reads"
    return "changes" if op._schema.is_mutable else "makes"


def _depends_on_data(op: Any, args: tuple[Any, ...]) -> bool:
    return op is not torch.ops.aten.index.Tensor or any(index.dtype == torch.bool for index in _tensors(args[1]))


@cache
def _out_variant(op: Any) -> tuple[Any, list[str]]:
    """The overload that writes into given tensors, and their names."""
    inputs = [(argument.name, argument.type) for argument in op._schema.arguments]
    for twin in (getattr(op.overloadpacket, name) for name in op.overloadpacket.overloads()):
        outs = [argument.name for argument in twin._schema.arguments if argument.is_out]
        if outs and [(a.name, a.type) for a in twin._schema.arguments if not a.is_out] == inputs:
            return twin, outs
    return None, []
