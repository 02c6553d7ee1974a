"""Many spans of one video in one pass, with only the frames of unfinished spans in memory."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from vqa.common.errors import VideoError
from vqa.datasets.records import Span
from vqa.media.folders import FrameFolder
from vqa.media.packets import Timeline, open_film, scan
from vqa.media.pictures import decoder_name, pictures, rows_with_pictures
from vqa.media.sampling import Decoded, Rules, bounded, choose

HELD_BYTES = 1 << 29
Plan = dict[int, tuple[np.ndarray, list[list[int]]]]  # span -> its rows, and each count's picks


def _passes(plan: Plan, at_once: int) -> list[Plan]:
    """Spans that overlap more deeply than memory allows wait for another pass."""
    passes: list[tuple[Plan, list[int]]] = []
    for span, (rows, picks) in sorted(plan.items(), key=lambda item: item[1][0][0]):
        for _, ends in passes:
            while ends and ends[0] < rows[0]:
                heapq.heappop(ends)
        if all(len(ends) >= at_once for _, ends in passes):
            passes.append(({}, []))
        own, ends = next(one for one in passes if len(one[1]) < at_once)
        own[span] = rows, picks
        heapq.heappush(ends, int(rows[-1]))
    return [own for own, _ in passes]


def _one_pass(
    path: Path, timeline: Timeline, plan: Plan, how: Rules
) -> Iterator[tuple[int, Decoded]]:
    """A span of which a frame never came is left out."""
    users = Counter(row for rows, _ in plan.values() for row in rows.tolist())
    ending, held = defaultdict(list), dict[int, np.ndarray]()
    for span, (rows, _) in plan.items():
        ending[int(rows[-1])].append(span)
    container, stream = open_film(path)
    with container:
        for row, picture in pictures(container, stream, timeline, np.array(list(users)), how):
            held[row] = picture
            for span in ending.pop(row, ()):
                rows, picks = plan[span]
                if all(one in held for one in rows.tolist()):
                    pixels = np.stack([held[one] for one in rows.tolist()])
                    yield (
                        span,
                        Decoded(
                            pixels,
                            timeline.seconds[rows].tolist(),
                            picks,
                            decoder_name(timeline, how),
                        ),
                    )
                users.subtract(rows.tolist())
                held = {one: frame for one, frame in held.items() if users[one]}
            if not ending:
                return


def _from_file(
    path: Path,
    timeline: Timeline,
    counts: Sequence[int],
    spans: Mapping[int, tuple[float, float]],
    how: Rules,
) -> Iterator[tuple[int, Decoded]]:
    width, height = bounded(*timeline.size, how.max_side)
    at_once, left = max(2, HELD_BYTES // (3 * width * height * sum(counts))), dict(spans)
    for careful in (False, True):
        if not left:
            return
        rows = rows_with_pictures(path, timeline) if careful else np.arange(len(timeline.ticks))
        seconds, own = (
            timeline.seconds[rows],
            replace(timeline, groups=None) if careful else timeline,
        )
        chosen = {span: choose(seconds, *times, counts) for span, times in left.items()}
        for plan in _passes({s: (rows[w], picks) for s, (w, picks) in chosen.items()}, at_once):
            for span, decoded in _one_pass(path, own, plan, how):
                del left[span]
                yield span, decoded
    if left:
        raise VideoError("its frames do not match its index. Convert it to H.264.")


def decode_spans(
    path: Path, counts: Sequence[int], spans: Sequence[Span], how: Rules
) -> Iterator[tuple[int, Decoded | str]]:
    """By each span's number and in any order: its frames, or why it has none."""
    source = FrameFolder(path, how) if path.is_dir() else scan(path)
    duration, inside = source.duration, {}
    for span, (start, end) in enumerate(spans):
        if start < duration:
            inside[span] = start, min(end or duration, duration)
        else:
            yield span, f"its span starts at {start:g} s, and the video ends at {duration:.1f} s."
    found: Iterator[tuple[int, Decoded]]
    if isinstance(source, FrameFolder):
        found = ((s, source.decode(*choose(source.seconds, *t, counts))) for s, t in inside.items())
    else:
        found = _from_file(path, source, counts, inside, how)
    for span, decoded in found:
        yield span, replace(decoded, cut=(spans[span][1] or 0) > duration + 0.001)
