"""Removes this machine's folders from the recipes and provenance that an export holds."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vqa.datasets.records import normalise_video_path, shortest_names, split_named_by
from vqa.stores.features.names import endings, folder_of
from vqa.stores.features.store import Recipe


def recipe_without_folders(recipe: Recipe | None) -> Recipe | None:
    """Return a recipe that gives only the names of its local files. Their hashes identify them."""
    if not recipe or "sources" not in recipe:
        return recipe
    sources = {}
    for key, source in recipe["sources"].items():
        is_local = isinstance(source, str) and os.path.isabs(source)
        sources[key] = Path(source).name if is_local else source
    return recipe | {"sources": sources}


def provenance_without_folders(
    provenance_by_clip: Mapping[str, dict[str, Any]], record_paths: set[str]
) -> dict[str, dict[str, Any]]:
    """Return the provenance of a set's clips, with each source's path cut down to a name.

    A video keeps only the folders that questions need to find it: those that tell it from its
    namesakes in the set or in `record_paths`, and one that is named after a split.
    """
    # A source has a "stamp" only if it is a video file, and not a file of imported features.
    sources = [provenance["source"] for provenance in provenance_by_clip.values()]
    locations = [normalise_video_path(source["path"]) for source in sources if "stamp" in source]
    needed_names = {*shortest_names(locations).values(), *shortest_names(record_paths).values()}
    public = {}
    for clip, provenance in provenance_by_clip.items():
        source = provenance["source"]
        path = Path(source["path"])
        part_count = 1
        if "stamp" in source:  # Otherwise the path is that of a file of imported features.
            part_count = _count_needed_parts(normalise_video_path(source["path"]), needed_names)
        short_path = "/".join(path.parts[-part_count:]).lstrip("/")
        public[clip] = provenance | {"source": source | {"path": short_path}}
    return public


def _count_needed_parts(location: str, needed_names: set[str]) -> int:
    """Return how many of the last parts of a video's path must be kept."""
    name = next(ending for ending in endings(location) if ending in needed_names)
    fewest_parts = 2 if split_named_by(folder_of(location)) else 1
    return max(fewest_parts, name.count("/") + 1)
