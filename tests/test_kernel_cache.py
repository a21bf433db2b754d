import errno
from pathlib import Path

import numba
import pytest
import torch

from unimask import kernel_cache
from unimask.engine.cpu.launch import Kernel


def double(number):
    return 2 * number


def number_rows(task, out):
    out[task] = 2 * task


def mask_kernel_is_loaded():
    """Runs a kernel as a new process would, and says whether it came from the disk."""
    kernel = kernel_cache.cached_njit(double)
    assert kernel(21) == 42
    return bool(kernel.stats.cache_hits)


def engine_kernel_is_loaded():
    kernel = Kernel(number_rows)
    out = torch.zeros(3, dtype=torch.int64)
    kernel(3, out)
    assert out.tolist() == [0, 2, 4]
    (entry,) = kernel.compiled.values()
    return bool(entry.cache_hits)


each_kind = pytest.mark.parametrize("is_loaded", [mask_kernel_is_loaded, engine_kernel_is_loaded])


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return tmp_path / "unimask"


@each_kind
def test_a_damaged_kernel_is_compiled_again_and_replaced(is_loaded, folder):
    assert not is_loaded()
    assert is_loaded()
    (path,) = folder.iterdir()
    good = path.read_bytes()
    for damaged in b"", good[: len(good) // 2], b"garbage" * 99, good[:300] + bytes(500) + good[800:]:
        path.write_bytes(damaged)
        assert not is_loaded()
        assert is_loaded()


@each_kind
@pytest.mark.parametrize("number", [errno.EROFS, errno.ENOSPC], ids=["read-only", "full"])
def test_a_cache_that_takes_no_writes_costs_a_compilation(is_loaded, number, folder, monkeypatch):
    def refuse(*_):
        raise OSError(number, "refused")

    monkeypatch.setattr(Path, "write_bytes", refuse)
    assert not is_loaded()
    assert not is_loaded()
    assert not list(folder.iterdir())


def test_the_next_folder_serves_where_the_first_cannot_be_made(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr(kernel_cache, "folders", lambda: [tmp_path / "file" / "kernels", tmp_path / "kernels"])
    assert not mask_kernel_is_loaded()
    assert mask_kernel_is_loaded()


def test_an_edit_to_the_source_replaces_the_kernel(folder):
    signature = numba.int64(numba.int64)
    hits = [kernel_cache.cached_cfunc(double, signature, source).cache_hits for source in (b"old", b"old", b"new")]
    assert hits == [0, 1, 0]
    assert len(list(folder.iterdir())) == 1


def test_a_generated_kernel_names_no_real_file(folder):
    kernel = Kernel(number_rows)
    kernel(1, torch.zeros(1, dtype=torch.int64))
    (entry,) = kernel.compiled.values()
    assert not Path(entry.__wrapped__.__code__.co_filename).exists()
