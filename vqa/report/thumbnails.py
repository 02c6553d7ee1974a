"""Small strips of frames for the HTML report, from a run's video files or from stored frames."""

import io
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from enum import StrEnum
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from vqa.common.errors import VqaError
from vqa.datasets.records import Span, parse_clip_id
from vqa.media.discover import content_hash, find_videos
from vqa.media.frames import decode
from vqa.media.sampling import DecodeSettings
from vqa.stores.features.frames import StoredFrames
from vqa.stores.features.names import StoredVideos
from vqa.stores.features.store import Store

FRAMES_PER_STRIP = 6
MAX_FRAME_SIDE = 144
DEADLINE_SECONDS = 30
JPEG_QUALITY = 65


class Strip(NamedTuple):
    """Frames from the middles of equal parts of a clip, side by side."""

    jpeg: bytes
    seconds: np.ndarray  # when each frame is shown, in the whole video
    interval: tuple[float, float]  # the clip's start and end


class _Lookup(StrEnum):
    """How the search for a video ended, in the words that the summary uses."""

    FOUND = "found"
    STORED = "taken from the store's frames"
    UNCHECKED = "found, but not checked, as no store knows them"
    MISSING = "not found"
    DIFFERENT = "not the videos that were extracted"
    UNREADABLE = "unreadable"


_WITH_FRAMES = (_Lookup.FOUND, _Lookup.STORED, _Lookup.UNCHECKED)


class Thumbnails:
    """Makes strips from the videos in `folder`, or else from the paths that the store recorded.

    Where that gives nothing, it uses the store's set of frames, if there is one.
    """

    def __init__(self, folder: Path | None) -> None:
        """Index the videos in `folder` by file name, if the user gave a folder."""
        self.folder = folder
        self.paths_by_name: dict[str, list[Path]] = defaultdict(list)
        if folder:
            for video, path in find_videos(folder).videos.items():
                self.paths_by_name[video.rpartition("/")[2]].append(path)
        self._lookup_counts: Counter[_Lookup] = Counter()
        self._content_hash = cache(content_hash)
        self._stored_videos = cache(_read_stored_videos)

    def strips(
        self, store_path: str, hashes_by_clip: Mapping[str, Collection[str]]
    ) -> tuple[dict[str, Strip], str]:
        """Return the strips of the clips that were found, and a sentence on how many those are.

        Each clip comes with the starts of the hashes of the files that the run's features were
        read from, if the run recorded them.
        """
        stored_videos = self._stored_videos(store_path)
        strips = {}
        counts: Counter[_Lookup] = Counter()
        for clip in sorted(hashes_by_clip):
            hash_prefixes = tuple(hashes_by_clip[clip])
            strip, lookup = self._strip_from_file(stored_videos, clip, hash_prefixes)
            if strip is None and (strip := _strip_from_store(stored_videos, clip, hash_prefixes)):
                lookup = _Lookup.STORED
            if strip:
                strips[clip] = strip
            counts[lookup] += 1
        self._lookup_counts += counts
        return strips, self._describe(counts)

    def summary(self) -> str:
        """Say how many videos were found, of all that were asked for so far."""
        return self._describe(self._lookup_counts)

    def _describe(self, counts: Counter[_Lookup]) -> str:
        """Return a sentence on how many videos were found, and what was wrong with the others."""
        found_count = sum(counts[lookup] for lookup in _WITH_FRAMES)
        details = [f"{counts[lookup]:,} {lookup}" for lookup in counts if lookup != _Lookup.FOUND]
        headline = f"Frames of {found_count:,} of {counts.total():,} videos were found"
        summary = "; ".join([headline, *details]) + "."
        if found_count < counts.total() and not self.folder:
            summary += " If they moved, give --videos DIR."
        return summary

    def _strip_from_file(
        self, stored_videos: StoredVideos, clip: str, hash_prefixes: tuple[str, ...]
    ) -> tuple[Strip | None, _Lookup]:
        """Decode a clip's strip from its video file, if that can be found and read."""
        video, span = parse_clip_id(clip)
        try:
            path, lookup = self._find_video(stored_videos, video, hash_prefixes)
            return _decode_strip(path, span) if path else None, lookup
        except (VqaError, OSError):
            return None, _Lookup.UNREADABLE

    def _find_video(
        self, stored_videos: StoredVideos, video: str, hash_prefixes: tuple[str, ...]
    ) -> tuple[Path | None, _Lookup]:
        """Find the file of a video, and check it against the run's hashes, or else the store's."""
        source = stored_videos.source(video)  # the path and hash that extraction recorded
        candidates = []
        if self.folder:
            candidates = self.paths_by_name[video.rpartition("/")[2]]
        elif source:
            candidates = [Path(source["path"])]
        existing = [path for path in candidates if path.exists()]
        if not existing:
            return None, _Lookup.MISSING

        if not hash_prefixes and source:
            hash_prefixes = (source["sha256"],)
        if not hash_prefixes:
            return existing[0], _Lookup.UNCHECKED
        for path in existing:
            if self._content_hash(path).startswith(hash_prefixes):
                return path, _Lookup.FOUND
        return None, _Lookup.DIFFERENT


def _read_stored_videos(store_path: str) -> StoredVideos:
    """Return the videos of the store at a path, or no videos if the store cannot be read."""
    try:
        store = Store(store_path)
        return StoredVideos(store, store.sets())
    except VqaError:
        return StoredVideos(None, ())


def _join_frames(frames: Sequence[np.ndarray]) -> bytes:
    """Shrink frames of one size, and put them side by side in a JPEG."""
    images = [Image.fromarray(frame) for frame in frames]
    for image in images:
        image.thumbnail((MAX_FRAME_SIDE, MAX_FRAME_SIDE))
    # A white line at either side shows where one frame ends and the next begins.
    bordered = [ImageOps.expand(image, border=(1, 0), fill="white") for image in images]
    strip = np.hstack([np.asarray(image) for image in bordered])
    jpeg = io.BytesIO()
    Image.fromarray(strip).save(jpeg, "JPEG", quality=JPEG_QUALITY)
    return jpeg.getvalue()


def _decode_strip(path: Path, span: Span | None) -> Strip:
    """Return evenly spaced frames of a video file, or of a span of it."""
    settings = DecodeSettings(max_side=MAX_FRAME_SIDE)
    decoded = decode(path, [FRAMES_PER_STRIP], settings, span=span, deadline=DEADLINE_SECONDS)
    frames = decoded.frames[0]
    return Strip(_join_frames(list(frames.pixels)), frames.seconds, frames.interval)


def _strip_of_stored_frames(frames: StoredFrames) -> Strip:
    """Return the stored frames that are nearest to the middles of equal parts of their clip."""
    start, end = frames.interval.tolist()
    middles = start + (end - start) * (np.arange(FRAMES_PER_STRIP) + 0.5) / FRAMES_PER_STRIP
    nearest = frames.take(np.abs(frames.seconds - middles[:, None]).argmin(1))
    return Strip(_join_frames(list(nearest.pixels)), nearest.seconds, (start, end))


def _strip_from_store(
    stored_videos: StoredVideos, clip: str, hash_prefixes: tuple[str, ...]
) -> Strip | None:
    """Return a strip from a set of frames that came from the run's video file, if one has it."""
    store = stored_videos.store
    video, _ = parse_clip_id(clip)
    for feature, stored_clip in stored_videos.members.get(video, ()):
        # Damage to a set costs the page only these frames.
        with suppress(VqaError):
            if store and stored_clip == clip and store.kind(feature) == "frames":
                frames, provenance = store.read_with_provenance(feature, clip)
                assert isinstance(frames, StoredFrames)
                if not hash_prefixes or provenance["source"]["sha256"].startswith(hash_prefixes):
                    return _strip_of_stored_frames(frames)
    return None
