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

POSITION_PRIOR = 8  # how firmly phrase p starts as the p-th stretch of the question


class Phrases(NamedTuple):
    membership: Tensor  # (N, P, L): each token's share in each phrase
    meanings: Tensor  # (N, P, d)
    question: Tensor  # (N, d): the whole question


class PhraseFinder(nn.Module):
    """The dependency attention module decides which phrase each token belongs to.

    A phrase is the sum of its words' own embeddings. Contextual states would mix the phrases
    again, and "A before B" would look like "B before A".
    """

    def __init__(self, config: DsrConfig, vocabulary: int, state_width: int) -> None:
        super().__init__()
        width = config.width
        self.encoder = QuestionEncoder(config, vocabulary)
        self.project_states = nn.Linear(state_width, width) if state_width else None
        self.assign = zero_linear(width, config.phrases)
        self.dropout = Dropout(config.dropout)
        self.summarise = nn.Sequential(
            nn.Linear((config.phrases + 1) * width, width), nn.LayerNorm(width)
        )

    def _position_prior(self, mask: Tensor) -> Tensor:
        """Logits (N, L, P) that share out the tokens in order."""
        phrases, dtype = self.assign.out_features, self.assign.weight.dtype
        places = torch.arange(mask.shape[1], device=mask.device, dtype=dtype)
        position = places / (mask.sum(1, keepdim=True) - 1)
        centres = (torch.arange(phrases, device=mask.device, dtype=dtype) + 0.5) / phrases
        return -POSITION_PRIOR * (position[..., None] - centres).square()

    def forward(self, tokens: Tensor, governors: Tensor, states: Tensor | None) -> Phrases:
        """`tokens` and `governors` are (N, L), and the frozen encoder's `states` (N, L, E)."""
        mask, embeddings = tokens != PAD, self.encoder.words(tokens)
        words = embeddings
        if self.project_states is not None and states is not None:
            words = words + self.project_states(states.to(embeddings.dtype))
        words = self.encoder.relate(words, mask, governors)
        membership = (self.assign(words) + self._position_prior(mask)).softmax(-1)
        membership = (membership * mask[..., None]).mT
        summed = membership @ self.dropout(embeddings)
        meanings = functional.normalize(summed, dim=-1) * summed.shape[-1] ** 0.5
        question = self.summarise(torch.cat([meanings.flatten(1), masked_mean(words, mask)], 1))
        return Phrases(membership, meanings, question)
