"""Word embeddings and the dependency attention module (section 3.3).

Shapes: N sequences, L tokens, d width.
"""

import torch
from torch import Tensor, nn

from vqa.model.dsr.attention import EncoderLayer
from vqa.model.dsr.config import DsrConfig
from vqa.model.layers import Dropout

BLOCK_WEIGHT = 2 / 3  # Below 1, so that block i, place j differs from block j, place i.


class QuestionEncoder(nn.Module):
    """Embeds a question, and encodes it with layers of which the first follows its parse."""

    def __init__(self, config: DsrConfig, vocabulary_size: int) -> None:
        """Build the word and position embeddings, and the layers that encode a question."""
        super().__init__()
        self.words = nn.Embedding(vocabulary_size, config.width)
        # BERT's token type embedding is the same for every word, so it is part of these.
        self.positions = nn.Embedding(config.max_tokens, config.width)
        nn.init.normal_(self.words.weight, std=0.1)
        nn.init.normal_(self.positions.weight, std=0.03)
        self.norm = nn.LayerNorm(config.width, eps=1e-12)
        self.dropout = Dropout(config.dropout)
        # Pre-norm layers can start near the identity, so BERT's layers get the input they know.
        self.layers = nn.ModuleList(
            EncoderLayer(config, pre_norm=True, dependency=config.dependency and index == 0)
            for index in range(config.text_layers)
        )

    def forward(self, tokens: Tensor, token_mask: Tensor, governors: Tensor) -> Tensor:
        """Encode tokens (N, L) as states (N, L, d).

        `governors` (N, L) holds the position of the token that each token depends on in the parse.
        """
        return self.contextualise(self.words(tokens), token_mask, governors)

    def contextualise(self, embeddings: Tensor, token_mask: Tensor, governors: Tensor) -> Tensor:
        """Add positions to word embeddings (N, L, d), and run the dependency attention module."""
        positions = self.embed_positions(embeddings.shape[1])
        hidden_states = self.dropout(self.norm(embeddings + positions))
        for layer in self.layers:
            hidden_states = layer(hidden_states, token_mask, governors)
        return hidden_states

    def embed_positions(self, length: int) -> Tensor:
        """Return the embeddings (L, d) of the first L positions, which may outnumber the table's.

        A long text is cut into blocks of the table's size. A position's embedding is that of its
        place in the block, plus a shift that tells the blocks apart and is zero for the first.
        """
        table = self.positions.weight
        if length <= len(table):
            return table[:length]
        positions = torch.arange(length, device=table.device)
        places = positions % len(table)
        blocks = positions // len(table) % len(table)
        shifts = BLOCK_WEIGHT * (self.positions(blocks) - table[0])
        return self.positions(places) + shifts
