"""Reading a reply to a multiple-choice question."""

import re
from collections.abc import Sequence
from functools import cached_property
from string import ascii_uppercase

from vqa.datasets.records import canonical_answer
from vqa.metrics.relaxed import letters, yes_or_no
from vqa.metrics.relaxed.candidates import Candidates, is_dismissed, is_hedged
from vqa.metrics.relaxed.clauses import Clause, Role, final_first, split_clauses, split_sentences
from vqa.metrics.relaxed.final_text import final_text, plain_text
from vqa.metrics.relaxed.paraphrases import Paraphrases
from vqa.metrics.relaxed.questions import read_question
from vqa.metrics.relaxed.statements import stated_answers
from vqa.metrics.relaxed.words import Phrase, phrase_of, split_words, without_denials

_OWN_LETTER = re.compile(r"\(?([A-Za-z])[.):] *(?=\S)")
_NO_OPTION = re.compile(r"(?:none|neither) of (?:the|these|them)\b", re.I)


def _without_own_letters(options: Sequence[str]) -> list[str]:
    """Drop the "A. ", "B. " and so on with which the options begin, if they all do."""
    texts = []
    for letter, option in zip(ascii_uppercase, options, strict=False):
        match = _OWN_LETTER.match(option)
        if match is None or match[1].upper() != letter:
            return list(options)
        texts.append(option[match.end() :])
    return texts


def _spelling(text: str) -> str:
    return canonical_answer(text).strip(" .!\"'。")


class _OptionReader:
    """The ways of reading a text as one of a question's options. Each gives None if it fails."""

    def __init__(self, question: str, options: Sequence[str]) -> None:
        """Prepare a question's options for matching, without any "A. " that they begin with."""
        self._question_text = question
        self._options = _without_own_letters([plain_text(option) for option in options])
        self._spellings = [_spelling(option) for option in self._options]

    @cached_property
    def _phrases(self) -> list[Phrase]:
        return [phrase_of(option) for option in self._options]

    @cached_property
    def _candidates(self) -> Candidates:
        return Candidates(self._options)

    @cached_property
    def _paraphrases(self) -> Paraphrases:
        return Paraphrases(self._options, read_question(self._question_text))

    def by_spelling(self, text: str) -> int | None:
        """Read a text that is nothing but an option."""
        spelling = _spelling(text)
        return self._spellings.index(spelling) if spelling in self._spellings else None

    def opening_letter(self, text: str) -> letters.Letter | None:
        """Return the letter with which a text begins, unless it only begins a list of options."""
        if letters.lists_options(text):
            return None
        return letters.opening_letter(text, len(self._options))

    def by_letter(self, letter: letters.Letter) -> int | None:
        """Return the option that a reply's letter names, as an index from 0.

        Return None if the text of another option follows the letter, which makes two answers.
        """
        spelled = self.by_spelling(letter.rest.lstrip(".):,- "))
        if spelled is None or self._spellings[spelled] == self._spellings[letter.option]:
            return letter.option
        return None

    def _mentioned(self, text: str) -> set[int]:
        """Return the indices of the options that a text quotes, and does not deny or hedge."""
        words = split_words(text)
        # For a negative question, such as "What is not shown?", a denied option is the answer.
        is_negative = read_question(self._question_text).is_negative
        if is_negative:
            words = without_denials(words)
        options = set()
        for mention in self._candidates.mentions(words):
            is_rejected = not is_negative and is_dismissed(mention, words)
            if words[mention.start].is_denied or is_rejected or is_hedged(mention, words):
                continue
            # Options may differ only in inflection, as "cook" and "cooking" do. Prefer the longest
            # that the text has as written.
            same_phrase = [i for i, phrase in enumerate(self._phrases) if phrase == mention.phrase]
            as_written = [i for i in same_phrase if self._spellings[i] in text.casefold()]
            options.add(max(as_written or same_phrase, key=lambda i: len(self._spellings[i])))
        return options

    def _by_sentence(self, sentence: Clause) -> int | None:
        """Return the index of the one option that a sentence chooses, or None.

        It goes by the letter that the sentence names, or else by the option that it quotes or
        rewords.
        """
        named = letters.options_named_in(sentence.text, len(self._options))
        if not named and not self._is_yes_or_no():
            named = self._mentioned(sentence.text)
            if not named and sentence.role is not Role.BACKGROUND:
                return self._paraphrases.closest_option(sentence.text)
        if len(named) > 1:  # The others may be part of the reason: "a cup, as a phone would ring".
            main_clause = final_first(split_clauses(sentence))[0]
            if main_clause.text != sentence.text:
                return self._by_sentence(main_clause)
        return named.pop() if len(named) == 1 else None

    def _is_yes_or_no(self) -> bool:
        return sorted(self._spellings) == ["no", "yes"]

    def _by_yes_or_no(self, text: str) -> int | None:
        """Return the index of the "yes" or "no" option that a text chooses, or None.

        This applies only if exactly one option begins with "yes", and one with "no".
        """
        first_words = [phrase[0] if phrase else "" for phrase in self._phrases]
        if first_words.count("yes") != 1 or first_words.count("no") != 1:
            return None
        verdict = yes_or_no.said_yes_or_no(text)
        if verdict is None and self._is_yes_or_no():
            verdict = yes_or_no.implied_yes_or_no(text, read_question(self._question_text))
        return None if verdict is None else first_words.index("yes" if verdict else "no")

    def by_words(self, text: str) -> int | None:
        """Return the index of the option that a reply chooses, where it opens with no letter.

        Sentences are tried with the likeliest to hold the final answer first. Return None if none
        chooses an option.
        """
        option = self._by_yes_or_no(text)
        if option is not None:
            return option
        sentences = split_sentences(text)
        opening_letters = [
            letters.opening_letter(item.text, len(self._options)) for item in sentences
        ]
        is_a_list = len({letter.option for letter in opening_letters if letter}) > 1
        # A reply may reason first, and end with a sentence that is just a letter.
        last_letter = opening_letters[-1] if len(opening_letters) > 1 else None
        if last_letter and self._is_bare(last_letter, may_have_text=not is_a_list):
            return last_letter.option
        if is_a_list:  # Going through the options chooses none of them.
            sentences = [
                item for item, letter in zip(sentences, opening_letters, strict=True) if not letter
            ]
        for sentence in final_first(sentences):
            option = self._by_sentence(sentence)
            if option is not None:
                return option
        return None

    def _is_bare(self, letter: letters.Letter, *, may_have_text: bool) -> bool:
        """Return whether nothing follows a letter or, if `may_have_text`, only its own option."""
        rest = _spelling(letter.rest.lstrip(".):,- "))
        return not rest or (may_have_text and rest == self._spellings[letter.option])


def read_option(reply: str, question: str, options: Sequence[str]) -> int | None:
    """Return the number, from 0, of the option that a reply chooses, or None if it is unclear."""
    canonical_options = [canonical_answer(option) for option in options]
    if canonical_answer(reply) in canonical_options:
        return canonical_options.index(canonical_answer(reply))
    reader = _OptionReader(question, options)
    text = final_text(reply, question)
    # Explicit statements, such as "The answer is ...", are tried before the whole reply.
    for passage in [*stated_answers(text), text]:
        option = reader.by_spelling(passage)
        if option is not None:
            return option
        if letter := reader.opening_letter(passage):
            return reader.by_letter(letter)
        option = reader.by_words(passage)
        # "None of these" ends the search, without an option.
        if option is not None or _NO_OPTION.match(passage):
            return option
    return None


def read_option_text(text: str, options: Sequence[str]) -> int | None:
    """Return the option that a text spells, even if that option is written as "B. text."."""
    return _OptionReader("", options).by_spelling(text)
