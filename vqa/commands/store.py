"""The `vqa store` commands."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from vqa.commands.flags import DEFAULT_STORE, SOME_VIDEOS_FAILED, Json, StorePath
from vqa.common.console import print_json, say
from vqa.common.errors import VqaError

if TYPE_CHECKING:
    from vqa.stores.features.store import Store

app = typer.Typer(no_args_is_help=True, help="Inspect, check, join, import or export.")
Sets = Annotated[str | None, Option(metavar="NAME[,NAME]", help="Feature sets. Default: all.")]


def _sets(store: "Store", features: str | None) -> list[str]:
    from vqa.stores.features.kinds import listed

    for name in listed(features):
        store.kind(name)  # Refuses a set that the store lacks.
    return listed(features) or store.sets()


@app.command()
def info(store: StorePath = DEFAULT_STORE, as_json: Json = False) -> None:
    """Count done, failed and pending videos; show recipes, sizes and data sets."""
    from vqa.report import formats, inventory
    from vqa.stores.features import audit
    from vqa.stores.features.store import Store

    facts = audit.info(Store(store))
    if as_json:
        print_json(facts)
    else:
        formats.show(inventory.sheets(facts))


@app.command()
def verify(store: StorePath = DEFAULT_STORE, features: Sets = None, as_json: Json = False) -> None:
    """Check every checksum. The next extract repairs what is damaged."""
    from vqa.stores.features import audit
    from vqa.stores.features.store import Store

    found = audit.verify(opened := Store(store), _sets(opened, features), quiet=as_json)
    if as_json:
        print_json(found)
    else:
        for where, problem in found["damaged"].items():
            say(f"Damaged: {where}: {problem}")
        say(f"Checked {found['checked']:,} arrays of features, and all records and parses.")
    if count := len(found["damaged"]):
        first = "" if found["marked_for_repair"] else "Verify again with leave to write, then: "
        raise VqaError(
            f"{count:,} damaged. {first}Run the same `vqa extract` or import again to repair."
        )


@app.command()
def merge(
    sources: Annotated[list[Path], Argument(help="Stores to copy from. They are not changed.")],
    store: StorePath = DEFAULT_STORE,
    features: Sets = None,
    as_json: Json = False,
) -> None:
    """Join stores of one recipe into --store.

    \b
    Example:
      vqa store merge node1.zarr node2.zarr --store features.zarr
    """
    from vqa.stores.exchange.merge import merge
    from vqa.stores.features.kinds import listed
    from vqa.stores.features.store import Store

    copied = merge([Store(path) for path in sources], store, listed(features), quiet=as_json)
    if as_json:
        print_json(copied)
    else:
        say(f"Copied {' and '.join(f'{n:,} {name}' for name, n in copied.items())} into {store}.")


class Layout(StrEnum):
    npy = "npy"
    hdf5 = "hdf5"


@app.command()
def export(
    out: Annotated[Path, Argument(help="A new folder of .npy files, or FILE.h5.")],
    store: StorePath = DEFAULT_STORE,
    features: Sets = None,
    layout: Annotated[Layout | None, Option("--format", help="Default: by OUT's ending.")] = None,
    as_json: Json = False,
) -> None:
    """Write the features as .npy files or as HDF5.

    \b
    Example:
      vqa store export features.h5 --features grids
    """
    from vqa.stores.exchange.export import export
    from vqa.stores.features.store import Store

    names = _sets(opened := Store(store), features) or ["features"]
    chosen = layout or ("hdf5" if out.suffix.lower() in (".h5", ".hdf5") else "npy")
    count = export(opened, out, names, chosen, quiet=as_json)
    if as_json:
        print_json({"arrays": count, "path": str(out)})
    else:
        say(f"Wrote {count:,} arrays of features to {out}.")


@app.command("import")
def import_(
    path: Annotated[Path, Argument(help="A folder of .npy or .npz files, or an HDF5 file.")],
    name: Annotated[str, Option(help="What to call the feature set.")],
    store: StorePath = DEFAULT_STORE,
    key: Annotated[str | None, Option(help="Which array, where there are several.")] = None,
    axes: Annotated[
        str | None, Option(help="Their order, if not tc, kfc or thwc: see docs/features.md.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Bring in features from elsewhere, as a named set. No videos are needed.

    A rerun does only what is missing.

    \b
    Examples:
      vqa store import i3d_rgb/ --name i3d
      vqa store import msvd-qa_motion_feat.h5 --name motion
    """
    from vqa.stores.exchange.importing import import_features

    done = import_features(path, name, store, key=key, axes=axes, quiet=as_json)
    if as_json:
        print_json(vars(done))
    else:
        say(
            f"{name}: {done.imported:,} videos imported, {done.already_done:,} already done, "
            f"{len(done.failed):,} failed. Store: {store}"
        )
    if done.failed:
        raise typer.Exit(SOME_VIDEOS_FAILED)
