import runpy
import sys

import pytest

import unimask
from tests import small
from unimask import plugins
from unimask.options import Component
from unimask.studies.entries import entries

PLUGIN = """\
import numpy as np
import unimask

class Thirds(unimask.NodeSet, by="thirds"):
    def members(self, graph):
        return np.arange(graph.nodes) % 3
"""
TINY = {"model": {"width": 16, "heads": 2, "layers": 1}, "train.epochs": 2}


@pytest.fixture(autouse=True)
def forget_plugins(monkeypatch):
    for family in Component.__subclasses__():
        monkeypatch.setattr(family, "choices", dict(family.choices))


@pytest.fixture
def file(tmp_path):
    (tmp_path / "thirds.py").write_text(PLUGIN)
    return tmp_path / "thirds.py"


def test_a_run_folder_asks_for_its_plugin_and_never_loads_it(file, tmp_path):
    assert unimask.load_plugin(file) is unimask.load_plugin(file)
    result = unimask.run("m3dphormer", overrides={**TINY, "nodes.cluster": "thirds"}, out=tmp_path / "with")
    unimask.run("m3dphormer", overrides=TINY, out=tmp_path / "without")
    assert unimask.predict(tmp_path / "with").equals(result.predict())

    del unimask.NodeSet.choices["thirds"]
    with pytest.raises(unimask.InputError, match=r"thirds\.py.*--plugin"):
        unimask.load_run(tmp_path / "with")
    assert unimask.load_run(tmp_path / "without").seed == 0


def test_a_broken_plugin_names_its_line_and_can_be_mended(file):
    file.write_text("x = 1\ny = x / 0")
    with pytest.raises(unimask.InputError, match=r"thirds\.py, line 2: .*ZeroDivisionError"):
        unimask.load_plugin(file)
    file.write_text(PLUGIN)
    assert unimask.load_plugin(file).Thirds is unimask.NodeSet.choices["thirds"]


def test_an_installed_package_declares_its_plugin(file, tmp_path, monkeypatch):
    (info := tmp_path / "thirds-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: thirds\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[unimask.plugins]\nthirds = thirds\n")
    monkeypatch.syspath_prepend(tmp_path)
    plugins.load_installed.cache_clear()
    assert unimask.build_mask("member(s)", nodes={"s": "thirds"}).to_dense()[:, -3:].sum(1).max() == 1


@pytest.mark.parametrize("part", ["score", "router"])
def test_a_wrong_shape_never_reaches_a_kernel(part):
    class ShortScore(unimask.Score, by="short"):
        def score(self, w, readers, read):
            return unimask.Scored(read=read.states()[1:, :2])

    class ShortRouter(unimask.Router, by="short"):
        def gates(self, w, project, presence):
            return presence.present[1:]

    with pytest.raises(unimask.InputError, match=f"a {part} gave .* shape"):
        unimask.run("m3dphormer", overrides={**TINY, f"model.{part}": "short"})


@pytest.mark.parametrize(
    ("family", "name"), [("Score", "dot"), ("NodeSet", "metis"), ("MaskFunction", "A"), ("MaskFunction", "M_g1")]
)
def test_a_built_in_name_is_refused_and_nothing_of_the_file_stays(file, family, name):
    built_in = getattr(unimask, family).choices.get(name)
    file.write_text(f"{PLUGIN}class Mine(unimask.{family}, by='{name}'): pass")
    with pytest.raises(unimask.InputError, match=rf"thirds\.py, line 7: .*class Mine: the name '{name}' is built in"):
        unimask.load_plugin(file)
    assert getattr(unimask, family).choices.get(name) is built_in
    assert "thirds" not in unimask.NodeSet.choices


def test_a_reserved_name_is_refused(monkeypatch):
    monkeypatch.setattr(unimask.Router, "_reserved", set())
    unimask.Router.reserve(["spare"])
    with pytest.raises(unimask.InputError, match="'spare' is built in"):

        class Spare(unimask.Router, by="spare"):
            pass


def test_another_plugins_name_is_refused(file, tmp_path):
    first = unimask.load_plugin(file).Thirds
    (tmp_path / "other.py").write_text(PLUGIN.replace("% 3", "% 4"))
    with pytest.raises(unimask.InputError, match=r"other\.py, line 4: .*'thirds' is taken .*thirds\.py"):
        unimask.load_plugin(tmp_path / "other.py")
    assert unimask.NodeSet.choices["thirds"] is first


def test_a_notebook_may_define_its_class_again():
    notebook = {"__name__": "notebook"}
    exec(PLUGIN, notebook)
    exec(PLUGIN.replace("Thirds", "Renamed"), notebook)
    assert unimask.NodeSet.choices["thirds"] is notebook["Renamed"]


def test_a_file_may_be_run_copied_and_edited(file, tmp_path):
    runpy.run_path(str(file), run_name="script")
    unimask.load_plugin(file)
    (tmp_path / "copy.py").write_text(PLUGIN)
    unimask.load_plugin(tmp_path / "copy.py")
    (tmp_path / "copy.py").write_text(PLUGIN.replace("% 3", "% 4"))
    unimask.load_plugin(tmp_path / "copy.py")
    assert unimask.NodeSet.choices["thirds"]().members(small.graph(12)).max() == 3


def config_of(overrides):
    (entry,) = entries("m3dphormer", small.graph(40), overrides)
    return entry.config


def test_only_the_components_that_a_config_picks_or_calls_count_as_used():
    class Learned(unimask.Score, by="learned"):
        pass

    class Band(unimask.MaskFunction, by="band"):
        pass

    assert not Learned.built_in() and unimask.Score.choices["dot"].built_in()
    assert {"Score:learned", "MaskFunction:band"} <= plugins.provided().keys()
    assert plugins.used_by(config_of({"about": "band", "nodes.hub": "learned", "masks.bands": "A"})) == []
    used = plugins.used_by(config_of({"model.experts.local": {"mask": "A|band", "score": "learned"}}))
    assert plugins.provided(used) == {"Score:learned": __file__, "MaskFunction:band": __file__}


def test_a_plugins_digest_follows_the_modules_of_the_user_that_it_imports(file, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    file.write_text(f"from thirds_settings import GROUPS\n{PLUGIN}")

    def digest(groups):
        (tmp_path / "thirds_settings.py").write_text(f"GROUPS = {groups}")
        module = unimask.load_plugin(file)
        del sys.modules[module.__name__], sys.modules["thirds_settings"]
        return module.Thirds.defined_in().digest

    assert digest(3) == digest(3) != digest(30)
