"""Reading a reply to an open question: choosing the clause that answers it."""

import re

from vqa.metrics.relaxed import yes_or_no
from vqa.metrics.relaxed.candidates import Candidates
from vqa.metrics.relaxed.clause_answers import ClauseAnswer, Directness, answer_in_clause
from vqa.metrics.relaxed.clauses import Role, final_first, split_clauses, split_sentences
from vqa.metrics.relaxed.final_text import final_text
from vqa.metrics.relaxed.questions import Asks, ReadQuestion, read_question
from vqa.metrics.relaxed.statements import stated_answers
from vqa.metrics.relaxed.words import Phrase, phrase_of

_MAX_BARE_ANSWER_CHARACTERS = 500
_REFUSAL = re.compile(
    r"\b(?:sorry|apologi[sz]e|as an ai|unknown|unclear|uncertain|unsure|^maybe\W*$|n/a"
    r"|please provide|(?:hard|difficult|impossible) to (?:tell|say|know|determine))\b",
    re.I,
)


def _whole_candidate(text: str, candidates: Candidates) -> str | None:
    """Return the candidate that is all of a text, apart from inflections and punctuation."""
    if len(text) > _MAX_BARE_ANSWER_CHARACTERS:
        return None
    spelled = candidates.spelled(text) or candidates.spelled(text.strip(" .!\"'。"))
    return spelled or next(iter(candidates.with_phrase(phrase_of(text))), None)


def _word_for(verdict: bool, candidates: Candidates) -> str:
    """Return "yes" or "no", in the language of the candidates."""
    words = yes_or_no.YES_WORDS if verdict else yes_or_no.NO_WORDS
    return next(filter(None, map(candidates.spelled, words)), words[0])


def _answer_of_best_clause(text: str, question: ReadQuestion, candidates: Candidates) -> str | None:
    """Return the answer of the clause that answers most directly. A correction overrules it."""
    clauses = [clause for sentence in split_sentences(text) for clause in split_clauses(sentence)]
    answers: list[tuple[Role, ClauseAnswer]] = []
    denied: set[Phrase] = set()
    for clause in final_first(clauses):
        if _REFUSAL.search(clause.text):
            continue
        if answer := answer_in_clause(clause.text, question, candidates, denied):
            if answer.directness is Directness.BARE and clause.role is not Role.BACKGROUND:
                return answer.text
            answers.append((clause.role, answer))

    def priority(role_and_answer: tuple[Role, ClauseAnswer]) -> tuple[bool, bool, Directness]:
        """Rank a correction first, then any clause but background, then by directness."""
        role, answer = role_and_answer
        is_correction = role is Role.CORRECTION and answer.directness > Directness.NO_CANDIDATE
        return is_correction, role is not Role.BACKGROUND, answer.directness

    if not answers:
        return None
    _, best_answer = max(answers, key=priority)
    return best_answer.text


def _read_yes_or_no(text: str, question: ReadQuestion, candidates: Candidates) -> str | None:
    """Read a reply to a question that begins like "Is it ...", which may also offer a choice."""
    if question.offers_a_choice:
        answer = _answer_of_best_clause(text, question, candidates)
        # An answer made of the question's own words is one of the choices that it offers.
        if answer is not None and question.topic.issuperset(phrase_of(answer)):
            return answer
    verdict = yes_or_no.said_yes_or_no(text)
    if verdict is None and question.offers_a_choice:
        return _answer_of_best_clause(text, question, candidates)
    if verdict is None:
        verdict = yes_or_no.implied_yes_or_no(text, question)
    return None if verdict is None else _word_for(verdict, candidates)


def _read_passage(text: str, question: ReadQuestion, candidates: Candidates) -> str | None:
    """Return the answer to an open question that a reply, or a part of one, gives, or None."""
    if candidate := _whole_candidate(text, candidates):
        return candidate
    if question.asks is Asks.YES_OR_NO:
        return _read_yes_or_no(text, question, candidates)
    # The question may be in another language, so yes or no is tried if it is a candidate.
    if question.asks is Asks.UNKNOWN:
        verdict = yes_or_no.said_yes_or_no(text)
        if verdict is not None and _word_for(verdict, candidates) in candidates:
            return _word_for(verdict, candidates)
    return _answer_of_best_clause(text, question, candidates)


def read_open_answer(reply: str, question: str, candidates: Candidates) -> str | None:
    """Return the candidate that a reply gives, its own words for any other answer, or None."""
    if candidate := candidates.spelled(reply):
        return candidate
    text = final_text(reply, question)
    # Explicit statements, such as "The answer is ...", are tried before the whole reply.
    for passage in [*stated_answers(text), text]:
        if answer := _read_passage(passage, read_question(question), candidates):
            return answer
    # A lone word, even "nothing" or "they", is an answer.
    return text if text.removesuffix(".").isalnum() and not _REFUSAL.search(text) else None
