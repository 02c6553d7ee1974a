"""Names on the Hugging Face hub, and their snapshots: the cache's folder for each commit."""

import re
from pathlib import Path
from typing import NamedTuple, Self

_COMMIT_OR_ITS_START = re.compile(r"[0-9a-f]{7,40}")


class HubName(NamedTuple):
    """A model on the hub, written as NAME or NAME@REVISION."""

    repository: str
    revision: str | None  # a branch, a tag or a commit; None means the main branch

    @classmethod
    def parse(cls, source: str) -> Self:
        repository, _, revision = source.partition("@")
        return cls(repository, revision or None)

    def __str__(self) -> str:
        return f"{self.repository}@{self.revision}" if self.revision else self.repository


def _repository_folder(name: HubName) -> Path:
    """Return the folder in which the Hugging Face cache keeps every revision of a model."""
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE) / f"models--{name.repository.replace('/', '--')}"


def all_snapshots(name: HubName) -> list[Path]:
    """Return the model's cached snapshots of every revision, in the order of their download."""
    snapshots = _repository_folder(name).glob("snapshots/*/")
    return sorted(snapshots, key=_first_download_time)


def _first_download_time(snapshot: Path) -> int:
    return min(path.lstat().st_mtime_ns for path in (snapshot, *snapshot.iterdir()))


def _commit_by_reference(name: HubName) -> dict[str, str]:
    """Return the commit that each branch or tag had when it was last downloaded."""
    folder = _repository_folder(name) / "refs"
    return {
        path.relative_to(folder).as_posix(): path.read_text().strip()
        for path in folder.rglob("*")
        if path.is_file()
    }


def named_snapshot(name: HubName) -> Path | None:
    """Return the cached snapshot of the name's revision, which may lack files, or else None."""
    revision = name.revision or "main"
    commit = _commit_by_reference(name).get(revision, revision)
    if not _COMMIT_OR_ITS_START.fullmatch(commit):
        return None
    return next(_repository_folder(name).glob(f"snapshots/{commit}*/"), None)


def earlier_snapshots(name: HubName) -> list[Path]:
    """Return the snapshots that a name without a revision may have meant, the newest first.

    A program that downloads one file of a new commit moves the cache's main branch to it.
    """
    references = _commit_by_reference(name)
    main_commit = references.pop("main", None)
    if name.revision or not main_commit:
        return []
    # Leave out the commits that were downloaded for another branch or a tag.
    return [
        snapshot
        for snapshot in reversed(all_snapshots(name))
        if snapshot.name == main_commit or snapshot.name not in references.values()
    ]


def is_settled(snapshot: Path, file_name: str) -> bool:
    """Return whether a snapshot has this file, or the hub has said that its commit has none."""
    absence_mark = snapshot.parent.parent / ".no_exist" / snapshot.name / file_name
    return (snapshot / file_name).is_file() or absence_mark.is_file()
