import errno
import json
import shutil
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

import pandas as pd
import pytest
import torch

import unimask
from unimask.data import load
from unimask.errors import InputError
from unimask.masks import partitions
from unimask.training import files, folder

SHORT = {"epochs": 4, "baselines": False}
SCHEDULED = {"train": {"warmup": 2, "schedule": "cosine", "patience": 3, "epochs": 6}, "model.norm": "batch"}
AVERAGED = SCHEDULED | {"train.average": 5, "model.label_input": 0.5}


@pytest.fixture
def out(tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(folder, "CHECKPOINT_SHARE", float("inf"))
    return tmp_path / "run"


def outcome(result):
    curves = {seed: [epoch[:-1] for epoch in epochs] for seed, epochs in result.history.items()}
    weights = [path.read_bytes() for path in sorted(Path(result.folder).glob("*/weights.safetensors"))]
    return curves, weights, [(run.val, run.test, run.best_epoch) for run in result.runs]


def contents(path):
    return {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}


@pytest.mark.parametrize("overrides", [SCHEDULED, AVERAGED])
def test_resume_after_ctrl_c_ends_as_an_unbroken_run(run, out, tmp_path, overrides):
    def interrupt(trainer):
        if (trainer.seed, len(trainer.curves)) == (1, 3):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(runs=2, out=out, overrides=overrides, on_epoch=interrupt)
    trained = []
    resumed = run(runs=2, out=out, overrides=overrides, resume=True, on_epoch=lambda t: trained.append(t.curves[-1][0]))
    assert trained[0] == 4 and trained == sorted(trained)
    assert outcome(resumed) == outcome(run(runs=2, out=tmp_path / "whole", overrides=overrides))
    assert not list(out.glob("*/checkpoint*"))


@pytest.mark.parametrize("name", ["goat", "gcn_moe"])
def test_running_states_and_fresh_draws_are_resumed_too(npz, out, tmp_path, name):
    def interrupt(trainer):
        if len(trainer.curves) == 2:
            raise KeyboardInterrupt

    run = partial(unimask.run, name, npz(), overrides={"model": {"width": 16, "heads": 2}, "train": SHORT})
    with pytest.raises(KeyboardInterrupt):
        run(out=out, on_epoch=interrupt)
    assert outcome(run(out=out, resume=True)) == outcome(run(out=tmp_path / "whole"))


def test_resume_after_a_full_disk_at_any_write(run, out, monkeypatch):
    overrides = {"train.epochs": 2}
    expected, room = outcome(run(out=out, overrides=overrides)), [0]

    def fsync(_):
        room[0] -= 1
        if room[0] == -1:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(files.os, "fsync", fsync)
    for writes in count():
        shutil.rmtree(out)
        room[0] = writes
        try:
            run(out=out, overrides=overrides)
            break
        except OSError:
            assert not list(out.rglob("*.partial"))
            assert outcome(run(out=out, overrides=overrides, resume=True)) == expected
    assert writes > 8


def test_resume_adds_seeds_and_trains_no_finished_one(run, out):
    run(out=out)
    seeds = set()
    result = run(out=out, runs=2, resume=True, on_epoch=lambda trainer: seeds.add(trainer.seed))
    assert seeds == {1}
    assert json.loads((out / "results.json").read_text()) == result.to_dict()


def test_another_run_is_never_overwritten(run, out, npz, arrays):
    run(out=out, runs=2)
    before = contents(out)
    reordered = ["model.experts.local=null", "model.experts.local=A"]
    for options, message in [
        ({"resume": False}, "already holds a run"),
        ({"overrides": {"train.lr": 0.5}}, r"train\.lr was 0\.02 and is now 0\.5"),
        ({"overrides": reordered}, r"model\.experts was"),
        ({"seed": 1}, "the first seed was 0"),
        ({"runs": 1}, "holds 2 runs"),
        ({"data": npz("other", edges=arrays["edges"][1:])}, "hash of the graph"),
    ]:
        with pytest.raises(InputError, match=message):
            run(**{"out": out, "runs": 2, "resume": True, **options})
    assert contents(out) == before


def test_a_users_files_are_never_overwritten(run, out):
    out.mkdir()
    (out / "config.yaml").write_text("mine")
    for path, message in [(out, "would overwrite"), (out / "config.yaml", "cannot be a run folder")]:
        with pytest.raises(InputError, match=message):
            run(out=path, resume=True)
    assert contents(out) == {out / "config.yaml": b"mine"}


def test_one_writer_at_a_time(run, out):
    with pytest.raises(InputError, match="another process"):
        run(out=out, on_epoch=lambda _: run(out=out, resume=True))


def test_a_mistake_leaves_no_folder(run, out):
    with pytest.raises(InputError):
        run(out=out, overrides={"train.class_weights": {"nobody": 2}})
    assert not out.exists()


def test_the_resolved_config_repeats_the_run(run, out, tmp_path):
    first = run(out=out, overrides=SCHEDULED)
    assert outcome(unimask.run(out / "config.yaml", out=tmp_path / "again", device="cpu")) == outcome(first)


@pytest.mark.parametrize("name", ["run.json", "vocabulary.json", "seed-0/weights.safetensors"])
@pytest.mark.parametrize("content", [b"", b"[1]"])
def test_a_damaged_file_is_named(run, out, name, content):
    run(out=out, overrides={"train.epochs": 1})
    (out / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{Path(name).name}: is damaged"):
        unimask.predict(out)


def test_a_later_format_is_refused(out):
    out.mkdir()
    (out / "run.json").write_text('{"format": 3}')
    with pytest.raises(InputError, match="has format 3"):
        unimask.load_run(out)


@pytest.mark.parametrize("name", ["weights", "checkpoint"])
def test_zeroed_bytes_anywhere_are_noticed(run, out, name):
    def interrupt(trainer):
        if name == "checkpoint":
            raise KeyboardInterrupt

    with suppress(KeyboardInterrupt):
        run(out=out, on_epoch=interrupt)
    file = out / f"seed-0/{name}.safetensors"
    whole = file.read_bytes()
    for start in [0, 8, 40, *range(100, len(whole), len(whole) // 25), len(whole) - 64]:
        damaged = (whole[:start] + bytes(64) + whole[start + 64 :])[: len(whole)]
        if damaged != whole:
            file.write_bytes(damaged)
            with pytest.raises(InputError, match=f"{name}.safetensors: is damaged"):
                unimask.load_run(out) if name == "weights" else run(out=out, resume=True)


def test_changed_edge_weights_are_another_run(run, out, npz):
    graph = load(npz())
    weighted = [replace(graph, edge_weight=torch.arange(300.0) + offset) for offset in (1, 2)]
    run(data=weighted[0], out=out)
    with pytest.raises(InputError, match="hash of the graph"):
        run(data=weighted[1], out=out, resume=True)


def test_a_run_keeps_its_partitioner(run, out, tmp_path):
    def interrupt(trainer):
        raise KeyboardInterrupt

    with partitions.using(partitions.BISECTION):
        whole = run(out=tmp_path / "whole")
        expected = whole.predict()
        with pytest.raises(KeyboardInterrupt):
            run(out=out, on_epoch=interrupt)
    assert json.loads((out / "run.json").read_text())["partitioner"] == partitions.BISECTION
    assert outcome(run(out=out, resume=True)) == outcome(whole) != outcome(run(out=tmp_path / "metis"))
    assert unimask.predict(out).equals(expected)
    assert whole.predict().equals(expected)


@pytest.mark.parametrize("router", ["bilevel", "softmax", "concat", "mean"])
def test_swapped_experts_never_load_as_each_other(run, out, router):
    block = ["mix", "linear"]
    expected = run(out=out, overrides={"model": {"router": router, "block": block}}).predict()
    manifest = json.loads((out / "run.json").read_text())
    model = manifest["config"]["model"]
    model["experts"] = dict(reversed(model["experts"].items()))
    (out / "run.json").write_text(json.dumps(manifest))
    if router == "mean":  # whose result does not depend on the order
        pd.testing.assert_frame_equal(unimask.predict(out), expected, atol=1e-5)
    else:
        with pytest.raises(InputError, match="saved weights do not fit"):
            unimask.predict(out)
