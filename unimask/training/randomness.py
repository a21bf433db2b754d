"""A run's own stream of random numbers, and its shelter from the modes that its caller has switched on."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

import torch
from torch import Tensor

CPU = torch.device("cpu")

# Modules draw from torch's global generators, which all threads share. So streams take turns.
_turn = threading.RLock()


class RandomStream:
    """The state of torch's generators for one seed. It moves inside `drawing` alone, and nothing else does there."""

    def __init__(self, seed: int, device: torch.device = CPU) -> None:
        self.states = {place: torch.Generator(place).manual_seed(seed).get_state() for place in (CPU, device)}

    @contextmanager
    def drawing(self) -> Iterator[None]:
        with _turn:
            outer = _swap(self.states)
            default_dtype = torch.get_default_dtype()
            torch.set_default_dtype(torch.float32)  # other types draw other numbers
            try:
                yield
            finally:
                torch.set_default_dtype(default_dtype)
                self.states = _swap(outer)


def seeded(seed: int, device: torch.device = CPU) -> AbstractContextManager[None]:
    """Inside, torch draws from this seed. Afterwards its generators are as they were."""
    return RandomStream(seed, device).drawing()


@contextmanager
def own_modes() -> Iterator[None]:
    """Inside, a caller's `autocast`, `inference_mode` and `no_grad` are off."""
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        for device in "cpu", "cuda", "mps":
            if torch.is_autocast_enabled(device):
                stack.enter_context(torch.autocast(device, enabled=False))
        yield


def _swap(states: dict[torch.device, Tensor]) -> dict[torch.device, Tensor]:
    """Set the generators, and return the states that they had."""
    before = {}
    for device, state in states.items():
        if device == CPU:
            before[device] = torch.get_rng_state()
            torch.set_rng_state(state)
        else:
            module = torch.get_device_module(device)
            before[device] = module.get_rng_state(device)
            module.set_rng_state(state, device)
    return before
