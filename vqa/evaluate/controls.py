"""Controls give the model a wrong video, to show how much of its score the right one earned."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from vqa.datasets.records import parse_clip_id
from vqa.tasks.video_reader import VideoReader


def _group_clips_by_video(clips: Iterable[str], spare_clips: Iterable[str]) -> list[list[str]]:
    """Group clips, which are whole videos or parts of them, by their video.

    Swapping videos needs two groups. So if there is only one, a spare clip of another video is
    added as a second.
    """
    by_video = defaultdict(list)
    for clip in sorted(clips):
        video, _ = parse_clip_id(clip)
        by_video[video].append(clip)
    if len(by_video) == 1:
        others = [clip for clip in spare_clips if parse_clip_id(clip)[0] not in by_video]
        if others:
            spare_clip = min(others)
            by_video[spare_clip].append(spare_clip)
    return [by_video[video] for video in sorted(by_video)]


def choose_swapped_clips(clips: Iterable[str], spare_clips: Iterable[str]) -> dict[str, str]:
    """Map each clip to a clip of another video, which replaces it in the swapped-video control.

    The videos are put in a random ring, and each one's clips are replaced by the next one's.
    `spare_clips`, from outside the split, are used only if the split has a single video.
    """
    generator = np.random.default_rng(0)
    groups = _group_clips_by_video(clips, spare_clips)
    ring = [groups[index] for index in generator.permutation(len(groups))]
    if len(ring) == 1:  # The store has only one video, so its spans replace one another.
        ring = [[clip] for clip in generator.permutation(ring[0]).tolist()]
    if len(ring) == 1:
        return {}
    replacements = {}
    for position, group in enumerate(ring):
        next_group = ring[(position + 1) % len(ring)]
        for index, clip in enumerate(generator.permutation(group).tolist()):
            replacements[clip] = next_group[index % len(next_group)]
    return replacements


def control_readers(
    videos: VideoReader, clips: Iterable[str], spare_clips: Iterable[str]
) -> dict[str, VideoReader]:
    """For each control that can change the model's input, a reader to use in place of `videos`.

    If the model reads several sets, each is also swapped alone, to show what that one adds.
    """
    view = videos.view
    readers: dict[str, VideoReader] = {}
    replacements = choose_swapped_clips(clips, spare_clips)
    if replacements:
        readers["swapped_video"] = videos.swapped(replacements, sets=view.sets)
    if view.shape and view.shape[0] > 1:  # Speech alone has no time steps.
        readers["shuffled_frames"] = videos.shuffled()
    if replacements and len(view.sets) > 1:
        for name in view.sets:
            # A set may itself be called "video".
            control = "swapped_video_alone" if name == "video" else f"swapped_{name}"
            readers[control] = videos.swapped(replacements, sets=[name])
    return readers
