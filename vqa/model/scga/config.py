"""SCGA's sizes and switches. The defaults are the paper's."""

from dataclasses import dataclass
from typing import Literal

from vqa.model.checks import require, require_at_least, require_share, setting

PAD, UNKNOWN, START, END, NO_HISTORY = range(5)


@dataclass(frozen=True)
class ScgaConfig:
    width: int = setting(512, "Width of the model's hidden states.")
    heads: int = setting(8, "Number of attention heads.")
    hidden: int = setting(2048, "Width of the feed-forward layers.")
    decoder_layers: int = setting(1, "Number of decoder layers.")
    dropout: float = setting(0.3, "Dropout in the decoder's layers.")
    encoder_dropout: float = setting(0.3, "Dropout on word embeddings and graph attention.")
    tie_embeddings: bool = setting(False, "The output layer shares the word embeddings.")
    max_tokens: int = setting(128, "Most tokens in a question, an answer or a turn of history.")
    # Structured co-reference resolver
    textual_resolver: bool = setting(
        True, "Choose one earlier turn, and resolve the question against it."
    )
    visual_resolver: bool = setting(True, "Let each object attend to the question's words.")
    history_score: Literal["interaction", "literal"] = setting(
        "interaction", "How turns are scored: interaction, or literal for Eq. 3 as printed."
    )
    gumbel_temperature: float = setting(1.0, "Temperature of the choice of a turn in training.")
    gat: Literal["paper", "v2"] = setting(
        "paper", "Graph attention's scores: paper, or v2 for GATv2."
    )
    visual_gate: bool = setting(False, "The question's message also multiplies each object.")
    # Spatio-temporal video reasoner
    video_reasoner: bool = setting(True, "Pass messages between neighbouring objects (GN-GAT).")
    hops: tuple[int, ...] = setting(
        (1, 2, 3, 3, 4, 4, 4, 4), "For each head of GN-GAT, how many edges away it reaches."
    )
    spatial_threshold: float = setting(
        0.4, "Objects of one frame are joined if they are nearer than this."
    )
    temporal_threshold: float = setting(
        0.2, "Like objects of neighbouring frames are joined if nearer than this."
    )
    position_embeddings: bool = setting(False, "Tell each object its frame and its box.")
    feature_dropout: float = setting(
        0.0, "Share of a video's feature channels that are dropped in training."
    )
    standardise: bool = setting(
        False, "Centre and scale each feature channel by its statistics in the training videos."
    )
    feature_power: float = setting(1.0, "Raise the features' magnitudes to this power first.")
    # Ours, for the preset `best`
    language_model: str = setting(
        "", "Hub name or folder of a sequence-to-sequence model that writes the replies."
    )
    language_rate: float = setting(
        0.1, "The language model's share of the learning rate. 0 keeps it frozen."
    )
    tune_encoder_from: int = setting(
        0, "Train its encoder too with this many distinct turns. 0 means never."
    )
    first_word_weight: float = setting(1.0, "Weight of the graph's vote on a reply's first token.")
    likeness: bool = setting(
        False, "That vote also compares words with frames through the features' text tower."
    )
    word_prior: bool = setting(True, "Favour the words that dialogues about similar videos use.")
    video_enters: Literal["logits", "encoder"] = setting(
        "logits", "logits. Runs of version 1 of the preset best have encoder."
    )
    video_dropout: float = setting(0.1, "Only for runs of version 1 of the preset best.")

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
