import json
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from unimask.config.load import load_config
from unimask.config.reading import read_file, read_value
from unimask.config.reference import reference
from unimask.config.schema import json_schema
from unimask.config.zoo import zoo_files

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture(scope="module")
def validator():
    return Draft202012Validator(json.loads((DOCS / "config.schema.json").read_text(encoding="utf-8")))


@pytest.fixture
def no_plugins(monkeypatch):
    """Other tests may have registered components."""
    from unimask.options import Component

    for family in Component.__subclasses__():
        ours = {name: member for name, member in family.choices.items() if member.__module__.startswith("unimask.")}
        monkeypatch.setattr(family, "choices", ours)


def test_the_committed_schema_is_fresh(validator, no_plugins):
    assert validator.schema == json_schema(), "run: unimask schema > docs/config.schema.json"
    Draft202012Validator.check_schema(validator.schema)


def test_the_committed_reference_is_fresh(no_plugins):
    fix = "run: unimask schema --markdown > docs/reference.md"
    assert (DOCS / "reference.md").read_text(encoding="utf-8") == reference(), fix


@pytest.mark.parametrize("name", zoo_files())
def test_the_zoo_is_valid(validator, name):
    validator.validate(read_file(zoo_files()[name]))


def test_a_resolved_config_is_valid(validator):
    validator.validate(load_config("m3dphormer").config.written())


@pytest.mark.parametrize(
    ("text", "valid"),
    [
        ("{extends: gcn, model: {experts: {ring: A^2 - A, global: null, local: {heads: 2}}}}", True),
        ("{nodes: {cluster: {count: 3}, label: null}, train.lr: 1e-3, train: {patience: null}}", True),
        ("{presets: {cora: {model.layers: 2, train: {losses: {agree: 0.3}}}, photo: null}}", True),
        ("{tasks: {node: {model.layers: 2}, link: null}, data: {split: {folds: 5}}}", True),
        ("{encodings: {walk: {count: 4}, mass: null, far: {by: walk, over: A^2}, degree.count: 2}}", True),
        ("{encodings: null, model: {terms: [kind_bias, {by: edge}], block: [mix, {skip: [ffn]}]}}", True),
        ("{tasks: {nodes: {}}}", False),
        ("{encodings: {walk: {cont: 4}}}", False),
        ("{model: {terms: [knid]}}", False),
        ("{modle: {}}", False),
        ("{modle.layers: 2}", False),
        ("{model: {widht: 3}}", False),
        ("{model: {router: bilevl}}", False),
        ("{model: {router: {by: mean, top: 2}}}", False),
        ("{train: {lr: fast}}", False),
        ("{train: {epochs: null}}", False),
        ("{presets: {cora: {train: {epochs: many}}}}", False),
    ],
)
def test_what_users_write(validator, text, valid):
    assert validator.is_valid(read_value(text, "text")) == valid
