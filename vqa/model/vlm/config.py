"""The settings of a vision-language model, its prompts and its adapters."""

from dataclasses import dataclass

from vqa.model.checks import require, require_at_least, setting


@dataclass(frozen=True)
class VlmConfig:
    name: str = setting(
        "HuggingFaceTB/SmolVLM2-256M-Video-Instruct",
        "Hub name, NAME@REVISION or folder of an image-text-to-text model.",
    )
    prompt: str = setting(
        "Answer with a single word or a short phrase. {question}",
        "What follows the video in an open question. It must contain {question}.",
    )
    choice_prompt: str = setting(
        "{question}\n{options}\nAnswer with the letter of the best option.",
        "What follows the video in a multiple-choice question. It must contain {question} and "
        "{options}.",
    )
    dialogue_prompt: str = setting(
        "Answer each question about the video in one sentence. {question}",
        "What follows the video in a dialogue's first turn. It must contain {question}.",
    )
    share_prefix: bool = setting(
        True, "Compute a video's tokens once for all of its questions, if the model allows it."
    )
    rank: int = setting(32, "Rank of the LoRA adapters. With 0 there are none, and no training.")
    alpha: float = setting(64.0, "The adapters' output is scaled by alpha divided by rank.")
    gradient_checkpointing: bool = setting(
        False, "Compute the activations again in the backward pass, to save memory."
    )

    def __post_init__(self) -> None:
        """Refuse a prompt that would leave out the question or its options."""
        for name in ("prompt", "choice_prompt", "dialogue_prompt"):
            require("{question}" in getattr(self, name), f"{name} must contain {{question}}")
        require("{options}" in self.choice_prompt, "choice_prompt must contain {options}")
        require(bool(self.name.strip()), "name must not be empty")
        require(self.alpha > 0, "alpha must be above 0")
        require_at_least(self, 0, "rank")
