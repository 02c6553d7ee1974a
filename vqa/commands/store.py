"""The `vqa store` commands. Each imports what it needs when it runs, so that --help is quick."""

from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, BadParameter, Option

from vqa.commands.flags import DEFAULT_STORE, SOME_VIDEOS_FAILED, Json, Replace, StorePath
from vqa.commands.store_remove import remove
from vqa.common.console import format_count, print_json, say, working
from vqa.common.errors import VqaError

if TYPE_CHECKING:
    from vqa.stores.features.store import Store

app = typer.Typer(
    no_args_is_help=True,
    help="Inspect, verify or merge stores, and import, export or remove features.",
)
FeatureSets = Annotated[
    str | None, Option(metavar="NAME[,NAME]", help="Use only these feature sets. Default: all.")
]


class Layout(StrEnum):
    """The file formats that features can be exported in."""

    npy = "npy"
    hdf5 = "hdf5"


def _chosen_sets(store: "Store", features: str | None) -> list[str]:
    """Return the feature sets that --features names, or all of the store's if it names none."""
    from vqa.stores.features.kinds import split_set_names

    names = split_set_names(features)
    for name in names:
        store.kind(name)  # This refuses a set that the store lacks.
    return names or store.sets()


@app.command()
def info(store: StorePath = DEFAULT_STORE, as_json: Json = False) -> None:
    """Show what a store holds.

    Counts the videos that are done, failed or still pending. Lists each feature set with its size
    and the settings it was made with (its recipe), and each split of each data set.
    """
    from vqa.report import formats, inventory
    from vqa.stores.features import audit
    from vqa.stores.features.store import Store

    with working(f"Reading {store}"):
        summary = audit.summarise(Store(store))
    if as_json:
        print_json(summary)
    else:
        formats.show(inventory.sheets(summary))


@app.command()
def verify(
    store: StorePath = DEFAULT_STORE, features: FeatureSets = None, as_json: Json = False
) -> None:
    """Check a store for damaged files.

    Reads everything and compares it with its checksum. Damaged videos are marked as failed, so
    that running the same `vqa extract` or `vqa store import` again repairs them.
    """
    from vqa.stores.features import audit
    from vqa.stores.features.store import Store

    opened_store = Store(store)
    with working("Verifying", quiet=not as_json):  # --json hides the progress bar.
        result = audit.verify(opened_store, _chosen_sets(opened_store, features), quiet=as_json)
    if as_json:
        print_json(result)
    else:
        for path, fault in result["damaged"].items():
            say(f"Damaged: {path}: {fault}")
        say(f"Checked {result['checked']:,} arrays of features, and all records and parses.")
    if result["damaged"]:
        remedy = "run the same `vqa extract` or `vqa store import` again"
        if not result["marked_for_repair"]:
            remedy = f"verify again with permission to write to the store, and then {remedy}"
        damaged_count = format_count(len(result["damaged"]), "damaged item")
        raise VqaError(f"Found {damaged_count}. To repair the store, {remedy}.")


@app.command()
def merge(
    sources: Annotated[list[Path], Argument(help="The stores to copy from. They are not changed.")],
    store: StorePath = DEFAULT_STORE,
    features: FeatureSets = None,
    as_json: Json = False,
) -> None:
    """Copy several stores into one.

    Copies the features, records and parses that --store lacks, and creates it if it does not
    exist. Feature sets of the same name must have been made with the same settings.

    \b
    Example:
      vqa store merge node1.zarr node2.zarr --store features.zarr
    """
    from vqa.stores.exchange.merge import merge as merge_stores
    from vqa.stores.features.kinds import split_set_names
    from vqa.stores.features.store import Store

    source_stores = [Store(path) for path in sources]
    with working("Merging", quiet=not as_json):  # --json hides the progress bar.
        copied_counts = merge_stores(source_stores, store, split_set_names(features), quiet=as_json)
    if as_json:
        print_json(copied_counts)
    else:
        copied_sets = {feature: count for feature, count in copied_counts.items() if count}
        amounts = [
            f"the {feature} of {format_count(count, 'video')}"
            for feature, count in copied_sets.items()
        ]
        say(f"Copied {' and '.join(amounts) or 'no new features'} into {store}.")


@app.command()
def export(
    out: Annotated[
        Path, Argument(help="Where to write: a new folder for .npy files, or a new FILE.h5.")
    ],
    store: StorePath = DEFAULT_STORE,
    features: FeatureSets = None,
    layout: Annotated[
        Layout | None,
        Option("--format", help="Default: hdf5 if OUT ends in .h5 or .hdf5, and otherwise npy."),
    ] = None,
    questions: Annotated[
        bool,
        Option(
            "--questions",
            help="Also export the questions, their answers and their parses, so that whoever "
            "imports them gets the same splits and scores.",
        ),
    ] = False,
    as_json: Json = False,
) -> None:
    """Write a store's features as .npy files or as HDF5.

    Frames are written as JPEG files, and speech as JSON.

    \b
    Examples:
      vqa store export features.h5 --features grids
      vqa store export for-a-colleague/ --questions
    """
    from vqa.stores.exchange.export import export as export_features
    from vqa.stores.features.store import Store

    opened_store = Store(store)
    # For a store with no sets, the error then says that it "holds no features".
    names = _chosen_sets(opened_store, features) or ["features"]
    if layout is None:
        layout = Layout.hdf5 if out.suffix.lower() in (".h5", ".hdf5") else Layout.npy
    with working("Exporting", quiet=not as_json):  # --json hides the progress bar.
        array_count = export_features(
            opened_store, out, names, layout, questions=questions, quiet=as_json
        )
    if as_json:
        print_json({"arrays": array_count, "path": str(out)})
    else:
        also_written = " and the questions" if questions else ""
        say(f"Wrote {array_count:,} arrays of features{also_written} to {out}.")


@app.command("import")
def import_(
    path: Annotated[
        Path,
        Argument(
            help="A folder of .npy, .npz, .pt or .pth files named after the videos, or one such "
            "file or HDF5 file that holds all the videos, or what `vqa store export` wrote."
        ),
    ],
    name: Annotated[
        str | None,
        Option(
            help="The name to give the feature set in the store. Without it, all the sets of an "
            "export by vqa are imported under their own names."
        ),
    ] = None,
    store: StorePath = DEFAULT_STORE,
    key: Annotated[
        str | None,
        Option(
            help="The array to import, if a file holds several, or the ending of the files to "
            "import, such as rgb for VIDEO_rgb.npy."
        ),
    ] = None,
    axes: Annotated[
        str | None,
        Option(
            help="The order of each array's axes, one letter each, such as ct. By default it is "
            "tc (time, channels), kfc (clips, frames, channels) or thwc (time, height, width, "
            "channels)."
        ),
    ] = None,
    fps: Annotated[
        float | None,
        Option(
            metavar="RATE",
            help="The number of rows of features in each second of video. Questions about spans "
            "need it, unless the files have timestamps.",
        ),
    ] = None,
    ids: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="The videos' ids, if the features only number them: a list in the order of the "
            "rows, or a JSON object from each id to its number.",
        ),
    ] = None,
    replace: Replace = False,
    questions: Annotated[
        bool,
        Option(
            "--questions/--no-questions", help="Also store the questions that an export carries."
        ),
    ] = True,
    as_json: Json = False,
) -> None:
    """Add features that were computed elsewhere to a store.

    The videos themselves are not needed. Running the command again imports only the arrays that
    are missing or have changed.

    \b
    Examples:
      vqa store import from-a-colleague/
      vqa store import i3d_rgb/ --name i3d
      vqa store import msvd-qa_motion_feat.h5 --name motion
      vqa store import clip.pth --name clip --fps 2
      vqa store import agqa_motion.h5 --name motion --ids strID2numID.json
    """
    from vqa.stores.exchange.importing import import_all_sets, import_features

    if name is None and (key or axes or fps is not None or ids):
        raise BadParameter("--key, --axes, --fps and --ids describe one set. Name it with --name.")
    with working("Importing", quiet=not as_json):  # --json hides the progress bar.
        if name is None:
            results = import_all_sets(
                path, store, replace=replace, questions=questions, quiet=as_json
            )
        else:
            result = import_features(
                path,
                name,
                store,
                key=key,
                axes=axes,
                fps=fps,
                ids=ids,
                replace=replace,
                questions=questions,
                quiet=as_json,
            )
            results = {name: result}
    if as_json:
        documents = {set_name: asdict(result) for set_name, result in results.items()}
        print_json(documents[name] if name else documents)
    else:
        for set_name, result in results.items():
            say(
                f"{set_name}: {result.imported:,} videos imported, {result.already_done:,} already "
                f"done, {len(result.failed):,} failed. Store: {store}"
            )
    if any(result.failed for result in results.values()):
        raise typer.Exit(SOME_VIDEOS_FAILED)


app.command()(remove)
