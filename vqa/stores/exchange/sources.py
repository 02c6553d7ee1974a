"""What the readers of feature files return: one array for each video, loaded only on demand."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from vqa.common.errors import VideoError, VqaError, list_first_few
from vqa.stores.features.kinds import Features, Kind
from vqa.stores.features.store import Recipe

MAX_VIDEO_BYTES = 1 << 31  # of one video's array, uncompressed

ArrayLoader = Callable[[], np.ndarray]
FileReader = Callable[[str], bytes]  # takes a name within an export, and may raise VideoError


@dataclass(frozen=True)
class VideoArrays:
    """One video's features in a file that is being imported."""

    video: str
    file: Path
    load: ArrayLoader
    # Only an export by vqa has these: a loader for `seconds`, `boxes` and so on.
    parts: Mapping[str, ArrayLoader] = field(default_factory=dict)
    # Returns the timestamps that the files give for the rows, or None if they prove to have none.
    load_seconds: Callable[[], np.ndarray | None] | None = None
    label: str | None = None  # what the file calls the video, if --ids gave it another id
    # Only exported frames and speech have this, which reads all their parts from their files.
    load_whole: Callable[[], Features] | None = None


@dataclass(frozen=True)
class ImportSource:
    """The feature set that a folder or a file holds."""

    entries: list[VideoArrays]
    # Only an export by vqa has these. Each video's provenance includes its arrays' hash.
    recipe: Recipe | None = None
    provenance: Mapping[str, dict[str, Any]] = field(default_factory=dict)
    exported_name: str | None = None  # the set's name in the export
    read_file: FileReader | None = None  # reads the export's JPEG and JSON files
    has_records: bool = False  # whether the export carries questions
    linked_files: Collection[Path] = ()  # the other files that an HDF5 file draws on

    @property
    def exported_kind(self) -> Kind | None:
        """The kind that an export records for the set. Earlier releases recorded none."""
        first_provenance = next(iter(self.provenance.values()), {})
        return first_provenance.get("kind")


def exported_set_names(recipes: Mapping[str, Recipe | None]) -> list[str]:
    """Return the names of the sets that an export with these recipes holds."""
    return [feature for feature, recipe in recipes.items() if recipe]


def choose_key(names: Collection[str], key: str | None, path: Path, default: str = "") -> str:
    """Choose among the arrays or sets in `path`: the user's --key, the only one, or `default`."""
    if key is None and len(names) == 1:
        return next(iter(names))
    wanted = key or default
    if wanted in names:
        return wanted
    if key:
        problem = f"has no array {key}"
    elif names:
        problem = "holds several arrays"
    else:
        problem = "is empty"
    raise VqaError(
        f"{path} {problem}. Choose with --key: {list_first_few(names, 12) or 'there is none'}."
    )


def check_size(byte_count: int) -> None:
    """Raise VideoError if one video's array is too large to load."""
    if byte_count > MAX_VIDEO_BYTES:
        raise VideoError(
            f"its {byte_count / 1e9:.1f} GB are past the limit of 2 GB a video. Pool it over "
            "time or space first."
        )
