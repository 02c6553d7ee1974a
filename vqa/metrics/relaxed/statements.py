"""Finding the places where a reply states its answer, as in "The best option is ..."."""

import re
from collections.abc import Iterator

_MAX_STATEMENTS = 20  # Only the last ones are read, so that a reply that loops stays cheap.
_MAX_STATED_CHARACTERS = 1000

_NOUN = r"(?:answer|option|choice|response|guess|conclusion|verdict)"
_QUALIFIER = r"(?:to|for|that|which|based|here|in|from|among|of|given|according|regarding)"
_LINK = r"(?:is|was|(?:would|should|must|will|has to|seems to|appears to) be)\b"
_CUES = (
    rf"\b{_NOUN}(?:,? {_QUALIFIER}\b[^.:;\n]{{0,120}}?)?,? {_LINK}",  # "the answer to this is"
    rf"\b{_NOUN}(?: ?[:=]| - )",
    rf"\b{_NOUN}\n",
    r"\bI(?:'d|'ll| would| will)? (?:choose|pick|select|go with|answer|say|conclude)\b",
    r"(?:答案|选项|回答)(?:应该|应)?(?:是|为|:)|(?<!不)(?:选择|选(?!项))|(?:答え|正解)は|정답은",
    r"\b(?:respuesta|réponse|antwort|resposta|risposta|ответ)(?: \w+)?"
    r"(?: (?:es|est|ist|é|è)\b(?: l?a\b)?| ?:)",
)
# This cue follows the answer: "B is the best option", "Option B is correct."
_VERDICT = (
    r"(?P<verdict> (?:is|would be|seems(?: to be)?) (?:correct(?=[.,\n]|$)"
    r"|(?:the|my) (?:correct |right |best |final |most \w+ )?(?:answer|option|choice)\b))"
)
_CUE = re.compile("|".join([_VERDICT, *_CUES]), re.I)
# Most replies lack all of these words, which are much faster to look for than the cues are.
_CUE_WORD = re.compile(
    r"answer|option|choice|resp|guess|conclu|verdict|choose|pick|select|go with|say|antwort"
    r"|risposta|correct|[^\x00-\x7f]"
)
_FILLER = re.compile(
    r"^(?:[\s:,\"'-]|(?:most likely|likely|probably|clearly|definitely|therefore|thus)\b(?= \w))*",
    re.I,
)
# These words, just before a cue, show that it is not about the reply's own answer.
_NOT_ITS_OWN = re.compile(
    r"\b(?:if|whether|another|other|wrong|incorrect|neither|no|each|every|this|tempting|possible|alternative"
    r"|(?:not|n't) (?:think|believe|sure)(?: that)?|first|second|third|fourth|last)"
    r"(?: the| possible)?(?: correct| best)? $|n't think the $",
    re.I,
)
_START_OF_SUBJECT = re.compile(r"(?<=\w\w)[.!?] |\n|[,;] (?:so |but )?|\b(?:so|that) ")
_NO_SUBJECT = re.compile(r"\b(?:this|that|it|which|if|whether|neither|not|n't)\b|n't", re.I)
_SENTENCE_END = re.compile(r"(?<=\w\w)[.!?](?:\s|$)|(?<=[\w\"')])\n|。")


def _statement_after(text: str, cue: re.Match[str]) -> str | None:
    """Return the rest of the sentence after a cue, unless it is about some other answer."""
    if _NOT_ITS_OWN.search(text[max(0, cue.start() - 40) : cue.start()]):
        return None
    rest = text[cue.end() : cue.end() + _MAX_STATED_CHARACTERS]
    return _SENTENCE_END.split(_FILLER.sub("", rest, count=1), maxsplit=1)[0]


def _statement_before(text: str, cue: re.Match[str]) -> str | None:
    """Return what a cue such as "is the best answer" is said of, unless that is only "this"."""
    before = text[max(0, cue.start() - _MAX_STATED_CHARACTERS) : cue.start()]
    subject = _START_OF_SUBJECT.split(before)[-1]
    return None if _NO_SUBJECT.search(subject) else subject


def stated_answers(text: str) -> Iterator[str]:
    """Yield each part of a text that it announces as its answer, the last one first."""
    if not _CUE_WORD.search(text.lower()):
        return
    for cue in reversed(list(_CUE.finditer(text))[-_MAX_STATEMENTS:]):
        # A verdict ("B is correct") follows its answer. Other cues ("I choose B") precede it.
        statement = _statement_before(text, cue) if cue["verdict"] else _statement_after(text, cue)
        if statement:
            yield statement
