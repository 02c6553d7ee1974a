"""Matching the entries of a predictions file with the records that they answer."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vqa.common.errors import VqaError, list_first_few
from vqa.datasets.benchmarks import avsd
from vqa.datasets.records import Dialogue, Record, canonical_answer, is_labelled
from vqa.evaluate.predictions import Entry, PredictionFile


def _without_case_or_spaces(text: str) -> str:
    return canonical_answer(text).replace(" ", "")


def _dialogues_ending_with(question: str | None, dialogues: list[Dialogue]) -> list[Dialogue]:
    """Return the dialogues whose last question is this one, or all if a question is unknown."""
    last_questions = [dialogue.turns[-1][0] for dialogue in dialogues]
    if not question or not all(last_questions):
        return dialogues
    wanted = _without_case_or_spaces(str(question))
    return [
        dialogue
        for dialogue, last_question in zip(dialogues, last_questions, strict=True)
        if _without_case_or_spaces(last_question) == wanted
    ]


def _restore_dialogue_ids(file: PredictionFile, records: Sequence[Record]) -> list[Entry]:
    """Give each entry its dialogue's id, for a file that has only the last turn of each.

    An id holds the number of earlier turns, which such a file does not show. Each dialogue is
    found by its video and its last question instead.
    """
    dialogues_by_video = defaultdict(list)
    for record in records:
        if isinstance(record, Dialogue):
            dialogues_by_video[record.video].append(record)
    entries = []
    for entry, question in zip(file.entries, file.lone_questions, strict=True):
        video = entry.id.removesuffix("_0")
        candidates = _dialogues_ending_with(question, dialogues_by_video[video])
        if len(candidates) > 1:
            raise VqaError(
                f"{file.path} has only each dialogue's last turn, and {video} has "
                f"{len(candidates)} dialogues that it could be. Give the earlier turns too."
            )
        entries.append(Entry(candidates[0].id, entry.value) if candidates else entry)
    return entries


def _describe_ids(adjective: str, ids: Sequence[str]) -> str:
    """Count the ids and name a few, as in "2 missing (a, b)"."""
    return f"{len(ids):,} {adjective} ({list_first_few(ids, 3)})" if ids else f"0 {adjective}"


def _require_one_entry_each(
    path: Path, entries: Sequence[Entry], numbered_ids: Sequence[str], expected_ids: Sequence[str]
) -> None:
    """Raise an error that counts the missing, extra and duplicate entries, if there are any.

    `numbered_ids` are the entries' ids, with a number added to each repeat of an id.
    """
    expected = set(expected_ids)
    occurrences = Counter(entry.id for entry in entries)
    missing = sorted(expected - set(numbered_ids))
    extra = []
    duplicate = []
    for entry, numbered_id in zip(entries, numbered_ids, strict=True):
        if numbered_id in expected:
            continue
        if numbered_id == entry.id:
            extra.append(entry.id)
        elif occurrences[entry.id] > 1:
            duplicate.append(entry.id)
    if missing or extra or duplicate:
        raise VqaError(
            f"{path} does not match the {len(expected_ids):,} references: "
            f"{_describe_ids('missing', missing)}, {_describe_ids('extra', extra)}, "
            f"{_describe_ids('duplicate', duplicate)}. Give exactly one prediction for each."
        )


def _has_earlier_turns(record: Record) -> bool:
    """Return whether a dialogue's id, VIDEO_TURN or VIDEO_TURN#REPEAT, has a turn above 0."""
    return not record.id.partition("#")[0].endswith("_0")


def predictions_by_id(file: PredictionFile, records: Sequence[Record]) -> dict[str, Any]:
    """Map each record's id to its prediction, and raise unless every labelled record has one.

    Dialogues that share an id are matched in their order.
    """
    entries = file.entries
    if file.lone_questions and any(map(_has_earlier_turns, records)):
        entries = _restore_dialogue_ids(file, records)
    predicted_ids = {entry.id for entry in entries}
    expected_ids = [
        record.id for record in records if is_labelled(record) or record.id in predicted_ids
    ]
    numbered_ids = avsd.number_repeats(entry.id for entry in entries)
    _require_one_entry_each(file.path, entries, numbered_ids, expected_ids)
    return dict(zip(numbered_ids, (entry.value for entry in entries), strict=True))
