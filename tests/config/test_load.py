import pytest
from hypothesis import given
from hypothesis import strategies as st

from unimask.config.load import load_config
from unimask.config.merge import NothingToRemove
from unimask.config.reading import to_yaml
from unimask.config.zoo import zoo_files
from unimask.errors import InputError

PARENT = """\
name: Parent
about: The parent.
differs: [Much]
nodes: {cluster: {by: metis, count: 8, halo: 1}, coarse: {by: metis, count: 2}}
masks: {near: M_c4(coarse)}
model:
  width: 16
  heads: 2
  layers: 3
  experts:
    local: {mask: A, score: additive}
    cluster: {mask: M_c4, heads: 1}
    wide: near
    global: M_g3
  router: {by: softmax, top: 2}
train: {lr: 1e-3, epochs: 7, loss_on: [real, label]}
presets:
  Cora: {model.layers: 4, train: {lr: 0.5, epochs: 8}, data.split: public}
"""


@pytest.fixture(autouse=True)
def parent(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "parent.yaml").write_text(PARENT)


@pytest.fixture
def child(tmp_path):
    def load(text="", *overrides, data=None):
        (tmp_path / "child.yaml").write_text(f"extends: parent.yaml\n{text}")
        return load_config("child.yaml", data, list(overrides)).config

    return load


def test_precedence(child):
    assert child().model.layers == 3
    assert child(data="cora").model.layers == 4
    assert child("model: {layers: 5}", data="cora").model.layers == 5
    text = "model: {layers: 5}\npresets: {cora: {model: {layers: 6}}}"
    assert child(text, data="CORA").model.layers == 6
    config = child(text, "model.layers=7", "model.layers=8", data="cora")
    assert (config.model.layers, config.train.lr, config.data.split) == (8, 0.5, "public")


def test_a_preset_follows_the_graph_that_the_config_names(child):
    assert child("data: {name: cora}").model.layers == 4
    assert child("data: {name: cora}", data="demo").model.layers == 3
    assert load_config("parent.yaml", "cora").preset == "cora"


def test_presets_can_be_turned_off(child):
    assert child("presets: {cora: null}", data="cora").model.layers == 3
    assert child("", "presets=null", data="cora").model.layers == 3


def test_descriptions_are_not_inherited(child):
    config = child()
    assert (config.name, config.about, config.differs) == ("child", "", ())


def test_mappings_merge_new_keys_go_last_and_lists_are_replaced(child):
    config = child(
        "model:\n  experts:\n    ring: A^2 - A\n    cluster: M_c3\n    global: null\ntrain: {loss_on: [real]}"
    )
    assert list(config.model.experts) == ["local", "cluster", "wide", "ring"]
    assert (config.model.experts["cluster"].mask, config.model.experts["cluster"].heads) == ("M_c3", 1)
    assert (config.train.loss_on, config.train.epochs) == (("real",), 7)
    assert child("", "model.experts.global.heads=1").model.experts["global"].mask == "M_g3"


def test_a_new_by_discards_the_old_parameters(child):
    assert child("model: {router: softmax}").model.router.top == 2
    assert child("model: {router: mean}").model.router.by == "mean"
    assert child("nodes: {cluster: {count: 3, by: learned}}").nodes["cluster"].written() == {
        "by": "learned",
        "count": 3,
    }
    assert child("model: {router: mean}", "model.router=softmax", "model.router.top=1").model.router.top == 1


def test_null_turns_an_option_off(child):
    assert child("", "train.patience=null").train.patience is None


def test_a_heading_with_nothing_under_it_changes_nothing(child):
    assert child("nodes:\n  # cluster: null\ntrain:\n") == child()


def test_a_set_that_exists_by_default_can_be_changed(child):
    assert child("", "nodes.hub.count=3").nodes["hub"].written() == {"by": "learned", "count": 3}


def test_removing_a_node_set_removes_all_that_needs_it(child):
    config = child("encodings: {walk: {count: 2, over: near}}", "nodes.coarse=null")
    assert (list(config.model.experts), config.encodings) == (["local", "cluster", "global"], {})
    config = child("nodes: {label: null, cluster: null}")
    assert (list(config.model.experts), config.train.loss_on) == (["local", "wide"], ("real",))
    assert child("", "nodes.cluster=null", "model.experts.cluster=null") == child("", "nodes.cluster=null")


def test_a_set_that_exists_by_default_can_be_removed(child):
    assert child("", "model.experts.hubs=M_g2", "nodes.hub=null") == child()


@given(st.data())
def test_any_override_gives_a_config_or_a_plain_error(data):
    key, content = [], load_config("parent.yaml").config.written()
    while isinstance(content, dict) and (not key or data.draw(st.booleans())):
        key.append(data.draw(st.sampled_from([*content, "other"])))
        content = content.get(key[-1])
    value = data.draw(st.sampled_from([None, {}, [], [[1]], "x", -1, True, {"a": None}, {"by": [1]}]))
    try:
        config = load_config("parent.yaml", None, {".".join(key): value}).config
    except InputError as error:
        assert str(error).startswith(("overrides: ", "parent.yaml, line"))
    else:
        assert load_config(config.written()).config.written() == config.written()


def test_a_removed_expert_leaves_the_use_lists(child):
    config = child("model: {steps: {first: {use: [local, wide]}, rest: {}}}", "model.experts.wide=null")
    assert list(config.model.steps["first"].use) == ["local"]


def test_nothing_to_remove_names_its_key(child):
    with pytest.raises(NothingToRemove) as error:
        child("", "nodes.hub=null")
    assert error.value.key == "nodes.hub"


def test_data_paths_are_relative_to_the_file_that_names_them(tmp_path, child):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/data.yaml").write_text("data: {edges: e.csv, nodes: n.csv, split: {train: 0.5}}")
    data = child("", "data.nodes=m.csv", "data.split.val=0.3", "data.types.a.b=text", data="sub/data.yaml").data
    assert (data.edges, data.nodes) == (str(tmp_path / "sub/e.csv"), str(tmp_path / "m.csv"))
    assert (data.split.train, data.split.val, data.types) == (0.5, 0.3, {"a.b": "text"})


def test_another_graph_replaces_the_files_of_the_config(tmp_path, child):
    data = child("data: {edges: e.csv, nodes: n.csv, features: x.npy, label: kind}", data=".").data
    assert data.model_dump(exclude_defaults=True) == {"path": str(tmp_path), "label": "kind"}


def test_a_new_folder_may_hold_files_of_the_same_names(tmp_path, child):
    (tmp_path / "new").mkdir()
    (tmp_path / "new/e.csv").touch()
    data = child("data: {edges: e.csv, nodes: n.csv}", data="new").data
    assert data.edges == str(tmp_path / "new/e.csv") and data.nodes is None
    with pytest.raises(InputError, match="lies outside the graph's folder"):
        child("", "data.edges=parent.yaml", data="new")


@pytest.mark.parametrize("key, file", [("features", "x.npy"), ("nodes", "nodes.csv"), ("edges", "edges.csv")])
def test_a_named_file_is_never_swapped_for_the_folders_own(tmp_path, child, key, file):
    (tmp_path / "new").mkdir()
    for path in tmp_path / file, tmp_path / "new" / file:
        path.touch()
    with pytest.raises(InputError, match=f"{file} lies outside the graph's folder"):
        child("", f"data.{key}={file}", data="new")
    with pytest.raises(InputError, match=f"{file} lies outside the graph's folder"):
        child(written := f"data: {{path: new, {key}: {file}}}")
    (tmp_path / "run.json").touch()
    assert child(written).data.path == str(tmp_path / "new")


def test_search_keeps_its_dotted_keys(child):
    config = child("search: {train.lr: {low: 1e-4}, model.width: [8]}", "search.model.width=null")
    assert config.search == {"train.lr": {"low": 1e-4}}


def test_a_dict_is_a_config_and_is_left_alone():
    mine = {"extends": "parent.yaml", "model": {"experts": {"global": None}}}
    config = load_config(mine, None, {"train.epochs": 2, "model": {"layers": 1}}).config
    assert (config.train.epochs, config.model.layers, len(config.model.experts)) == (2, 1, 3)
    assert mine == {"extends": "parent.yaml", "model": {"experts": {"global": None}}}


@pytest.mark.parametrize("name", zoo_files())
def test_a_resolved_config_loads_as_itself(name, tmp_path):
    config = load_config(name, "cora").config
    (tmp_path / "resolved.yaml").write_text(to_yaml(config.written()), encoding="utf-8")
    assert load_config("resolved.yaml").config.model_dump_json() == config.model_dump_json()


@pytest.mark.parametrize(
    ("text", "overrides", "message"),
    [
        ("model:\n  widht: 3", [], "child.yaml, line 3: model.widht: unknown key. Did you mean 'width'"),
        ("modle: {}", [], "child.yaml, line 2: modle: unknown key. Did you mean 'model'"),
        ("model:\n  experts:\n    local: {scor: dot}", [], "line 4: model.experts.local.scor: .*'score'"),
        ("nodes: {cluster: {cuont: 3}}", [], "line 2: nodes.cluster.cuont: .*'count'"),
        ("presets:\n  photo: {train.rl: 1}", [], "line 3: train.rl: unknown key"),
        ("presets: {photo: 3}", [], "presets.photo: should be a mapping"),
        ("model: {router: bilevl}", [], "line 2: model.router.*Did you mean 'bilevel'"),
        ("model:\n  experts:\n    globl: null", [], "line 4: .*no 'globl' to remove. Did you mean 'global'"),
        ("model:\n  experts:\n    ring: A^^2", [], "line 4: model.experts.ring"),
        ("model.layers: 2\nmodel: {layers: 3}", [], "line 3: model.layers: is repeated"),
        ("masks: {a: b, b: a}", [], "child.yaml, line 2: masks.*a -> b -> a"),
        ("train: {loss_on: [real, lable]}", [], "line 2: train.loss_on: .*Did you mean 'label'"),
        ("train: {losses: {output: 0}}", [], "no term reads the labels"),
        ("train: 3", [], "line 2: train: should be a mapping"),
        ("", ["train.epochs=0"], "--set train.epochs=0: train.epochs: should be greater than 0, not 0"),
        ("", ["train.epochs=true"], "train.epochs: should be a number"),
        ("", ["train.lr=null"], "train.lr: cannot be turned off"),
        ("", ["train.lr=.nan"], "train.lr: should be a valid number"),
        ("", ["train.optimizer=adma"], "Did you mean 'adam'"),
        ("", ["epochs=3"], "Did you mean 'train.epochs'"),
        ("model: {lr: 1}", [], "Did you mean 'train.lr'"),
        ("presets: {" + ", ".join(f"p{n}: {{}}" for n in range(300)) + "}", [], "more than 256"),
        ("", ["train.lr"], "has no value"),
        ("", ["train..lr=1"], "is not a key"),
        ("", ["data.lable=x"], "--set data.lable=x: data.lable: unknown key. Did you mean 'label'"),
        ("", ["data.split.trian=0.5"], "data.split.trian: unknown key. Did you mean 'train'"),
        ("", ["model.heads=3", "model.experts=null"], "--set model.experts=null: model.experts: none is left"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_mistakes_name_the_place_the_key_and_the_fix(child, text, overrides, message):
    with pytest.raises(InputError, match=message):
        child(text, *overrides)


def test_a_mistake_in_a_parent_names_the_parent(tmp_path, child):
    (tmp_path / "parent.yaml").write_text(PARENT.replace("heads: 2", "haeds: 2"))
    with pytest.raises(InputError, match=r"parent\.yaml, line 8: model\.haeds"):
        child("model: {layers: 1}")


def test_cycles_and_long_chains_of_extends(tmp_path, child):
    (tmp_path / "parent.yaml").write_text("extends: ./child.yaml")
    with pytest.raises(InputError, match=r"child\.yaml -> parent\.yaml -> child\.yaml"):
        child()
    for number in range(40):
        (tmp_path / f"{number}.yaml").write_text(f"extends: {number + 1}.yaml")
    with pytest.raises(InputError, match="more than 32 parents"):
        load_config("0.yaml")


def test_zoo_names(tmp_path):
    (tmp_path / "m3dphormer.yaml").write_text("extends: m3dphormer")
    assert load_config("m3dphormer.yaml").config.name == "m3dphormer"
    assert load_config("m3dphormer").config.name == load_config("zoo/m3dphormer.yaml").config.name == "M3Dphormer"
    assert "local" not in load_config("ablations/no_local").config.model.experts
    with pytest.raises(InputError, match="Did you mean 'm3dphormer'"):
        load_config("m3dformer")
