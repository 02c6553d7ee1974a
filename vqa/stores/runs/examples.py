"""A run's examples files, which have one JSON line for each record with its predictions."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NotRequired, TypedDict, cast

from vqa.common.files import atomic_write
from vqa.datasets.records import Dialogue, GoldEvidence, Question, Record

if TYPE_CHECKING:
    from vqa.stores.runs.folders import ScoredFolder

Answer = str | int | None  # a text, an option's number from 0, or None for no answer
_DIGESTED_QUESTION_KEYS = ("id", "question", "options", "answer", "other_answers")


class ExampleLoss(TypedDict):
    """The cross-entropy of a dialogue's true reply."""

    nats: float  # summed over the reply's tokens
    tokens: int
    controls: dict[str, float]  # the nats under each control


class Example(TypedDict):
    """One line of an examples file. It stays a dict, as a split can have millions of them."""

    id: str
    video: str
    question: str
    prediction: Answer
    controls: NotRequired[dict[str, Answer]]  # the prediction under each control
    start: NotRequired[float]  # in seconds, if the record is about a span of its video
    end: NotRequired[float | None]
    confidence: NotRequired[float]  # from 0 to 1
    evidence: NotRequired[Sequence[float]]  # start and end, in seconds of the whole video
    gold_evidence: NotRequired[Sequence[Sequence[float]]]  # the spans that show the answer
    video_seconds: NotRequired[float]  # the video's length; only beside gold evidence
    said: NotRequired[Any]  # the model's reply, unless that was exactly the prediction
    reply: NotRequired[str]  # all that a vision-language model wrote, even if it is the prediction

    # Questions only
    options: NotRequired[Sequence[str]]
    answer: NotRequired[Answer]  # None if the question has no label
    other_answers: NotRequired[Sequence[Answer]]  # that count as right too
    tags: NotRequired[dict[str, Any]]

    # Dialogues only
    history: NotRequired[Sequence[tuple[str, str | None]]]
    references: NotRequired[Sequence[str]]  # empty if the dialogue has no label
    reply_loss: NotRequired[ExampleLoss]


def _question_example(question: Question, prediction: Answer) -> Example:
    """Join a question with its prediction. With options, the answer is an option's number."""
    example: Example = {
        "id": question.id,
        "video": question.video,
        "question": question.question,
        "options": question.options,
        "answer": question.choice if question.options else question.answer,
        "prediction": prediction,
        "tags": question.tags,
    }
    if question.other_answers:
        example["other_answers"] = question.other_answers
    return example


def _dialogue_example(dialogue: Dialogue, prediction: Answer) -> Example:
    """Join a dialogue with the predicted reply to its last question."""
    last_question, _ = dialogue.turns[-1]
    return {
        "id": dialogue.id,
        "video": dialogue.video,
        "history": dialogue.turns[:-1],
        "question": last_question,
        "references": dialogue.references,
        "prediction": prediction,
    }


def make_example(record: Record, prediction: Answer, controls: dict[str, Answer]) -> Example:
    """Join a record with the model's prediction, and with its prediction under each control."""
    if isinstance(record, Dialogue):
        example = _dialogue_example(record, prediction)
    else:
        example = _question_example(record, prediction)
    if record.start is not None:
        example["start"] = record.start
        example["end"] = record.end
    example["controls"] = controls
    return example


def add_gold_evidence(example: Example, gold: GoldEvidence) -> None:
    example["gold_evidence"] = gold.spans
    if gold.video_seconds:
        example["video_seconds"] = gold.video_seconds


def has_label(example: Example) -> bool:
    """Return whether the example has a right answer or a reference to be scored against."""
    if "references" in example:
        return bool(example["references"])
    return example["answer"] is not None


def answer_text(example: Example, answer: Answer) -> str | None:
    """Return an answer as text, replacing an option's number with that option."""
    return example["options"][answer] if isinstance(answer, int) else answer


def write_examples(folder: "ScoredFolder", split: str, examples: Iterable[Example]) -> None:
    with atomic_write(folder.examples_file(split)) as scratch, scratch.open("w") as file:
        file.writelines(json.dumps(example) + "\n" for example in examples)


def read_examples(folder: "ScoredFolder", split: str) -> Iterator[Example]:
    """Yield a split's examples one at a time, after checking the file's checksum."""
    return cast(Iterator[Example], folder.lines(folder.examples_file(split)))


def content_digest(
    examples: Iterable[Mapping[str, Any]], stop_words: Sequence[str] | None = None
) -> str:
    """Hash the questions, their right answers and the stop words, but not the predictions.

    Two runs with the same digest were scored on the same test set, whichever file it came from.
    """
    hasher = hashlib.sha256()
    dialogues = []
    for example in examples:
        if "references" in example:  # Only a dialogue has these.
            dialogues.append(json.dumps([example["id"], example["references"]]))
        else:
            fields = [example.get(key) for key in _DIGESTED_QUESTION_KEYS]
            hasher.update(json.dumps([*fields, example["tags"].get("type")]).encode())
    # Dialogues are sorted, because the AVSD challenge's file of references has its own order.
    hasher.update(json.dumps([sorted(dialogues), stop_words]).encode())
    return hasher.hexdigest()[:20]
