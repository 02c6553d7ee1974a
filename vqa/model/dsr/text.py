"""Word embeddings and the dependency attention module (section 3.3).

Shapes: N sequences, L tokens, d width.
"""

from torch import Tensor, nn

from vqa.model.dsr.attention import EncoderLayer
from vqa.model.dsr.config import DsrConfig
from vqa.model.layers import Dropout


class QuestionEncoder(nn.Module):
    def __init__(self, config: DsrConfig, vocabulary: int) -> None:
        super().__init__()
        self.words = nn.Embedding(vocabulary, config.width)
        # BERT's embedding of the text type is the same for every token, so it is folded in here.
        self.positions = nn.Embedding(config.max_tokens, config.width)
        nn.init.normal_(self.words.weight, std=0.1)
        nn.init.normal_(self.positions.weight, std=0.03)
        self.norm, self.dropout = nn.LayerNorm(config.width, eps=1e-12), Dropout(config.dropout)
        # Pre-norm layers can start near the identity, so BERT's layers get the input they know.
        self.layers = nn.ModuleList(
            EncoderLayer(config, pre_norm=True, dependency=config.dependency and index == 0)
            for index in range(config.text_layers)
        )

    def forward(self, tokens: Tensor, mask: Tensor, governors: Tensor) -> Tensor:
        """Each (N, L) -> (N, L, d). `governors` holds the position that a token attends to."""
        return self.relate(self.words(tokens), mask, governors)

    def relate(self, words: Tensor, mask: Tensor, governors: Tensor) -> Tensor:
        x = self.dropout(self.norm(words + self.positions.weight[: words.shape[1]]))
        for layer in self.layers:
            x = layer(x, mask, governors)
        return x
