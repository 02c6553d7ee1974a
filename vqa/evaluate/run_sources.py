"""Finding a run by its folder, or an exported run by its name on the Hugging Face hub."""

import os
import re
from pathlib import Path

from vqa.common.console import working
from vqa.common.errors import VqaError
from vqa.pretrained.lookup import AnyFile, find_snapshot
from vqa.pretrained.snapshots import HubName
from vqa.stores.runs.folders import RunFolder

_HUB_NAME = re.compile(r"(?P<owner>\w[\w.-]*)/[\w.-]+(@\S+)?")
_OPTION = "the run's name"


def _is_hub_name(source: str) -> bool:
    """Return whether this is OWNER/NAME[@REVISION], and not a mistyped path such as runs/dssr."""
    match = _HUB_NAME.fullmatch(source)
    return bool(match and match["owner"] != "runs" and not Path(match["owner"]).is_dir())


def _download(source: str) -> RunFolder:
    """Download the files that an exported run lists, all from one commit, and no others."""
    name = HubName.parse(source)
    snapshot = find_snapshot(name, AnyFile(("run.json",)), _OPTION)
    run = RunFolder(snapshot, name=f"{name.repository}@{snapshot.name}")
    if not run.manifest().exported:
        raise VqaError(f"{source} holds a run that `vqa export` did not write. Download it first.")
    for path in run.listed_files():
        if not path.is_file():
            file_name = path.relative_to(snapshot).as_posix()
            find_snapshot(HubName.parse(run.name), AnyFile((file_name,)), _OPTION)
    return run


def find_run(path_or_name: str | os.PathLike[str]) -> RunFolder:
    """Open the run in a folder or on the hub. All files of an exported run are verified."""
    source = os.fspath(path_or_name)
    if _is_hub_name(source):
        run = _download(source)
    elif os.path.exists(source):
        run = RunFolder(source)
    else:
        raise VqaError(
            f"{source} is not a run: there is no such folder. Name a folder that `vqa train` or "
            "`vqa export` wrote, or an exported run on the hub, as OWNER/NAME."
        )
    if run.manifest().exported:
        with working(f"Checking the files of {source}"):
            for path in run.listed_files():
                run.checked(path)
    return run
