"""The `vqa` program: it registers the commands, and turns errors into messages and exit codes."""

import sys
from typing import Annotated, NoReturn

import typer
from typer import Option

from vqa import __version__
from vqa.commands import (
    ablate,
    ask,
    demo,
    doctor,
    export,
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
from vqa.common.errors import PERMISSION_ADVICE, VqaError, is_out_of_memory
from vqa.common.process import disable_openmp_spinning

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
# `vqa --help` lists the commands in this order.
app.command()(extract.extract)
app.command()(train.train)
app.command()(predict.predict)
app.command()(report.report)
app.command()(run.run)
app.command()(score.score)
app.command()(ask.ask)
app.command()(ablate.ablate)
app.command()(export.export)
app.command()(settings.settings)
app.command()(fetch.fetch)
app.command()(doctor.doctor)
app.command()(demo.demo)
app.add_typer(store.app, name="store")


def _print_version_and_exit(requested: bool) -> None:
    """Handle `--version`. Typer calls this on every command, with False if the flag is absent."""
    if requested:
        say(f"vqa {__version__}")
        raise typer.Exit


@app.callback()
def root(
    version: Annotated[
        bool,
        Option(
            "--version",
            callback=_print_version_and_exit,
            is_eager=True,
            help="Show the version and exit.",
        ),
    ] = False,
) -> None:
    """Train and evaluate models that answer questions about videos.

    First extract features from the videos into a folder, called the store. Then train a model on
    the store. Each training writes a folder, called a run. Last, report the runs' scores. To see
    all three steps on made-up videos, try `vqa demo`.

    \b
    Example:
      vqa extract --videos charades/
      vqa train dsr
      vqa report

    \b
    Exit codes:
      0   The command succeeded.
      1   It stopped with an error.
      2   The command line is wrong.
      3   It finished, but some videos failed.
      75  It saved its work and requeued its SLURM job.
    """


def _exit_with_error(message: str) -> NoReturn:
    warn(f"Error: {message}")
    sys.exit(1)


def main() -> None:
    """Run the command line. Errors that a user can fix are printed without a traceback."""
    disable_openmp_spinning()
    try:
        app(prog_name="vqa")
    except VqaError as error:
        _exit_with_error(str(error))
    except PermissionError as error:
        _exit_with_error(f"{error}. {PERMISSION_ADVICE}")
    except OSError as error:
        _exit_with_error(
            f"{error}. Check the path, its permissions and the free space, and run again."
        )
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        _exit_with_error(
            "the memory ran out. Run the command again with more memory. Finished work is kept."
        )
