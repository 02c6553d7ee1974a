"""The `vqa store` commands."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from vqa.console import print_json, say
from vqa.errors import VqaError
from vqa.flags import DEFAULT_STORE, Json, StorePath

app = typer.Typer(no_args_is_help=True, help="Inspect, check, join or export a store.")


@app.command()
def info(store: StorePath = DEFAULT_STORE, as_json: Json = False) -> None:
    """Count done, failed and pending videos; show recipes, sizes and data sets."""
    from vqa.report import formats, inventory
    from vqa.stores import audit
    from vqa.stores.store import Store

    facts = audit.info(Store(store))
    if as_json:
        print_json(facts)
    else:
        formats.show(inventory.sheets(facts))


@app.command()
def verify(store: StorePath = DEFAULT_STORE, as_json: Json = False) -> None:
    """Check every checksum. The next extract repairs what is damaged."""
    from vqa.stores import audit
    from vqa.stores.store import Store

    found = audit.verify(Store(store), quiet=as_json)
    if as_json:
        print_json(found)
    else:
        for where, problem in found["damaged"].items():
            say(f"Damaged: {where}: {problem}")
        say(f"Checked {found['checked']:,} arrays of features, and all records and parses.")
    if count := len(found["damaged"]):
        first = "" if found["marked_for_repair"] else "Verify again with leave to write, then: "
        raise VqaError(f"{count:,} damaged. {first}Run the same `vqa extract` again to repair.")


@app.command()
def merge(
    sources: Annotated[list[Path], Argument(help="Stores to copy from. They are not changed.")],
    store: StorePath = DEFAULT_STORE,
    as_json: Json = False,
) -> None:
    """Join stores of one recipe into --store.

    \b
    Example:
      vqa store merge node1.zarr node2.zarr --store features.zarr
    """
    from vqa.stores.merge import merge
    from vqa.stores.store import Store

    copied = merge([Store(path) for path in sources], store, quiet=as_json)
    if as_json:
        print_json(copied)
    else:
        say(f"Copied {copied['grids']:,} grids and {copied['objects']:,} objects into {store}.")


class Layout(StrEnum):
    npy = "npy"
    hdf5 = "hdf5"


@app.command()
def export(
    out: Annotated[Path, Argument(help="A new folder of .npy files, or FILE.h5.")],
    store: StorePath = DEFAULT_STORE,
    features: Annotated[str, Option(help="grids, objects or both.")] = "grids,objects",
    layout: Annotated[Layout | None, Option("--format", help="Default: by OUT's ending.")] = None,
    as_json: Json = False,
) -> None:
    """Write the features as .npy files or as HDF5.

    \b
    Example:
      vqa store export features.h5 --features grids
    """
    from vqa.stores.export import export
    from vqa.stores.store import FEATURES, Store

    names = [name.strip().lower() for name in features.split(",")]
    if set(names) - set(FEATURES):
        raise typer.BadParameter("--features is grids, objects or grids,objects.")
    chosen = layout or ("hdf5" if out.suffix.lower() in (".h5", ".hdf5") else "npy")
    count = export(Store(store), out, names, chosen, quiet=as_json)
    if as_json:
        print_json({"arrays": count, "path": str(out)})
    else:
        say(f"Wrote {count:,} arrays of features to {out}.")
