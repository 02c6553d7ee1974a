"""The replies that SCGA's language model has generated, as texts and as targets to score."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from vqa.metrics.prediction import ReplyLoss
from vqa.tasks.scga.language import IGNORED, LanguageBatch
from vqa.tasks.scga.replies import Attention, Reply


class GeneratedReplies(NamedTuple):
    texts: list[str]
    reached_limit: list[bool]
    batch: LanguageBatch  # It has these replies in place of the true ones, so as to score them.

    def with_scores(self, summed_losses: Tensor, attentions: list[Attention] | None) -> list[Reply]:
        """Add each reply's loss (N,) and its attention, which a model without a bridge lacks."""
        losses = map(ReplyLoss, summed_losses.tolist(), self.batch.target_lengths)
        attentions = attentions or [{} for _ in self.texts]
        return list(map(Reply, self.texts, self.reached_limit, losses, attentions))


def decode_replies(
    replies: list[list[int]], batch: LanguageBatch, tokenizer: Any, max_length: int
) -> GeneratedReplies:
    """Decode the padded tokens that a search of up to `max_length` steps gave for a batch."""
    texts, reached_limit, targets = [], [], []
    end_token = tokenizer.eos_token_id
    for _, *tokens in replies:  # A reply begins with the start token.
        texts.append(" ".join(tokenizer.decode(tokens, skip_special_tokens=True).split()))
        # At the limit, some models are forced to end.
        reached_limit.append(end_token not in tokens[: max_length - 1])
        length = tokens.index(end_token) + 1 if end_token in tokens else len(tokens)
        targets.append(torch.tensor(tokens[:length]))
    padded = pad_sequence(targets, batch_first=True, padding_value=IGNORED).to(batch.targets.device)
    with_replies = batch._replace(targets=padded, target_lengths=list(map(len, targets)))
    return GeneratedReplies(texts, reached_limit, with_replies)
