"""The steps that turn questions into DSR's batches."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Generic, NamedTuple

import numpy as np
import torch
from torch import Tensor

from vqa.datasets.records import Question
from vqa.model.dsr.chunks import InputT
from vqa.model.dsr.model import PAD, DsrInput
from vqa.model.dsr.sampling import Grouping
from vqa.stores.features.kinds import Grids, Objects
from vqa.tasks.batching import pad
from vqa.tasks.dsr.answers import NO_INDEX
from vqa.tasks.dsr.evidence import Timeline
from vqa.tasks.dsr.wordpieces import WordPieces
from vqa.tasks.video_reader import VideoReader


class DsrBatch(NamedTuple, Generic[InputT]):
    inputs: InputT
    # (questions, most options): where each option's logit is in the model's output, or NO_INDEX.
    # It is None for open questions.
    options: Tensor | None
    targets: Tensor  # (questions, most right answers), padded with NO_INDEX
    timelines: list[Timeline] | None = None  # for each question, in a batch made for predicting


class TextSequence(NamedTuple):
    """One row of the model's input: a question about a clip, perhaps followed by one option."""

    clip: str
    question: str
    option: str = ""


def sequence_per_question(records: Sequence[Question]) -> list[TextSequence]:
    return [TextSequence(record.clip, record.question) for record in records]


def sequence_per_option(records: Sequence[Question]) -> list[TextSequence]:
    """Pair each question with each of its options. An open question gets one sequence."""
    sequences = []
    for record in records:
        for option in record.options or ("",):
            sequences.append(TextSequence(record.clip, record.question, option))
    return sequences


def _without_empty_options(
    record: Question, indices: Sequence[int], *, predicting: bool
) -> list[int]:
    """Replace the index of each empty option by NO_INDEX, so that it is never chosen.

    In TVQA, an empty option can be the right one. Training keeps that one, so that its loss is
    finite. Predicting must not, as that would reveal the answer.
    """
    kept_number = None if predicting else record.choice
    return [
        index if record.options[number] or number == kept_number else NO_INDEX
        for number, index in enumerate(indices)
    ]


def option_rows(records: Sequence[Question], *, predicting: bool) -> Tensor | None:
    """Number all questions' options in turn, and return each question's numbers as a padded row.

    The numbers index a batch that has a sequence for each option. Open questions give None.
    """
    rows = []
    start = 0
    for record in records:
        numbers = range(start, start + len(record.options))
        rows.append(_without_empty_options(record, numbers, predicting=predicting))
        start += len(record.options)
    return torch.from_numpy(pad(rows, fill=NO_INDEX)) if any(rows) else None


def distinct_options(records: Sequence[Question]) -> list[str]:
    """List each option of these questions once, in order of first appearance."""
    return list(dict.fromkeys(option for record in records for option in record.options))


def option_columns(
    records: Sequence[Question], options: list[str], start: int = 0, *, predicting: bool
) -> Tensor:
    """Return the index in `options` of each question's options, counting from `start`."""
    column_of = {option: column for column, option in enumerate(options, start)}
    columns = [
        _without_empty_options(
            record, [column_of[option] for option in record.options], predicting=predicting
        )
        for record in records
    ]
    return torch.from_numpy(pad(columns, fill=NO_INDEX))


def group_by_clip(clips: Sequence[str]) -> tuple[list[str], Grouping]:
    """Return the distinct clips, and give each sequence a slot in the group of its clip.

    `clips` holds each sequence's clip. All groups have as many slots as the largest one needs.
    """
    counts = Counter(clips)
    group_size = max(counts.values())
    next_slot = {clip: index * group_size for index, clip in enumerate(counts)}
    slots = []
    for clip in clips:
        slots.append(next_slot[clip])
        next_slot[clip] += 1
    return list(counts), Grouping(torch.tensor(slots), group_size)


def read_features(
    records: Sequence[Question], videos: VideoReader | None
) -> dict[str, Grids | Objects]:
    """Read each distinct clip's features. A blind run, and one on speech alone, has none."""
    if videos is None or not videos.view.joined_sets:
        return {}
    return {clip: videos(clip) for clip in dict.fromkeys(record.clip for record in records)}


def encode_sequences(
    sequences: Sequence[TextSequence],
    word_pieces: WordPieces,
    features: Mapping[str, Grids | Objects],
) -> DsrInput:
    """Build the model's input: padded tokens, their governors, and each distinct clip's grids.

    A token's governor is the position of its head in the dependency parse.
    """
    texts = [word_pieces.encode(sequence.question, sequence.option) for sequence in sequences]
    tokens = pad([text.rows for text in texts])
    governors = pad([text.governors for text in texts])
    positions = np.arange(tokens.shape[1])
    governors = np.where(tokens == PAD, positions, governors)  # Padding governs itself.
    clips, grouping = group_by_clip([sequence.clip for sequence in sequences])
    grids = None
    if features:
        grids = torch.from_numpy(np.stack([features[clip].features for clip in clips]))
    return DsrInput(
        tokens=torch.from_numpy(tokens),
        governors=torch.from_numpy(governors),
        grids=grids,
        grouping=grouping,
    )
