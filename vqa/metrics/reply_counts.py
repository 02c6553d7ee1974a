"""Figures that go with accuracy: exact matches, replies without an answer, and consensus."""

from collections.abc import Sequence

from vqa.datasets.records import canonical_answer, is_right
from vqa.metrics.measurements import Measurements
from vqa.stores.runs.examples import Answer, Example

MAX_UNPARSED_SHOWN = 5
_MAX_SHOWN_CHARACTERS = 200
_VOTES_FOR_FULL_CREDIT = 3


def consensus(agreeing: int, voters: int) -> float:
    """Return the VQA consensus score of an answer that `agreeing` of `voters` people gave.

    It is min(agreeing / 3, 1), averaged over each way of leaving one voter out. With fewer than
    four voters, full credit needs all of those who are left.
    """
    needed = min(_VOTES_FOR_FULL_CREDIT, voters - 1)
    if_one_who_agrees_is_out = min((agreeing - 1) / needed, 1)
    if_another_is_out = min(agreeing / needed, 1)
    total = agreeing * if_one_who_agrees_is_out + (voters - agreeing) * if_another_is_out
    return total / voters


def _shortened(reply: str) -> str:
    """Cut the middle out of a long reply, so that it fits in a table."""
    if len(reply) <= _MAX_SHOWN_CHARACTERS:
        return reply
    half = _MAX_SHOWN_CHARACTERS // 2
    return f"{reply[:half]} ... {reply[-half:]}"


class ReplyCounts:
    """Counts over a split's examples. Accuracy fills them in, so that the split is read once."""

    def __init__(self) -> None:
        """Start every count at zero."""
        self._example_count = 0
        self._right_count = 0.0
        self._exactly_right_count = 0.0
        self._has_free_text_replies = False
        self._unparsed_count = 0
        self._unparsed_examples: list[dict[str, str]] = []
        self._has_votes = False
        self._consensus_sum = 0.0

    def add(self, example: Example, correct: float) -> None:
        """Count an example. `correct` is 1 if its prediction is right, and otherwise 0."""
        self._example_count += 1
        self._right_count += correct
        self._has_free_text_replies |= "reply" in example
        # `said` is the model's reply, and is kept only if that is more than the bare answer.
        if "said" in example:
            self._add_free_text_reply(example)
        else:
            self._exactly_right_count += correct
        if "other_answers" in example:
            self._add_votes([example["answer"], *example["other_answers"]], example["prediction"])
        else:
            # With a single right answer, consensus is the same as accuracy.
            self._consensus_sum += correct

    def _add_votes(self, votes: Sequence[Answer], prediction: Answer) -> None:
        """Add the prediction's consensus score, taking each of a question's answers as a vote."""
        spellings = {canonical_answer(str(vote)) for vote in votes}
        # Only a repeated answer shows that these are people's votes, and not mere synonyms.
        self._has_votes |= len(spellings) < len(votes)
        agreeing = sum(is_right(vote, prediction) for vote in votes)
        self._consensus_sum += consensus(agreeing, len(votes))

    def _add_free_text_reply(self, example: Example) -> None:
        """Count a reply in the model's own words, and keep the first few that gave no answer.

        `example["said"]` is the reply, and `example["prediction"]` is the answer read from it.
        """
        self._has_free_text_replies = True
        if example["prediction"] is None:
            self._unparsed_count += 1
            if len(self._unparsed_examples) < MAX_UNPARSED_SHOWN:
                reply = _shortened(str(example["said"]))
                self._unparsed_examples.append({"id": example["id"], "reply": reply})

    def measurements(self) -> Measurements:
        """Return consensus, exact match and the share of unparsed replies, where each applies.

        None applies to a classifier that is scored against one label for each question.
        """
        values: dict[str, float | None] = {}
        if self._has_votes:
            values["consensus"] = self._consensus_sum / self._example_count
        if self._exactly_right_count != self._right_count:
            values["exact_accuracy"] = self._exactly_right_count / self._example_count
        if self._has_free_text_replies:
            values["unparsed"] = self._unparsed_count / self._example_count
        fields = {"unparsed_examples": self._unparsed_examples} if self._unparsed_count else {}
        return Measurements(values, other_fields=fields)
