"""The loss of a reply in SCGA's `best` under any video logits, without a softmax over all tokens.

Shapes: P reply tokens in all, W reply words.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from vqa.model.scga.best import VideoLogits


class BlindTokens(NamedTuple):
    """The language model's predictions for P reply tokens, before the video is added.

    The video changes only the reply words' logits, so all other tokens are kept as one sum.
    """

    losses: Tensor  # (P,): each token's cross-entropy
    word_log_probabilities: Tensor  # (P, W)
    other_log_probability: Tensor  # (P,): of all tokens that are not reply words, together
    target_columns: Tensor  # (P,): the true token's index among the reply words, or W

    @classmethod
    def from_log_probabilities(
        cls, log_probabilities: Tensor, targets: Tensor, bridge: VideoLogits
    ) -> "BlindTokens":
        """Keep what is needed to recompute the loss once the video changes some words' logits.

        It takes the language model's log probabilities (P, vocabulary) and the true tokens (P,).
        `bridge.words` are the tokens that may change.
        """
        losses = -log_probabilities.gather(1, targets[:, None])[:, 0]
        word_log_probabilities = log_probabilities.index_select(1, bridge.words)
        other_probability = (1 - word_log_probabilities.exp().sum(1)).clamp(min=1e-12)
        return cls(
            losses=losses,
            word_log_probabilities=word_log_probabilities,
            other_log_probability=other_probability.log(),
            target_columns=bridge.columns_of(targets),
        )

    def losses_with(self, video_logits: Tensor) -> Tensor:
        """Return each token's cross-entropy (P,) after adding (P, W) to the reply words' logits."""
        log_word_total = (self.word_log_probabilities + video_logits).logsumexp(1)
        log_normaliser = torch.logaddexp(log_word_total, self.other_log_probability)
        # The padded column adds 0 for a true token that is not a reply word.
        padded_logits = functional.pad(video_logits, (0, 1))
        added_to_target = padded_logits.gather(1, self.target_columns[:, None])[:, 0]
        return self.losses - added_to_target + log_normaliser
