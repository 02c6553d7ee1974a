"""What extractors take as input, and how it is read from a video.

An extractor states its needs in an `InputRequest`, and gets an `Input`. Frames are the only type
so far. Another, such as audio, joins these two aliases and gets a decoding pass in this module;
the job and the workers hand inputs on without looking into them.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from vqa.common.errors import VqaError
from vqa.datasets.records import Span
from vqa.media import frames
from vqa.media.reading_rules import ReadingRule, rules_applied
from vqa.media.sampling import DecodeSettings, EmptySpan


@dataclass(frozen=True)
class FrameRequest:
    """Asks for `count` evenly spaced frames."""

    count: int
    settings: DecodeSettings


InputRequest = FrameRequest
Input = frames.Frames


@dataclass(frozen=True)
class DecodedClip:
    """The inputs that were read from a clip, which is a whole video or a span of one."""

    inputs: dict[str, Input]  # by the name of the feature set
    decoder: str
    cut_short: bool  # The span went on past the video's end.


def group_by_decoding_pass(requests: Mapping[str, InputRequest]) -> list[list[str]]:
    """Group the names of feature sets whose requests one pass over a video can serve."""
    names_by_settings = defaultdict(list)
    for name, request in requests.items():
        names_by_settings[request.settings].append(name)
    return list(names_by_settings.values())


def decode_clips(
    path: Path, requests: Mapping[str, InputRequest], spans: Sequence[Span] | None, deadline: float
) -> Iterator[tuple[int, DecodedClip | EmptySpan]]:
    """Decode a video once, and yield each time span's index with the frames for each feature set.

    Without spans, the whole video has index 0. `requests` are by set name, and must all have the
    same decoding settings. `deadline` is the most seconds that decoding one clip may take.
    """
    counts = [request.count for request in requests.values()]
    settings = next(iter(requests.values())).settings
    with closing(frames.decode_each(path, counts, spans, settings, deadline)) as decoded_spans:
        for index, decoded in decoded_spans:
            if isinstance(decoded, EmptySpan):
                yield index, decoded
            else:
                inputs = dict(zip(requests, decoded.frames, strict=True))
                yield (
                    index,
                    DecodedClip(
                        inputs=inputs, decoder=decoded.decoder, cut_short=decoded.cut_short
                    ),
                )


def require_one_folder_fps(requests: Iterable[InputRequest]) -> None:
    """Refuse feature sets that would give the same folder of pictures different timestamps."""
    if len({request.settings.folder_fps for request in requests}) > 1:
        raise VqaError(
            "These feature sets would have different --folder-fps. Give the value that the "
            "store's sets were made with."
        )


def why_refused(set_name: str, lacking: Sequence[ReadingRule], clip: DecodedClip) -> str | None:
    """Return why a feature set cannot take a decoded clip, or None if it can.

    `lacking` are the decoding rules, such as HDR tone mapping, that are newer than the set. A clip
    that one of them changed would not match the set's other clips.
    """
    for rule in rules_applied(clip.decoder):
        if rule in lacking:
            return (
                f"{rule.cause}. vqa now {rule.action}, and did not when the feature set {set_name} "
                "was begun. Extract into a new set with `vqa extract --videos DIR --name NAME`, "
                "and train on that."
            )
    return None
