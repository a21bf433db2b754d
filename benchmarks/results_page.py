"""Fill results/page.md with tables of the runs in results/scores.csv and results/trials.csv."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from unimask.config.reading import read_file
from unimask.config.zoo import zoo_files
from unimask.studies.scoring import paired

FOLDER = Path(__file__).resolve().parent / "results"
PAGE = FOLDER.parents[1] / "docs" / "results.md"
PUBLISHED = read_file(FOLDER / "published.yaml")
PAPER = PUBLISHED["m3dphormer"]

MODELS = [name for name in zoo_files() if "/" not in name]
ABLATIONS = [name for name in zoo_files() if name.startswith("ablations/")]
TUNED = ["m3dphormer", "goat", "cobformer", "exphormer", "graph_vit", "gcn_star"]
LEADS = ["m3d_plus", "m3dphormer", "gcn_star"]
TOWERS = ["routed", "spread", "profile"]
CLUSTERS = ["16", "32", "64", "128", "256"]
SMALL = ["cora", "citeseer", "squirrel", "chameleon"]
PLANETOID = ["cora", "citeseer"]  # whose published baselines have 20 labels per class
MISSING = "not measured"


def splits(data):
    """The runs of a row that is measured in full."""
    return {"cora": 10, "citeseer": 5, "squirrel": 10, "chameleon": 10}.get(data, 3)


def read(file):
    return pd.read_csv(FOLDER / file, dtype={"model": str})


@cache
def scores():
    """Read once, when the page is written and all training is done."""
    return read("scores.csv")


def tests(study, data, model, runs=None):
    """In percent, by seed."""
    chosen = scores().query("study == @study and data == @data and model == @model")
    return 100 * chosen.set_index("seed").test[:runs]


def spread(test, runs=0):
    """It says so if there are fewer runs than its table has."""
    if not len(test):
        return MISSING
    text = f"{test.mean():.1f}" + f" ± {test.std():.1f}" * (len(test) > 1)
    return text + f", {len(test)} of {runs} runs" * (len(test) < runs)


def interval(mean, low, high):
    return f"{mean:+.1f}" + ("" if low is None else f" ({low:+.1f} to {high:+.1f})")


def change(test, other):
    """On the seeds that both have."""
    test, other = test.align(other, join="inner")
    return paired(test.tolist(), other.tolist())


def table(header, rows):
    return "\n".join("| " + " | ".join(map(str, cells)) + " |" for cells in [header, ["---"] * len(header), *rows])


def leads():
    rows, means = [], []
    for data, figure in PAPER.items():
        every = [tests("zoo", data, name, splits(data)) for name in LEADS]
        every.append(tests("rival" if data in SMALL else "zoo", data, "gcn_star"))
        if all(map(len, every)):
            means.append([*(test.mean() for test in every), figure])
            gaps = [interval(**change(every[0], other)) for other in every[1::2]]
            rows.append([data, splits(data), *(spread(test, splits(data)) for test in every), *gaps, f"*{figure:.2f}*"])
        else:
            rows.append([data, 0, *[MISSING] * len(every), "", "", f"*{figure:.2f}*"])
    *every, figure = np.mean(means, 0)
    gaps = [f"{every[0] - other:+.2f}" for other in every[1::2]]
    rows.append([f"mean of {len(means)}", "", *(f"{mean:.2f}" for mean in every), *gaps, f"*{figure:.2f}*"])
    names = ["M3D+", "M3Dphormer", "GCN\\*", "GCN\\* tuned further"]
    header = ["Data", "Runs", *names, *(f"M3D+ less {name}" for name in names[1::2]), "*Published M3Dphormer*"]
    return table(header, rows)


def towers():
    rows = [[f"`{name}` alone", *(spread(tests("towers", data, name)) for data in SMALL)] for name in TOWERS]
    return table(["Tower", *SMALL], [*rows, ["all three", *(spread(tests("zoo", data, "m3d_plus")) for data in SMALL)]])


def reproduction():
    rows = []
    for data, figure in PUBLISHED["unfused"].items():
        test = tests("zoo", data, "m3dphormer")
        rows.append([data, len(test), spread(test), f"*{figure}*", f"{test.mean() - figure:+.1f}", f"*{PAPER[data]}*"])
    return table(["Data", "Runs", "Ours", "*Unfused*", "Difference", "*Published*"], rows)


def zoo():
    rows = [("tune", name, "equal budget") for name in TUNED]
    rows += [("zoo", name, "larger budget") for name in LEADS[:2]]
    rows += [("zoo", name, "untuned") for name in MODELS if name not in TUNED + LEADS]
    cells = []
    for study, name, tuning in rows:
        every = [tests(study, data, name, 3) for data in SMALL]
        mean = f"{np.mean([test.mean() for test in every]):.1f}" if all(map(len, every)) else ""
        cells.append([f"`{name}`", tuning, *(spread(test, 3) for test in every), mean])
    return table(["Model", "Tuning", *SMALL, "Mean"], cells)


def baselines():
    def cell(name, data):
        if (figure := PUBLISHED["baselines"][name].get(data)) is None:
            return ""
        test = tests("published", data, name)
        if not len(test) and data not in PLANETOID:  # where the protocols are the same
            test = tests("zoo", data, name)
        mark = "**" * bool(test.mean() < figure - 2)
        ours = f"{mark}{test.mean():.1f}{mark} ({len(test)})" if len(test) else MISSING
        return f"{ours} / *{figure:.1f}*"

    sets = list(PUBLISHED["baselines"]["gcn_star"])
    return table(["Model", *sets], [[f"`{name}`", *(cell(name, d) for d in sets)] for name in PUBLISHED["baselines"]])


def peers():
    rows = []
    for name, data in scores().query("study == 'peers'").groupby(["model", "data"]).groups:
        ours, theirs = (spread(tests(study, data, name)) for study in ("published", "peers"))
        rows.append([f"`{name}`", data, ours, theirs, f"*{PUBLISHED['baselines'][name][data]:.1f}*"])
    return table(["Model", "Data", "Ours", "PyG's layers", "*Published*"], rows)


def ablations():
    rows = []
    for data, figures in PUBLISHED["ablations"].items():
        for name, figure in figures.items():
            test, claimed = tests("ablations", data, f"ablations/{name}"), figure - PAPER[data]
            ours = change(test, tests("zoo", data, "m3dphormer"))
            found = "a loss" if ours["high"] < 0 else "a gain" if ours["low"] > 0 else "a tie"
            size = "inside" if ours["low"] <= claimed <= ours["high"] else "outside"
            rows.append([data, f"`{name}`", spread(test), interval(**ours), found, f"*{claimed:+.1f}*, {size}"])
    return table(["Data", "Ablation", "Ours", "Change", "Reads as", "*Published change*, and our interval"], rows)


def clusters():
    rows = []
    for data in PUBLISHED["ablations"]:
        every = [tests("clusters", data, count) for count in CLUSTERS]
        rows.append([data, *map(spread, every), f"{stats.friedmanchisquare(*every).pvalue:.2f}"])
    return table(["Data", *(f"{count} clusters" for count in CLUSTERS), "Friedman's p"], rows)


def masks():
    """Least squares over all trials, with a constant for each split."""
    trials = read("trials.csv").query("model == 'masks'")
    values = pd.DataFrame(map(json.loads, trials["values"]), trials.index)
    parts = values.notna() & (values != "identity")
    design = np.hstack([parts, pd.get_dummies(trials.data + trials.seed.astype(str))]).astype(float)
    effects, squares, *_ = np.linalg.lstsq(design, 100 * trials.val)
    free = len(design) - len(effects)
    halves = stats.t.ppf(0.975, free) * np.sqrt(np.linalg.inv(design.T @ design).diagonal() * squares / free)
    rows = []
    for key, effect, half in zip(parts, effects, halves, strict=False):
        value = values[key][parts[key]].iloc[0]
        value = (
            value.get("mask", "on") if isinstance(value, dict) else f"{value:g}" if key == "train.average" else value
        )
        rows.append([f"`{key}`", f"`{value}`", f"{effect:+.2f} ± {half:.2f}"])
    return table(["Key", "Value", "Change in the validation score"], rows)


def budgets():
    trials = read("trials.csv")
    sets = list(PUBLISHED["unfused"])

    def counted(model, keys):
        return [len(trials[(trials.model == model) & (trials.data == data)].drop_duplicates(keys)) for data in sets]

    rows = [
        ["M3D+: mask search", *counted("masks", ["seed", "trial"])],
        ["M3D+: settings tried one by one", *counted("m3d_plus", "trial")],
        ["M3D+: votes of towers already trained", *counted("m3d_plus/mixes", "trial")],
        ["M3Dphormer's presets", *(PUBLISHED["unfused_trials"][data] for data in sets)],
        ["Each model on the equal budget", *counted("gcn_star", "trial")],
        ["GCN\\* tuned further, on top of those", *counted("rival", "trial")],
    ]
    return table(["Settings tried", *sets], rows)


def page():
    tables = leads, towers, reproduction, zoo, baselines, peers, ablations, clusters, masks, budgets
    return (FOLDER / "page.md").read_text().format(**{make.__name__: make() for make in tables})
