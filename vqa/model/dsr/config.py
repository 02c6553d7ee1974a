"""DSR's sizes and switches. The defaults are the paper's, or BERT-base's where it is silent."""

from dataclasses import dataclass
from typing import Literal

from vqa.model.checks import require, require_at_least, require_share


@dataclass(frozen=True)
class DsrConfig:
    width: int = 768
    heads: int = 12
    hidden: int = 3072
    fusion_layers: int = 12
    pre_norm: bool = False
    dropout: float = 0.1
    attention_dropout: float = 0.1
    max_tokens: int = 128
    # Dependency attention module (section 3.3)
    text_layers: int = 2
    dependency: bool = True
    # Grid encoder
    grid_kernel: int = 3
    feature_dropout: float = 0.0
    standardise: bool = False
    feature_power: float = 1.0
    # Visual tokens (section 3.2, and the baselines of Tables 3 to 5)
    sampling: Literal["deformable", "random", "dense", "sparse"] = "deformable"
    tokens: Literal["both", "global", "local"] = "both"
    queries: int = 25
    sampler_layers: int = 4
    sampler_heads: int = 4
    sampler_hidden: int = 1024
    points: int = 8
    random_cells: int = 57
    dense_frames: int = 8
    sparse_clips: int = 4
    # Diversity (Eq. 3 to 5)
    regulariser: Literal["so", "mcr", "contrastive", "none"] = "so"
    regulariser_weight: float = 0.01
    mcr_epsilon_squared: float = 0.5
    temperature: float = 0.1
    words_in_context: bool = True  # the sampler's context also holds the summed word embeddings
    # Ours, in the presets `small` and `best`
    reference_points: Literal["learned", "question"] = "learned"
    proposals: int = 8  # reference points that the question proposes for each query and head
    exploration: bool = True  # In training they are drawn by their scores, and not the best taken.
    head_reads_samples: bool = False  # the sampled tokens' mean is added to h_cls
    # Ours, in the preset `best`
    architecture: Literal["fusion", "phrases"] = "fusion"
    phrases: int = 2
    comparison: bool = True  # the answer depends on whether and when each phrase was found
    mention_weight: float = 1.0  # of the loss that matches a question's phrases with its video
    question_encoder: str = ""  # a frozen, pretrained text encoder
    answer_embeddings: bool = False  # answers and options are also known by their encoded text
    similarity: bool = False  # the frames are compared with each answer through the text tower
    # Read only by `released.py`, for runs of version 1 of `best`
    ground_up_to: int = 0
    words_alone: float = 0.0
    pooled_tokens: bool = False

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
