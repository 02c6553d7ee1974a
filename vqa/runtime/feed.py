"""Getting batches to the model: their order, and loading ahead."""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import Any, TypeVar

import numpy as np
import torch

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


def each_tensor(batch: Any, change: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    """Through named tuples and dicts. Lists hold text, and stay as they are."""
    if isinstance(batch, torch.Tensor):
        return change(batch)
    if isinstance(batch, dict):
        return {key: each_tensor(value, change) for key, value in batch.items()}
    if hasattr(batch, "_fields"):
        return type(batch)(*(each_tensor(part, change) for part in batch))
    return batch


def to_device(batch: T, device: torch.device) -> T:
    return each_tensor(batch, lambda x: x.to(device, non_blocking=True))


def load_ahead(
    make: Callable[[Any], T], work: Iterable[Any], device: torch.device, threads: int
) -> Generator[T, None, None]:
    """`make` of each item, in order and on the device, prepared by threads in the meantime."""

    def prepare(item: Any) -> T:
        if device.type != "cuda":
            return make(item)
        with torch.cuda.device(device):
            return each_tensor(make(item), torch.Tensor.pin_memory)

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
