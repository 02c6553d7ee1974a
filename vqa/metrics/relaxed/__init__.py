"""Reading the answer out of a model's reply, as a person would. `read_reply` is the entry point.

Nothing in this package knows which answer is right. The steps are:

1. `final_text` drops the model's thinking and markup.
2. `statements` finds where the reply states its answer, as in "The answer is ...".
3. `clauses` and `words` cut the text up, undo inflections, and mark what is denied.
4. `options` (with `letters`), `yes_or_no` or `open_answers` chooses the answer.
"""

from collections.abc import Sequence

from vqa.metrics.relaxed.candidates import Candidates
from vqa.metrics.relaxed.open_answers import read_open_answer
from vqa.metrics.relaxed.options import read_option

__all__ = ["RULES", "Candidates", "find_option", "read_reply"]

RULES = "relaxed, version 2"  # Raise the version with any change that can move a score.


def read_reply(reply: str, question: str, choices: Sequence[str] | Candidates) -> int | str | None:
    """Return the answer that a reply gives, or None if it gives none or several.

    `choices` is either the question's options, and the answer is an option's number from 0, or the
    `Candidates` of a whole set of open questions. The answer is then one of those, or the reply's
    own words if it answers something else.
    """
    if isinstance(choices, Candidates):
        return read_open_answer(reply, question, choices)
    return read_option(reply, question, choices)


def find_option(reply: str, options: Sequence[str]) -> int | None:
    """Return the number of the option that a reply chooses, where its question is not at hand."""
    return read_option(reply, "", options)
