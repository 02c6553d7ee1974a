"""Turning a sound track into timed lines with Whisper, without the words that it invents."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from vqa.extract.networks.audible import STEP_SECONDS, AudibleSteps
from vqa.media.tracks import Audio
from vqa.stores.features.speech import Line

if TYPE_CHECKING:
    from vqa.extract.networks.whisper import Decoding, Whisper

_FRAME_SECONDS = 0.02  # between the frames of Whisper's encoder
_IDLE_FRAMES = 3  # Attention rests on a window's first frames when it has nothing to follow.
_SECONDS_BEFORE_TOKEN = 0.2  # Attention peaks inside a word, which starts before and ends after.
_SECONDS_AFTER_TOKEN = 0.3
_PAUSE_SECONDS = 1.0  # Two words that are further apart than this go in separate lines,
_PAUSE_AFTER_SENTENCE_SECONDS = 0.4  # or than this, if the first ends a sentence.
_SENTENCE_ENDS = (".", "?", "!", "\N{IDEOGRAPHIC FULL STOP}")
_MAX_UNHEARD_SECONDS = 2.0  # More sound than this after a window's last word is tried again.

_MAX_NO_SPEECH = 0.6  # Whisper's own threshold. Above it, a window is not transcribed.
# The gain of a text is how much likelier, in nats, it is for the sound than for silence.
_MIN_GAIN_PER_TOKEN = 1.25
_MIN_TOTAL_GAIN = 18.0
# A word or two cannot gain that much, and are kept if Whisper is this sure of them.
_SURE_NO_SPEECH = 0.2
_SURE_LOG_PROBABILITY = -0.7


class _Token(NamedTuple):
    id: int
    text: str
    seconds: float  # of the whole video


def transcribe(whisper: "Whisper", audio: Audio) -> list[Line]:
    """Return the lines that are spoken in the audio, with times of the whole video."""
    tokens: list[_Token] = []
    remaining = AudibleSteps.find(audio)
    while len(remaining):
        window_tokens, finished_steps = _transcribe_window(whisper, remaining.first_window())
        tokens += window_tokens
        remaining = remaining[finished_steps:]
    return _make_lines(whisper, tokens, audio.interval)


def _transcribe_window(whisper: "Whisper", window: AudibleSteps) -> tuple[list[_Token], int]:
    """Return the tokens that are spoken in a window, and how many of its steps are done with."""
    decoding = whisper.decode(window.samples(), max_no_speech=_MAX_NO_SPEECH)
    if decoding is None or not is_speech(decoding):
        return [], len(window)
    texts = [whisper.text_of([token_id]) for token_id in decoding.token_ids]
    is_spoken = np.array([not _is_punctuation(text) for text in texts])
    if not is_spoken.any():
        return [], len(window)
    frame_count = round(len(window) * STEP_SECONDS / _FRAME_SECONDS)
    joined_seconds = token_seconds(decoding.attention[:, :frame_count], is_spoken)
    seconds = window.video_seconds(joined_seconds).tolist()
    tokens = [_Token(*fields) for fields in zip(decoding.token_ids, texts, seconds, strict=True)]

    # Whisper sometimes stops at a pause, though more is said after it.
    last_word_end = joined_seconds[-1] + 2 * _SECONDS_AFTER_TOKEN
    if len(window) * STEP_SECONDS - last_word_end > _MAX_UNHEARD_SECONDS:
        return tokens, round(last_word_end / STEP_SECONDS)
    return tokens, len(window)


def is_speech(decoding: "Decoding") -> bool:
    """Return whether a transcript was heard, and not invented.

    Whisper is often confident of what it invents for music or noise. But it would write much the
    same for silence, whereas it could not guess real words without hearing them.
    """
    gains = decoding.log_probabilities - decoding.log_probabilities_in_silence
    is_sure = (
        decoding.no_speech_probability < _SURE_NO_SPEECH
        and decoding.log_probabilities.mean() > _SURE_LOG_PROBABILITY
    )
    return gains.mean() > _MIN_GAIN_PER_TOKEN and (gains.sum() > _MIN_TOTAL_GAIN or is_sure)


def token_seconds(attention: np.ndarray, is_spoken: np.ndarray) -> np.ndarray:
    """Return when each token is said, from its attention (tokens, frames) over a window.

    Punctuation gets the time of the word before it. Its attention counts for the word after it,
    which is where Whisper listens while it writes the mark.
    """
    spoken_positions = np.flatnonzero(is_spoken)
    tokens_up_to_each_spoken = np.split(attention, spoken_positions + 1)[:-1]
    spoken_attention = np.stack([rows.sum(axis=0) for rows in tokens_up_to_each_spoken])
    spoken_attention[:, :_IDLE_FRAMES] = 0
    spoken_seconds = _align(spoken_attention) * _FRAME_SECONDS
    return spoken_seconds[np.maximum(0, np.cumsum(is_spoken) - 1)]


def _align(attention: np.ndarray) -> np.ndarray:
    """Return a frame for each token, in order, such that their attention sums to the most."""
    best_totals = attention.copy()  # of the tokens so far, if the last is at this frame
    for token in range(1, len(attention)):
        best_totals[token] += np.maximum.accumulate(best_totals[token - 1])
    frames = []
    latest_frame = attention.shape[1] - 1
    for totals in best_totals[::-1]:
        latest_frame = int(totals[: latest_frame + 1].argmax())
        frames.append(latest_frame)
    return np.array(frames[::-1])


def _is_punctuation(text: str) -> bool:
    """Return whether a token has no letter or digit, nor some of the bytes of one."""
    return not any(
        character.isalnum() or character == "\N{REPLACEMENT CHARACTER}" for character in text
    )


def _make_lines(
    whisper: "Whisper", tokens: list[_Token], interval: tuple[float, float]
) -> list[Line]:
    """Group tokens into lines at the pauses. The lines stay in `interval` and do not overlap."""
    groups: list[list[_Token]] = []
    for token in tokens:
        if not groups or _is_line_break(groups[-1][-1], token):
            groups.append([])
        groups[-1].append(token)
    lines = []
    earliest_start, latest_end = interval
    for group in groups:
        start = max(earliest_start, round(group[0].seconds - _SECONDS_BEFORE_TOKEN, 2))
        end = min(latest_end, round(group[-1].seconds + _SECONDS_AFTER_TOKEN, 2))
        lines.append(Line(start, end, whisper.text_of([token.id for token in group]).strip()))
        earliest_start = end
    return lines


def _is_line_break(before: _Token, after: _Token) -> bool:
    """Return whether there is a pause between two tokens. A word is never split."""
    pause = after.seconds - before.seconds
    if before.text.endswith(_SENTENCE_ENDS) and not after.text[:1].isdigit():
        return pause > _PAUSE_AFTER_SENTENCE_SECONDS
    return after.text.startswith(" ") and pause > _PAUSE_SECONDS
