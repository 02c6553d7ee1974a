"""DSR's sizes and switches. The defaults are the paper's, or BERT-base's where it is silent."""

from dataclasses import dataclass
from typing import Literal

from vqa.model.checks import require, require_at_least, require_share, setting

MAX_POSITIONS = 512
MAX_BACKBONE_SIZE = 2048  # in pixels


@dataclass(frozen=True)
class DsrConfig:
    width: int = setting(768, "Width of the model's hidden states.")
    heads: int = setting(12, "Number of attention heads in each transformer layer.")
    hidden: int = setting(3072, "Width of the feed-forward layers.")
    fusion_layers: int = setting(12, "Number of layers in the cross-modal transformer.")
    pre_norm: bool = setting(
        False, "Normalise before each sublayer instead of after it. BERT's weights need this off."
    )
    dropout: float = setting(0.1, "Dropout probability for hidden states.")
    attention_dropout: float = setting(0.1, "Dropout probability for attention weights.")
    max_tokens: int = setting(
        128, "Number of learned position embeddings. A longer text gets combinations of them."
    )
    # Dependency attention module (section 3.3)
    text_layers: int = setting(2, "Number of layers in the dependency attention module.")
    dependency: bool = setting(
        True, "Make one attention head follow the question's dependency parse."
    )
    # The backbone, in a run that reads frames
    backbone: str = setting(
        "resnet50.a1_in1k", "With frames, the timm model that computes the grids from them."
    )
    backbone_weights: str = setting(
        "",
        "With frames, a file, folder or hub NAME@REVISION of the backbone's initial weights. "
        "Empty means timm's.",
    )
    backbone_size: int = setting(
        224, "With frames, the width and height in pixels to which they are resized."
    )
    backbone_cells: int = setting(
        0, "With frames, average each grid down to this many rows and columns. 0 keeps them all."
    )
    frozen_stages: int | Literal["all"] = setting(
        2,
        "With frames, how many of the backbone's first stages are not trained, or all. The stem "
        "counts as one.",
    )
    backbone_learning_rate: float = setting(
        5e-5, "With frames, the backbone's learning rate at its peak."
    )
    # Grid encoder
    grid_kernel: int = setting(3, "Kernel size of the grid encoder's convolution.")
    feature_dropout: float = setting(
        0.0, "Fraction of a video's feature channels that are dropped in training."
    )
    standardise: bool = setting(
        False, "Centre and scale each feature channel by its statistics in the training videos."
    )
    feature_power: float = setting(
        1.0, "Raise the magnitude of each feature to this power before the first layer."
    )
    # Visual tokens (section 3.2, and the baselines of Tables 3 to 5)
    sampling: Literal["deformable", "random", "dense", "sparse"] = setting(
        "deformable",
        "How visual tokens are chosen: deformable (DSR), or the baseline random, dense or sparse.",
    )
    tokens: Literal["both", "global", "local"] = setting(
        "both", "Which visual tokens to use: global (averaged), local (sampled) or both."
    )
    queries: int = setting(25, "Number of queries in the sampler. Each yields one sampled token.")
    sampler_layers: int = setting(4, "Number of deformable attention layers.")
    sampler_heads: int = setting(4, "Number of heads in deformable attention.")
    sampler_hidden: int = setting(1024, "Width of the sampler's feed-forward layers.")
    points: int = setting(8, "Number of points sampled around each reference point.")
    random_cells: int = setting(57, "Number of cells that sampling=random takes.")
    dense_frames: int = setting(8, "Number of frames that sampling=dense takes.")
    sparse_clips: int = setting(4, "Number of two-frame clips that sampling=sparse takes.")
    # Diversity (Eq. 3 to 5)
    regulariser: Literal["so", "mcr", "contrastive", "none"] = setting(
        "so",
        "Loss that keeps sampled tokens diverse: so (soft orthogonality), mcr (maximal coding "
        "rate), contrastive or none.",
    )
    regulariser_weight: float = setting(0.01, "Weight of the regulariser's loss.")
    mcr_epsilon_squared: float = setting(
        0.5, "Squared epsilon in the maximal coding rate regulariser (Eq. 4)."
    )
    temperature: float = setting(0.1, "Temperature of the contrastive regulariser (Eq. 5).")
    words_in_context: bool = setting(
        True,
        "Condition the sampler on the question's mean word embedding as well as its mean state.",
    )
    # Ours, in the presets `small` and `best`
    reference_points: Literal["learned", "question"] = setting(
        "learned",
        "Where the sampler's reference points come from: learned (the same for every question) or "
        "question (proposed for each question).",
    )
    proposals: int = setting(
        8, "Number of reference points that the question proposes for each head."
    )
    exploration: bool = setting(
        True,
        "In training, draw reference points at random by their scores instead of taking the best.",
    )
    head_reads_samples: bool = setting(
        False, "Add the mean of the sampled tokens to the answer head's input."
    )
    # Ours, in the preset `best`
    architecture: Literal["fusion", "phrases"] = setting(
        "fusion", "Which model to build: fusion (the paper's) or phrases (that of the preset best)."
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
        False, "Also score answers and options by their text embeddings from the frozen encoders."
    )
    similarity: bool = setting(
        False, "Compare the frames with each answer through the features' text tower."
    )
    # Read only by `released.py`, for runs of version 1 of `best`
    ground_up_to: int = setting(
        0,
        "Only runs of version 1 of the preset best use this. With at most this many answers, each "
        "frame is described by the answers that it resembles.",
    )
    words_alone: float = setting(
        0.0,
        "Only runs of version 1 of the preset best use this. It is the probability of hiding the "
        "visual features in training, which leaves only the frames' descriptions.",
    )
    pooled_tokens: bool = setting(
        False,
        "Only runs of version 1 of the preset best use this. It adds each frame's pooled vector "
        "to the visual tokens.",
    )

    @property
    def samples_points(self) -> bool:
        """Whether the model has a deformable sampler, which makes the local tokens."""
        return self.sampling == "deformable" and self.tokens != "global"

    @property
    def is_best_version_1(self) -> bool:
        """Whether these settings describe the model that version 1 of the preset `best` built."""
        uses_frozen_encoders = self.question_encoder or self.answer_embeddings or self.pooled_tokens
        return self.architecture == "fusion" and bool(uses_frozen_encoders)

    def __post_init__(self) -> None:
        """Raise a ValueError if a setting is out of range or conflicts with another."""
        require_at_least(self, 2, "width", "heads")
        require_at_least(self, 1, "hidden", "fusion_layers", "grid_kernel", "queries", "points")
        require_at_least(self, 1, "sampler_layers", "sampler_heads", "sampler_hidden")
        require_at_least(self, 1, "random_cells", "dense_frames", "sparse_clips", "proposals")
        require_at_least(self, 1, "phrases")
        require_at_least(self, 0, "text_layers", "regulariser_weight", "ground_up_to")
        require_at_least(self, 0, "mention_weight")
        require_at_least(self, 0, "backbone_cells")
        if self.frozen_stages != "all":
            require_at_least(self, 0, "frozen_stages")
        require(
            self.backbone_learning_rate > 0,
            "backbone_learning_rate must be above 0; frozen_stages=all freezes the backbone",
        )
        require(
            1 <= self.backbone_size <= MAX_BACKBONE_SIZE,
            f"backbone_size must be from 1 to {MAX_BACKBONE_SIZE}",
        )
        require_at_least(self, 1e-6, "mcr_epsilon_squared", "temperature")
        require_share(self, "dropout", "attention_dropout", "feature_dropout", "words_alone")
        require(0 < self.feature_power <= 1, "feature_power must be above 0 and at most 1")
        require(
            8 <= self.max_tokens <= MAX_POSITIONS, f"max_tokens must be from 8 to {MAX_POSITIONS}"
        )
        require(self.grid_kernel % 2 == 1, "grid_kernel must be odd")
        require(self.width % self.heads == 0, "heads must divide width")
        require(self.width % self.sampler_heads == 0, "sampler_heads must divide width")
        require(
            self.text_layers > 0 or not self.dependency,
            "dependency needs text_layers to be at least 1",
        )
        require(self.answer_embeddings or not self.similarity, "similarity needs answer_embeddings")
        require(
            self.architecture == "fusion" or self.sampling == "deformable",
            "the baselines of `sampling` need the preset paper or small",
        )
