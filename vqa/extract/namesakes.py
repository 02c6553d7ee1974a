"""Refuses a sheet whose paths lead to other files than the stored videos of the same names.

Names alone cannot show whether tuesday/001.mp4 is the stored monday/001.mp4 under another machine's
path. A file that is there, and has other bytes, does.
"""

from collections.abc import Container
from contextlib import suppress
from pathlib import Path

from vqa.common.errors import VqaError
from vqa.datasets.records import normalise_video_path
from vqa.media.discover import content_hash
from vqa.stores.features.names import AmbiguousVideoError, StoredVideos, VideoResolver
from vqa.stores.features.tables import Table


def refuse_unextracted_namesakes(
    table: Table, names: VideoResolver, stored: StoredVideos, given_videos: Container[str]
) -> None:
    """Raise VqaError if a record's video file is not the stored video that has the same name.

    The record would otherwise be answered from the wrong video. `given_videos` are the ids of the
    command's own --videos, which are not checked, as the user chose them for the records.
    """
    if "path" not in table.columns:
        return
    sheet_folder = Path(table.attributes["path"]).parent
    for name, path in table.combined("video", "path").distinct():
        video = None
        with suppress(AmbiguousVideoError):
            video = names.resolve(name, None, path) if path else None
        source = stored.source(video) if video and video not in given_videos else None
        # Nothing is wrong if the stored video was read from a path that ends in the record's.
        if source is None or f"/{normalise_video_path(source['path'])}".endswith(f"/{path}"):
            continue
        # A record's path has no extension or leading slash, so try each place that it may mean.
        for folder in dict.fromkeys([sheet_folder, Path.cwd(), Path("/")]):
            file = folder / f"{path}{Path(source['path']).suffix}"
            if file.exists() and not file.is_fifo() and content_hash(file) != source["sha256"]:
                raise VqaError(
                    f"{table.attributes['path']} names {file}, which has not been extracted. The "
                    f"store's {video} is another video, from {source['path']}. Give --videos the "
                    "folder of the videos that the sheet means."
                )
