"""Train the studies behind docs/results.md, keep each run under results/, and write that page.

python benchmarks/results.py                      # only write the page
python benchmarks/results.py STUDY DATA...        # train first; finished runs are kept under runs/results
"""

import argparse
import json
from pathlib import Path

import pandas as pd
from filelock import FileLock
from results_page import (
    ABLATIONS,
    CLUSTERS,
    FOLDER,
    LEADS,
    MODELS,
    PAGE,
    PUBLIC,
    PUBLISHED,
    SMALL,
    TUNED,
    page,
    read,
    splits,
)

import unimask
from unimask.config.load import load_config

TRIALS = 8
OUT = Path("runs/results")


def as_published(model, data):
    """The model without the presets that we tuned, and with its authors' settings where we know them."""
    if model not in TUNED:
        return {"extends": model}
    return {"extends": model, "presets": None, **PUBLISHED["settings"].get(model, {}).get(data, {})}


def keep(file, keys, rows):
    """Rows replace those with the same keys. Several studies may run side by side."""
    with FileLock(OUT / "lock"):
        rows = pd.concat([read(file), rows]) if (FOLDER / file).exists() else rows
        rows.drop_duplicates(keys, keep="last").sort_values(keys).convert_dtypes().to_csv(FOLDER / file, index=False)


def score(study, data, name, config, runs):
    (result,) = unimask.compare(config, data, runs=runs, out=OUT / data / name).attrs["results"]
    rows = pd.DataFrame(result["runs"])[["seed", "val", "test", "best_epoch", "epochs"]].round(5)
    rows = pd.DataFrame({"study": study, "data": data, "model": name, **rows})
    keep("scores.csv", ["study", "data", "model", "seed"], rows)
    print(f"{study}, {data}, {name}: val {rows.val.mean():.1%} over {runs} runs", flush=True)


def search(data, name, config, seed=0, **options):
    """No trial reads a test label."""
    table = unimask.tune(config, data, trials=TRIALS, seed=seed, out=OUT / data / name, **options)
    summary = table.attrs["summary"]
    rows = pd.DataFrame(summary["trials"]).drop(columns="error").round(5)
    rows = pd.DataFrame({"data": data, "model": name, "seed": seed, **rows, "values": rows["values"].map(json.dumps)})
    keep("trials.csv", ["data", "model", "seed", "trial"], rows)
    print(f"search, {data}, {name}: trial {summary['best']['trial']}, {summary['best']['values']}", flush=True)
    return table.attrs["config"]


def zoo(data, only, runs):
    for name in only or MODELS:
        score("zoo", data, name, name, runs or (splits(data) if name in LEADS else 3))


def tune(data, only, runs):
    """The width stays as it is, since doubling it would take most of the time."""
    for name in only or TUNED:
        start = as_published(name, data)
        best = search(data, name, start, overrides={"model.width": load_config(start).config.model.width})
        score("tune", data, name, best, runs or 3)


def published(data, only, runs):
    """Each baseline under the protocol of its published figure."""
    for name, figures in PUBLISHED["baselines"].items():
        if data in figures and data in SMALL and name in (only or MODELS):
            config, public = as_published(name, data), data in PUBLIC
            config |= {"data.split": "public"} if public else {}
            score("published", data, name, config, runs or (3 if public else splits(data)))


def ablations(data, only, runs):
    for name in only or ABLATIONS:
        score("ablations", data, name, name, runs or splits(data))


def clusters(data, only, runs):
    for count in only or CLUSTERS:
        score(
            "clusters", data, count, {"extends": "m3dphormer", "nodes.cluster.count": int(count)}, runs or splits(data)
        )


def masks(data, only, runs):
    """All of a split's trials are drawn at once, so they are random and none is pruned."""
    for seed in range(runs or 3):
        search(data, "masks", FOLDER / "masks.yaml", seed, at_once=TRIALS)


def main():
    studies = {study.__name__: study for study in (zoo, tune, published, ablations, clusters, masks)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("study", nargs="?", choices=studies)
    parser.add_argument("data", nargs="*")
    parser.add_argument("--only", nargs="+", help="train these rows alone")
    parser.add_argument("--runs", type=int, help="for each row, in place of the page's number")
    options = parser.parse_args()
    for data in options.data:
        studies[options.study](data, options.only, options.runs)
    PAGE.write_text(page())


if __name__ == "__main__":
    main()
