"""Small strips of frames for the HTML report, of videos that are still at hand."""

import io
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from vqa.errors import VqaError
from vqa.extract.video.discover import find_videos
from vqa.extract.video.frames import decode
from vqa.stores.store import Store

FRAMES, SIDE, DEADLINE_SECONDS = 5, 144, 30


class Thumbnails:
    """Looks in `folder` if there is one, and otherwise where the store read each video."""

    def __init__(self, folder: Path | None) -> None:
        self.paths = None if folder is None else find_videos(folder)[0]

    def _path(self, store: str, video: str) -> Path | None:
        if self.paths is not None:
            return self.paths.get(video)
        opened = Store(store)
        found = filter(None, (opened.attributes(feature, video) for feature in opened.sets()))
        return next(
            (Path(one["source"]["path"]) for one in found if "stamp" in one["source"]), None
        )

    def __call__(self, store: str, video: str) -> bytes | None:
        """A JPEG, or None if the video cannot be had."""
        with suppress(VqaError, OSError):
            if path := self._path(store, video):
                (shown,), _ = decode(path, [FRAMES], max_side=SIDE, deadline=DEADLINE_SECONDS)
                jpeg = io.BytesIO()
                Image.fromarray(np.hstack(list(shown.pixels))).save(jpeg, "JPEG", quality=70)
                return jpeg.getvalue()
        return None
