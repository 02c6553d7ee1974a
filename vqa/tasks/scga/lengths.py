"""How long SCGA's texts and replies may be, and how long texts are kept out of a padded batch."""

from collections.abc import Callable, Iterable, Sequence
from itertools import groupby

from vqa.common.errors import VqaError, list_first_few
from vqa.datasets.records import Dialogue
from vqa.model.scga.config import MAX_TOKENS
from vqa.tasks.settings import EvalSettings
from vqa.tasks.vocabulary import Vocabulary

MIN_AUTO_REPLY_LENGTH = 30
SHORTEN_REMEDY = "Shorten or split them"


class DialogueVocabulary(Vocabulary):
    """What every SCGA run records about lengths. The defaults are those of an old run."""

    cuts_texts: bool = True  # at `max_tokens`. A new run reads texts whole, or refuses them.
    longest_answer: int | None = None  # in training, in tokens and with the end token


def reply_limit(options: EvalSettings, vocabulary: DialogueVocabulary, max_tokens: int) -> int:
    """Return the most tokens that a generated reply may have."""
    if options.max_length != "auto":
        return options.max_length
    if vocabulary.longest_answer is None:
        raise VqaError(
            "This run did not record how long its training answers are. Set eval.max_length to a "
            "number."
        )
    # With one token more, a reply as long as the longest answer does not reach the limit.
    return min(max(MIN_AUTO_REPLY_LENGTH, vocabulary.longest_answer + 1), max_tokens)


def require_within_limit(
    dialogues: Iterable[Dialogue],
    count_tokens: Callable[[Dialogue], int],
    max_tokens: int,
    model_limit: int = MAX_TOKENS,
    remedy: str = SHORTEN_REMEDY,
) -> None:
    """Raise if any dialogue has a text that is too long to be read whole.

    `count_tokens` measures a dialogue's longest text. `model_limit` is the most that the model
    could read with any `max_tokens`.
    """
    limit = min(max_tokens, model_limit)
    lengths = [(dialogue.id, count_tokens(dialogue)) for dialogue in dialogues]
    too_long = [dialogue_id for dialogue_id, length in lengths if length > limit]
    if not too_long:
        return
    longest = max(length for _, length in lengths)
    if longest <= model_limit:
        remedy += f", or train a run with --set max_tokens={longest}"
    elif model_limit < MAX_TOKENS:
        remedy += ", or train a run with a language model that reads longer texts, such as T5"
    raise VqaError(
        f"{len(too_long):,} of {len(lengths):,} dialogues ({list_first_few(too_long, 3)}) have a "
        f"text of more than the {limit:,} tokens that this model reads; the longest has "
        f"{longest:,}. {remedy}."
    )


def separate_long_rows(lengths: Sequence[int], max_shared_length: int) -> list[slice]:
    """Split a batch's rows, in order, so that each row above the given length is alone.

    Otherwise one long text would pad all the others to its length.
    """
    parts = []
    for is_long, group in groupby(
        range(len(lengths)), lambda row: lengths[row] > max_shared_length
    ):
        rows = list(group)
        if is_long:
            parts += [slice(row, row + 1) for row in rows]
        else:
            parts.append(slice(rows[0], rows[-1] + 1))
    return parts
