import shutil

import pytest
import torch

import unimask
from tests.studies.tiny import THREE, graph
from unimask import origins
from unimask.config import zoo
from unimask.masks import partitions
from unimask.studies import cells
from unimask.studies.entries import entries


def key(config=THREE, overrides=None):
    (entry,) = entries(config, graph(), overrides or {})
    return cells.Cell("", entry.config, entry.graph, 0).key(torch.device("cpu"))


@pytest.mark.parametrize("edited", ["__init__.py", "engine/cpu/launch.py", "nn/brand_new.py"])
def test_an_edit_to_unimask_is_another_cell_and_a_move_is_not(edited, tmp_path, monkeypatch):
    before = key()
    copy = shutil.copytree(origins.PACKAGE, tmp_path / "unimask", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(origins, "PACKAGE", copy)
    assert key() == before
    with (copy / edited).open("a") as file:
        file.write("EDITED = True\n")
    assert key() != before


def test_an_edit_to_a_parent_in_the_zoo_is_another_cell(tmp_path, monkeypatch):
    monkeypatch.setattr(zoo, "ZOO", tmp_path)
    (tmp_path / "child.yaml").write_text("extends: parent")

    def key_with(layers):
        (tmp_path / "parent.yaml").write_text(f"model: {{layers: {layers}, experts: {{local: A}}}}")
        return key("child")

    assert key_with(1) == key_with(1) != key_with(2)


def test_a_plugin_that_is_edited_but_not_loaded_again_is_neither_version(tmp_path, monkeypatch):
    monkeypatch.setattr(unimask.Router, "choices", dict(unimask.Router.choices))
    file = tmp_path / "router.py"
    keys = []
    for factor in 1, 2:
        file.write_text(f"import unimask\nclass Scaled(unimask.Router, by='scaled'):\n    pass  # {factor}")
        if keys:
            keys.append(key(overrides={"model.router": "scaled"}))
        unimask.load_plugin(file)
        keys.append(key(overrides={"model.router": "scaled"}))
    assert len(set(keys)) == 3


def test_another_partitioner_is_another_cell():
    with partitions.using(partitions.METIS):
        first = key()
    with partitions.using(partitions.BISECTION):
        assert key() != first
