import json
from unittest.mock import Mock

import numpy as np
import pytest
import torch

import unimask
from unimask.config.load import load_config
from unimask.data import load
from unimask.engine import backends
from unimask.errors import InputError
from unimask.training.loop import Diverged
from unimask.training.runs import train


def losses(result, seed=0):
    return [epoch.loss for epoch in result.history[seed]]


def test_one_seed_gives_one_result(run):
    both, second = run(runs=2), run(seed=1)
    assert losses(both, 1) == losses(second, 1) != losses(both, 0)
    assert both.runs[1].test == second.test.mean
    assert both.test.std == pytest.approx(np.std([one.test for one in both.runs], ddof=1))
    assert json.loads(json.dumps(both.to_dict()))["val"] == {"mean": both.val.mean, "std": both.val.std}
    assert both.curves.groupby("seed").size().to_dict() == {0: 8, 1: 8}


def test_the_callers_random_state_is_left_alone(run):
    before = torch.get_rng_state()
    with torch.no_grad():
        run().predict()
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize("train_options", [{}, {"class_weights": "balanced", "losses": {"agree": 1, "balance": 1}}])
def test_labels_outside_the_training_set_change_no_logit(run, npz, arrays, train_options):
    def logits_by_epoch(data):
        seen = []
        everyone = torch.ones(90, dtype=torch.bool)
        run(data=data, overrides={"train": train_options}, on_epoch=lambda t: seen.append(t.predictions(everyone)))
        return torch.stack(seen)

    labels, train_nodes = arrays["node_labels"], arrays["train_masks"]
    honest = logits_by_epoch(npz())
    assert torch.equal(honest, logits_by_epoch(npz("outside", node_labels=np.where(train_nodes, labels, labels // 2))))
    assert not torch.equal(
        honest, logits_by_epoch(npz("inside", node_labels=np.where(train_nodes, labels // 2, labels)))
    )


def test_early_stopping_reports_and_keeps_the_best_epoch(run, arrays):
    result = run(overrides={"train.epochs": 300, "train.patience": 4})
    one = result.runs[0]
    assert one.epochs == one.best_epoch + 4 < 300
    assert one.val == max(epoch.val for epoch in result.history[0]) > 0.6
    right = result.predict()["prediction"].astype(int) == arrays["node_labels"]
    assert (right[arrays["val_masks"]].mean(), right[arrays["test_masks"]].mean()) == (one.val, one.test)
    assert sum(row["nodes"] for row in one.per_class.values()) == 30


def test_warm_up_does_not_use_up_patience(run):
    assert run(overrides={"train": {"patience": 1, "warmup": 6, "lr": 1e-30}}).runs[0].epochs == 7


def test_gradients_are_clipped(run):
    norms = []

    def measure(trainer):
        gradients = [weight.grad.flatten() for weight in trainer.model.parameters() if weight.grad is not None]
        norms.append(float(torch.cat(gradients).norm()))

    run(overrides={"train.clip": 0.01}, on_epoch=measure)
    assert norms == pytest.approx([0.01] * 8, rel=1e-3)


def test_test_scoring_can_be_left_out(tiny, npz):
    config = load_config(tiny, npz(), {"train.baselines": True}).config
    result = train(config, load(None, config.data), range(1), torch.device("cpu"), test=False)
    assert (result.test, result.metrics, result.baselines, result.runs[0].per_class) == (None, {}, {}, {})


def test_baselines_see_features_and_no_edges(run, npz, arrays):
    overrides = {"train.baselines": True, "train.epochs": 1}
    scores = run(overrides=overrides).runs[0].baselines
    assert scores["majority"] == pytest.approx(1 / 3)
    assert run(data=npz("cut", edges=arrays["edges"][:5]), overrides=overrides).runs[0].baselines == scores
    plain = npz("plain", node_features=np.eye(5, dtype=np.float32)[arrays["node_labels"]])
    assert run(data=plain, overrides=overrides).baselines["features_only"].mean == 1


def test_the_torch_back_end_holds_for_the_baselines_and_predictions_too(run, monkeypatch):
    monkeypatch.setattr(backends, "_verdicts", {})
    run(overrides={"train.baselines": True, "train.epochs": 1, "engine.backend": "torch"}).predict()
    assert not backends._verdicts


def test_tables_are_checked_for_leaks_on_the_runs_own_seeds(run, monkeypatch):
    loading = Mock(wraps=load)
    monkeypatch.setattr("unimask.api.load", loading)
    run(seed=4, runs=2, overrides={"train.epochs": 1})
    assert list(loading.call_args.kwargs["seeds"]) == [4, 5]


def test_an_undefined_metric_is_refused_before_training(run, npz, arrays):
    data = npz("flat", node_labels=np.where(arrays["val_masks"], 0, arrays["node_labels"]))
    with pytest.raises(InputError, match="roc_auc is undefined"):
        run(data=data, overrides={"data.metric": "roc_auc"})


def test_a_nan_stops_the_run_and_keeps_the_best_weights(run, tmp_path):
    def spoil(trainer):
        if len(trainer.curves) == 5:
            for weight in trainer.model.parameters():
                weight.data.mul_(1e30)

    with pytest.raises(Diverged, match=r"epoch 6 .*train\.lr") as error:
        run(out=tmp_path / "run", on_epoch=spoil)
    expected = run(overrides={"train.epochs": 5}).predict()
    assert unimask.predict(tmp_path / "run").equals(expected)
    assert error.value.trained.predict().equals(expected)


def test_tensorboard_gets_the_curves(run, tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    result = run(out=tmp_path / "run", overrides={"train.tensorboard": True})
    written = events.EventAccumulator(str(tmp_path / "run/seed-0")).Reload().Scalars("train/loss")
    assert [point.value for point in written] == pytest.approx(losses(result))
