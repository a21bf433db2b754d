"""A training step that, once it has settled, is repeated without Python."""

import logging
import warnings
from collections.abc import Callable

import torch
from torch import Tensor

from unimask.engine import pooled
from unimask.engine.backends import first_line
from unimask.engine.tape import Tape
from unimask.tasks import Binding

Step = Callable[[float | Tensor], tuple[Tensor, ...]]

WARM_UP = 3  # steps that plan the masks and compile the kernels
WORTH_RECORDING = 15  # steps left; recording costs about as much as this many save
LARGEST = 1 << 22  # nodes x width, past which Python's share of a step is too small to matter

log = logging.getLogger("unimask")


class Replayed:
    """Gives the same bits as `step`. Each call overwrites the tensors that the one before returned."""

    def __init__(self, step: Step, binding: Binding, repeats: bool = True) -> None:
        """Unless the step `repeats` the same work, as it does in full batch, it is only run."""
        self.step = step
        self.calls = 0
        self.suits = repeats and binding.device.type == "cpu" and _built_in(binding)
        self.suits &= binding.graph.nodes * binding.architecture.model.width <= LARGEST
        self.gpu = Captured(step, binding) if repeats and binding.device.type == "cuda" else None
        self.lr = torch.zeros((), dtype=torch.float64)
        self.tape: Tape | None = None
        self.results: tuple[Tensor, ...] = ()

    @pooled()
    def __call__(self, lr: float, steps_left: int) -> tuple[Tensor, ...]:
        if self.gpu:
            return self.gpu(lr)
        self.calls += 1
        self.lr.fill_(lr)
        if self.tape:
            self.tape.replay()
            return self.results
        if not (self.suits and self.calls == WARM_UP + 1 and steps_left >= WORTH_RECORDING):
            return self.step(lr)
        tape = Tape()
        self.results = tape.record(lambda: self.step(self.lr))
        self.tape = tape if tape.complete else None
        return self.results


class Captured:
    """The same on a GPU, as a CUDA graph. A step that waits for the device cannot be one, and runs from Python."""

    def __init__(self, step: Step, binding: Binding) -> None:
        self.step = step
        self.calls = 0
        self.device = binding.device
        resamples = any(expert.resample for expert in binding.architecture.model.experts.values())
        self.suits = _built_in(binding) and not resamples
        self.lr = torch.zeros((), dtype=torch.float32, device=self.device)  # for every step, so that all round it alike
        self.stream = torch.cuda.Stream(self.device)  # the default one cannot be captured
        self.graph: torch.cuda.CUDAGraph | None = None
        self.results: tuple[Tensor, ...] = ()

    def __call__(self, lr: float) -> tuple[Tensor, ...]:
        self.calls += 1
        self.lr.fill_(lr)
        if not self.suits:
            return self.step(self.lr)
        if self.calls <= WARM_UP:
            return self._warm_up()
        self.graph = self.graph or self._capture()
        if self.graph is None:
            self.suits = False
            return self.step(self.lr)
        self.graph.replay()
        return self.results

    def _capture(self) -> torch.cuda.CUDAGraph | None:
        """A capture records the work and does none of it, so after one that fails the step is still to be taken."""
        # A capture that fails may leave its own stream current, and the generator in its capturing state.
        with torch.cuda.device(self.device), torch.cuda.stream(torch.cuda.current_stream(self.device)):
            generator = torch.cuda.default_generators[torch.cuda.current_device()]
            before = generator.clone_state()
            try:
                graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(graph, stream=self.stream, capture_error_mode="thread_local"):
                    self.results = self.step(self.lr)
            except RuntimeError as error:
                log.warning("A step cannot be a CUDA graph (%s), so it runs from Python.", first_line(error))
                generator.graphsafe_set_state(before)
                return None
        return graph

    def _warm_up(self) -> tuple[Tensor, ...]:
        """On the capture's stream. Torch warns of each wait for the device, and the last such step must have none."""
        usual = torch.cuda.current_stream(self.device)
        mode = torch.cuda.get_sync_debug_mode()
        self.stream.wait_stream(usual)
        with torch.cuda.stream(self.stream), warnings.catch_warnings(record=self.calls == WARM_UP) as caught:
            try:
                if caught is not None:
                    warnings.simplefilter("always")
                    torch.cuda.set_sync_debug_mode("warn")
                results = self.step(self.lr)
            finally:
                if caught is not None:
                    torch.cuda.set_sync_debug_mode(mode)
        usual.wait_stream(self.stream)
        self.suits = not any("called a synchronizing" in str(warning.message) for warning in caught or ())
        return results


def _built_in(binding: Binding) -> bool:
    """A plug-in may keep state in Python, which a replay would freeze."""
    return all(part.built_in() for part in (binding.task, *binding.architecture.network_parts()))
