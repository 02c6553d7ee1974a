"""The text of a record as a conversation, before any model's chat template is applied."""

import re
import string
from collections.abc import Sequence
from typing import NamedTuple

from vqa.datasets.records import Dialogue, Question, Record
from vqa.model.vlm.config import VlmConfig
from vqa.stores.features.speech import Line

_PLACEHOLDER = re.compile(r"\{(question|options)\}")


class Conversation(NamedTuple):
    messages: list[str]  # the user's and the assistant's in turn; the user's are first and last
    reply: str | None  # the true reply to the last message, or None if there is no label


def _fill(prompt: str, **values: str) -> str:
    """Put the values into a prompt. Other braces, in it or in the values, stay as they are."""
    return _PLACEHOLDER.sub(lambda match: values.get(match[1], match[0]), prompt)


def describe_speech(lines: Sequence[Line], clip_start: float) -> str:
    """Write out what is said in a clip, with times counted from the clip's start."""
    if not lines:
        return "Nothing is said in the video."
    timed = [f"[{max(0, line.start - clip_start):.1f} s] {line.text}" for line in lines]
    return "\n".join(["What is said in the video:", *timed])


def _question_conversation(question: Question, config: VlmConfig) -> Conversation:
    """Word an open or a multiple-choice question. The true reply to the latter is a letter."""
    if not question.options:
        return Conversation([_fill(config.prompt, question=question.question)], question.answer)
    has_letters = len(question.options) <= len(string.ascii_uppercase)
    # With more options than letters, the reply is the option's own text.
    replies = string.ascii_uppercase if has_letters else question.options
    lines = [
        f"{replies[index]}. {option}" if has_letters else f"- {option}"
        for index, option in enumerate(question.options)
        if option  # An empty option is a slot that is not offered.
    ]
    prompt = config.choice_prompt if has_letters else f"{config.prompt}\n{{options}}"
    message = _fill(prompt, question=question.question, options="\n".join(lines))
    return Conversation([message], None if question.choice is None else replies[question.choice])


def _dialogue_conversations(dialogue: Dialogue, config: VlmConfig) -> list[Conversation]:
    """Return a conversation for each turn. One whose answer is hidden is left out of later ones."""
    conversations = []
    history: list[str] = []
    for number, (question, answer) in enumerate(dialogue.turns, start=1):
        if answer is None and number == len(dialogue.turns) and dialogue.references:
            answer = dialogue.references[0]
        message = question if history else _fill(config.dialogue_prompt, question=question)
        conversations.append(Conversation([*history, message], answer))
        if answer is not None:
            history += [message, answer]
    return conversations


def conversations_of(
    record: Record, config: VlmConfig, *, speech: str | None, captions: bool
) -> list[Conversation]:
    """Return a question's conversation, or one for each turn of a dialogue.

    The first message begins with `speech`, and with a dialogue's caption and subtitles.
    """
    context = [speech] if speech else []
    if isinstance(record, Question):
        conversations = [_question_conversation(record, config)]
    else:
        conversations = _dialogue_conversations(record, config)
        if captions and record.caption:
            context.append(f"Description of the video: {record.caption}")
        context += record.context
    with_context = []
    for (first, *later), reply in conversations:
        with_context.append(Conversation(["\n".join([*context, first]), *later], reply))
    return with_context


def count_replies(record: Record) -> int:
    """Return the number of true replies that a record has to learn from."""
    conversations = conversations_of(record, VlmConfig(), speech=None, captions=False)
    return sum(conversation.reply is not None for conversation in conversations)
