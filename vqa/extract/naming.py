"""The ids of the videos found, given those that a store holds: each keeps the id that it has."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from vqa.common.console import warn
from vqa.common.errors import some
from vqa.datasets.records import path_of
from vqa.media.discover import content_hash, place_of
from vqa.stores.features.names import Stored, agreement, folder_of


def _name(video: str) -> str:
    return video.rpartition("/")[2]


def _free_id(place: str, taken: Mapping[str, object]) -> str:
    parts = place.split("/")
    longer = ("/".join(parts[-depth:]) for depth in range(2, len(parts) + 1))
    return next((video for video in longer if video not in taken), place)


class _Naming:
    def __init__(self, stored: Stored, hints: Iterable[str]) -> None:
        self.stored, self.ids = stored, dict[str, Path]()
        self.held, self.hints = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
        for video in stored.members:
            self.held[_name(video)].append(video)
        for hint in hints:
            self.hints[_name(hint)].append(hint)
        self.moves: set[tuple[str, Path]] = set()  # a folder that was read, and where it is now

    def sources(self, video: str) -> dict[str, dict[str, str]]:
        found = {one: self.stored.source(one) for one in self.held.get(_name(video), ())}
        return {one: source for one, source in found.items() if source and one not in self.ids}

    def by_path(self, video: str, path: Path) -> str | None:
        place = place_of(path)
        return next(
            (
                one
                for one, s in self.sources(video).items()
                if path_of(os.path.abspath(s["path"])) == place
            ),
            None,
        )

    def by_content(self, video: str, path: Path) -> str | None:
        if not (sources := self.sources(video)) or path.is_fifo():
            return None
        with suppress(OSError):
            content = content_hash(path)
            alike = [one for one, source in sources.items() if source["sha256"] == content]
            for one in sorted(
                alike, key=lambda one: -agreement(path_of(sources[one]["path"]), place_of(path))
            )[:1]:
                self.moves.add((str(Path(sources[one]["path"]).parent), path.parent))
                return one
        return None

    def replaced(self, video: str, path: Path) -> str | None:
        """Another file in a moved or copied folder is a new version, unless a sheet parts them."""
        new = place_of(path)
        for one, source in self.sources(video).items():
            old = path_of(source["path"])
            copied = (str(Path(source["path"]).parent), path.parent) in self.moves
            apart = any(
                agreement(hint, old) != agreement(hint, new) for hint in self.hints[_name(video)]
            )
            moved = folder_of(old) == folder_of(new) and not os.path.exists(source["path"])
            if (copied or moved) and not apart and ("/" not in video or "/" in one):
                warn(f"Note: {path} is taken for a new version of {source['path']}.")
                return one
        return None


def assign(found: Mapping[str, Path], stored: Stored, hints: Iterable[str]) -> dict[str, Path]:
    """`hints` are the paths that sheets give."""
    naming, left = _Naming(stored, hints), dict(found)
    for rule in (naming.by_path, naming.by_content, naming.replaced):
        for video, path in list(left.items()):
            if known := rule(video, path):
                naming.ids[known] = left.pop(video)
    namesakes = []
    for video, path in left.items():
        if naming.sources(video) or video in naming.ids:
            video = _free_id(place_of(path), {**stored.members, **naming.ids})
            namesakes.append(video)
        naming.ids[video] = path
    if namesakes:
        warn(
            "The store has other videos of the same names, so these are kept apart: "
            f"{some(namesakes)}. A sheet must give the folder of either."
        )
    return dict(sorted(naming.ids.items()))
