"""The cells of a study as tasks on Ray, which schedules them, ships their graphs and retries those of a lost worker."""

import logging
import os
import socket
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import as_completed
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple
from unittest.mock import patch
from urllib.parse import urlsplit

import torch

from unimask.config.options import Config
from unimask.data import Graph
from unimask.errors import InputError
from unimask.plugins import load_installed, load_plugin
from unimask.studies.cells import Bar, Cell, Outcome, release_name, run_cell
from unimask.studies.digests import own_modules
from unimask.tasks.signatures import Factory
from unimask.training.devices import pick_device

try:
    import ray
    from ray import cloudpickle
except ModuleNotFoundError:
    raise InputError("--ray: needs Ray. Install it with: pip install ray") from None

log = logging.getLogger(__name__)

RETRIES = 3


@contextmanager
def connected(address: str) -> Iterator[None]:
    """To a Ray of its own on 127.0.0.1 for `local`, or else to a running one, which stays."""
    if ray.is_initialized():
        if address != "auto":
            raise InputError("--ray: this process is connected to Ray already. Give 'auto' to use that cluster.")
        yield
        return
    quiet: dict[str, Any] = {"log_to_driver": False, "configure_logging": False}
    with ExitStack() as stack:
        # Or Ray finds its own address with a socket aimed at 8.8.8.8, and swaps that in for 127.0.0.1.
        stack.enter_context(patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))
        stack.callback(ray.shutdown)
        if address == "local":
            _start_local(quiet)
        else:
            _join(address, quiet)
        yield


def _start_local(options: dict[str, Any]) -> None:
    """Not all of this has a public switch. A patch fails if its name has gone, so no Ray starts without them."""
    inherited = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    with (
        patch.dict(os.environ, inherited),
        # With the dashboard and usage reports both off, this server still asks three clouds' metadata services.
        patch("ray._private.node.Node.start_api_server"),
        # Under `uv run`, each worker would install the project anew.
        patch("ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
    ):
        ray.init(
            "local",
            include_dashboard=False,
            num_gpus=torch.cuda.device_count(),
            resources={"TPU": 0},  # A TPU that Ray finds is looked up in the cloud's metadata.
            _node_ip_address="127.0.0.1",
            # At Ray's usual niceness of 15, any other program would starve the runs.
            _system_config={"enable_metrics_collection": False, "worker_niceness": 0},
            **options,
        )


def _join(address: str, options: dict[str, Any]) -> None:
    try:
        if address != "auto":  # Ray would go on trying a mistyped address for minutes.
            where = urlsplit(address if "://" in address else f"//{address}")
            if not (where.hostname and where.port):
                raise ValueError("it is not of the form HOST:PORT")
            socket.create_connection((where.hostname, where.port), timeout=10).close()
        ray.init(address, **options)
    except (OSError, ValueError) as error:
        fix = "Give 'local', 'auto' or the address that `ray start --head` printed."
        raise InputError(f"--ray {address}: no Ray is there: {str(error).rstrip('.')}. {fix}") from None


class _Order(NamedTuple):
    """A cell as it travels to a worker."""

    config: dict[str, Any]
    graph: Any  # a reference. As an argument of its own, Ray would unpack a new copy for every task
    seed: int
    bar: Bar | None
    device: torch.device
    threads: int
    plugins: list[bytes]
    module: "_Packed | None"
    release: str


class _Packed(NamedTuple):
    """A factory with the user's code that it needs, as it is loaded here. A worker needs none of those files."""

    pickled: bytes
    module_names: list[str]

    @classmethod
    def of(cls, factory: Factory, label: str) -> "_Packed":
        modules = [module for module in own_modules() if sys.modules.get(module.__name__) is module]
        modules = list(dict.fromkeys(modules))
        with ExitStack() as stack:
            for module in modules:
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
            try:
                return cls(cloudpickle.dumps(factory), [module.__name__ for module in modules])
            except Exception as error:
                raise InputError(
                    f"--ray: {label}: its factory cannot be sent to a worker: {error}. Make that value inside it."
                ) from error

    @contextmanager
    def unpacked(self) -> Iterator[Factory]:
        """PyG looks up the module of each layer's class, so empty ones stand in for those that are not here."""
        missing = [name for name in self.module_names if name not in sys.modules]
        sys.modules.update({name: ModuleType(name) for name in missing})
        try:
            yield cloudpickle.loads(self.pickled)
        finally:
            for name in missing:
                del sys.modules[name]


class Cluster:
    """Runs cells on the Ray that this process is connected to."""

    def __init__(self, device: str | torch.device) -> None:
        self.device = _device(str(device))
        self._shipped: dict[Graph, Any] = {}
        self._factories: dict[str, _Packed] = {}
        # Sums split over other threads round differently, so a worker takes as many as a run here would.
        self.threads = torch.get_num_threads()
        cores = [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]
        each = min(self.threads, max(cores) or self.threads)
        on_gpu = self.device.type == "cuda"
        needs = {"num_cpus": 1, "num_gpus": 1} if on_gpu else {"num_cpus": each}
        self._task = ray.remote(max_retries=RETRIES, max_calls=0, **needs)(_work)  # type: ignore[call-overload]
        if not on_gpu:
            more = " OMP_NUM_THREADS=1 gives one to each core." if self.threads > 1 else ""
            log.info(f"Ray has room for {sum(count // each for count in cores)} run(s) at a time.{more}")

    def __call__(self, cells: dict[str, Cell], device: torch.device) -> Iterator[tuple[str, Outcome]]:
        tasks = {key: self._submit(cell, device) for key, cell in cells.items()}
        keys = {task.future(): key for key, task in tasks.items()}
        try:
            for future in as_completed(keys):
                del tasks[keys[future]]
                if error := future.exception():
                    cause = getattr(error, "cause", error)
                    yield keys[future], Outcome(error=f"{type(cause).__name__}: {str(cause).strip():.400}")
                else:
                    yield keys[future], future.result()
        finally:
            for task in tasks.values():
                ray.cancel(task)

    def _submit(self, cell: Cell, device: torch.device) -> Any:
        if cell.graph not in self._shipped:
            self._shipped[cell.graph] = ray.put(cell.graph)
        from_files = [member for member in cell.plugins() if member.__module__.startswith("unimask_plugin_")]
        files = [member.defined_in().file for member in from_files]
        order = _Order(
            config=cell.config.written(),
            graph=self._shipped[cell.graph],
            seed=cell.seed,
            bar=cell.bar,
            device=device,
            threads=self.threads,
            plugins=[file.read_bytes() for file in files if file],
            module=self._packed(cell),
            release=release_name(),
        )
        return self._task.remote(order)

    def _packed(self, cell: Cell) -> _Packed | None:
        if cell.module is None:
            return None
        if cell.module.identity not in self._factories:
            self._factories[cell.module.identity] = _Packed.of(cell.module.factory, cell.label)
        return self._factories[cell.module.identity]


def _device(name: str) -> torch.device:
    """The GPUs are the cluster's, not this machine's."""
    has_gpu = ray.cluster_resources().get("GPU", 0) > 0
    if name.lower().startswith(("cuda:", "gpu:")):
        raise InputError(f"device '{name}': Ray picks each run's GPU. Use cuda, and limit it by CUDA_VISIBLE_DEVICES.")
    if name.lower() in ("cuda", "gpu") and not has_gpu:
        raise InputError(f"device '{name}' is not there: Ray finds no GPU. Use --device cpu.")
    if name.lower() in ("auto", "cuda", "gpu"):
        return torch.device("cuda" if has_gpu else "cpu")
    return pick_device(name)


def _work(order: _Order) -> Outcome:
    if order.release != release_name():
        cause = f"a worker has unimask {release_name()}, not {order.release}"
        return Outcome(error=f"{cause}. Install one version everywhere.")
    torch.set_num_threads(order.threads)
    load_installed()
    for source in order.plugins:
        _load(source)
    config = Config.model_validate(order.config)
    with order.module.unpacked() if order.module else nullcontext() as factory:
        return run_cell(config, _fetch(order.graph), order.seed, order.bar, order.device, factory)


@cache
def _fetch(reference: Any) -> Graph:
    """Once for each worker, whose later runs find the partitions and masks in the graph's cache."""
    return ray.get(reference)


@cache
def _load(source: bytes) -> None:
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "plugin.py")).write_bytes(source)
        load_plugin(file)
