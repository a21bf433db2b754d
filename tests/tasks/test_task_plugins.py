"""A new metric, and a new task, are one file each."""

import numpy as np
import pytest

import unimask
from unimask import plugins
from unimask.errors import InputError

METRIC = """
import unimask

class Worst(unimask.Metric, by="worst-error"):
    label_types = ("number",)
    higher_is_better = False

    def compute(self, predictions, labels):
        return (predictions - labels).abs().max()
"""

TASK = """
import torch
from unimask.tasks import Regression

class Positive(Regression, by="positive"):
    def fit(self, graph, labels, weights):
        return {"typical": labels.log().mean(0)}

    def targets(self, labels):
        return (labels.log() - self.fitted["typical"]).float()

    def predictions(self, outputs):
        return torch.exp(outputs + self.fitted["typical"])
"""


@pytest.fixture
def plugin(tmp_path):
    """Loads a source. With none, it is as if the process had never loaded one."""

    def load(source=""):
        (tmp_path / "mine.py").write_text(source)
        return plugins.load_plugin(tmp_path / "mine.py")

    yield load
    load()


def test_a_metric(run, graph, plugin, tmp_path):
    plugin(METRIC)
    data = graph("number")
    result = run(data, settings={"data.metric": "worst-error", "train.baselines": True}, out=tmp_path / "run")
    errors = abs(result.predict()["prediction"] - data.y[:, 0].numpy())
    assert result.val.mean == result.curves["val"].min() == pytest.approx(errors[data.val_mask.numpy()].max())
    assert list(result.metrics) == ["mae", "rmse", "r2", "worst-error"]
    plugin()
    with pytest.raises(InputError, match=r"needs the plug-in that defines Metric:worst-error, which was .*mine\.py"):
        unimask.predict(tmp_path / "run", data)


def test_a_task(run, graph, plugin, tmp_path):
    plugin(TASK)
    data = graph("number")
    data.y = data.y.div(5).exp()
    settings = {"data.task": "positive", "train.epochs": 40, "train.baselines": True}
    result = run(data, settings=settings, out=tmp_path / "run")
    predicted = unimask.predict(tmp_path / "run", data)["prediction"]
    assert predicted.min() > 0
    assert np.abs(predicted - data.y[:, 0].numpy())[data.test_mask.numpy()].mean() == pytest.approx(result.test.mean)
    assert result.test.mean < result.baselines["mean"].mean
    assert result.task == "positive"
    plugin()
    with pytest.raises(InputError, match="needs the plug-in that defines Task:positive"):
        unimask.predict(tmp_path / "run", data)


def test_an_epoch_without_a_score_is_never_the_best(run, graph, plugin):
    def nan_at(calls):
        module = plugin(METRIC.replace("return", "CALLS.append(1)\n        return NAN(len(CALLS)) +") + "CALLS = []")
        module.CALLS.clear()
        module.NAN = lambda call: np.nan if call in calls else 0
        return run(graph("number"), settings={"data.metric": "worst-error"})

    result = nan_at([2])  # the first call checks the labels
    assert np.isnan(result.curves["val"][0])
    assert result.val.mean == result.curves["val"].min()
    with pytest.raises(InputError, match="worst-error is nan at the best epoch"):
        nan_at(range(2, 100))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (METRIC.replace("higher_is_better = False", ""), "must set higher_is_better"),
        (METRIC.replace("worst-error", "mae"), "'mae' is built in"),
        (TASK.replace('"positive"', '"link"'), "'link' is built in"),
        ("import unimask\nclass New(unimask.Task, by='new'): pass", "must set label_type"),
    ],
)
def test_mistakes(plugin, source, message):
    with pytest.raises(InputError, match=message):
        plugin(source)
