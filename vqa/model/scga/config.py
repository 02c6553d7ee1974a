"""SCGA's sizes and switches. The defaults are the paper's."""

from dataclasses import dataclass
from typing import Literal

from vqa.model.checks import require, require_at_least, require_share

PAD, UNKNOWN, START, END, NO_HISTORY = range(5)


@dataclass(frozen=True)
class ScgaConfig:
    width: int = 512
    heads: int = 8
    hidden: int = 2048
    decoder_layers: int = 1
    dropout: float = 0.3  # in the decoder's layers
    encoder_dropout: float = 0.3  # on word embeddings and graph attention
    tie_embeddings: bool = False
    max_tokens: int = 128  # of a question, an answer or a turn of history
    # Structured co-reference resolver
    textual_resolver: bool = True
    visual_resolver: bool = True
    history_score: Literal["interaction", "literal"] = "interaction"
    gumbel_temperature: float = 1.0
    gat: Literal["paper", "v2"] = "paper"
    visual_gate: bool = False  # the question also multiplies each object
    # Spatio-temporal video reasoner
    video_reasoner: bool = True
    hops: tuple[int, ...] = (1, 2, 3, 3, 4, 4, 4, 4)
    spatial_threshold: float = 0.4
    temporal_threshold: float = 0.2
    position_embeddings: bool = False
    feature_dropout: float = 0.0
    standardise: bool = False
    feature_power: float = 1.0
    # Ours, for the preset `best`
    language_model: str = ""  # a pretrained sequence-to-sequence model in place of the decoder
    language_rate: float = 0.1  # its share of the learning rate; 0 keeps it frozen
    tune_encoder_from: int = 0  # distinct training turns from which its encoder learns; 0: never
    first_word_weight: float = 1.0  # of the graph's own say in an answer's first token
    likeness: bool = False  # the features' text tower has a part in that say
    word_prior: bool = True  # words that dialogues about similar videos use become likelier
    # `encoder` is the model of version 1 of `best`, in `released.py`. Only it reads video_dropout.
    video_enters: Literal["logits", "encoder"] = "logits"
    video_dropout: float = 0.1

    def __post_init__(self) -> None:
        require_at_least(self, 1, "width", "heads", "hidden", "decoder_layers")
        require_at_least(self, 1e-6, "gumbel_temperature")
        require_share(self, "dropout", "encoder_dropout", "feature_dropout", "video_dropout")
        require_at_least(self, 0, "language_rate", "tune_encoder_from", "first_word_weight")
        require(0 < self.feature_power <= 1, "feature_power must be above 0 and at most 1")
        require(8 <= self.max_tokens <= 512, "max_tokens must be from 8 to 512")
        require(self.width % self.heads == 0, "heads must divide width")
        require(len(self.hops) == self.heads, "hops needs one distance for each of the heads")
        require(min(self.hops) >= 1 and max(self.hops) <= 512, "hops must each be from 1 to 512")
