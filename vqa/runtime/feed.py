"""Getting batches to the model: choosing their rows, and loading them ahead of time."""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import Any, TypeVar

import numpy as np
import torch

Item = TypeVar("Item")
Batch = TypeVar("Batch")


def group_by_video(video_of_row: np.ndarray, max_size: int, order: np.ndarray) -> list[np.ndarray]:
    """Split the rows into groups of at most `max_size` that are each about one video.

    A video's rows keep their `order`, and are shared evenly among as few groups as possible.
    """
    rows = order[np.argsort(video_of_row[order], kind="stable")]
    video_starts = np.flatnonzero(np.diff(video_of_row[rows])) + 1
    groups = []
    for video_rows in np.split(rows, video_starts):
        if len(video_rows):
            groups += np.array_split(video_rows, math.ceil(len(video_rows) / max_size))
    return groups


def epoch_steps(
    video_of_row: np.ndarray,
    questions: int,
    group_size: int,
    batch_size: int,
    devices: int,
    seed: list[int],
) -> list[list[np.ndarray]]:
    """Shuffle the rows into the steps of one epoch. A step is a list of groups of rows.

    Each row comes exactly once. The number of steps does not depend on the seed, and is low
    enough for each device to get a group in every step.
    """
    generator = np.random.default_rng(seed)
    groups = group_by_video(video_of_row, group_size, generator.permutation(len(video_of_row)))
    step_count = max(1, min(math.ceil(questions / batch_size), len(groups) // devices))
    shuffled = generator.permutation(len(groups))
    return [[groups[index] for index in step] for step in np.array_split(shuffled, step_count)]


def evaluation_batches(
    video_of_row: np.ndarray, batch_size: int, max_videos: int
) -> list[np.ndarray]:
    """Pack the rows into batches, keeping each video's rows together so that it is read once."""
    batches: list[list[np.ndarray]] = []
    rows_in_batch = 0
    for group in group_by_video(video_of_row, batch_size, np.arange(len(video_of_row))):
        if not batches or len(batches[-1]) == max_videos or rows_in_batch + len(group) > batch_size:
            batches.append([])
            rows_in_batch = 0
        batches[-1].append(group)
        rows_in_batch += len(group)
    return [np.concatenate(groups) for groups in batches]


def map_tensors(batch: Any, function: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    """Apply `function` to every tensor within nested dicts and named tuples.

    Lists are left alone, because batches use them for text.
    """
    if isinstance(batch, torch.Tensor):
        return function(batch)
    if isinstance(batch, dict):
        return {key: map_tensors(value, function) for key, value in batch.items()}
    if hasattr(batch, "_fields"):
        return type(batch)(*(map_tensors(field, function) for field in batch))
    return batch


def to_device(batch: Batch, device: torch.device) -> Batch:
    return map_tensors(batch, lambda tensor: tensor.to(device, non_blocking=True))


def load_ahead(
    make_batch: Callable[[Item], Batch], items: Iterable[Item], device: torch.device, threads: int
) -> Generator[Batch, None, None]:
    """Yield the batch of each item, in order and on the device, while threads make the next."""

    def make_pinned_batch(item: Item) -> Batch:
        """Make an item's batch, in pinned memory if it is bound for a GPU."""
        if device.type != "cuda":
            return make_batch(item)
        # Only from pinned memory can a tensor be copied to the GPU without waiting.
        with torch.cuda.device(device):
            return map_tensors(make_batch(item), torch.Tensor.pin_memory)

    remaining = iter(items)
    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[Batch]] = deque()

    def submit_next(count: int) -> None:
        pending.extend(pool.submit(make_pinned_batch, item) for item in islice(remaining, count))

    try:
        submit_next(threads + 1)
        while pending:
            batch = pending.popleft().result()
            submit_next(1)
            yield to_device(batch, device)
    finally:
        pool.shutdown(cancel_futures=True)
