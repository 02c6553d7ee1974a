"""The plain way to run a model, which suits every family: one whole prompt at a time."""

from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from vqa.model.vlm.replies import GeneratedReply


def on_model_device(model: Any, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Move a processor's output to the model's device, with pixels in the model's data type."""
    moved = {}
    for name, value in inputs.items():
        if isinstance(value, Tensor):
            is_pixels = name.startswith("pixel_values") and value.is_floating_point()
            value = value.to(model.device, model.dtype if is_pixels else value.dtype)
        moved[name] = value
    return moved


def reply_logits(model: Any, inputs: Mapping[str, Any], reply: list[int]) -> Tensor:
    """Return the logits (tokens, vocabulary) that predict each token of a prompt's reply."""
    inputs = on_model_device(model, inputs)
    prompt = inputs["input_ids"]
    for name, value in inputs.items():
        if name.endswith("token_type_ids"):  # 0 marks text.
            inputs[name] = functional.pad(value, (0, len(reply) - 1))
        elif name == "cross_attention_mask":  # The reply sees the frames that its prompt does.
            last_rows = value[:, -1:].expand(-1, len(reply) - 1, *value.shape[2:])
            inputs[name] = torch.cat([value, last_rows], 1)
    inputs["input_ids"] = torch.cat([prompt, prompt.new_tensor([reply[:-1]])], 1)
    inputs["attention_mask"] = torch.ones_like(inputs["input_ids"])
    inputs.pop("labels", None)
    logits = model(**inputs, use_cache=False, logits_to_keep=len(reply)).logits
    return logits[0, -len(reply) :]


def generate(
    model: Any, inputs: Mapping[str, Any], stop_tokens: Collection[int], max_length: int
) -> GeneratedReply:
    """Decode a reply greedily, whatever sampling the model's own generation config asks for."""
    output = model.generate(
        **on_model_device(model, inputs),
        do_sample=False,
        num_beams=1,
        repetition_penalty=1.0,
        max_new_tokens=max_length,
        eos_token_id=sorted(stop_tokens),
        pad_token_id=min(stop_tokens),
        output_logits=True,
        return_dict_in_generate=True,
    )
    logits = torch.cat(output.logits).float()
    tokens = output.sequences[0, -len(logits) :]
    nats = functional.cross_entropy(logits, tokens, reduction="sum")
    return GeneratedReply(tokens.tolist(), log_probability=-nats.item())
