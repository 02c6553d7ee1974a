"""Ways to answer without the right video, which show how much of a score it earned."""

import zlib
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from vqa.datasets.records import split_clip
from vqa.stores.features.kinds import arrays_of
from vqa.tasks.base import Videos


def stand_ins(clips: Iterable[str], spare: Iterable[str]) -> dict[str, str]:
    """For each clip, one of another video of the split; or of a spare, if its video is alone."""
    by_video = defaultdict(list)
    for clip in sorted(clips):
        by_video[split_clip(clip)[0]].append(clip)
    if len(by_video) == 1:
        for clip in [one for one in sorted(spare) if split_clip(one)[0] not in by_video][:1]:
            by_video[clip].append(clip)
    generator, groups = np.random.default_rng(0), [by_video[video] for video in sorted(by_video)]
    ring = [groups[index] for index in generator.permutation(len(groups))]
    if len(ring) == 1:  # The spans of the store's only video stand in for one another.
        ring = [[clip] for clip in generator.permutation(ring[0]).tolist()]
    return {
        clip: others[index % len(others)]
        for own, others in zip(ring, ring[1:] + ring[:1], strict=True)
        for index, clip in enumerate(generator.permutation(own).tolist())
        if others is not own
    }


def shuffled_frames(videos: Videos) -> Videos:
    def shuffled(name: str) -> Any:
        stored = videos(name)
        generator = np.random.default_rng(zlib.crc32(name.encode(errors="surrogatepass")))
        order = generator.permutation(len(stored.features))
        parts = {part: array[order] for part, array in arrays_of(stored).items()}
        return type(stored)(**parts | {"seconds": stored.seconds})  # Or they would tell the order.

    return shuffled
