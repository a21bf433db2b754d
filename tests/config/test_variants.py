import pytest

from unimask.config.load import load_config
from unimask.errors import InputError

BASE = {"model": {"experts.local": "A", "layers": 1, "width": 8}}
TASKS = {"tasks": {"node": {"model.layers": 2, "model.width": 16}, "graph": {"model.layers": 7}}}


def sizes(config, *overrides):
    model = load_config(config, None, overrides).config.model
    return model.layers, model.width


def test_the_tasks_section_lies_between_the_file_and_its_preset():
    preset = {"presets": {"demo": {"model.layers": 3}}}
    assert sizes(BASE | TASKS) == sizes(BASE | TASKS, "data.task=regression") == (2, 16)
    assert sizes(preset | BASE | TASKS) == (3, 16)
    assert sizes(preset | BASE | TASKS, "model.layers=4") == (4, 16)
    assert sizes(BASE | TASKS, "tasks=null") == sizes(BASE | TASKS, "tasks.node=null") == (1, 8)


def test_a_child_beats_its_parents_task(tmp_path):
    (tmp_path / "parent.yaml").write_text(repr(BASE | TASKS))
    assert sizes({"extends": str(tmp_path / "parent.yaml"), "model.layers": 5}) == (5, 16)


@pytest.mark.parametrize(
    ("tasks", "message"),
    [
        ({"nodes": {"model.layers": 2}}, r"tasks\.nodes: unknown task\. Did you mean 'node'"),
        ({"link": {"model.layrs": 2}}, "Did you mean 'layers'"),
        ({"node": 3}, "should be a mapping, as in 'tasks: "),
        ({"graph": None}, "no 'graph' to remove"),
    ],
)
def test_a_mistaken_task_says_why(tasks, message):
    with pytest.raises(InputError, match=message):
        sizes(BASE | {"tasks": tasks})
