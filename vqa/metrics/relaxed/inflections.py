"""Undoing English inflections, so that "dancing" is "dance" and "children" is "child".

simplemma's dictionary knows irregular forms. It is unreliable for words in -ing, where Snowball's
rules are used. Those alone would go too far, and make one word of "animal" and "animation".
"""

import simplemma
import snowballstemmer

_STEMMER = snowballstemmer.stemmer("english")
_MAX_WORD_CHARACTERS = 40
_MIN_PLURAL_CHARACTERS = 5  # "news" and "lens" are no plurals.


def _is_known(word: str) -> bool:
    return simplemma.is_known(word, lang="en")


def _dictionary_form(word: str) -> str:
    return simplemma.lemmatize(word, lang="en").lower() or word


def _verb_of(word: str) -> str:
    """Return the verb that a word in -ing comes from, or the word itself if it is like "string"."""
    stem: str = _STEMMER.stemWord(word)
    root = word.removesuffix("ing")
    lost_only_its_ending = len(stem) >= len(root) - 1
    # A stem that the dictionary knows with an "s", as in "runs", is a real verb.
    if stem == word or (lost_only_its_ending and _is_known(f"{stem}s")):
        return stem
    # The dictionary is more reliable for the past tense than for the form in -ing.
    return _dictionary_form(f"{root}ed" if _is_known(f"{root}ed") else word)


def without_inflection(word: str) -> str:
    """Return a lower-case word's base form. Comparatives are kept, as "faster" is not "fast"."""
    is_english = word.isascii() and word.isalpha() and len(word) <= _MAX_WORD_CHARACTERS
    if not is_english or word.endswith(("er", "est")):
        return word
    if word.endswith("ing"):
        return _verb_of(word)
    base = _dictionary_form(word)
    # The dictionary leaves some plurals as they are.
    may_be_plural = len(base) >= _MIN_PLURAL_CHARACTERS and base[-1] == "s" and base[-2] != "s"
    if may_be_plural and _is_known(base[:-1]):
        return base[:-1]
    return _verb_of(base) if base.endswith("ing") else base
