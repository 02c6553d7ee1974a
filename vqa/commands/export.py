"""`vqa export`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from vqa.commands.startup import announce_loading
from vqa.common.console import say, warn


def export(
    run: Annotated[Path, Argument(help="The folder of a finished run, such as runs/dsr.")],
    out: Annotated[Path, Option(metavar="FOLDER", help="A new or empty folder to write.")],
) -> None:
    """Copy a run for publishing, with a model card and without its data.

    The folder is ready for the Hugging Face hub or Zenodo. Nothing is uploaded.

    \b
    Example:
      vqa export runs/dsr --out dsr-msrvtt
    """
    with announce_loading():
        from vqa.workflows.exporting import export_run
    from vqa.stores.runs.exports import is_placeholder, pretrained_sources

    exported = export_run(run, out)
    sources = pretrained_sources(exported.manifest(), exported.vocabulary())
    if local_names := sorted(set(filter(is_placeholder, sources.values()))):
        warn(
            f"Note: the run used local pretrained files, which are not included: "
            f"{', '.join(local_names)}. Publish them too. Users name their copies with "
            "--text-model, --weights, --detector-config or --parser."
        )
    say(f"Exported {run} to {out}. Before you publish it, add a licence to {out / 'README.md'}.")
