"""Step 1 of `best`: split the question into phrases.

Shapes: N questions, L tokens, P phrases, d width, E the question encoder's width.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from vqa.model.dsr.config import DsrConfig
from vqa.model.dsr.model import PAD
from vqa.model.dsr.text import QuestionEncoder
from vqa.model.layers import Dropout, masked_mean, zero_linear

POSITION_PRIOR = 8  # How strongly phrase p starts as the p-th part of the question.


class Phrases(NamedTuple):
    membership: Tensor  # (N, P, L): how much each token belongs to each phrase
    meanings: Tensor  # (N, P, d): each phrase's normalised sum of word embeddings
    question: Tensor  # (N, d): a summary of the whole question


class PhraseFinder(nn.Module):
    """Uses the dependency attention module to decide which phrase each token belongs to.

    A phrase is the sum of its words' embeddings. Contextual states would mix the phrases again, and
    "A before B" would look like "B before A".
    """

    def __init__(self, config: DsrConfig, vocabulary_size: int, state_width: int) -> None:
        """Build the layers that encode a question, assign its tokens to phrases and summarise it.

        `state_width` is the frozen question encoder's width, or 0 if there is no encoder.
        """
        super().__init__()
        width = config.width
        self.encoder = QuestionEncoder(config, vocabulary_size)
        self.project_states = nn.Linear(state_width, width) if state_width else None
        self.assign = zero_linear(width, config.phrases)  # gives a token's logit for each phrase
        self.dropout = Dropout(config.dropout)
        self.summarise = nn.Sequential(
            nn.Linear((config.phrases + 1) * width, width), nn.LayerNorm(width)
        )

    def forward(
        self,
        tokens: Tensor,  # (N, L)
        governors: Tensor,  # (N, L)
        frozen_states: Tensor | None,  # (N, L, E)
    ) -> Phrases:
        """Assign the tokens softly to phrases, and embed each phrase and the whole question."""
        token_mask = tokens != PAD
        embeddings = self.encoder.words(tokens)
        word_states = embeddings
        if self.project_states is not None and frozen_states is not None:
            word_states = word_states + self.project_states(frozen_states.to(embeddings.dtype))
        word_states = self.encoder.contextualise(word_states, token_mask, governors)

        phrase_logits = self.assign(word_states) + self._position_prior(token_mask)
        membership = (phrase_logits.softmax(-1) * token_mask[..., None]).mT
        phrase_sums = membership @ self.dropout(embeddings)
        # At a length of sqrt(d), a vector's entries have about unit size.
        meanings = functional.normalize(phrase_sums, dim=-1) * phrase_sums.shape[-1] ** 0.5
        summary_input = torch.cat([meanings.flatten(1), masked_mean(word_states, token_mask)], 1)
        return Phrases(membership, meanings, self.summarise(summary_input))

    def _position_prior(self, token_mask: Tensor) -> Tensor:
        """Return logits (N, L, P) that favour cutting each question into P consecutive parts."""
        phrase_count = self.assign.out_features
        dtype = self.assign.weight.dtype
        token_indices = torch.arange(token_mask.shape[1], device=token_mask.device, dtype=dtype)
        phrase_indices = torch.arange(phrase_count, device=token_mask.device, dtype=dtype)
        # Both run from 0 at the start of the question to 1 at its end.
        token_positions = token_indices / (token_mask.sum(1, keepdim=True) - 1)
        phrase_centres = (phrase_indices + 0.5) / phrase_count
        return -POSITION_PRIOR * (token_positions[..., None] - phrase_centres).square()
