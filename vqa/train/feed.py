"""Getting batches to the model: their order, a bounded cache of videos, and loading ahead."""

import math
import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import Any, TypeVar

import numpy as np
import torch
from lightning_fabric.utilities.apply_func import apply_to_collection

from vqa.stores.store import Grids, Objects, Store
from vqa.stores.tables import Table

SAMPLED_VIDEOS, SAMPLED_ROWS = 256, 64
T = TypeVar("T")


def group_by_video(videos: np.ndarray, size: int, order: np.ndarray) -> list[np.ndarray]:
    """Rows in groups that share a video: as few as `size` allows, and as even as can be."""
    rows = order[np.argsort(videos[order], kind="stable")]
    per_video = np.split(rows, np.flatnonzero(np.diff(videos[rows])) + 1)
    return [
        part
        for one in per_video
        if len(one)
        for part in np.array_split(one, math.ceil(len(one) / size))
    ]


def epoch_steps(
    videos: np.ndarray, questions: int, group: int, batch_size: int, devices: int, seed: list[int]
) -> list[list[np.ndarray]]:
    """The groups of each step. Every row comes once, and every epoch has as many steps."""
    generator = np.random.default_rng(seed)
    groups = group_by_video(videos, group, generator.permutation(len(videos)))
    steps = max(1, min(math.ceil(questions / batch_size), len(groups) // devices))
    return [
        [groups[i] for i in step]
        for step in np.array_split(generator.permutation(len(groups)), steps)
    ]


def evaluation_batches(videos: np.ndarray, batch_size: int, max_videos: int) -> list[np.ndarray]:
    batches: list[list[np.ndarray]] = []
    for group in group_by_video(videos, batch_size, np.arange(len(videos))):
        full = batches and (
            len(batches[-1]) == max_videos or sum(map(len, batches[-1])) + len(group) > batch_size
        )
        if full or not batches:
            batches.append([])
        batches[-1].append(group)
    return [np.concatenate(groups) for groups in batches]


class VideoCache:
    """Reads videos from a store, and keeps the latest that fit."""

    def __init__(self, store: Store, feature: str, limit_bytes: float) -> None:
        self.read, self.room = partial(store.read, feature), limit_bytes
        self.held: OrderedDict[str, Grids | Objects] = OrderedDict()
        self.lock = threading.Lock()

    def __call__(self, video: str) -> Any:
        with self.lock:
            if video in self.held:
                self.held.move_to_end(video)
                return self.held[video]
        value = self.read(video)
        with self.lock:
            if video not in self.held:
                self.held[video] = value
                self.room -= value.features.nbytes
            while self.room < 0:
                self.room += self.held.popitem(last=False)[1].features.nbytes
        return value


def sample_of_features(table: Table, videos: Callable[[str], Any]) -> torch.Tensor:
    """Rows (n, C) of cells or objects, evenly from the table's videos."""
    names, rows = sorted(table.columns["video"].used()), list[np.ndarray]()
    for stored in map(videos, names[:: math.ceil(len(names) / SAMPLED_VIDEOS)]):
        real = stored.features[stored.valid] if isinstance(stored, Objects) else stored.features
        flat = real.reshape(-1, real.shape[-1])
        rows.append(flat[np.random.default_rng(len(rows)).permutation(len(flat))[:SAMPLED_ROWS]])
    return torch.from_numpy(np.concatenate(rows))


def to_device(batch: T, device: torch.device) -> T:
    return apply_to_collection(batch, torch.Tensor, lambda x: x.to(device, non_blocking=True))


def load_ahead(
    make: Callable[[Any], T], work: Iterable[Any], device: torch.device, threads: int
) -> Generator[T, None, None]:
    """`make` of each item, in order and on the device, prepared by threads in the meantime."""

    def prepare(item: Any) -> T:
        if device.type != "cuda":
            return make(item)
        with torch.cuda.device(device):
            return apply_to_collection(make(item), torch.Tensor, torch.Tensor.pin_memory)

    items = iter(work)
    pool = ThreadPoolExecutor(threads)
    try:
        ahead: deque[Future[T]] = deque(pool.submit(prepare, i) for i in islice(items, threads + 1))
        while ahead:
            batch = ahead.popleft().result()
            ahead.extend(pool.submit(prepare, item) for item in islice(items, 1))
            yield to_device(batch, device)
    finally:
        pool.shutdown(cancel_futures=True)


def pad(rows: list[list[int]]) -> np.ndarray:
    padded = np.zeros((len(rows), max(map(len, rows))), np.int64)
    for target, row in zip(padded, rows, strict=True):
        target[: len(row)] = row
    return padded
