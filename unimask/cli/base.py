"""What every command shares: its options, and how it fails."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

import unimask
from unimask.errors import InputError

app = typer.Typer(
    help="Graph transformers as short YAML files of attention masks.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def option(*names: str, metavar: str | None = None, help: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, show_default=False)


ConfigName = Annotated[str, typer.Argument(metavar="CONFIG", help="A YAML file, or a name from `unimask list`.")]
Data = Annotated[
    str | None,
    option("--data", metavar="DATA", help="A name such as cora, a folder of tables, an .npz or a YAML file."),
]
Runs = Annotated[int, option("--runs", metavar="N", help="How many seeds to train (default: 1).")]
Seed = Annotated[int, option("--seed", metavar="S", help="The first seed (default: 0).")]
Overrides = Annotated[
    list[str] | None, option("--set", metavar="KEY=VALUE", help="Change a key of the config. May be repeated.")
]
Device = Annotated[str, option("--device", metavar="D", help="auto (the default), cpu, cuda, cuda:N or mps.")]
Json = Annotated[bool, option("--json", help="Print JSON instead of tables.")]
Plugins = Annotated[
    list[Path] | None, option("--plugin", metavar="FILE.py", help="Load your own components. May be repeated.")
]


@contextmanager
def command(plugins: list[Path] | None) -> Iterator[None]:
    """What every command shares: its plug-ins, messages on stderr, and failures without a traceback."""
    from unimask.cli.printing import messages, say

    try:
        with messages():
            for path in plugins or ():
                unimask.load_plugin(path)
            yield
    except BrokenPipeError:
        raise
    except (Exception, KeyboardInterrupt) as error:
        if not (failure := _failure(error)):
            raise
        status, message = failure
        say("\n".join([message, *getattr(error, "__notes__", ())]))
        raise typer.Exit(status) from None


def _failure(error: BaseException) -> tuple[int, str] | None:
    """The exit status and message, for all that is not a fault of ours."""
    match error:
        case InputError():
            return 2, f"Error: {error}"
        case OSError():
            return 1, f"Error: {error.filename}: {error.strerror}." if error.filename else f"Error: {error}"
        case _ if isinstance(error, MemoryError) or re.search("can't allocate memory|out of memory", str(error)):
            return 1, "Error: out of memory. Set train.batch_nodes, lower model.width, or use smaller masks."
        case KeyboardInterrupt():
            return 130, "Interrupted."
    return None


def print_json(content: Any) -> None:
    print(json.dumps(content, indent=2, allow_nan=False))


def _version(asked: bool) -> None:
    if asked:
        print(f"unimask {unimask.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_version, help="Print the version.")] = False,
) -> None:
    pass
