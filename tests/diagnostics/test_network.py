import json
import re
from pathlib import Path

import pytest
import torch
from typer.testing import CliRunner

import unimask
from tests import small
from tests.studies.tiny import THREE, graph, numbers, tags
from unimask.cli import app

CUSTOMERS = str(Path(__file__).parents[2] / "examples/customers")


def command(*arguments):
    done = CliRunner().invoke(app, ["summary", *arguments], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


@pytest.mark.parametrize("name", small.MODELS)
def test_the_parts_add_up_to_the_model_and_their_widths_follow_on(name):
    found = unimask.summary(name, graph(), overrides=small.SHAPE)
    model = small.model(name, graph())
    parts = [part for tower in found["towers"] for part in tower["parts"]]
    total = sum(part["parameters"] * max(len(part["layers"]), 1) for part in parts)
    total += found["fuse"]["parameters"] if found["fuse"] else 0
    assert found["parameters"] == total == sum(weight.numel() for weight in model.parameters())
    assert {e["name"] for part in parts for e in part["experts"]} == set(model.binding.architecture.model.experts)
    for tower in found["towers"]:
        passed = [part for part in tower["parts"] if part["in_width"]]
        assert [part["in_width"] for part in passed[1:]] == [part["out_width"] for part in passed[:-1]]


@pytest.mark.parametrize("on", [graph, numbers, tags])
def test_the_total_is_that_of_a_run(on):
    overrides = {"model.label_input": 0.5, "encodings.degree.count": 3, "train.epochs": 1}
    found = unimask.summary(THREE, on(), overrides=overrides)
    assert found["parameters"] == unimask.run(THREE, on(), overrides=overrides).parameters


def test_no_weight_is_made():
    state = torch.get_rng_state()
    found = unimask.summary("m3dphormer", overrides={"model.width": 16384, "model.layers": 100})
    assert found["parameters"] > 2e11 and torch.equal(state, torch.get_rng_state())
    assert [mask["entries"] for mask in found["masks"]] == [None] * 3


def test_the_command_with_and_without_data():
    text = command("cobformer")
    for line in (
        r"Tower transformer ",
        r"layer 1: merge +\[mix, relu, add\], router sum +64 -> 64",
        r"pool +member\(cluster\)\.T\n",
        r"cluster \(by metis\)",
    ):
        assert re.search(line, text), line
    assert re.search(r"layers 1-3: step .* 3 x [\d,]+\n", command("m3dphormer", "--set", "model.layers=3"))

    arguments = "gcn", "--data", CUSTOMERS, "--set", "presets.customers={model.width: 7}"
    found = json.loads(command(*arguments, "--json"))
    entries = unimask.build_mask("A", CUSTOMERS).nnz
    assert found["masks"] == [{"expert": "local", "mask": "A", "entries": entries}] and found["preset"] == "customers"
    assert all(words in command(*arguments) for words in ("Preset: customers", f"{entries:,}", "7 -> 7"))
