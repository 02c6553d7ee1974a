"""What goes into a vision-language model and comes out, whichever way it is run."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional


class Exchange(NamedTuple):
    """The tokens of one prompt, and of the reply that is learned or scored."""

    prompt: list[int]
    reply: list[int]  # It ends with the token that ends a turn. It is empty if there is no label.


class GeneratedReply(NamedTuple):
    tokens: list[int]  # with the token that ended it, unless it reached the length limit
    log_probability: float  # summed over the tokens


class ReplyScores(NamedTuple):
    """How well the model predicts each of N true replies."""

    nats: Tensor  # (N,): the cross-entropy, summed over the reply's tokens
    is_exact: Tensor  # (N,) bool: whether greedy decoding would write exactly this reply


def score_replies(logits: Tensor, replies: list[list[int]]) -> ReplyScores:
    """Score replies from `logits` (tokens, vocabulary), a row for each of their tokens in turn."""
    tokens = [token for reply in replies for token in reply]
    targets = torch.tensor(tokens, device=logits.device)
    lengths = [len(reply) for reply in replies]
    nats = functional.cross_entropy(logits.float(), targets, reduction="none")
    is_right = logits.argmax(-1) == targets
    return ReplyScores(
        nats=torch.stack([part.sum() for part in nats.split(lengths)]),
        is_exact=torch.stack([part.all() for part in is_right.split(lengths)]),
    )
