"""What extractors take as input, and how it is read from a video.

An extractor states its needs in an `InputRequest`, and its network gets an `Input` for each video
or span. The job and the workers hand inputs on without looking into them.

    FrameRequest   ->  Frames         evenly spaced frames
    ClipRequest    ->  Clips          a short run of frames around each of those times
    AudioRequest   ->  Audio          mono samples, which are read a window at a time
    SpeechRequest  ->  SpeechSources  the file's path, and its subtitles and sound on demand

All times are seconds of the whole video, on the clock of `vqa.media.clock`.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from vqa.common.errors import VqaError
from vqa.datasets.records import Span
from vqa.media import frames
from vqa.media.reading_rules import ReadingRule, rules_applied
from vqa.media.sampling import Clips, ClipSampling, DecodeSettings, EmptySpan, Sampling, fit_span
from vqa.media.tracks import Audio, Cue, Tracks


@dataclass(frozen=True)
class FrameRequest:
    """Asks for `count` evenly spaced frames."""

    count: int
    settings: DecodeSettings


@dataclass(frozen=True)
class ClipRequest:
    """Asks for a run of frames, at a given rate and size, around each of some evenly spaced times.

    A clip is moved to stay inside the video or span. Frames repeat only if that is shorter than a
    clip, or has a lower frame rate. The decoder resizes each whole frame, with an antialiased
    bilinear filter, so that the clips of a large video take little memory.
    """

    sampling: ClipSampling
    settings: DecodeSettings


@dataclass(frozen=True)
class AudioRequest:
    """Asks for the sound, in mono at this many samples a second. There may be no track."""

    sample_rate: int


@dataclass(frozen=True)
class SpeechRequest:
    """Asks for the sources of what is said. They are decoded only if the network turns to them."""


@dataclass(frozen=True)
class SpeechSources:
    """Where to find what is said in a video, or in a span of one.

    The spans of a video share its decoded tracks. A method raises a `VideoError` if its track is
    damaged, which fails the video in this feature set alone.
    """

    interval: tuple[float, float]  # Without a span, that of a folder of pictures has no end (inf).
    tracks: Tracks

    @property
    def path(self) -> Path:
        """The video file, or the folder of pictures."""
        return self.tracks.path

    def cues(self) -> list[Cue] | None:
        """Return the whole video's stream of text subtitles, or None if it has no such stream."""
        return self.tracks.cues()

    def audio(self, sample_rate: int) -> Audio:
        """Return the sound of `interval`."""
        return self.tracks.audio(sample_rate, self.interval)


PictureRequest = FrameRequest | ClipRequest
TrackRequest = AudioRequest | SpeechRequest
InputRequest = PictureRequest | TrackRequest
Input = frames.Frames | Clips | Audio | SpeechSources


@dataclass(frozen=True)
class DecodedClip:
    """The inputs that were read from a whole video, or from a span of one."""

    inputs: dict[str, Input]  # by the name of the feature set
    decoder: str
    cut_short: bool  # The span went on past the video's end.


def group_by_decoding_pass(requests: Mapping[str, InputRequest]) -> list[list[str]]:
    """Group the names of feature sets whose requests one pass over a video can serve.

    Pictures, sound and speech are in separate groups, so that damage to one spares the others.
    """
    names_by_pass = defaultdict[Hashable, list[str]](list)
    for name, request in requests.items():
        decoding_pass = request.settings if isinstance(request, PictureRequest) else request
        names_by_pass[decoding_pass].append(name)
    return list(names_by_pass.values())


def decode_clips(
    path: Path, requests: Mapping[str, InputRequest], spans: Sequence[Span] | None, deadline: float
) -> Iterator[tuple[int, DecodedClip | EmptySpan]]:
    """Decode a video once, and yield each time span's index with the input of each feature set.

    Without spans, the whole video has index 0. `requests` are by set name, and must be one group of
    `group_by_decoding_pass`. `deadline` is the most seconds that decoding one span may take.
    """
    first_request = next(iter(requests.values()))
    if isinstance(first_request, TrackRequest):
        return _decode_tracks(Tracks(path, deadline), list(requests), first_request, spans)
    return _decode_pictures(path, requests, first_request.settings, spans, deadline)


def _decode_pictures(
    path: Path,
    requests: Mapping[str, InputRequest],
    settings: DecodeSettings,
    spans: Sequence[Span] | None,
    deadline: float,
) -> Iterator[tuple[int, DecodedClip | EmptySpan]]:
    """Yield each span's index with the frames or the clips of each feature set."""
    counts = {}
    clip_samplings = {}
    for name, request in requests.items():
        if isinstance(request, FrameRequest):
            counts[name] = request.count
        elif isinstance(request, ClipRequest):
            clip_samplings[name] = request.sampling
    samplings: list[Sampling] = [*counts.values(), *clip_samplings.values()]
    with closing(frames.decode_each(path, samplings, spans, settings, deadline)) as decoded_spans:
        for index, decoded in decoded_spans:
            if isinstance(decoded, EmptySpan):
                yield index, decoded
                continue
            inputs: dict[str, Input] = {}
            inputs.update(zip(counts, decoded.frames, strict=True))
            inputs.update(zip(clip_samplings, decoded.clips, strict=True))
            yield index, DecodedClip(inputs, decoder=decoded.decoder, cut_short=decoded.cut_short)


def _decode_tracks(
    tracks: Tracks, set_names: Sequence[str], request: TrackRequest, spans: Sequence[Span] | None
) -> Iterator[tuple[int, DecodedClip | EmptySpan]]:
    """Yield each span's index with its sound or its sources of speech, which the sets share."""
    if isinstance(request, AudioRequest):
        tracks.decode_audio(request.sample_rate)  # This also finds the duration.
    whole_video: Span = (0.0, None)
    for index, span in enumerate(spans or [whole_video]):
        fitted = fit_span(span, tracks.duration())
        if isinstance(fitted, EmptySpan):
            yield index, fitted
            continue
        interval = fitted.start, fitted.end
        track_input: Input
        if isinstance(request, AudioRequest):
            track_input = tracks.audio(request.sample_rate, interval)
        else:
            track_input = SpeechSources(interval, tracks)
        inputs: dict[str, Input] = dict.fromkeys(set_names, track_input)
        yield index, DecodedClip(inputs, decoder="pyav", cut_short=fitted.cut_short)


def require_one_folder_fps(requests: Iterable[InputRequest]) -> None:
    """Refuse feature sets that would give the same folder of pictures different timestamps."""
    picture_requests = [request for request in requests if isinstance(request, PictureRequest)]
    if len({request.settings.folder_fps for request in picture_requests}) > 1:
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
