import base64
import csv
import json
import os
import re
import shutil
import subprocess
from html import unescape
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import unimask
from tests import small
from unimask.cli import app
from unimask.data import split
from unimask.diagnostics.learned import similarity

CLASSES = ["<script>document.title='run'</script>", "$\\nope^$", "=1+1 [b]日本"]
IDS = ["<img src=x onerror=alert(1)>", "007", "7", "=cmd()", *(f"n{row}" for row in range(4, 60))]
EXPERT = "_<i>$x^$"
CONFIG = {
    "name": "<b>Mine</b>",
    "nodes": {"cluster": {"by": "column", "name": "town"}},
    "model": {"width": 16, "heads": 2, "readout": "sum", "experts": {EXPERT: "A", "town": "M_c4", "global": "M_g3"}},
    "train": {"epochs": 4, "lr": 0.03, "baselines": False},
    "engine": {"mode": "sparse"},
}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Tables with awkward names under `graph`, the same with other edges under `other`, and two seeds under `run`."""
    folder, graph = tmp_path_factory.mktemp("inspect"), small.graph(60)
    nodes = [[name, CLASSES[row % 3], "NESW"[row % 4], row % 3 + row % 5] for row, name in enumerate(IDS)]
    edges = [[IDS[u], IDS[v]] for u, v in graph.edge_index.T.tolist()]
    (folder / "graph").mkdir()
    for name, rows in {"nodes": [["id", "label", "town", "size"], *nodes], "edges": [["from", "to"], *edges]}.items():
        with (folder / f"graph/{name}.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(rows)
    shutil.copytree(folder / "graph", folder / "other")
    (folder / "other/edges.csv").write_text("from,to\nn4,n5\nn5,n6\n")
    unimask.run(CONFIG, folder / "graph", runs=2, out=folder / "run")
    return folder


@pytest.fixture(scope="module")
def found(home):
    return unimask.inspect(home / "run", node="007", out=home / "page")


def command(*arguments, status=0):
    done = CliRunner().invoke(app, ["inspect", *map(str, arguments)], catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done


def test_the_json_of_masks_and_of_a_config(home):
    arguments = "--data", home / "graph", "--set", "nodes.cluster.count=5", "--json"
    ring, part, leak = json.loads(
        command("--mask", "A^2 - A", "--mask", "M_c1", "--mask", "member(label)", *arguments).stdout
    )["masks"]
    assert (ring["name"], ring["expression"], ring["leaks_labels"]) == ("A^2 - A", "((A^2) - A)", False)
    assert ring["entries"] == unimask.build_mask("A^2 - A", home / "graph").nnz
    assert (part["entries"], part["receptive_field"], part["label_consistency"]) == (25, 0, None)
    assert (leak["label_consistency"], leak["leaks_labels"]) == (1, True)
    masks = json.loads(command("m3dphormer", "--mask", "E", *arguments).stdout)["masks"]
    assert [(m["name"], m["expression"]) for m in masks] == [
        ("local", "A"),
        ("cluster", "M_c4"),
        ("global", "M_g3"),
        ("E", "E"),
    ]


def test_the_terminal_summaries(home):
    assert re.search(r"real reads real +dense", command("--mask", "M_g1").stdout)
    assert "on the validation nodes" in command(home / "run").stdout
    assert "Node 007 is predicted to be" in command(home / "run", "--node", "007").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "needs a config, a run folder or a mask"),
        (["--mask", "A |"], "--mask: "),
        (["m3dphormr"], "Did you mean 'm3dphormer'"),
        (["gcn", "--node", "1"], "needs a run folder"),
        (["gcn", "--seed", "-1"], "--seed: "),
        (["graph"], "is not a run folder"),
        (["run", "--node", "07"], "--node: graph has no node '07'"),
        (["run", "--data", "other"], "is not the graph that this run was trained on"),
        (["run", "--data", "demo"], "but the run was trained on 5"),
        (["run", "--set", "model.width=8"], "only keys under 'data'"),
        (["run", "--set", "data.split=random"], "the split that it was trained on"),
        (["run", "--out", "graph/nodes.csv/page"], "is a file"),
    ],
)
def test_mistakes(home, monkeypatch, arguments, message):
    monkeypatch.chdir(home)
    assert message in command(*arguments, status=2).stderr


def test_changed_labels_are_refused_and_a_moved_graph_is_not(home, found, tmp_path):
    moved = Path(shutil.copytree(home / "graph", tmp_path / "graph"))
    assert unimask.inspect(home / "run", moved).to_dict()["run"] == found.to_dict()["run"]
    (moved / "nodes.csv").write_bytes((moved / "nodes.csv").read_bytes().replace(CLASSES[1].encode(), b"", 1))
    with pytest.raises(unimask.InputError, match="labels or its split have changed"):
        unimask.inspect(home / "run", moved)


@pytest.mark.parametrize("all_labels", [False, True])
def test_a_runs_figures_equal_a_plain_calculation(home, all_labels):
    found = unimask.inspect(home / "run", all_labels=all_labels, seed=1)
    run, graph = found.to_dict()["run"], found.graph
    nodes = found.nodes.loc[graph.ids]
    result = json.loads((home / "run/results.json").read_text())["runs"][1]
    assert run["accuracy"] == pytest.approx(result["test" if all_labels else "val"])
    assert [len(epochs) for epochs in run["curves"].values()] == [4, 4]

    chosen = split(graph, unimask.load_run(home / "run").config.data, 1)
    scored, y = (chosen.test if all_labels else chosen.val).numpy(), graph.y.numpy()
    guess = unimask.load_run(home / "run", 1).predict().set_index("id")["prediction"][graph.ids]
    guess = guess.map(graph.classes.index).to_numpy()
    assert run["confusion"] == [[(scored & (y == a) & (guess == b)).sum() for b in range(3)] for a in range(3)]

    near = unimask.build_mask("A - I", graph).to_dense().numpy()
    known = np.ones(60, bool) if all_labels else ~chosen.test.numpy()
    with np.errstate(invalid="ignore"):
        homophily = np.where(known, (near & known & (y[:, None] == y)).sum(1) / (near & known).sum(1), np.nan)
    np.testing.assert_allclose(nodes["homophily"], homophily)
    for by, name, inside in ("by_degree", "2-3", near.sum(1) // 2 == 1), ("by_homophily", "0-20%", homophily < 0.2):
        group = next(group for group in run[by] if group["group"] == name)
        assert (group["nodes"], group["scored"]) == (inside.sum(), (inside & scored).sum())
        assert group["accuracy"] == pytest.approx((guess == y)[inside & scored].mean())
        gates = found.gates.loc[graph.ids].xs("town", axis=1, level="expert")
        assert group["gates"]["town"] == pytest.approx(gates[inside].to_numpy().mean())
    assert sum(group["nodes"] for group in run["by_degree"]) == 60 and len(run["similarity"]["main"]) == 3


def test_similarity_is_the_mean_over_distinct_pairs():
    states = torch.randn(30, 5, generator=torch.Generator().manual_seed(0)).relu() * (torch.arange(30) > 2)[:, None]
    cosines = torch.cosine_similarity(states[:, None], states[None], dim=2)
    assert similarity(states) == pytest.approx(float(cosines[~torch.eye(30, dtype=torch.bool)].mean()), abs=1e-6)


def test_a_node_is_explained_in_the_users_names(home, found):
    node, table = found.to_dict()["node"], found.attention("007")
    assert node["prediction"] == unimask.predict(home / "run").set_index("id")["prediction"]["007"]
    assert set(table["node"]) == {"007"} and set(table[table["set"] == "label"]["read"]) == set(CLASSES)
    assert set(table[table["set"] == "cluster"]["read"]) == {"E"} and len(node["experts"]) == 6
    for expert in node["experts"]:
        own = table[(table["step"] == expert["step"]) & (table["expert"] == expert["expert"])]
        weights = own.groupby("read")["weight"].mean().nlargest(5)
        assert {read["id"]: read["weight"] for read in expert["strongest"]} == pytest.approx(weights.to_dict())
        assert expert["gate"] == found.gates.loc["007", (expert["step"], expert["expert"])]


def test_a_test_nodes_label_shows_nowhere(found):
    hidden = split(found.graph, found.learned.model.binding.architecture.data, found.learned.seed).test.nonzero()[:, 0]
    for row in hidden[:3].tolist():
        node = found.learned.explain(row)
        assert node["label"] is None and node["homophily"] is None
        assert {
            read["label"] for e in node["experts"] for read in e["strongest"] if read["id"] == found.graph.ids[row]
        } == {None}


def test_a_result_needs_no_folder_and_a_lone_expert_has_no_gates(tmp_path):
    config = CONFIG | {"nodes": {}, "model": CONFIG["model"] | {"experts": {"only": "A"}}}
    found = unimask.inspect(unimask.run(config, small.graph()), out=tmp_path)
    assert found.gates.shape == (40, 0) and "has no gates" in (tmp_path / "inspect.html").read_text(encoding="utf-8")
    with pytest.raises(unimask.InputError, match="Only a trained model"):
        unimask.inspect(config, small.graph()).attention(0)


def test_names_stay_text_in_the_files(home, found):
    html = (home / "page/inspect.html").read_text(encoding="utf-8")
    pictures = [ElementTree.fromstring(base64.b64decode(code)) for code in re.findall(r'base64,([^"]*)"', html)]
    words = {text.strip() for picture in pictures for text in picture.itertext()}
    assert {EXPERT, *CLASSES[1:]} <= words and not re.search("<script|<b>|<i>|<img src", html)
    with (home / "page/inspect-nodes.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [row["id"] for row in rows[:4]] == [IDS[0], "007", "7", "'=cmd()"]
    assert not any(cell.startswith("=") for row in rows for cell in row.values())


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_the_page_in_a_browser(home, found, tmp_path):
    """The page's policy forbids scripts, so a page around it reports what the browser made of it."""
    (tmp_path / "outer.html").write_text(
        f"""<iframe width="1000" src="{(home / "page/inspect.html").as_uri()}"></iframe><pre></pre><script>
        onload = () => {{
          const page = frames[0].document;
          document.querySelector("pre").textContent = JSON.stringify({{
            title: page.title,
            text: page.body.innerText,
            widths: [...page.images].map(image => image.naturalWidth),
            foreign: page.querySelectorAll("script, b, i, [src]:not([src^='data:'])").length,
            overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
          }});
        }};</script>""",
        encoding="utf-8",
    )
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --allow-file-access-from-files --enable-logging=stderr"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    browser = [shutil.which("chromium"), *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
    done = subprocess.run([*browser, (tmp_path / "outer.html").as_uri()], capture_output=True, check=True, timeout=300)
    seen = json.loads(unescape(re.search("<pre>(.*?)</pre>", done.stdout.decode(), re.DOTALL)[1]))
    assert seen["title"] == "<b>Mine</b> on graph" and all(name in seen["text"] for name in [EXPERT, *CLASSES])
    assert len(seen["widths"]) == 7 and min(seen["widths"]) > 200
    assert (seen["foreign"], seen["overflow"]) == (0, 0) and b"Content Security Policy" not in done.stderr
