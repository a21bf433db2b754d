from pathlib import Path

import pytest

from tests import small
from tests.studies.tiny import ONE, THREE, graph
from unimask import InputError
from unimask.config.load import load_config
from unimask.studies.ablations import ablated
from unimask.studies.entries import changed, entries
from unimask.studies.sweeps import swept

CUSTOMERS = str(Path(__file__).parents[2] / "examples/customers")


@pytest.mark.parametrize("overrides", [["model.experts.global=null"], {"model": {"experts.global": None, "layers": 1}}])
def test_a_removal_is_a_mistake_only_if_no_config_has_the_name(overrides):
    found = entries([THREE, ONE], graph(), overrides)
    assert [list(entry.config.model.experts) for entry in found] == [["local", "cluster"], ["local"]]
    with pytest.raises(InputError, match="no 'global' to remove"):
        entries([ONE, "gcn"], graph(), overrides)


def test_what_one_config_says_of_the_data_holds_for_all():
    mine = {**ONE, "data": {"path": CUSTOMERS, "split": {"train": 0.5}}}
    theirs, ours = entries(["gcn", mine])
    assert theirs.graph is ours.graph and theirs.data == "customers" and theirs.config.data == ours.config.data
    other = {**THREE, "data": {"split": {"train": 0.3}}}
    with pytest.raises(InputError, match=r"data\.split: .* all models must get the same"):
        entries([mine, other], graph())
    assert len(entries([mine, other], graph(), ["data.split.train=0.4"])) == 2


def test_equal_names_are_told_apart():
    found = entries([ONE, ONE], [graph(), graph()])
    assert len({(entry.name, entry.data) for entry in found}) == 4
    with pytest.raises(InputError, match="'gcn' is given 2 times"):
        entries(["gcn", "gcn"])


def test_a_sweep_is_a_grid_above_presets_and_overrides():
    found = swept(
        entries("m3dphormer", graph(name="squirrel"), ["model.layers=9"]),
        ["nodes.cluster.count=8,16", "model.layers=1,2"],
    )
    assert [(e.config.nodes["cluster"].count, e.config.model.layers) for e in found] == [
        (8, 1),
        (8, 2),
        (16, 1),
        (16, 2),
    ]
    assert found[1].name == "M3Dphormer, nodes.cluster.count=8, model.layers=2" and found[1].config.train.lr == 5e-4


@pytest.mark.parametrize(
    "sweep, message",
    [
        (["model.layers"], "two or more distinct"),
        (["model.layers=2,2"], "two or more distinct"),
        (["model.layrs=1,2"], "--sweep, for One: model.layrs: unknown key. Did you mean 'layers'"),
        (["model.layers=1,x"], "--sweep, for One: model.layers: should be"),
        (["model.experts.local=A,all(real, hub)"], "in quotes"),
        (["data.split.train=0.1,0.2"], "same data and splits"),
        (["train.lr=1,2", "train.lr=3,4"], "given twice"),
        ({"train.epochs": range(1, 2000)}, "the limit is 1,000"),
    ],
)
def test_a_mistaken_sweep_says_why(sweep, message):
    with pytest.raises(InputError, match=message):
        swept(entries(ONE, graph()), sweep)


def test_the_ablations_of_the_headline_model_are_those_of_the_zoo():
    found = {entry.ablation: entry.config.model for entry in ablated(entries("m3dphormer", graph()))}
    files = {f"no {name} expert": f"no_{name}" for name in ("local", "cluster", "global")}
    files |= {"softmax router": "one_gate", "mean router": "mean_router"}
    assert list(found) == [None, *files]
    assert all(found[name] == load_config(f"ablations/{file}").config.model for name, file in files.items())


@pytest.mark.parametrize("name", [name for name in small.MODELS if "/" not in name])
def test_any_config_can_be_ablated(name):
    whole, *others = ablated(entries(name, graph()))
    assert changed(whole.config, {}).written() == whole.config.written()
    experts = whole.config.model.experts
    dropped = [set(experts) - set(other.config.model.experts) for other in others if "expert" in other.ablation]
    assert dropped == [{name} for name in experts if len(experts) > 1]
    for other in (other for other in others if "router" in other.ablation):
        steps = [step for tower in other.config.towers().values() for step in tower.steps.values()]
        assert {step.options.router.by for step in steps if len(step.experts) > 1} == {other.ablation.split()[0]}
