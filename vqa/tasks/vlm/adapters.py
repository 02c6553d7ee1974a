"""LoRA adapters on a model's language model, and their files in peft's layout."""

import json
import re
from pathlib import Path
from typing import Any

from safetensors.torch import save
from torch import Tensor, nn

from vqa.common.files import atomic_write, write_json
from vqa.model.vlm.config import VlmConfig
from vqa.pretrained import hub
from vqa.pretrained.snapshots import HubName
from vqa.tasks.vlm.loading import PinnedVlm

ADAPTER_FOLDER = "adapter"
_PEFT_PREFIX = "base_model.model."  # of the names in an adapter's file


def _target_pattern(model: Any) -> str:
    """Return a pattern for the names of all linear layers of the language model.

    The vision tower gets no adapters, which lets its output be cached.
    """
    decoder = model.get_decoder()
    decoder_name = next(name for name, module in model.named_modules() if module is decoder)
    layers = {
        name.rpartition(".")[2]
        for name, module in decoder.named_modules()
        if isinstance(module, nn.Linear) and module is not model.get_output_embeddings()
    }
    return rf"{re.escape(decoder_name)}\..*\.({'|'.join(sorted(layers))})"


def add_adapters(model: Any, config: VlmConfig) -> None:
    """Give the model adapters in float32, which are then its only trainable parameters."""
    import peft

    # There is no dropout, since questions that share tokens would have to share its draws too.
    lora = peft.LoraConfig(
        r=config.rank, lora_alpha=config.alpha, target_modules=_target_pattern(model)
    )
    peft.inject_adapter_in_model(lora, model)
    for parameter in adapter_tensors(model).values():
        parameter.data = parameter.data.float()


def adapter_tensors(model: nn.Module) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in model.named_parameters() if tensor.requires_grad}


def save_adapters(model: Any, base: PinnedVlm, run_folder: Path) -> list[Path]:
    """Write the two files that `peft.PeftModel.from_pretrained` reads, and return their paths."""
    import peft

    config_file = run_folder / ADAPTER_FOLDER / "adapter_config.json"
    weights_file = run_folder / ADAPTER_FOLDER / "adapter_model.safetensors"
    hub_name = HubName.parse(base.name)
    config = model.peft_config["default"].to_dict() | {
        "base_model_name_or_path": hub_name.repository,
        "revision": None if hub.is_local_path(base.source) else hub_name.revision,
        "inference_mode": True,
    }
    write_json(config_file, json.loads(json.dumps(config, default=sorted)))  # It may hold sets.
    tensors = peft.get_peft_model_state_dict(model, save_embedding_layers=False)
    named = {_PEFT_PREFIX + name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
    with atomic_write(weights_file) as scratch:
        scratch.write_bytes(save(named, metadata={"format": "pt"}))
    return [config_file, weights_file]
