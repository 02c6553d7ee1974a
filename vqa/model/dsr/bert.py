"""Initialises DSR's embeddings and cross-modal transformer with BERT's weights."""

from collections.abc import Mapping

import torch
from torch import Tensor

from vqa.model.dsr.model import Dsr

# BERT's name for each module of our `EncoderLayer`. BERT's key bias is not loaded: it shifts all of
# a query's scores equally, and so has no effect.
_BERT_MODULE_NAMES = {
    "attention.query": "attention.self.query",
    "attention.key": "attention.self.key",
    "attention.value": "attention.self.value",
    "attention.out": "attention.output.dense",
    "around_attention.norm": "attention.output.LayerNorm",
    "feed_forward.0": "intermediate.dense",
    "feed_forward.2": "output.dense",
    "around_feed_forward.norm": "output.LayerNorm",
}
DEPENDENCY_OUTPUT_SCALE = 0.1
_POSITIONS = "embeddings.position_embeddings.weight"


@torch.no_grad()
def load_bert(model: Dsr, checkpoint: Mapping[str, Tensor]) -> None:
    """Copy BERT's weights into the model. Raise a ValueError if one is missing or does not fit."""
    bert = {_standard_name(name): tensor for name, tensor in checkpoint.items()}
    try:
        weights = _embedding_weights(model, bert) | _fusion_weights(model, bert)
    except KeyError as error:
        raise ValueError(f"it has no {error.args[0]}") from None
    for name, weight in weights.items():
        parameter = model.get_parameter(name)
        if parameter.shape != weight.shape:
            raise ValueError(
                f"{name} has shape {tuple(parameter.shape)} here, "
                f"but {tuple(weight.shape)} in the checkpoint"
            )
        parameter.copy_(weight)
    _shrink_dependency_outputs(model)


def count_positions(checkpoint: Mapping[str, Tensor]) -> int:
    """Return the number of BERT's position embeddings. Raise a ValueError if it has none."""
    for name, tensor in checkpoint.items():
        if _standard_name(name) == _POSITIONS:
            return len(tensor)
    raise ValueError(f"it has no {_POSITIONS}")


def _standard_name(name: str) -> str:
    """Remove the `bert.` prefix from a weight's name, and replace TensorFlow's gamma and beta."""
    return name.removeprefix("bert.").replace(".gamma", ".weight").replace(".beta", ".bias")


def _embedding_weights(model: Dsr, bert: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return BERT's embeddings and their layer norm, keyed by the model's parameter names."""
    positions = bert[_POSITIONS][: model.config.max_tokens]
    # Every word has BERT's first token type, so that embedding is folded into the positions.
    text_type = bert["embeddings.token_type_embeddings.weight"][0]
    weights = {
        "question.words.weight": bert["embeddings.word_embeddings.weight"],
        "question.positions.weight": positions + text_type,
    }
    for parameter_name in ("weight", "bias"):
        norm_parameter = bert[f"embeddings.LayerNorm.{parameter_name}"]
        weights[f"question.norm.{parameter_name}"] = norm_parameter
        if model.visual is not None:  # The same norm gives visual tokens the scale of words.
            weights[f"visual_norm.0.{parameter_name}"] = norm_parameter
    return weights


def _fusion_weights(model: Dsr, bert: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return BERT's weights for the cross-modal transformer, keyed by our parameter names."""
    weights = {}
    for name, _ in model.fusion.named_parameters():
        layer_index, _, name_in_layer = name.partition(".")
        module_name, _, parameter_name = name_in_layer.rpartition(".")
        bert_name = f"{layer_index}.{_BERT_MODULE_NAMES[module_name]}.{parameter_name}"
        weights[f"fusion.{name}"] = bert[f"encoder.layer.{bert_name}"]
    return weights


def _shrink_dependency_outputs(model: Dsr) -> None:
    """Start the dependency module near the identity, so BERT's layers get the input they know."""
    for name, parameter in model.question.layers.named_parameters():
        is_sublayer_output = ".attention.out." in name or ".feed_forward.2." in name
        if is_sublayer_output:
            parameter.mul_(DEPENDENCY_OUTPUT_SCALE)
