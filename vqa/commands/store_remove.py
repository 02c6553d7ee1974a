"""`vqa store remove`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from vqa.commands.flags import DEFAULT_STORE, Json, StorePath
from vqa.common.console import format_bytes, format_count, print_json, say, warn, working
from vqa.common.errors import VqaError

if TYPE_CHECKING:
    from vqa.stores.features.store import Store


def _was_imported(store: "Store", feature: str) -> bool:
    """Return whether a set came from `vqa store import`, so that the store knows no video files.

    An export keeps the recipe of an extracted set, but cuts its videos' paths down to names.
    """
    if "imported" in (store.usable_recipe(feature) or {}):
        return True
    videos = store.videos(feature)
    provenance = store.attributes(feature, videos[0]) if videos else None
    return provenance is not None and not Path(provenance["source"]["path"]).is_absolute()


def _describe_consequences(feature: str, runs: list[Path], *, was_imported: bool) -> list[str]:
    """Return the lines that tell the user what will be lost with a set."""
    if runs:
        lines = [
            f"These runs need {feature} to resume or to predict from this store. Their weights "
            "and scores are kept:",
            *(f"  {run}" for run in runs),
        ]
    else:
        lines = [f"Found no run that needs {feature}. To search other folders, pass --runs."]
    if was_imported:
        lines.append(
            f"{feature} was imported, and cannot be made again from the store. To have it back, "
            "you will need the files that it was imported from."
        )
    return lines


def _confirm_in_terminal(feature: str) -> None:
    """Ask before a set is removed, if somebody is there to answer. Raise VqaError on a no."""
    is_terminal = sys.stdin.isatty() and sys.stdout.isatty()
    if is_terminal and not typer.confirm(f"Remove {feature}?"):
        raise VqaError("Nothing was removed.")


def remove(
    name: Annotated[str, Argument(metavar="SET", help="The feature set to delete.")],
    store: StorePath = DEFAULT_STORE,
    runs: Annotated[
        list[Path] | None,
        Option(
            metavar="FOLDER",
            exists=True,
            file_okay=False,
            help="Also search this folder for runs that need the set. May be repeated.",
        ),
    ] = None,
    yes: Annotated[bool, Option("--yes", help="Do not ask, even in a terminal.")] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Show the set's size and its runs, and delete nothing.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Delete a feature set from a store.

    First names the runs that need the set, among those near the current folder or the store. If
    there are any, or if the set was imported, it asks in a terminal. In a batch job it goes on.

    \b
    Example:
      vqa store remove frames
    """
    from vqa.stores.features import audit, removal
    from vqa.stores.features.store import Store

    opened_store = Store(store)
    feature = name.strip().lower()
    with working(f"Looking for runs that need {feature}"):
        removal.require_removable(opened_store, feature)
        needing_runs = removal.find_runs_that_need(opened_store, feature, runs or [])
        video_count = len(opened_store.videos(feature))
        byte_count = audit.folder_bytes(opened_store.node(feature))
    was_imported = _was_imported(opened_store, feature)
    print_line = warn if as_json else say
    for line in _describe_consequences(feature, needing_runs, was_imported=was_imported):
        print_line(line)
    if not dry_run:
        if (needing_runs or was_imported) and not yes:
            _confirm_in_terminal(feature)
        with working(f"Removing {feature}"):
            removal.remove_set(opened_store, feature)
    if as_json:
        print_json(
            {
                "set": feature,
                "removed": not dry_run,
                "videos": video_count,
                "bytes": byte_count,
                "imported": was_imported,
                "runs": [str(run) for run in needing_runs],
            }
        )
    else:
        verb = "Would remove" if dry_run else "Removed"
        amount = f"{format_count(video_count, 'video')}, {format_bytes(byte_count)}"
        say(f"{verb} {feature} ({amount}) from {store}.")
