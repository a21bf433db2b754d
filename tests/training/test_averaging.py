import pytest
import torch

SETTINGS = {"model.norm": "batch", "train.patience": None}


@pytest.mark.parametrize("window", [1, 3, 100])
def test_the_kept_weights_are_the_average_of_an_unchanged_run(run, window):
    steps = []

    def note(trainer):
        steps.append({name: tensor.clone() for name, tensor in trainer.model.state_dict().items()})

    plain = run(overrides=SETTINGS, on_epoch=note)
    averaged = run(overrides=SETTINGS | {"train.average": window})
    assert averaged.curves["loss"].equals(plain.curves["loss"])
    assert averaged.curves["val_loss"].equals(plain.curves["val_loss"]) == (window == 1)

    steps = steps[: averaged.runs[0].best_epoch]
    assert len(steps) > 3
    for name, kept in averaged.trained.tensors["weights"].items():
        if kept.is_floating_point():
            expected = torch.stack([step[name] for step in steps[:window]]).mean(0)
            for step in steps[window:]:
                expected = expected * (1 - 1 / window) + step[name] / window
            torch.testing.assert_close(kept, expected)


def test_batches_are_averaged_one_by_one(run):
    seen = []
    settings = {"train": {"average": 4, "batch_nodes": 30, "epochs": 2}}
    run(
        overrides=settings, on_epoch=lambda trainer: seen.append(float(trainer.average.updates / trainer.batches.count))
    )
    assert seen == [1, 2]
