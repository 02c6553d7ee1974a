"""Which video a record means, where videos of one name may lie in several folders."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache

import numpy as np

from vqa.common.errors import VqaError, some
from vqa.datasets.records import path_of, split_clip
from vqa.stores.features.store import Store
from vqa.stores.features.tables import Column, Table, encode


class Ambiguous(VqaError):
    pass


def agreement(one: str, other: str) -> int:
    """How many of their last parts two paths share. Windows knows folders in any letter case."""
    pairs = zip(*(reversed(path.lower().split("/")) for path in (one, other)), strict=False)
    return next((n for n, (a, b) in enumerate([*pairs, (0, 1)]) if a != b))


def folder_of(path: str) -> str:
    return path.lower().rpartition("/")[0].rpartition("/")[2]


class Stored:
    """The videos of a store's sets, and where each was read from."""

    def __init__(self, store: Store | None, sets: Iterable[str]) -> None:
        self.store, self.members = store, defaultdict[str, list[tuple[str, str]]](list)
        for name in sets:
            for clip in store.videos(name) if store else ():
                self.members[split_clip(clip)[0]].append((name, clip))

    def source(self, video: str) -> dict[str, str] | None:
        """None for imported features, which came from no video file."""
        found = (self.store and self.store.attributes(*at) for at in self.members.get(video, ()))
        return next((one["source"] for one in found if one and "stamp" in one["source"]), None)

    def place(self, video: str) -> str | None:
        return path_of(source["path"]) if (source := self.source(video)) else None


class Names:
    """`tables` are all the splits of one data set: the folders that it names tell videos apart."""

    def __init__(
        self, videos: Iterable[str], place: Callable[[str], str | None], tables: Iterable[Table]
    ) -> None:
        self.place, self.by_name = cache(place), defaultdict[str, list[str]](list)
        for video in videos:
            self.by_name[video.rpartition("/")[2]].append(video)
        paths = (table.columns["path"].distinct() for table in tables if "path" in table.columns)
        self.paths = defaultdict[str, set[str]](set)
        for path in (path for own in paths for path in own if path):
            self.paths[path.rpartition("/")[2]].add(path)
        self.folders = {folder_of(path) for own in self.paths.values() for path in own}

    def _one_of(self, given: str, video: str, fitting: list[str]) -> str | None:
        if len(fitting) == 1 and "/" not in given:
            return fitting[0]
        places = {one: self.place(one) or one for one in fitting}
        scores = {one: agreement(given, place) for one, place in places.items()}
        best = [one for one in fitting if scores[one] == max(scores.values())]
        if scores[best[0]] < given.count("/") + 1:
            # The sheet's folders may be another machine's, unless they are what tells videos apart.
            elsewhere = scores[best[0]] == 1 and folder_of(places[best[0]]) in self.folders
            rivals = self.paths[given.rpartition("/")[2]]
            claimed = any(agreement(one, places[best[0]]) > scores[best[0]] for one in rivals)
            if elsewhere or claimed or scores[best[0]] < video.count("/") + 1:
                return None
        if len(best) > 1:
            raise Ambiguous(
                f"The video {given} could be {some((places[one] for one in best), 4)}. Give more "
                "of its path in the sheet, or keep these folders in stores of their own."
            )
        return best[0]

    def resolve(self, video: str, alias: str | None, path: str | None) -> str | None:
        for name, given in ((video, path or video), (alias, alias)):
            if name and given and (fitting := self.by_name.get(name.rpartition("/")[2])):
                return self._one_of(given, name, fitting)
        return None

    def applied(self, table: Table) -> Table:
        """With each video named as the store does. One that it lacks gets no other's name."""
        given, known = (
            table.combined("video", "alias", "path"),
            {v for own in self.by_name.values() for v in own},
        )
        names = [
            self.resolve(video, alias, path) or (path if video in known and path else video)
            for video, alias, path in given.distinct()
        ]
        # In the order of first mention, which decides the batches.
        own, rows = table.columns["video"], np.unique(given.codes, return_index=True)[1]
        order = dict.fromkeys(names[i] for i in np.argsort(own.codes[rows], kind="stable"))
        codes = {name: code for code, name in enumerate(order)}
        renamed = Column(
            np.array([codes[name] for name in names])[given.codes],
            np.array(list(map(encode, order)), object),
        )
        return Table(table.columns | {"video": renamed}, table.attributes)
