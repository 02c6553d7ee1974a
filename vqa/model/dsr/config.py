"""DSR's sizes and switches. The defaults are the paper's, or BERT-base's where it is silent."""

from dataclasses import dataclass
from typing import Literal

from vqa.model.checks import require, require_at_least, require_share, setting


@dataclass(frozen=True)
class DsrConfig:
    width: int = setting(768, "Width of the model's hidden states.")
    heads: int = setting(12, "Number of attention heads in each transformer layer.")
    hidden: int = setting(3072, "Width of the feed-forward layers.")
    fusion_layers: int = setting(12, "Number of layers in the cross-modal transformer.")
    pre_norm: bool = setting(False, "Normalise before each sublayer. BERT's weights need false.")
    dropout: float = setting(0.1, "Dropout on hidden states.")
    attention_dropout: float = setting(0.1, "Dropout on attention weights.")
    max_tokens: int = setting(128, "Most tokens in a question together with its option.")
    # Dependency attention module (section 3.3)
    text_layers: int = setting(2, "Number of layers in the dependency attention module.")
    dependency: bool = setting(True, "One attention head follows the dependency parse.")
    # Grid encoder
    grid_kernel: int = setting(3, "Kernel size of the grid encoder's convolution.")
    feature_dropout: float = setting(
        0.0, "Share of a video's feature channels that are dropped in training."
    )
    standardise: bool = setting(
        False, "Centre and scale each feature channel by its statistics in the training videos."
    )
    feature_power: float = setting(1.0, "Raise the features' magnitudes to this power first.")
    # Visual tokens (section 3.2, and the baselines of Tables 3 to 5)
    sampling: Literal["deformable", "random", "dense", "sparse"] = setting(
        "deformable", "deformable, or one of the baselines random, dense and sparse."
    )
    tokens: Literal["both", "global", "local"] = setting(
        "both", "Visual tokens to use: global, local (sampled) or both."
    )
    queries: int = setting(25, "Number of the sampler's queries.")
    sampler_layers: int = setting(4, "Number of deformable attention layers.")
    sampler_heads: int = setting(4, "Number of heads in deformable attention.")
    sampler_hidden: int = setting(1024, "Width of the sampler's feed-forward layers.")
    points: int = setting(8, "Number of points sampled around each reference point.")
    random_cells: int = setting(57, "Number of cells that sampling=random takes.")
    dense_frames: int = setting(8, "Number of frames that sampling=dense takes.")
    sparse_clips: int = setting(4, "Number of two-frame clips that sampling=sparse takes.")
    # Diversity (Eq. 3 to 5)
    regulariser: Literal["so", "mcr", "contrastive", "none"] = setting(
        "so", "Loss that keeps sampled tokens apart: so, mcr, contrastive or none."
    )
    regulariser_weight: float = setting(0.01, "Weight of the regulariser's loss.")
    mcr_epsilon_squared: float = setting(0.5, "The squared epsilon of Eq. 4.")
    temperature: float = setting(0.1, "The temperature of Eq. 5.")
    words_in_context: bool = setting(
        True, "Add the summed word embeddings to the sampler's context."
    )
    # Ours, in the presets `small` and `best`
    reference_points: Literal["learned", "question"] = setting(
        "learned", "learned (the same for every question), or proposed by the question."
    )
    proposals: int = setting(
        8, "Number of reference points that the question proposes for each head."
    )
    exploration: bool = setting(
        True, "In training, draw the proposals by their scores instead of taking the best."
    )
    head_reads_samples: bool = setting(
        False, "Add the mean of the sampled tokens to the answer head's input."
    )
    # Ours, in the preset `best`
    architecture: Literal["fusion", "phrases"] = setting(
        "fusion", "fusion is the paper's model, and phrases is that of the preset best."
    )
    phrases: int = setting(2, "Number of phrases that a question is split into.")
    comparison: bool = setting(
        True, "Let the answer depend on whether and when each phrase was found."
    )
    mention_weight: float = setting(
        1.0, "Weight of the loss that matches a question's phrases with its video."
    )
    question_encoder: str = setting(
        "", "Hub name or folder of a frozen text encoder for questions."
    )
    answer_embeddings: bool = setting(
        False, "Also score answers and options by their encoded text."
    )
    similarity: bool = setting(
        False, "Compare the frames with each answer through the features' text tower."
    )
    # Read only by `released.py`, for runs of version 1 of `best`
    ground_up_to: int = setting(0, "Only for runs of version 1 of the preset best.")
    words_alone: float = setting(0.0, "Only for runs of version 1 of the preset best.")
    pooled_tokens: bool = setting(False, "Only for runs of version 1 of the preset best.")

    @property
    def samples_points(self) -> bool:
        return self.sampling == "deformable" and self.tokens != "global"

    @property
    def is_first_best(self) -> bool:
        """Whether these settings describe the model that version 1 of the preset `best` built."""
        pretrained = bool(self.question_encoder) or self.answer_embeddings or self.pooled_tokens
        return self.architecture == "fusion" and pretrained

    def __post_init__(self) -> None:
        require_at_least(self, 2, "width", "heads")
        require_at_least(self, 1, "hidden", "fusion_layers", "grid_kernel", "queries", "points")
        require_at_least(self, 1, "sampler_layers", "sampler_heads", "sampler_hidden")
        require_at_least(self, 1, "random_cells", "dense_frames", "sparse_clips", "proposals")
        require_at_least(self, 1, "phrases")
        require_at_least(self, 0, "text_layers", "regulariser_weight", "ground_up_to")
        require_at_least(self, 0, "mention_weight")
        require_at_least(self, 1e-6, "mcr_epsilon_squared", "temperature")
        require_share(self, "dropout", "attention_dropout", "feature_dropout", "words_alone")
        require(0 < self.feature_power <= 1, "feature_power must be above 0 and at most 1")
        require(8 <= self.max_tokens <= 512, "max_tokens must be from 8 to 512")
        require(self.grid_kernel % 2 == 1, "grid_kernel must be odd")
        for heads in ("heads", "sampler_heads"):
            require(self.width % getattr(self, heads) == 0, f"{heads} must divide width")
        require(self.text_layers > 0 or not self.dependency, "dependency needs a text layer")
        require(self.answer_embeddings or not self.similarity, "similarity needs answer_embeddings")
        require(
            self.architecture == "fusion" or self.sampling == "deformable",
            "the baselines of `sampling` need the preset paper or small",
        )
