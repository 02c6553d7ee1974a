"""Matching the entries of a predictions file with the records that they answer."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from vqa.common.errors import VqaError, list_first_few
from vqa.datasets.column_paths import describe_row
from vqa.datasets.records import (
    Dialogue,
    Question,
    Record,
    canonical_answer,
    is_labelled,
    strip_point_zero,
    video_id_from_path,
)
from vqa.evaluate.option_numbers import count_from_zero
from vqa.evaluate.predictions import Entry, PredictionFile

_REPEAT_NUMBER = re.compile(r"#\d+$")


class MatchingHints(NamedTuple):
    """What the file of references says about its predictions, beyond its records."""

    spare_predictions: int = 0  # how many may answer rows that were left out
    options_count_from_one: bool = False


def _without_case_or_spaces(text: str) -> str:
    return canonical_answer(text).replace(" ", "")


def _dialogues_ending_with(question: str | None, dialogues: list[Dialogue]) -> list[Dialogue]:
    """Return the dialogues whose last question is this one, or all if any question is unknown."""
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
        video = entry.id.removesuffix("_0")  # A lone turn was given the id VIDEO_0.
        candidates = _dialogues_ending_with(question, dialogues_by_video[video])
        if len(candidates) > 1:
            raise VqaError(
                f"{file.path} has only each dialogue's last turn, and {video} has "
                f"{len(candidates)} dialogues that it could be. Give the earlier turns too."
            )
        entries.append(entry._replace(id=candidates[0].id) if candidates else entry)
    return entries


def _has_earlier_turns(record: Record) -> bool:
    """Return whether a dialogue's id, VIDEO_TURN or VIDEO_TURN#REPEAT, has a turn above 0."""
    return not record.id.partition("#")[0].endswith("_0")


def _other_ids(record: Record) -> set[str]:
    """Return the ids that a file of predictions may use for a record, besides its own.

    For a question, that is its id with or without the prefix VIDEO_, and without a suffix like #2.
    """
    given_id = _REPEAT_NUMBER.sub("", record.id)
    if isinstance(record, Question):
        return {given_id.removeprefix(f"{record.video}_"), f"{record.video}_{given_id}"}
    if given_id.startswith(f"{record.video}_"):
        return set()
    return {f"{record.video}_{len(record.turns) - 1}"}  # as AVSD's layout names any dialogue


def _question_of(record: Record) -> str:
    text = record.question if isinstance(record, Question) else record.turns[-1][0]
    return _without_case_or_spaces(text)


def _narrow(candidates: list[Record], fits: Callable[[Record], bool]) -> list[Record]:
    """Keep the candidates that fit, unless none does."""
    return list(filter(fits, candidates)) or candidates


class _RecordFinder:
    """Finds the records that an entry may answer, by its id, video and question."""

    def __init__(self, records: Sequence[Record], entries: Sequence[Entry]) -> None:
        """Index the records by id. `entries` are the predictions that will be looked up."""
        self._records = records
        named_ids = {entry.id for entry in entries}
        self._by_id = defaultdict[str, list[Record]](list)
        for record in records:
            # A repeat, ID#2, is found under ID, unless an entry names it in full.
            is_named = record.id in named_ids
            self._by_id[record.id if is_named else _REPEAT_NUMBER.sub("", record.id)].append(record)

    @cached_property
    def _by_other_id(self) -> dict[str, list[Record]]:
        """The records by alternative ids, such as their own with or without the video's name."""
        records_by_id = defaultdict(list)
        for record in self._records:
            for other_id in _other_ids(record):
                records_by_id[other_id].append(record)
        return records_by_id

    @cached_property
    def _by_question(self) -> dict[str, list[Record]]:
        """The records by the text of their question, without case or spaces."""
        records_by_question = defaultdict(list)
        for record in self._records:
            records_by_question[_question_of(record)].append(record)
        return records_by_question

    def candidates(self, entry: Entry) -> list[Record]:
        """Return the records that a prediction may answer: one, unless it is ambiguous or extra.

        They are found by its id, and then narrowed down by its video and question, if it gives
        them. Where the id and the question disagree, the question decides.
        """
        candidates = (
            self._by_id.get(entry.id)
            or self._by_id.get(strip_point_zero(entry.id))
            or self._by_other_id.get(entry.id, [])
        )
        if entry.video is None and entry.question is None:
            return candidates
        video = video_id_from_path(entry.video or "")

        def has_video(record: Record) -> bool:
            return video_id_from_path(record.video) == video

        candidates = _narrow(candidates, has_video)
        if entry.question is None:
            return candidates
        question = _without_case_or_spaces(entry.question)
        same_question = self._by_question.get(question, [])
        if not same_question:  # It may be a prompt, which has the question in it.
            return _narrow(candidates, lambda record: _question_of(record) in question)
        agreeing = [record for record in candidates if _question_of(record) == question]
        # The id and the question agree. Accept that, unless only other records have the video.
        if agreeing and (any(map(has_video, agreeing)) or not any(map(has_video, same_question))):
            return agreeing
        if entry.id and not candidates:  # An unknown id needs both the video and question to match.
            return [] if entry.video is None else list(filter(has_video, same_question))
        # The id is missing, or names another question, as after a sheet without ids was sorted.
        if any(map(has_video, same_question)):
            return list(filter(has_video, same_question))
        videos_of_id = {record.video for record in candidates}
        return _narrow(same_question, lambda record: record.video in videos_of_id)


def _match(path: Path, entries: Sequence[Entry], records: Sequence[Record]) -> list[Record | None]:
    """Return the record that each entry answers, or None if there is no such record.

    Where several records fit, the order decides: among dialogues always, and among questions if
    the whole file follows the order of the references.
    """
    finder = _RecordFinder(records, entries)
    candidate_lists = [finder.candidates(entry) for entry in entries]
    follows_order_of_records = len(entries) == len(records) and all(
        any(candidate is record for candidate in candidates)
        for record, candidates in zip(records, candidate_lists, strict=True)
    )
    if follows_order_of_records:
        return list(records)
    occurrences = Counter[str]()
    matches: list[Record | None] = []
    for entry, candidates in zip(entries, candidate_lists, strict=True):
        if len(candidates) > 1 and isinstance(candidates[0], Question):
            raise VqaError(
                f"In {path}, the prediction for {entry.id or entry.question:.80} could answer "
                f"{list_first_few((record.id for record in candidates), 3)}. Give it one of these "
                "ids, or add its `video` and `question`."
            )
        # The nth prediction with an id answers the nth candidate, or else the last.
        position = min(occurrences[entry.id], len(candidates) - 1)
        occurrences[entry.id] += 1
        matches.append(candidates[position] if candidates else None)
    return matches


def _describe_ids(adjective: str, ids: Sequence[str]) -> str:
    """Count the ids and name a few, as in "2 missing (a, b)"."""
    return f"{len(ids):,} {adjective} ({list_first_few(ids, 3)})" if ids else f"0 {adjective}"


def _require_one_entry_each(
    file: PredictionFile, records: Sequence[Record], matches: Sequence[Record | None], spare: int
) -> None:
    """Raise an error unless each labelled record has exactly one prediction.

    `matches` has the record that each of the file's predictions answers, or None. Up to `spare`
    predictions may answer no record.
    """
    entry_counts = Counter(record.id for record in matches if record)
    expected_ids = [
        record.id for record in records if is_labelled(record) or record.id in entry_counts
    ]
    missing = sorted(record_id for record_id in expected_ids if record_id not in entry_counts)
    # An id is listed once for each prediction after its first.
    duplicate = list((entry_counts - Counter(entry_counts.keys())).elements())
    extra = [
        entry.id or str(entry.question)
        for entry, record in zip(file.entries, matches, strict=True)
        if record is None
    ]
    if not (missing or duplicate or len(extra) > spare):
        return
    advice = "Give exactly one prediction for each."
    if not entry_counts:
        advice += (
            f" {describe_row(file.first_row)}\nIf the ids are in another column, name it with "
            "--column prediction_id=NAME, or with --column id=NAME in the references."
        )
    raise VqaError(
        f"{file.path} does not match the {len(expected_ids):,} references: "
        f"{_describe_ids('missing', missing)}, {_describe_ids('extra', extra)}, "
        f"{_describe_ids('duplicate', duplicate)}. {advice}"
    )


def entries_by_id(
    file: PredictionFile, records: Sequence[Record], hints: MatchingHints
) -> dict[str, Entry]:
    """Map each record's id to its entry, and raise unless every labelled record has one.

    Options' numbers are counted from 0 in the entries' values.
    """
    entries = file.entries
    # A file with only each dialogue's last turn cannot give the ids of longer dialogues.
    if file.lone_questions and any(map(_has_earlier_turns, records)):
        entries = _restore_dialogue_ids(file, records)
    by_id = {entry.id: entry for entry in entries}
    ids_suffice = (
        len(by_id) == len(entries) == len(records)
        and all(record.id in by_id for record in records)
        and not any(entry.question for entry in entries)
    )
    # Unless the ids pair up one to one, each is matched by id, video and question together.
    if not ids_suffice:
        matches = _match(file.path, entries, records)
        _require_one_entry_each(file, records, matches, spare=hints.spare_predictions)
        pairs = zip(matches, entries, strict=True)
        by_id = {record.id: entry for record, entry in pairs if record}
    values = count_from_zero(
        file, records, values_of(by_id), references_count_from_one=hints.options_count_from_one
    )
    for record_id, value in values.items():
        if value is not by_id[record_id].value:
            by_id[record_id] = by_id[record_id]._replace(value=value)
    return by_id


def values_of(entries: Mapping[str, Entry]) -> dict[str, Any]:
    return {record_id: entry.value for record_id, entry in entries.items()}
