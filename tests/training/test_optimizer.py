import pytest
import torch

from unimask.config.training import TrainOptions
from unimask.training.optimizer import Adam, learning_rate


@pytest.mark.parametrize("reference", [torch.optim.Adam, torch.optim.AdamW])
def test_steps_equal_torch(reference):
    start = torch.randn(3, 5, 7, generator=torch.Generator().manual_seed(0))
    ours, theirs = ([torch.nn.Parameter(weight.clone()) for weight in start] for _ in range(2))

    def groups(weights):
        return [{"params": weights[:1], "weight_decay": 0.1}, {"params": weights[1:], "weight_decay": 0.5}]

    optimizer = Adam(groups(ours), dict(zip(ours, "abc", strict=True)), decoupled=reference is torch.optim.AdamW)
    plain = reference(groups(theirs), lr=0.05)
    for _ in range(5):
        optimizer.zero_grad()
        plain.zero_grad()
        for first, second, _unused in (ours, theirs):
            (first * second).sin().sum().backward()
        optimizer.step(0.05)
        plain.step()
    torch.testing.assert_close(ours, theirs)


def test_schedules():
    def rates(**options):
        return [learning_rate(TrainOptions(lr=1, epochs=5, **options), epoch) for epoch in range(1, 6)]

    assert rates() == [1] * 5
    assert rates(warmup=4) == [0.25, 0.5, 0.75, 1, 1]
    assert rates(warmup=2, schedule="cosine") == pytest.approx([0.5, 1, 1, 0.75, 0.25])
    assert rates(warmup=5, schedule="cosine") == pytest.approx([0.2, 0.4, 0.6, 0.8, 1])
