"""Finding a vision-language model, pinning its files, and loading it with its processor."""

from pathlib import Path
from typing import Any, Self

import torch
from pydantic import BaseModel

from vqa.common.errors import VqaError
from vqa.common.files import json_digest, sha256
from vqa.pretrained import folders, hub, models
from vqa.tasks.vlm.chat import Chat

OPTION = "--vlm or model.name"
_EXAMPLE = "such as HuggingFaceTB/SmolVLM2-256M-Video-Instruct"


def download(source: str) -> Path:
    """Return the local folder of a model with its processor, and download them if need be."""
    # The config comes first, so that the weights of an unsuitable model are not downloaded.
    config_file = hub.pretrained_file(source, "config.json", OPTION)
    _require_supported_family(source, hub.read_config(config_file, OPTION))
    return hub.pretrained_folder(source, OPTION, needs="processor")


def _require_supported_family(source: str, config: dict[str, Any]) -> None:
    """Refuse a model that `transformers` cannot run as a chat model that reads pictures."""
    from transformers.models.auto import modeling_auto

    family = config.get("model_type")
    if family not in modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES:
        cause = f"its type, {family}, is not an image-text-to-text model of transformers"
        if "auto_map" in config:
            cause = "it needs code of its own, which vqa never runs"
        raise VqaError(f"{source} cannot be used: {cause}. Choose another, {_EXAMPLE}.")
    if config.get("is_encoder_decoder"):
        raise VqaError(f"{source} is an encoder-decoder model. Choose a chat model, {_EXAMPLE}.")


class PinnedVlm(BaseModel):
    """A model that is loaded only while its files are those that the run began with."""

    source: str  # NAME@COMMIT or a folder
    sha256: str  # of the weights
    processor_sha256: str  # of the config, the tokenizer, the processors and the chat template

    @classmethod
    def pin(cls, source: str) -> Self:
        """Record the commit and the hashes that `source` has at present."""
        folder = download(source)
        return cls(
            source=hub.pinned_source(source, OPTION, needs="processor"),
            sha256=hub.weights_hash(folder),
            processor_sha256=_processor_hash(folder),
        )

    @property
    def name(self) -> str:
        """NAME@COMMIT, or the last name of a local folder."""
        return Path(self.source).name if hub.is_local_path(self.source) else self.source

    def load(self, dtype: torch.dtype, *, verify: bool) -> tuple[Any, Chat]:
        """Load the model and its processor. With `verify`, refuse files that have changed."""
        folder = download(self.source)
        if verify:
            self._require_same_files(folder)
        processor = models.from_local_folder("AutoProcessor", folder, OPTION)
        if not getattr(processor, "chat_template", None):
            raise VqaError(
                f"{self.name} has no chat template, so there is no way to ask it a question. "
                f"Choose an instruction-tuned model, {_EXAMPLE}."
            )
        model = models.load_model("AutoModelForImageTextToText", folder, OPTION, dtype)
        stop_tokens = model.generation_config.eos_token_id
        if not isinstance(stop_tokens, list):
            stop_tokens = [stop_tokens]
        return model.requires_grad_(False), Chat(processor, model.config, stop_tokens)

    def _require_same_files(self, folder: Path) -> None:
        """Raise if the weights or the processor in the folder are not the pinned ones."""
        # A hub commit never changes, though its snapshot may gain files that others download.
        is_local = hub.is_local_path(self.source)
        has_other_processor = is_local and _processor_hash(folder) != self.processor_sha256
        if has_other_processor or hub.weights_hash(folder) != self.sha256:
            raise VqaError(
                f"The files of {self.source} are not those that this run was made with. Restore "
                "them, or make a new run."
            )


def _processor_hash(folder: Path) -> str:
    """Return one digest of the model's config, and of all the files that prepare its input."""
    paths = [folder / name for name in ("config.json", *folders.PREPROCESSORS["processor"].files)]
    return json_digest({path.name: sha256(path) for path in paths if path.is_file()})
