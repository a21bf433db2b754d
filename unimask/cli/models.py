"""The commands for one model: `run`, `predict`, `list` and `schema`."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Annotated

import typer

import unimask
from unimask.cli.base import (
    ConfigName,
    Data,
    Device,
    Json,
    Overrides,
    Plugins,
    Runs,
    Seed,
    app,
    command,
    option,
    print_json,
)

GRACE_SECONDS = 10


@contextmanager
def _after_rank_0(rank: int) -> Iterator[None]:
    """Most failures strike every rank. torchrun ends all when one exits, so the others leave rank 0 time to tell."""
    try:
        yield
    except Exception:
        time.sleep(GRACE_SECONDS if rank else 0)
        raise


@app.command()
def run(
    config: ConfigName,
    data: Data = None,
    runs: Runs = 1,
    seed: Seed = 0,
    overrides: Overrides = None,
    device: Device = "auto",
    out: Annotated[
        Path | None, option("--out", metavar="DIR", help="The run folder (default: a new one under runs/).")
    ] = None,
    resume: Annotated[bool, option("--resume", help="Go on with the run in --out.")] = False,
    as_json: Json = False,
    plugins: Plugins = None,
) -> None:
    """Train a model on a graph (default: demo), and report its scores."""
    with command(plugins):
        from unimask.cli.printing import print_result, progress
        from unimask.training.folder import fresh_folder
        from unimask.training.ranks import Ranks

        rank = Ranks.launched().rank
        place = nullcontext(out) if out or resume or rank else fresh_folder(config, data)
        with _after_rank_0(rank), place as folder, progress(shown=not rank) as bar:
            result = unimask.run(
                config,
                data,
                overrides=overrides,
                runs=runs,
                seed=seed,
                device=device,
                out=folder,
                resume=resume,
                on_epoch=bar,
            )
        if not rank:
            print_json(result.to_dict()) if as_json else print_result(result)


@app.command()
def predict(
    folder: Annotated[Path, typer.Argument(metavar="RUN_DIR", help="The folder that `unimask run` wrote.")],
    out: Annotated[Path, option("--out", metavar="FILE.csv", help="The table to write: .csv or .tsv.")],
    data: Data = None,
    embeddings: Annotated[bool, option("--embeddings", help="Add each node's embedding as more columns.")] = False,
    splits: Annotated[bool, option("--splits", help="Add the column `split`: train, val or test.")] = False,
    pairs: Annotated[Path | None, option("--pairs", metavar="FILE", help="For links: score these pairs.")] = None,
    top: Annotated[
        int | None, option("--top", metavar="K", help="For links: suggest K new neighbours for each node.")
    ] = None,
    seed: Annotated[int | None, option("--seed", metavar="S", help="The seed to use (default: the best).")] = None,
    overrides: Overrides = None,
    device: Device = "auto",
    plugins: Plugins = None,
) -> None:
    """Write each node's prediction, with a column for each class or target, or the scores of links."""
    with command(plugins):
        unimask.predict(
            folder,
            data,
            out=out,
            embeddings=embeddings,
            splits=splits,
            pairs=pairs,
            top=top,
            seed=seed,
            overrides=overrides,
            device=device,
        )


@app.command("list")
def list_models(as_json: Json = False, plugins: Plugins = None) -> None:
    """List the models of the zoo, and how each differs from its source."""
    with command(plugins):
        from unimask.cli.printing import print_zoo
        from unimask.config.zoo import describe_zoo

        print_json(describe_zoo()) if as_json else print_zoo(describe_zoo())


@app.command()
def schema(
    markdown: Annotated[bool, option("--markdown", help="Print the config reference instead.")] = False,
    plugins: Plugins = None,
) -> None:
    """Print the JSON Schema of a config file, for editors."""
    with command(plugins):
        from unimask.config.reference import reference
        from unimask.config.schema import json_schema

        print(reference(), end="") if markdown else print_json(json_schema())
