"""Cutting a reply down to its final part, without thinking, tags or markup."""

import re
import unicodedata

MAX_READ_CHARACTERS = 20_000  # Of a longer final text, half of these are read from each end.

_THINKING_TAG = r"(?:think|thinking|thought|reason|reasoning|analysis)"
_END_OF_THINKING = re.compile(rf"[<\[◁]/{_THINKING_TAG}[>\]▷]|<\|end_of_thought\|>", re.I)
_START_OF_THINKING = re.compile(rf"[<\[◁]{_THINKING_TAG}[>\]▷]|<\|begin_of_thought\|>", re.I)
_END_OF_PROMPT = re.compile(r"\b(?:ASSISTANT|Assistant):|^assistant$|\[/INST\]", re.M)
_MARKED_ANSWERS = (
    re.compile(r"<(?:final_)?answer>((?:(?!</?(?:final_)?answer>).)*)", re.I | re.S),
    re.compile(r"<\|begin_of_box\|>([^<]*)"),
    re.compile(r"\\boxed\{((?:[^{}]|\{[^{}]*\})*)\}"),
    re.compile(r"""["'](?:final_)?answer["']\s*:\s*("[^"]*"|'[^']*'|[\w.-]+)""", re.I),
)
_SPECIAL_TOKEN = re.compile(r"<\|[^<>]{1,40}\|>|</?[A-Za-z_]{2,40}>|</?s>")
_MARKUP = re.compile(
    r"\\(?:text|math)[a-z]{0,4}|\\[()\[\]]|[*`#{}]|(?<!\w)_+|(?<!_)_+(?!\w)|\$(?!\d)"
)
_PLAIN_MARKS = str.maketrans("\u2018\u2019\u201c\u201d\u3001\u3010\u3011\u2212", "''\"\",[]-")
_SPACES = re.compile(r"[^\S\n]+")
_LINE_BREAKS = re.compile(r" ?\n\s*")


def plain_text(text: str) -> str:
    """Write full-width letters, curly quotes and runs of spaces or lines in their plain forms."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(_PLAIN_MARKS)
    return _LINE_BREAKS.sub("\n", _SPACES.sub(" ", text)).strip()


def _without_thinking(text: str) -> str:
    """Drop a model's reasoning, which it puts between tags such as <think> and </think>.

    Reasoning that never ends was cut off. It is dropped too, unless it holds a marked answer.
    """
    *earlier_parts, after_thinking = _END_OF_THINKING.split(text)
    if earlier_parts and not after_thinking.strip():  # The answer came before the reasons.
        after_thinking = earlier_parts[0] if _START_OF_THINKING.search(earlier_parts[0]) else ""
    before_thinking, *unfinished = _START_OF_THINKING.split(after_thinking)
    if unfinished and (marked := _marked_answer(unfinished[-1])):
        return marked
    return before_thinking


def _marked_answer(text: str) -> str | None:
    """Return the last answer that the text puts in answer tags, a box or a JSON field."""
    for pattern in _MARKED_ANSWERS:
        if answers := pattern.findall(text):
            return answers[-1]
    return None


def _without_question(text: str, question: str) -> str:
    """Drop the question wherever the text quotes it whole."""
    question = plain_text(question)
    return text.replace(question, "?") if question.endswith("?") else text


def final_text(reply: str, question: str) -> str:
    """Return the part of a reply that is meant as its answer, as plain text."""
    # Some models echo the prompt before their reply.
    text = _END_OF_PROMPT.split(plain_text(reply))[-1]
    text = _without_question(_without_thinking(text), question)
    text = _marked_answer(text) or text
    if len(text) > MAX_READ_CHARACTERS:
        text = f"{text[: MAX_READ_CHARACTERS // 2]}\n{text[-MAX_READ_CHARACTERS // 2 :]}"
    return plain_text(_MARKUP.sub("", _SPECIAL_TOKEN.sub("\n", text)))
