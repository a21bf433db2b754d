"""The commands that look at a model: `inspect` and `summary`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import unimask
from unimask.cli.base import ConfigName, Data, Device, Json, Overrides, Plugins, app, command, option, print_json

_MOST_NODES_SHOWN = 15


@app.command()
def inspect(
    target: Annotated[
        str | None,
        typer.Argument(metavar="[CONFIG | RUN_DIR]", help="A YAML file, a name from `unimask list`, or a run folder."),
    ] = None,
    masks: Annotated[
        list[str] | None, option("--mask", metavar="EXPR", help="A mask, such as 'A^2 - A'. May be repeated.")
    ] = None,
    data: Data = None,
    overrides: Overrides = None,
    seed: Annotated[
        int | None, option("--seed", metavar="S", help="The seed of the split (default: 0, or a run's best).")
    ] = None,
    all_labels: Annotated[bool, option("--all-labels", help="Count the test labels too.")] = False,
    node: Annotated[
        str | None, option("--node", metavar="ID", help="Explain a run's prediction for this node.")
    ] = None,
    graph: Annotated[
        str | None, option("--graph", metavar="ID", help="Show which atoms or nodes drove this graph's prediction.")
    ] = None,
    label: Annotated[
        str | None, option("--label", metavar="NAME", help="With --graph: the class or target to explain.")
    ] = None,
    out: Annotated[
        Path | None, option("--out", metavar="DIR", help="Write an HTML page and a table of nodes or graphs there.")
    ] = None,
    device: Device = "auto",
    as_json: Json = False,
    plugins: Plugins = None,
) -> None:
    """Show which masks suit a graph, or what a run has learned."""
    with command(plugins):
        found = unimask.inspect(
            target,
            data,
            mask=masks,
            overrides=overrides,
            seed=seed,
            all_labels=all_labels,
            node=node,
            graph=graph,
            label=label,
            out=out,
            device=device,
        ).to_dict()
        print_json(found) if as_json else _print_inspection(found)


@app.command()
def summary(
    config: ConfigName, data: Data = None, overrides: Overrides = None, as_json: Json = False, plugins: Plugins = None
) -> None:
    """Print a model's towers, steps, experts, masks, widths and parameters."""
    with command(plugins):
        from unimask.cli.printing import print_parts, print_unfolded
        from unimask.diagnostics.network_tables import shown

        found = unimask.summary(config, data, overrides=overrides)
        print_json(found) if as_json else print_parts(shown(found), print_unfolded)


def _print_inspection(found: dict[str, Any]) -> None:
    from unimask.cli.printing import print_parts, print_table
    from unimask.diagnostics import graph_tables, tables

    sizes, split = tables.setting(found)
    parts: list[str | tables.TextTable] = [f"{tables.title(found)}: {sizes}\n{split}"]
    masks: list[str | tables.TextTable] = [tables.masks(found), *tables.caveats(found)]
    if "collection" in found:
        masks.insert(0, graph_tables.sizes(found))
    if node := found.get("node"):
        parts += [tables.verdict(node), tables.reading(node, most=3)]
    elif graph := found.get("graph"):
        parts += ["\n".join(graph_tables.verdict(found)), graph_tables.effects(graph, _MOST_NODES_SHOWN)]
        if others := graph["nodes"][_MOST_NODES_SHOWN:]:
            share = tables.percent(sum(other["share"] for other in others))
            parts.append(f"The other {len(others):,} share {share}. --json and --out list them all.")
    elif run := found.get("run"):
        parts += [*masks, "\n".join([tables.scoring(found), *tables.smoothing(run)])]
        parts += [tables.groups(found, by) for by in tables.groupings(run)]
    else:
        parts += [*masks, tables.regions(found, short=True), *tables.training(found)]
    print_parts(parts, print_table)
