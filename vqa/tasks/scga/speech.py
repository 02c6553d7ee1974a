"""How SCGA reads what is said in a video: as words of its own, or as part of a prompt."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace

from vqa.common.console import Progress
from vqa.common.errors import VqaError, list_first_few
from vqa.common.process import is_first_process
from vqa.datasets.records import Dialogue
from vqa.model.scga.config import MAX_TOKENS
from vqa.model.scga.encoders import HASHED_WORDS
from vqa.tasks.video_reader import VideoReader

# What to do about too much speech.
SPAN_REMEDY = "Ask about a part of each video, with a start and an end"


def spoken_lines(clip: str, videos: VideoReader | None) -> list[str]:
    """Return the text of each line that is said in a clip. It is empty unless speech is read."""
    if videos is None or videos.view.speech_set is None:
        return []
    return [line.text for line in videos.speech(clip).lines]


def read_all_speech(clips: Sequence[str], videos: VideoReader) -> dict[str, list[str]]:
    """Return each clip's lines, while the first process shows how many clips are done."""
    lines_by_clip = {}
    quiet = not is_first_process()
    with Progress("Reading speech", total=len(clips), unit="videos", quiet=quiet) as progress:
        for clip in clips:
            lines_by_clip[clip] = spoken_lines(clip, videos)
            progress.advance()
    return lines_by_clip


def require_within_limit(words_by_clip: Mapping[str, Sequence[str]], max_tokens: int) -> None:
    """Raise if more words are said in some clip than a model without a language model reads."""
    too_long = [clip for clip, words in words_by_clip.items() if len(words) > max_tokens]
    if not too_long:
        return
    longest = max(map(len, words_by_clip.values()))
    remedy = SPAN_REMEDY
    if longest <= MAX_TOKENS:
        remedy += f", or train a run with --set max_tokens={longest}"
    raise VqaError(
        f"The speech of {list_first_few(too_long, 3) or 'this video'} has up to {longest:,} words, "
        f"and this model reads {max_tokens:,}. {remedy}."
    )


def spoken_word_id(word: str, word_ids: Mapping[str, int]) -> int:
    """Return a word's id in the vocabulary, or else that of its hashed embedding after them."""
    if word in word_ids:
        return word_ids[word]
    return len(word_ids) + zlib.crc32(word.encode()) % HASHED_WORDS


def with_speech(dialogue: Dialogue, lines: Sequence[str]) -> Dialogue:
    """Add spoken lines to a dialogue's subtitles, under a heading that sets them apart."""
    if not lines:
        return dialogue
    return replace(dialogue, context=(*dialogue.context, f"Speech: {lines[0]}", *lines[1:]))
