"""SCGA's sizes and switches. The defaults are the paper's."""

from dataclasses import dataclass
from typing import Literal

from vqa.model.checks import require, require_at_least, require_share, setting

# The ids of the special words, which come first in every vocabulary.
PAD, UNKNOWN, START, END, NO_HISTORY = range(5)
MAX_TOKENS = 16_384  # the highest value of `max_tokens`


@dataclass(frozen=True)
class ScgaConfig:
    width: int = setting(512, "Width of the model's hidden states.")
    heads: int = setting(8, "Number of attention heads.")
    hidden: int = setting(2048, "Width of the feed-forward layers.")
    decoder_layers: int = setting(1, "Number of decoder layers.")
    dropout: float = setting(0.3, "Dropout probability in the decoder's layers.")
    encoder_dropout: float = setting(
        0.3, "Dropout probability for word embeddings and graph attention."
    )
    tie_embeddings: bool = setting(
        False, "Use the word embeddings as the weights of the output layer."
    )
    max_tokens: int = setting(
        128,
        "Refuse a question, an answer, a turn of history or a language model's whole prompt that "
        "has more tokens than this.",
    )
    normalise_length: bool = setting(
        False,
        "Rank replies by their log probability divided by their length to the power of "
        "eval.length_penalty. Otherwise that penalty is a bonus for each word.",
    )
    # Structured co-reference resolver
    textual_resolver: bool = setting(
        True, "Choose one earlier turn, and let the question's words attend to it."
    )
    visual_resolver: bool = setting(True, "Let each object attend to the question's words.")
    history_score: Literal["interaction", "literal"] = setting(
        "interaction",
        "How earlier turns are scored: interaction (adds a question-times-turn term) or literal "
        "(Eq. 3 as printed).",
    )
    gumbel_temperature: float = setting(
        1.0, "Temperature of the Gumbel-softmax that chooses a turn in training."
    )
    gat: Literal["paper", "v2"] = setting(
        "paper", "How graph attention scores an edge: paper (Eq. 8) or v2 (GATv2)."
    )
    visual_gate: bool = setting(
        False, "In the visual resolver, also multiply each object by its update from the question."
    )
    # Spatio-temporal video reasoner
    video_reasoner: bool = setting(True, "Pass messages between neighbouring objects (GN-GAT).")
    hops: tuple[int, ...] = setting(
        (1, 2, 3, 3, 4, 4, 4, 4),
        "Number of edges that each head of GN-GAT may follow from an object.",
    )
    spatial_threshold: float = setting(
        0.4,
        "Join two objects of one frame if their centres are closer than this fraction of the "
        "frame.",
    )
    temporal_threshold: float = setting(
        0.2,
        "Join two objects with the same label in consecutive frames if their centres are closer "
        "than this fraction of the frame.",
    )
    position_embeddings: bool = setting(
        False, "Add embeddings of its frame and its box to each object."
    )
    feature_dropout: float = setting(
        0.0, "Fraction of a video's feature channels that are dropped in training."
    )
    standardise: bool = setting(
        False, "Centre and scale each feature channel by its statistics in the training videos."
    )
    feature_power: float = setting(
        1.0, "Raise the magnitude of each feature to this power before the first layer."
    )
    # Ours, for the preset `best`
    language_model: str = setting(
        "", "Hub name or folder of a sequence-to-sequence model that writes the replies."
    )
    language_rate: float = setting(
        0.1, "The language model's learning rate, as a fraction of the main one. 0 freezes it."
    )
    tune_encoder_from: int = setting(
        0,
        "Also train the language model's encoder if the training set has at least this many "
        "distinct turns. 0 means never.",
    )
    first_word_weight: float = setting(
        1.0, "Weight of the video's vote on the first token of a reply, such as yes or no."
    )
    likeness: bool = setting(
        False,
        "In the first-token vote, also compare words with frames through the features' text tower.",
    )
    word_prior: bool = setting(True, "Favour the words that dialogues about similar videos use.")
    video_enters: Literal["logits", "encoder"] = setting(
        "logits",
        "Where the video enters the language model: logits, or encoder in runs of version 1 of "
        "the preset best.",
    )
    video_dropout: float = setting(
        0.1,
        "Only runs of version 1 of the preset best use this. It is the probability of hiding the "
        "video from a question in training.",
    )

    def __post_init__(self) -> None:
        """Raise a ValueError if a setting is out of range or conflicts with another."""
        require_at_least(self, 1, "width", "heads", "hidden", "decoder_layers")
        require_at_least(self, 1e-6, "gumbel_temperature")
        require_share(self, "dropout", "encoder_dropout", "feature_dropout", "video_dropout")
        require_at_least(self, 0, "language_rate", "tune_encoder_from", "first_word_weight")
        require(0 < self.feature_power <= 1, "feature_power must be above 0 and at most 1")
        require(8 <= self.max_tokens <= MAX_TOKENS, f"max_tokens must be from 8 to {MAX_TOKENS}")
        require(self.width % self.heads == 0, "heads must divide width")
        require(len(self.hops) == self.heads, "hops needs one distance for each of the heads")
        require(min(self.hops) >= 1 and max(self.hops) <= 512, "hops must each be from 1 to 512")
