"""Small strips of frames for the HTML report, of the very videos that a run saw."""

import io
from collections import Counter, defaultdict
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

from vqa.common.errors import VqaError
from vqa.datasets.records import split_clip
from vqa.media.discover import content_hash, find_videos
from vqa.media.frames import decode
from vqa.media.sampling import Rules
from vqa.stores.features.names import Stored
from vqa.stores.features.store import Store

FRAMES, SIDE, DEADLINE_SECONDS = 5, 144, 30


class Thumbnails:
    """Looks in `folder` if there is one, and otherwise where the store read each video."""

    def __init__(self, folder: Path | None) -> None:
        self.folder, self.by_name = folder, defaultdict[str, list[Path]](list)
        for video, path in find_videos(folder)[0].items() if folder else ():
            self.by_name[video.rpartition("/")[2]].append(path)
        self.counts, self.hash, self.stored = (
            Counter[str](),
            cache(content_hash),
            cache(self._stored),
        )

    @staticmethod
    def _stored(path: str) -> Stored:
        with suppress(VqaError):
            return Stored(store := Store(path), store.sets())
        return Stored(None, ())

    def _find(self, store: str, video: str, read: str | None) -> tuple[Path | None, str]:
        source = self.stored(store).source(video)
        expected = read or (source["sha256"] if source else None)
        places = (
            self.by_name[video.rpartition("/")[2]]
            if self.folder
            else [Path(source["path"])]
            if source
            else []
        )
        if not (places := [path for path in places if path.exists()]):
            return None, "not found"
        if expected is None:
            return places[0], "found, but not checked, as no store knows them"
        same = [path for path in places if self.hash(path).startswith(expected)]
        return (same[0], "found") if same else (None, "not the videos that were extracted")

    def __call__(self, store: str, clip: str, read: str | None) -> bytes | None:
        """A JPEG, or None. `read` starts the hash of the file that the run's features came from."""
        video, span = split_clip(clip)
        try:
            path, state = self._find(store, video, read)
            shown = path and decode(
                path, [FRAMES], Rules(SIDE), span=span, deadline=DEADLINE_SECONDS
            )
        except (VqaError, OSError):
            shown, state = None, "unreadable"
        self.counts[state] += 1
        if not shown:
            return None
        jpeg = io.BytesIO()
        Image.fromarray(np.hstack(list(shown.frames[0].pixels))).save(jpeg, "JPEG", quality=65)
        return jpeg.getvalue()

    def summary(self) -> str:
        others = "".join(f"; {n:,} {state}" for state, n in self.counts.items() if state != "found")
        remedy = ". If they moved, give --videos DIR" if others and not self.folder else ""
        found = sum(n for state, n in self.counts.items() if state.startswith("found"))
        return f"Frames of {found:,} of {self.counts.total():,} videos were found{others}{remedy}."
