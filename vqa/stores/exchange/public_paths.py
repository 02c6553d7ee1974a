"""Removes this machine's folders from the recipes, provenance and records of an export."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from vqa.common.errors import VqaError
from vqa.datasets.records import (
    normalise_video_path,
    parse_clip_id,
    shortest_names,
    split_named_by,
)
from vqa.stores.features.attributes import is_video_file
from vqa.stores.features.names import AmbiguousVideoError, VideoResolver, endings, folder_of
from vqa.stores.features.store import Recipe
from vqa.stores.features.tables import Column, Table, to_json

SetProvenance = dict[str, dict[str, Any]]  # clip -> its provenance


def recipe_without_folders(recipe: Recipe | None) -> Recipe | None:
    """Return a recipe that gives only the names of its local files. Their hashes identify them."""
    if not recipe or "sources" not in recipe:
        return recipe
    sources = {}
    for key, source in recipe["sources"].items():
        is_local = isinstance(source, str) and os.path.isabs(source)
        sources[key] = Path(source).name if is_local else source
    return recipe | {"sources": sources}


class PublicPaths:
    """Cuts the paths of videos down to names, in the provenance and in the records alike.

    A video keeps only the folders that questions need to find it: those that tell it from its
    namesakes among the exported videos or the records, and one that is named after a split.
    """

    def __init__(self, sets: Iterable[SetProvenance], record_paths: Iterable[str]) -> None:
        """Work out the needed names from the exported sets and the paths in all the records."""
        self._record_paths = set(record_paths)
        self._videos: set[str] = set()
        self._location_by_video: dict[str, str] = {}
        locations = set()
        for provenance_by_clip in sets:
            for clip, provenance in provenance_by_clip.items():
                video, _ = parse_clip_id(clip)
                self._videos.add(video)
                if is_video_file(provenance["source"]):  # Imported features have no video file.
                    location = normalise_video_path(provenance["source"]["path"])
                    self._location_by_video.setdefault(video, location)
                    locations.add(location)
        self._needed_names = {
            *shortest_names(locations).values(),
            *shortest_names(self._record_paths).values(),
        }

    def _shorten(self, location: str) -> str:
        """Return the last parts of a video's path that must be kept."""
        name = next(ending for ending in endings(location) if ending in self._needed_names)
        fewest_parts = 2 if split_named_by(folder_of(location)) else 1
        part_count = max(fewest_parts, name.count("/") + 1)
        return "/".join(location.split("/")[-part_count:])

    def shorten_provenance(self, provenance_by_clip: SetProvenance) -> SetProvenance:
        """Return the provenance of a set's clips, with each source's path cut down."""
        public = {}
        for clip, provenance in provenance_by_clip.items():
            source = provenance["source"]
            part_count = 1
            if is_video_file(source):  # Otherwise the path is that of a file of imported features.
                part_count += self._shorten(normalise_video_path(source["path"])).count("/")
            short_path = "/".join(Path(source["path"]).parts[-part_count:]).lstrip("/")
            public[clip] = provenance | {"source": source | {"path": short_path}}
        return public

    def shorten_records(self, splits: Mapping[str, Table]) -> dict[str, Table]:
        """Return a data set's splits with their videos' paths cut down.

        Raise VqaError if a record would then be matched with another video.
        """
        public_splits = {split: self._shorten_table(table) for split, table in splits.items()}
        locations = self._location_by_video
        public_locations = {video: self._shorten(path) for video, path in locations.items()}
        resolver = VideoResolver(self._videos, locations.get, splits.values(), self._record_paths)
        public_resolver = VideoResolver(
            self._videos,
            public_locations.get,
            public_splits.values(),
            map(self._shorten, self._record_paths),
        )
        for table in splits.values():
            for video, alias, path in table.combined("video", "alias", "path").distinct():
                public_path = self._shorten(path) if path else None
                video_here = _find_video(resolver, video, alias, path)
                if _find_video(public_resolver, video, alias, public_path) != video_here:
                    raise VqaError(
                        "An export leaves out this machine's folders, and without them the "
                        f"questions about {path or video} would not find the same video. Extract "
                        "that video or give it a name of its own, or export without --questions."
                    )
        return public_splits

    def _shorten_table(self, table: Table) -> Table:
        """Return a table with its `path` column cut down, if it has one."""
        if "path" not in table.columns:
            return table
        column = table.columns["path"]
        paths = [self._shorten(path) if path else None for path in column.distinct()]
        values = np.array([to_json(path) for path in paths], object)
        return Table(table.columns | {"path": Column(column.codes, values)}, table.attributes)


def _find_video(
    resolver: VideoResolver, video: str, alias: str | None, path: str | None
) -> str | None:
    """Return the id of a record's video, or None if no video fits it or several do."""
    try:
        return resolver.resolve(video, alias, path)
    except AmbiguousVideoError:
        return None
