"""Small strips of frames for the HTML report, from the files that a run's features came from."""

import io
from collections import Counter, defaultdict
from enum import StrEnum
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

from vqa.common.errors import VqaError
from vqa.datasets.records import Span, parse_clip_id
from vqa.media.discover import content_hash, find_videos
from vqa.media.frames import decode
from vqa.media.sampling import DecodeSettings
from vqa.stores.features.names import StoredVideos
from vqa.stores.features.store import Store

FRAMES_PER_STRIP = 5
MAX_FRAME_SIDE = 144
DEADLINE_SECONDS = 30
JPEG_QUALITY = 65


class _Lookup(StrEnum):
    """How the search for a video ended, in the words that the summary uses."""

    FOUND = "found"
    UNCHECKED = "found, but not checked, as no store knows them"
    MISSING = "not found"
    DIFFERENT = "not the videos that were extracted"
    UNREADABLE = "unreadable"


class Thumbnails:
    """Makes strips from the videos in `folder`, or else from the paths that the store recorded."""

    def __init__(self, folder: Path | None) -> None:
        """Index the videos in `folder` by file name, if the user gave a folder."""
        self.folder = folder
        self.paths_by_name: dict[str, list[Path]] = defaultdict(list)
        if folder:
            for video, path in find_videos(folder).videos.items():
                self.paths_by_name[video.rpartition("/")[2]].append(path)
        self.lookup_counts: Counter[_Lookup] = Counter()
        self._content_hash = cache(content_hash)
        self._stored_videos = cache(_read_stored_videos)

    def __call__(self, store: str, clip: str, file_hash: str | None) -> bytes | None:
        """Return a JPEG strip of a clip's frames, or None if its video cannot be found or read.

        `store` is the path of the run's store. `file_hash` is the start of the hash of the file
        that the run's features were read from.
        """
        video, span = parse_clip_id(clip)
        try:
            path, lookup = self._find_video(store, video, hash_prefix=file_hash)
            jpeg = _make_strip(path, span) if path else None
        except (VqaError, OSError):
            lookup = _Lookup.UNREADABLE
            jpeg = None
        self.lookup_counts[lookup] += 1
        return jpeg

    def summary(self) -> str:
        """Return a sentence on how many videos were found, and what was wrong with the others."""
        counts = self.lookup_counts
        found_count = counts[_Lookup.FOUND] + counts[_Lookup.UNCHECKED]
        problems = [f"{counts[lookup]:,} {lookup}" for lookup in counts if lookup != _Lookup.FOUND]
        headline = f"Frames of {found_count:,} of {counts.total():,} videos were found"
        summary = "; ".join([headline, *problems]) + "."
        if problems and not self.folder:
            summary += " If they moved, give --videos DIR."
        return summary

    def _find_video(
        self, store_path: str, video: str, hash_prefix: str | None
    ) -> tuple[Path | None, _Lookup]:
        """Find the file of a video, and check it against the run's hash, or else the store's."""
        stored_videos = self._stored_videos(store_path)
        source = stored_videos.source(video)  # the path and hash that extraction recorded
        candidates = []
        if self.folder:
            candidates = self.paths_by_name[video.rpartition("/")[2]]
        elif source:
            candidates = [Path(source["path"])]
        existing = [path for path in candidates if path.exists()]
        if not existing:
            return None, _Lookup.MISSING

        if not hash_prefix and source:
            hash_prefix = source["sha256"]
        if not hash_prefix:
            return existing[0], _Lookup.UNCHECKED
        for path in existing:
            if self._content_hash(path).startswith(hash_prefix):
                return path, _Lookup.FOUND
        return None, _Lookup.DIFFERENT


def _read_stored_videos(store_path: str) -> StoredVideos:
    """Return the videos of the store at a path, or no videos if the store cannot be read."""
    try:
        store = Store(store_path)
        return StoredVideos(store, store.sets())
    except VqaError:
        return StoredVideos(None, ())


def _make_strip(path: Path, span: Span | None) -> bytes:
    """Return evenly spaced frames of a video or a span, side by side, as a JPEG."""
    settings = DecodeSettings(max_side=MAX_FRAME_SIDE)
    decoded = decode(path, [FRAMES_PER_STRIP], settings, span=span, deadline=DEADLINE_SECONDS)
    strip = np.hstack(list(decoded.frames[0].pixels))
    jpeg = io.BytesIO()
    Image.fromarray(strip).save(jpeg, "JPEG", quality=JPEG_QUALITY)
    return jpeg.getvalue()
