"""How precisely matrix products multiply. Weights, states and sums are float32 throughout."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

narrow: ContextVar[bool] = ContextVar("narrow", default=False)  # whether linear maps take bfloat16 factors


class _SharedFlag:
    """Torch's one flag for all threads. While they disagree the more precise wish holds, and the last restores it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.wishes: list[str] = []
        self.before = ""

    def hold(self, wish: str) -> None:
        with self.lock:
            if not self.wishes:
                self.before = torch.backends.cuda.matmul.fp32_precision
            self.wishes.append(wish)
            self._set()

    def let_go(self, wish: str) -> None:
        with self.lock:
            self.wishes.remove(wish)
            self._set()

    def _set(self) -> None:
        value = "ieee" if "ieee" in self.wishes else "tf32"
        torch.backends.cuda.matmul.fp32_precision = value if self.wishes else self.before


_flag = _SharedFlag()


@contextmanager
def precision(name: str) -> Iterator[None]:
    """`float32`, `tf32` or `bfloat16`. Under the last, the products that are no linear map take TF32."""
    wish = "ieee" if name == "float32" else "tf32"
    _flag.hold(wish)
    mark = narrow.set(name == "bfloat16")
    try:
        yield
    finally:
        narrow.reset(mark)
        _flag.let_go(wish)


def narrow_product(left: Tensor, right: Tensor) -> Tensor:
    """Factors rounded to bfloat16 and summed in float32. A device without such a product only rounds."""
    left = left.bfloat16()
    right = right.bfloat16()
    if multiplies_bfloat16(left.device):
        return torch.mm(left, right, out_dtype=torch.float32)
    return left.float() @ right.float()


def multiplies_bfloat16(device: torch.device) -> bool:
    return device.type == "cuda" and not torch.version.hip and torch.cuda.get_device_capability(device) >= (8, 0)
