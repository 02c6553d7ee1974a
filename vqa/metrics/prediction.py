"""What a model predicts for one question or dialogue."""

from typing import NamedTuple


class ReplyLoss(NamedTuple):
    """The cross-entropy of a dialogue's true reply."""

    nats: float  # summed over the reply's tokens
    tokens: int


class Prediction(NamedTuple):
    answer: str | int | None  # a text, an option's number from 0, or None if there was no video
    confidence: float | None = None  # from 0 to 1
    evidence: tuple[float, float] | None = None  # start and end, in seconds of the whole video
    reply_loss: ReplyLoss | None = None
    reached_limit: bool = False  # whether a generated reply was cut off at the length limit
    reply: str | None = None  # all that the model wrote, if its answer must be read from that
    is_sentence: bool = False  # whether the reply held more than the bare answer
