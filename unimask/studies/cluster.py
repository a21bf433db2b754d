"""The cells of a study as tasks on Ray, which schedules them, ships their graphs and retries those of a lost worker."""

import logging
import os
import socket
import tempfile
from collections.abc import Iterator
from concurrent.futures import as_completed
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

import torch

from unimask.config.options import Config
from unimask.data import Graph
from unimask.errors import InputError
from unimask.plugins import load_installed, load_plugin
from unimask.studies.cells import Cell, Outcome, file_of, release_name, run_cell
from unimask.training.devices import pick_device

try:
    import ray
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


class Cluster:
    """Runs cells on the Ray that this process is connected to."""

    def __init__(self, device: str | torch.device) -> None:
        self.device, self._shipped = _device(str(device)), dict[Graph, Any]()
        # Sums split over other threads round differently, so a worker takes as many as a run here would.
        self.threads = torch.get_num_threads()
        cores = [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]
        each, on_gpu = min(self.threads, max(cores) or self.threads), self.device.type == "cuda"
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
        files = [file_of(member) for member in cell.plugins() if member.__module__.startswith("unimask_plugin_")]
        plugins = [file.read_bytes() for file in files if file]
        graph = (self._shipped[cell.graph],)  # Wrapped, or Ray would unpack a new copy for every task.
        config = cell.config.written()
        return self._task.remote(config, graph, cell.seed, cell.bar, device, self.threads, plugins, release_name())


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


def _work(
    config: dict[str, Any],
    graph: tuple[Any],
    seed: int,
    bar: tuple[float, ...] | None,
    device: torch.device,
    threads: int,
    plugins: list[bytes],
    release: str,
) -> Outcome:
    if release != release_name():
        return Outcome(error=f"a worker has unimask {release_name()}, not {release}. Install one version everywhere.")
    torch.set_num_threads(threads)
    load_installed()
    for source in plugins:
        _load(source)
    return run_cell(Config.model_validate(config), _fetch(*graph), seed, bar, device)


@cache
def _fetch(reference: Any) -> Graph:
    """Once for each worker, whose later runs find the partitions and masks in the graph's cache."""
    return ray.get(reference)


@cache
def _load(source: bytes) -> None:
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "plugin.py")).write_bytes(source)
        load_plugin(file)
