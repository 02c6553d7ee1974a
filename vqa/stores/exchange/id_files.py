"""`--ids FILE`: the video ids of features that are numbered, or have no names at all."""

import csv
import io
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from vqa.common.errors import VideoError, VqaError, list_first_few
from vqa.datasets.records import normalise_video_path, shortest_names, strip_point_zero
from vqa.stores.exchange.array_files import UNNAMED, open_array_file

MAX_ID_FILE_BYTES = 64 << 20
ID_COLUMN_NAMES = ("ids", "id", "video_ids", "video_id", "vids", "names")
_HEADINGS = (*ID_COLUMN_NAMES, "video", "videos", "vid", "name", "video_name", "file", "filename")
_ID = re.compile(r"[^\x00-\x1f]+")  # It has no control characters.

Pairs = list[tuple[str, str]]


def as_text(value: object) -> str:
    """Turn an id that a file holds as a number, as bytes or as a text into a text."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value).strip()


@dataclass(frozen=True)
class IdFile:
    """The content of the file. A label is what the features call a video: a row's number, say."""

    path: Path
    is_list: bool
    # Each way to read the file, as pairs of a label and a video. The labels decide which is meant.
    readings: list[Pairs]

    def require_enough_for(self, count: int, features: Path) -> None:
        """Raise VqaError if the file has too few ids for so many videos, or is a longer list."""
        id_count = len(self.readings[0])
        if id_count < count or (self.is_list and id_count > count):
            raise VqaError(
                f"{self.path} has {id_count:,} ids for the {count:,} videos of {features}. Give "
                "one id for each, in their order, and no other lines."
            )

    def _fitting_readings(self, labels: Sequence[str]) -> list[Pairs]:
        """Return the readings that have every one of the labels."""
        wanted = set(labels)
        return [pairs for pairs in self.readings if wanted <= {label for label, _ in pairs}]

    def can_name(self, labels: Sequence[str]) -> bool:
        """Return whether the file gives a video for each of the labels."""
        return bool(self._fitting_readings(labels))

    def videos_of(self, labels: Sequence[str], features: Path) -> list[str]:
        """Translate what a features file calls its videos (`labels`, such as row numbers) to ids.

        A reading is one way to interpret the file of ids, as (label, video) pairs. Raise VqaError
        unless each label gets exactly one video. `features` is only named in errors.
        """
        self.require_enough_for(len(set(labels)), features)
        readings = self._fitting_readings(labels)
        if not readings:
            # Report the labels that the closest reading lacks.
            known_by_reading = [{label for label, _ in pairs} for pairs in self.readings]
            unnamed_by_reading = [
                [label for label in labels if label not in known] for known in known_by_reading
            ]
            unnamed = min(unnamed_by_reading, key=len)
            raise VqaError(
                f"{self.path} gives no video for {list_first_few(unnamed)} of {features}. Rows are "
                "numbered from 0. Give the file of ids that was made with these features."
            )
        paths = self._paths_by_reading(readings[0], labels)
        # A mapping can be read in both directions. If both fit, they must agree.
        if not self.is_list and self._paths_by_reading(readings[-1], labels) != paths:
            raise VqaError(
                f"Either column of {self.path} could hold the videos. Give a JSON object from "
                'each video to its number, as in {"17": 0}.'
            )
        video_by_path = shortest_names(paths)
        return [video_by_path[path] for path in paths]

    def _paths_by_reading(self, pairs: Pairs, labels: Sequence[str]) -> list[str]:
        """Look up each label, such as a row number, in (label, video) pairs.

        The videos keep any folders. Raise VqaError if a label has two videos.
        """
        videos: dict[str, str] = {}
        for label, video in pairs:
            if videos.setdefault(label, video) != video:
                raise VqaError(
                    f"{self.path} gives {label} to both {videos[label]} and {video}. Keep one."
                )
        return [normalise_video_path(videos[label]) for label in labels]


def read_id_file(path: Path) -> IdFile:
    """Read a list of ids or a mapping, from JSON, from lines of one or two cells, or from .npy."""
    if not path.is_file() or path.stat().st_size > MAX_ID_FILE_BYTES:
        raise VqaError(f"--ids needs a file of at most 64 MB, and {path} is not one.")
    try:
        if path.suffix.lower() == ".npy":
            with open_array_file(path) as file:
                return _from_list(path, file.load(UNNAMED).tolist())
        text = path.read_text(encoding="utf-8-sig")
        if text.lstrip().startswith(("[", "{")) or path.suffix.lower() == ".json":
            return _from_json(path, text)
        return _from_lines(path, text)
    except (ValueError, RecursionError, csv.Error, VideoError) as error:
        raise VqaError(
            f"{path} cannot be read ({error!s:.120}). Give --ids a UTF-8 text file with one video "
            "id on each line, or a JSON list or object."
        ) from None


def _checked_texts(values: object) -> list[str]:
    """Return a list of ids as texts. Raise ValueError if it is anything else, or one is empty."""
    if not isinstance(values, list) or not values:
        raise ValueError("it holds no list of ids")
    for position, value in enumerate(values, start=1):
        if type(value) not in (str, bytes, int, float) or not _ID.fullmatch(as_text(value)):
            raise ValueError(f"entry {position} is no id")
    return [as_text(value) for value in values]


def _from_list(path: Path, values: object) -> IdFile:
    """Read a list as the videos of the numbers from 0, or else as the names of the arrays."""
    videos = _checked_texts(values)
    by_number = [(str(number), video) for number, video in enumerate(videos)]
    return IdFile(path, is_list=True, readings=[by_number, [(video, video) for video in videos]])


def _from_pairs(path: Path, pairs: Pairs) -> IdFile:
    """Read a mapping in both directions."""
    forwards = [(strip_point_zero(left), right) for left, right in pairs]
    backwards = [(strip_point_zero(right), left) for left, right in pairs]
    return IdFile(path, is_list=False, readings=[backwards, forwards])


def _from_json(path: Path, text: str) -> IdFile:
    """Read video ids from a JSON list, or from an object that pairs videos with numbers."""
    content = json.loads(text, object_pairs_hook=tuple)  # A dict would hide a repeated key.
    if not isinstance(content, tuple):
        return _from_list(path, content)
    keys = _checked_texts([key for key, _ in content])
    values = [value for _, value in content]
    mapping = _from_pairs(path, list(zip(keys, _checked_texts(values), strict=True)))
    if all(isinstance(value, int) for value in values) and 0 in values:
        # The values are row numbers, so keep only the reading in which the keys are the videos.
        return IdFile(path, is_list=False, readings=mapping.readings[:1])
    return mapping


def _from_lines(path: Path, text: str) -> IdFile:
    """Read video ids from lines that each hold an id, or an id and a number.

    The first line may have headings.
    """
    first_line = text.lstrip().partition("\n")[0]
    delimiter = next((mark for mark in "\t;,|" if mark in first_line), "\t")
    lines = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows = [[cell.strip() for cell in cells] for cells in lines if "".join(cells).strip()]
    if len({len(cells) for cells in rows}) != 1:
        raise ValueError("it is empty, or its lines have different numbers of cells")
    columns = [list(cells) for cells in zip(*rows, strict=True) if any(cells)]
    if any(map(_has_id_heading, columns)):
        # Other columns, such as a split, cannot number the videos.
        columns = [cells[1:] for cells in columns if _has_id_heading(cells) or _has_numbers(cells)]
    if len(columns) == 1:
        return _from_list(path, columns[0])
    if len(columns) > 2:
        raise ValueError("more than two of its columns could hold ids or numbers")
    left, right = map(_checked_texts, columns)
    return _from_pairs(path, list(zip(left, right, strict=True)))


def _has_id_heading(column: list[str]) -> bool:
    return column[0].lower().replace(" ", "_") in _HEADINGS


def _has_numbers(column: list[str]) -> bool:
    """Return whether any cell below a column's heading starts with a digit."""
    return any(cell[:1].isdigit() for cell in column[1:])
