"""The `vqa` command, gathered from `commands/`."""

import sys
from typing import Annotated

import typer
from typer import Option

from vqa import __version__
from vqa.commands import (
    ablate,
    ask,
    demo,
    doctor,
    extract,
    fetch,
    predict,
    report,
    run,
    score,
    settings,
    store,
    train,
)
from vqa.common.console import say, warn
from vqa.common.errors import SHARING, VqaError, out_of_memory
from vqa.common.hardware import share_cores

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.add_typer(store.app, name="store")


def _print_version(asked: bool) -> None:
    if asked:
        say(f"vqa {__version__}")
        raise typer.Exit


@app.callback()
def root(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Video question answering, from checked features to reports with controls.

    \b
    Example:
      vqa extract --videos charades/
      vqa train dsr
      vqa report

    Exit codes: 0 done, 1 stopped, 2 usage, 3 finished but some videos failed.
    """


COMMANDS = extract, train, predict, report, run, score, ask, ablate, settings, fetch, doctor, demo
for module in COMMANDS:
    name = module.__name__.rpartition(".")[2]
    app.command(name)(getattr(module, name))


def main() -> None:
    share_cores()
    try:
        app(prog_name="vqa")
    except VqaError as error:
        warn(f"Error: {error}")
        sys.exit(1)
    except PermissionError as error:
        warn(f"Error: {error}. {SHARING}")
        sys.exit(1)
    except OSError as error:
        warn(f"Error: {error}. Check the path, its permissions and the free space, and run again.")
        sys.exit(1)
    except (MemoryError, RuntimeError) as error:
        if not out_of_memory(error):
            raise
        warn("Error: the memory ran out. Ask for more, and run again; finished work is kept.")
        sys.exit(1)
