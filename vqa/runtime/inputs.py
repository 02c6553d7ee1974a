"""The features that a run or an evaluation reads: which they are, and that they stay so."""

import threading
from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from vqa.common.errors import VqaError, some
from vqa.common.files import digest
from vqa.datasets.records import SPAN_MARK
from vqa.media.limits import TONE_MAPPED
from vqa.stores.features import ledger, tables
from vqa.stores.features.kinds import arrays_of
from vqa.stores.features.names import Names, Stored
from vqa.stores.features.stamps import Stamps, file_of, stamp_of
from vqa.stores.features.store import Store
from vqa.stores.features.tables import Table
from vqa.tasks import feature_view
from vqa.tasks.feature_view import FeatureView
from vqa.tasks.spec import Spec


def choose_sets(store: Store, spec: Spec, asked: Sequence[str]) -> list[str]:
    for name in asked:
        if store.kind(name) not in spec.features:
            raise VqaError(
                f"{name} holds {store.kind(name)}, and {spec.name} reads "
                f"{' or '.join(spec.features)}. Choose other --features."
            )
    if asked:
        return list(dict.fromkeys(asked))
    default = spec.features[0]
    fitting = [
        one for one in store.sets() if store.videos(one) and store.kind(one) in spec.features
    ]
    if default in fitting or not fitting:
        return [default]
    if len(fitting) > 1:
        raise VqaError(f"Choose with --features, or join some with commas: {', '.join(fitting)}.")
    return fitting


def _missing_message(
    store: Store, sets: Sequence[str], lacking: dict[str, tuple[int, int, list[str]]]
) -> str:
    videos = sorted({name for _, _, names in lacking.values() for name in names})
    failed = len(set(videos) & set(ledger.failures(store)))
    counts = ", ".join(f"{n:,} of {of:,} in {split}" for split, (n, of, _) in lacking.items())
    message = (
        f"{len(videos):,} videos have no {' or no '.join(sets)} ({failed:,} failed, "
        f"{len(videos) - failed:,} not extracted): {some(videos)}. Records affected: {counts}. "
        "Extract them, or pass --allow-missing to go on without them; in a test they are wrong."
    )
    if any(SPAN_MARK in name for name in videos):
        return f"{message} For spans, run `vqa extract --videos DIR` after storing the sheet."
    relaxed = {name.lower().lstrip("0"): name for name in store.videos(sets[0])}
    for name in videos:
        if (near := relaxed.get(name.lower().lstrip("0"), name)) != name:
            return f"{message} The store has {near}: did a spreadsheet turn it into {name}?"
    return message


class Inputs:
    """`sets` maps each set's name in the run to its name in the store."""

    def __init__(
        self,
        store: Store,
        dataset: str,
        sets: Mapping[str, str],
        parts: Mapping[str, Table],
        *,
        allow_missing: bool,
    ) -> None:
        self.store, self.sets = store, dict(sets)
        usable = {name: ledger.usable(store, name) for name in sets.values()}
        for name, videos in usable.items():
            if not videos:
                raise VqaError(
                    f"{store.path} has no {name}. Run `vqa extract --videos DIR --features "
                    f"{name}`, or train on the text alone with --blind."
                )
        self.available = set.intersection(*usable.values()) if sets else None
        self.parts = dict(parts)
        if sets:
            stored = Stored(store, sets.values())
            known = [
                tables.naming(store, dataset, split) for split in tables.splits(store, dataset)
            ]
            names = Names(stored.members, stored.place, known)
            self.parts = {split: names.applied(table) for split, table in parts.items()}
        self.lacking: dict[str, tuple[int, int, list[str]]] = {}
        for split, table in self.parts.items():
            if (absent := ~self.has_video(table)).any():
                gone = table.take(absent).clips.used()
                self.lacking[split] = int(absent.sum()), len(table), gone
        if self.lacking and not allow_missing:
            raise VqaError(_missing_message(store, list(sets.values()), self.lacking))
        used = self.videos(self.parts)
        with ThreadPoolExecutor(4) as pool:  # Threads hide a network file system's latency.
            self.facts = {
                name: dict(
                    zip(used, pool.map(self._describe, [stored] * len(used), used), strict=True)
                )
                for name, stored in sets.items()
            }

    def _describe(self, stored: str, video: str) -> dict[str, Any]:
        if (found := self.store.attributes(stored, video)) is None:
            value, found = self.store.read_with_provenance(stored, video)  # It names the damage.
            found["shape"] = value.features.shape
        return {
            "stamp": stamp_of(found),
            "shape": tuple(found["shape"]),
            "precision": found["precision"],
            "tone_mapped": found.get("decoder") == TONE_MAPPED,
            "extracted": "stamp" in found["source"],
        }

    def has_video(self, table: Table) -> np.ndarray:
        available = self.available
        return table.clips.map(lambda name: available is None or name in available, bool)

    def videos(self, splits: Iterable[str]) -> list[str]:
        named = {name for split in splits for name in self.parts[split].clips.used()}
        return sorted(named & (self.available or set()))

    def stamps(self, splits: Iterable[str]) -> Stamps:
        videos = self.videos(splits)
        return {name: {v: facts[v]["stamp"] for v in videos} for name, facts in self.facts.items()}

    def files(self, split: str) -> str | None:
        """A digest of the split's video files, if its features came from any."""
        videos = self.videos([split])
        for facts in self.facts.values():
            if (
                len(videos)
                and split not in self.lacking
                and all(facts[v]["extracted"] for v in videos)
            ):
                return digest(sorted({file_of(facts[video]["stamp"]) for video in videos}))
        return None

    def precision(self) -> str | None:
        first = self.parts["train"].take(self.has_video(self.parts["train"]))[0].clip
        known = [facts[first] for facts in self.facts.values()]
        return next((one["precision"] for one in known if one["extracted"]), None)

    def plan(self, frames: int) -> FeatureView:
        videos, store = self.videos(["train"]), self.store
        first = {name: store.read(stored, videos[0]) for name, stored in self.sets.items()}
        pooled = {name: getattr(value, "pooled", None) for name, value in first.items()}
        return feature_view.plan(
            {name: store.kind(stored) for name, stored in self.sets.items()},
            {name: store.recipe(stored) or {} for name, stored in self.sets.items()},
            {name: [facts[v]["shape"] for v in videos] for name, facts in self.facts.items()},
            {name: vectors.shape[-1] for name, vectors in pooled.items() if vectors is not None},
            frames,
        )

    def reader(self, seen: FeatureView | None, cache_gb: float) -> "VideoCache | None":
        return VideoCache(self, seen, cache_gb * 1e9) if seen else None

    def read(self, name: str, video: str) -> Any:
        value, provenance = self.store.read_with_provenance(self.sets[name], video)
        known = self.facts[name].get(video)
        if known and known["stamp"] != stamp_of(provenance):
            raise VqaError(
                f"The {name} of video {video} changed in {self.store.path} while they were in use. "
                "Run the same command again to see what that means for this run."
            )
        return value


class VideoCache:
    """What a model sees of each video. The latest that fit are kept."""

    def __init__(self, inputs: Inputs, seen: FeatureView, limit_bytes: float) -> None:
        self.inputs, self.view, self.room = inputs, seen, limit_bytes
        self.held: OrderedDict[str, Any] = OrderedDict()
        self.lock = threading.Lock()

    def __call__(self, video: str) -> Any:
        with self.lock:
            if video in self.held:
                self.held.move_to_end(video)
                return self.held[video]
        value = self.view({name: self.inputs.read(name, video) for name in self.view.sets})
        with self.lock:
            if video not in self.held:
                self.held[video] = value
                self.room -= _bytes(value)
            while self.room < 0:
                self.room += _bytes(self.held.popitem(last=False)[1])
        return value


def _bytes(value: Any) -> int:
    return sum(array.nbytes for array in arrays_of(value).values())
