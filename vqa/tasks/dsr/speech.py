"""Turns the lines that are spoken in a batch's videos into the input of DSR's `best`.

Shapes: V videos, S spoken tokens, M lines, T time steps.
"""

import zlib
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from itertools import chain

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from vqa.common.console import Progress
from vqa.common.errors import VqaError
from vqa.common.process import is_first_process
from vqa.datasets.records import Question
from vqa.model.dsr.model import PAD
from vqa.model.dsr.speech import NOT_SPOKEN, SpeechInput
from vqa.stores.features.speech import Line
from vqa.tasks.batching import pad
from vqa.tasks.dsr.encoders import FrozenQuestionEncoder
from vqa.tasks.dsr.evidence import Timeline
from vqa.tasks.dsr.text_checks import TextChecks
from vqa.tasks.dsr.wordpieces import WordPieces
from vqa.tasks.frozen import TokenIds
from vqa.tasks.video_reader import VideoReader

MAX_SPEECH_TOKENS = 32_768  # in one clip, which is about three hours of talk
NO_KEY = -1  # of padding, punctuation and unknown pieces, which match nothing


class SpeechEncoder:
    """Reads all of a clip's speech with a run's tokenizer, and with its frozen encoder if any."""

    def __init__(
        self,
        word_pieces: WordPieces,
        frozen_encoder: FrozenQuestionEncoder | None,
        training_answers: Sequence[str],
    ) -> None:
        self._word_pieces = word_pieces
        self._frozen_encoder = frozen_encoder
        self._ids = lru_cache(maxsize=200_000)(self._tokenize)
        self._key = cache(self._piece_key)
        self._training_answer_keys = [self._answer_keys(text) for text in training_answers]
        self._checked_lines: dict[str, list[str]] = {}  # by clip, for `precompute`

    def read(self, clip: str, videos: VideoReader) -> list[Line]:
        """Return a clip's lines, and raise if they have more tokens than the model can read."""
        lines = videos.speech(clip).lines
        token_count = sum(len(self._ids(line.text)) for line in lines)
        if token_count > MAX_SPEECH_TOKENS:
            raise VqaError(
                f"The speech of {videos.clip_shown(clip) or 'this video'} has {token_count:,} "
                f"tokens, and DSR can read {MAX_SPEECH_TOKENS:,}. Ask about a part of the video, "
                "with a start and an end."
            )
        return lines

    def check(self, clips: Sequence[str], videos: VideoReader, text_checks: TextChecks) -> None:
        """Raise if any clip has too much speech, or if many have speech in an unknown script."""
        quiet = not is_first_process()
        with Progress("Reading speech", total=len(clips), unit="videos", quiet=quiet) as progress:
            for clip in clips:
                self._checked_lines[clip] = [line.text for line in self.read(clip, videos)]
                progress.advance()
        transcripts = [" ".join(texts) for texts in self._checked_lines.values() if texts]
        text_checks.require_readable(transcripts, what="the videos' speech")

    def precompute(self, clips: Iterable[str]) -> None:
        """Run the frozen encoder over the lines of those of these clips that `check` has read."""
        if self._frozen_encoder:
            texts = {text for clip in clips for text in self._checked_lines.get(clip, ())}
            self._frozen_encoder.precompute_pieces(map(self._ids, texts))

    def batch(
        self,
        records: Sequence[Question],
        record_timelines: Sequence[Timeline],
        added_answers: Sequence[str],
    ) -> SpeechInput:
        """Build the input for these questions, each of which has the timeline of its clip.

        `added_answers` are the texts that the batch scores after the training answers.
        """
        clips = [record.clip for record in records]
        timelines = list(dict(zip(clips, record_timelines, strict=True)).values())  # one a video
        questions = [record.question for record in records]
        ids_by_line = [list(map(self._ids, timeline.line_texts)) for timeline in timelines]
        ids_by_video = [list(chain(*lines)) for lines in ids_by_line]
        # Every array keeps at least one place of padding, since a batch may have no speech at all.
        tokens = pad([[*self._word_pieces.rows(ids), PAD] for ids in ids_by_video], fill=PAD)
        lines = pad([[*_line_of_each_token(lines), 0] for lines in ids_by_line])
        keys = pad([[*map(self._key, ids), NO_KEY] for ids in ids_by_video], fill=NO_KEY)
        # The keys at each end stand for [CLS] and [SEP].
        question_keys = pad(
            [[NO_KEY, *map(self._key, self._ids(text)), NO_KEY] for text in questions], fill=NO_KEY
        )
        answer_keys = pad(
            [*self._training_answer_keys, *map(self._answer_keys, added_answers)], fill=NO_KEY
        )
        spoken_keys = np.unique(keys)  # NO_KEY comes first, so its number is NOT_SPOKEN.
        answer_pieces = _number_pieces(answer_keys, spoken_keys)
        line_frames = None
        if len(timelines[0].step_spans):
            line_frames = _pad_videos([_line_overlaps(timeline) for timeline in timelines])
        return SpeechInput(
            tokens=torch.from_numpy(tokens),
            states=self._states(ids_by_line),
            pieces=_number_pieces(keys, spoken_keys),
            lines=torch.from_numpy(lines),
            line_times=_pad_videos([_line_times(timeline) for timeline in timelines]),
            line_frames=line_frames,
            question_pieces=_number_pieces(question_keys, spoken_keys),
            answer_pieces=answer_pieces.masked_fill(torch.from_numpy(answer_keys == NO_KEY), -1),
            piece_count=len(spoken_keys),
        )

    def _states(self, ids_by_line: Sequence[Sequence[TokenIds]]) -> Tensor | None:
        """Return the frozen states (V, S, E) of each video's tokens, if the run has an encoder."""
        if self._frozen_encoder is None:
            return None
        return _pad_videos([self._frozen_encoder.piece_states(lines) for lines in ids_by_line])

    def _tokenize(self, text: str) -> TokenIds:
        return tuple(self._word_pieces.tokenizer.encode(text, add_special_tokens=False).ids)

    def _piece_key(self, piece_id: int) -> int:
        """Return a hash that is equal for pieces that differ only in case or in a leading space."""
        # RoBERTa's and SentencePiece's tokenizers write that space as one of these characters.
        text = (self._word_pieces.tokenizer.id_to_token(piece_id) or "").lstrip("Ġ▁").casefold()
        is_word = any(character.isalnum() for character in text)
        if not is_word or piece_id == self._word_pieces.special_ids.unknown:
            return NO_KEY
        return zlib.crc32(text.encode())

    def _answer_keys(self, text: str) -> list[int]:
        """Return the keys of an answer's pieces, cut as they would be in the middle of a line."""
        return [self._key(piece_id) for piece_id in self._ids(f" {text}")] or [NO_KEY]


def _line_of_each_token(lines: Sequence[TokenIds]) -> list[int]:
    return [index for index, ids in enumerate(lines) for _ in ids]


def _number_pieces(keys: np.ndarray, spoken_keys: np.ndarray) -> Tensor:
    """Replace each key by its index among the sorted `spoken_keys`, or else by NOT_SPOKEN."""
    numbers = np.where(np.isin(keys, spoken_keys), np.searchsorted(spoken_keys, keys), NOT_SPOKEN)
    return torch.from_numpy(numbers)


def _pad_videos(per_video: Sequence[Tensor]) -> Tensor:
    """Stack the videos' tensors (n, ...), each followed by at least one row of zeros."""
    padded = pad_sequence(list(per_video), batch_first=True)
    return torch.cat([padded, padded.new_zeros(len(padded), 1, *padded.shape[2:])], 1)


def _line_times(timeline: Timeline) -> Tensor:
    """Return the middle (M,) of each line, from -1 at the start of the speech to 1 at its end."""
    spans = timeline.line_spans
    if not len(spans):
        return torch.zeros(0)
    middle = (spans.min() + spans.max()) / 2
    half_duration = max(np.ptp(spans) / 2, 1e-3)
    return torch.from_numpy((spans.mean(1) - middle) / half_duration).float()


def _line_overlaps(timeline: Timeline) -> Tensor:
    """Return the overlap (M, T) of each line with each time step, as a share of the shorter one.

    Steps whose times are unknown overlap no line.
    """
    line_starts, line_ends = timeline.line_spans.T[..., None]
    step_starts, step_ends = timeline.step_spans.T
    overlaps = np.minimum(line_ends, step_ends) - np.maximum(line_starts, step_starts)
    shorter = np.minimum(line_ends - line_starts, step_ends - step_starts)
    shares = overlaps.clip(min=0) / shorter.clip(min=1e-3)
    return torch.from_numpy(np.nan_to_num(shares)).float()
