"""Reading the user's own dialogues: rows that have a video and a list of turns."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from vqa.datasets.cells import list_in_cell
from vqa.datasets.column_paths import add_mapped_columns
from vqa.datasets.evidence_columns import EvidenceColumns, find_evidence_columns
from vqa.datasets.files.rows import Row
from vqa.datasets.records import MAX_TURNS, Dialogue, number_repeats
from vqa.datasets.row_identity import IdentifiedRow, identify_rows
from vqa.datasets.sheet_columns import find_role_columns
from vqa.datasets.source import AnnotationFile, SplitRecords
from vqa.datasets.span_columns import SpanColumns, find_span_columns

UNDISCLOSED = "__UNDISCLOSED__"  # what a test set has in place of a hidden answer
_ASKING_ROLES = ("human", "user")
_ANSWERING_ROLES = ("gpt", "assistant", "model", "bot")
_MEDIA_TOKEN = re.compile(r"</?(?:video|image|audio)>", re.IGNORECASE)


def read_dialogues(file: AnnotationFile) -> SplitRecords:
    """Yield the split and the dialogue of each row. One without an id is named VIDEO_TURN."""
    rows = list(file.read_rows())
    mapped_columns = add_mapped_columns(rows, file.reading.columns)
    column_by_role = find_role_columns(rows, mapped_columns)
    spans = SpanColumns()
    if file.reading.spans is not False:  # False is --no-spans, and None is the default.
        spans = find_span_columns(rows, list(rows[0].cells), mapped_columns)
    other_columns = {name for row in rows for name in row.cells} - set(spans.names)
    evidence = find_evidence_columns(rows, other_columns, mapped_columns)

    turns_column = str(column_by_role["turns"])
    parse = partial(_parse_row, turns_column=turns_column, spans=spans, evidence=evidence)
    identified_rows = identify_rows(file, rows, column_by_role)
    parsed_rows = list(file.log.parse_each(identified_rows, parse))  # Bad rows go to the log.
    # Ids that repeat within a split are numbered: ID, ID#2, ...
    for split in dict.fromkeys(split for split, _ in parsed_rows):
        dialogues = [dialogue for row_split, dialogue in parsed_rows if row_split == split]
        distinct_ids = number_repeats(dialogue.id for dialogue in dialogues)
        for dialogue, distinct_id in zip(dialogues, distinct_ids, strict=True):
            yield split, replace(dialogue, id=distinct_id)


def _parse_row(
    identity: IdentifiedRow, turns_column: str, spans: SpanColumns, evidence: EvidenceColumns
) -> tuple[str | None, Dialogue]:
    """Return a row's split and its dialogue, with the id and the time span that the row gives."""
    row = identity.row
    dialogue = evidence.add_to(parse_dialogue(row, identity.video, turns_column), row)
    if span := spans.read(row):
        start, end = span
        dialogue = replace(dialogue, start=start, end=end, where=row.where)
    return identity.split, replace(dialogue, id=identity.id or dialogue.id)


def parse_dialogue(row: Row, video: str, turns_column: str) -> Dialogue:
    """Build a dialogue from its row. The answers to its last question become its references."""
    written_turns = list_in_cell(row.cells.get(turns_column))
    if not written_turns or not all(isinstance(turn, dict) for turn in written_turns):
        raise row.error(
            f"`{turns_column}` should be a list of turns, each with a question and an answer."
        )
    # Turns without a `question` are chat messages, each with a role and a text.
    if not all("question" in turn for turn in written_turns):
        written_turns = _pair_messages(row, written_turns)
    if len(written_turns) > MAX_TURNS:
        raise row.error(
            f"its {len(written_turns):,} turns are past the limit of {MAX_TURNS}. Cut it into "
            "several."
        )
    turns = []
    for turn in written_turns:
        question = row.clean(turn["question"], "question") or ""
        answers = _turn_answers(row, turn)
        turns.append((question, answers[0] if answers else None))
    descriptions = [row.optional_text("caption"), row.optional_text("summary")]
    return Dialogue(
        id=f"{video}_{len(turns) - 1}",
        video=video,
        caption=" ".join(text for text in descriptions if text) or None,
        turns=tuple(turns),
        references=tuple(_turn_answers(row, written_turns[-1])),
    )


def _pair_messages(row: Row, messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Turn a chat's messages into turns with a question and an answer.

    A system message instructs a chat model, and is no part of the dialogue.
    """
    turns: list[dict[str, Any]] = []
    for message in messages:
        role = str(message.get("from") or message.get("role")).strip().lower()
        text = _message_text(row, message)
        awaits_answer = bool(turns) and "answer" not in turns[-1]
        if role in _ASKING_ROLES and awaits_answer:
            turns[-1]["question"] += f" {text}"  # Two messages in a row are one question.
        elif role in _ASKING_ROLES:
            turns.append({"question": text})
        elif role in _ANSWERING_ROLES and awaits_answer:
            turns[-1]["answer"] = text or None
        elif role != "system":
            raise row.error(
                "its turns should each have a question and an answer, or be messages from `user` "
                "and `assistant` in turn."
            )
    if not (turns and all(turn["question"].strip() for turn in turns)):
        raise row.error("a question from `user` is empty or missing. Add it, or delete the row.")
    return turns


def _message_text(row: Row, message: Mapping[str, Any]) -> str:
    """Return a message's words, without the tokens and parts that stand for its video."""
    content = message.get("value", message.get("content"))
    parts = content if isinstance(content, list) else [content]
    texts = [part.get("text") if isinstance(part, dict) else part for part in parts]
    text = " ".join(row.clean(text, "content") or "" for text in texts)
    return _MEDIA_TOKEN.sub(" ", text).strip()


def _turn_answers(row: Row, turn: dict[str, Any]) -> list[str]:
    """Return a turn's answers, which are one text or a list of texts, without undisclosed ones."""
    answer = turn.get("answer")
    if answer is None:
        return []
    values = answer if isinstance(answer, list) else [answer]
    texts = [row.clean(value, "answer") or "" for value in values]
    return [text for text in texts if text != UNDISCLOSED]
