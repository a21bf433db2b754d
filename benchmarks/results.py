"""Train the studies behind docs/results.md, keep each run under results/, and write that page.

python benchmarks/results.py                      # only write the page
python benchmarks/results.py STUDY DATA...        # train first; finished runs are kept under runs/results
"""

import argparse
import json
from pathlib import Path

import pandas as pd
import results_peers
import torch
from filelock import FileLock
from results_page import (
    ABLATIONS,
    CLUSTERS,
    FOLDER,
    LEADS,
    MODELS,
    PAGE,
    PLANETOID,
    PUBLISHED,
    SMALL,
    TOWERS,
    TUNED,
    page,
    read,
    splits,
)

import unimask
from unimask.config.load import load_config
from unimask.config.reading import read_file

TRIALS = 8
PROTOCOLS = read_file(FOLDER / "protocols.yaml")
PUBLIC = ["cobformer", "gprgnn"]  # whose published figures are for Planetoid's own split
OUT = Path("runs/results")


def as_published(model, data):
    """The model without the presets that we tuned, and with its authors' settings where we know them."""
    if model not in TUNED:
        return {"extends": model}
    return {"extends": model, "presets": None, **PUBLISHED["settings"].get(model, {}).get(data, {})}


def with_protocol(model, data):
    protocol = PROTOCOLS.get(model, {})
    return as_published(model, data) | protocol.get("all", {}) | protocol.get(data, {})


def drawn_labels(data):
    """The graph with the split behind most published figures: 20 labels per class, drawn by torch with seed 123."""
    graph, generator = unimask.load_graph(data), torch.Generator().manual_seed(123)

    def shuffled(nodes):
        return nodes[torch.randperm(len(nodes), generator=generator)]

    classes = [shuffled((graph.y == label).argwhere()[:, 0]) for label in graph.y.unique()]
    train, rest = torch.cat([nodes[:20] for nodes in classes]), shuffled(torch.cat([nodes[20:] for nodes in classes]))
    for part, nodes in {"train": train, "val": rest[:500], "test": rest[500:1500]}.items():
        graph[f"{part}_mask"] = torch.isin(torch.arange(graph.num_nodes), nodes)
    return graph


def unit_rows(data):
    """The graph with each node's features divided by their sum."""
    graph = unimask.load_graph(data)
    graph.x = torch.nn.functional.normalize(graph.x, p=1)
    return graph


def keep(file, keys, rows):
    """Rows replace those with the same keys. Several studies may run side by side."""
    with FileLock(OUT / "lock"):
        rows = pd.concat([read(file), rows]) if (FOLDER / file).exists() else rows
        rows.drop_duplicates(keys, keep="last").sort_values(keys).convert_dtypes().to_csv(FOLDER / file, index=False)


def score(study, data, name, config, runs, graph=None):
    (result,) = unimask.compare(config, graph or data, runs=runs, out=OUT / data / name).attrs["results"]
    keep_scores(study, data, name, result["runs"])


def keep_scores(study, data, name, runs):
    rows = pd.DataFrame(runs)[["seed", "val", "test", "best_epoch", "epochs"]].round(5)
    rows = pd.DataFrame({"study": study, "data": data, "model": name, **rows})
    keep("scores.csv", ["study", "data", "model", "seed"], rows)
    print(f"{study}, {data}, {name}: val {rows.val.mean():.1%} over {len(runs)} runs", flush=True)


def search(data, name, config, seed=0, trials=TRIALS, graph=None, **options):
    """The trials, the best first. None reads a test label."""
    table = unimask.tune(config, graph or data, trials=trials, seed=seed, out=OUT / data / name, **options)
    summary = table.attrs["summary"]
    rows = pd.DataFrame(summary["trials"]).drop(columns="error").round(5)
    rows = pd.DataFrame({"data": data, "model": name, "seed": seed, **rows, "values": rows["values"].map(json.dumps)})
    keep("trials.csv", ["data", "model", "seed", "trial"], rows)
    print(f"search, {data}, {name}: trial {summary['best']['trial']}, {summary['best']['values']}", flush=True)
    return table


def zoo(data, only, runs):
    for name in only or MODELS:
        score("zoo", data, name, name, runs or (splits(data) if name in LEADS else 3))


def tune(data, only, runs):
    """The width stays as it is, since doubling it would take most of the time."""
    for name in only or TUNED:
        start = as_published(name, data)
        best = search(data, name, start, overrides={"model.width": load_config(start).config.model.width})
        score("tune", data, name, best.attrs["config"], runs or 3)


def published(data, only, runs):
    """Each baseline under the protocol of its published figure."""
    for name, figures in PUBLISHED["baselines"].items():
        if data in figures and data in SMALL and name in (only or MODELS):
            config, graph = with_protocol(name, data), None
            if data in PLANETOID and name in PUBLIC:
                config["data.split"] = "public"
            elif data in PLANETOID:
                graph = drawn_labels(data)
            elif name == "sgformer":
                graph = unit_rows(data)
            if "search" in config:
                config = search(data, f"published/{name}", config, trials=12, graph=graph).attrs["config"]
            score("published", data, name, config, runs or (3 if data in PLANETOID else splits(data)), graph)


def peers(data, only, runs):
    """PyTorch Geometric's layers, with the split and the settings that `published` gave ours."""
    graph = drawn_labels(data)
    for name in only or results_peers.NETWORKS:
        trials = read("trials.csv").query(f"data == @data and model == 'published/{name}' and state == 'finished'")
        chosen = json.loads(trials.at[trials.val.idxmax(), "values"]) if len(trials) else {}
        config = load_config(with_protocol(name, data), data, chosen).config
        keep_scores("peers", data, name, [results_peers.train(name, config, graph, seed) for seed in range(runs or 3)])


def rival(data, only, runs):
    """GCN* on a larger budget. The best of one split is partly luck, so the finalists meet on five splits."""
    space = read_file(FOLDER / "rival.yaml")
    trials = search(data, "rival", space, trials=48).query("state == 'finished'")[list(space.pop("search"))]
    best = [space | values for values in trials.head(5).to_dict("records")]
    finalists = [{"extends": "gcn_star"}, *best, with_protocol("gcn_star", data)]
    vals = [
        sum(search(data, f"rival/{place}", config, seed, trials=1).val.iloc[0] for seed in range(5))
        for place, config in enumerate(finalists)
    ]
    score("rival", data, "gcn_star", finalists[vals.index(max(vals))], runs or splits(data))


def towers(data, only, runs):
    """Each tower of M3D+ alone."""
    for name in only or TOWERS:
        others = {f"model.towers.{other}": None for other in TOWERS if other != name}
        unused = ["walk"] if name == "routed" else ["local", "cluster", "global"]
        config = {"extends": "m3d_plus"} | others | {f"model.experts.{expert}": None for expert in unused}
        score("towers", data, name, config, runs or splits(data))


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
    every = zoo, tune, published, peers, rival, towers, ablations, clusters, masks
    studies = {study.__name__: study for study in every}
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
