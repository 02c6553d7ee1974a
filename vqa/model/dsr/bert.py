"""Start DSR's embeddings and cross-modal transformer from BERT."""

from collections.abc import Mapping

import torch
from torch import Tensor

from vqa.model.dsr.model import Dsr

# A key's bias shifts all of a query's scores alike, so it is left out.
_LAYER_PARTS = {
    "attention.query": "attention.self.query",
    "attention.key": "attention.self.key",
    "attention.value": "attention.self.value",
    "attention.out": "attention.output.dense",
    "around_attention.norm": "attention.output.LayerNorm",
    "feed_forward.0": "intermediate.dense",
    "feed_forward.2": "output.dense",
    "around_feed_forward.norm": "output.LayerNorm",
}


@torch.no_grad()
def load_bert(model: Dsr, checkpoint: Mapping[str, Tensor]) -> None:
    """Raises ValueError unless every weight that BERT should give is there and fits."""
    bert = {
        key.removeprefix("bert.").replace(".gamma", ".weight").replace(".beta", ".bias"): value
        for key, value in checkpoint.items()
    }

    def take(name: str) -> Tensor:
        if name not in bert:
            raise ValueError(f"it has no {name}")
        return bert[name]

    positions = take("embeddings.position_embeddings.weight")[: model.config.max_tokens]
    state = {
        "question.words.weight": take("embeddings.word_embeddings.weight"),
        "question.positions.weight": positions + take("embeddings.token_type_embeddings.weight")[0],
    }
    for part in ("weight", "bias"):
        state[f"question.norm.{part}"] = take(f"embeddings.LayerNorm.{part}")
        if model.visual is not None:  # So that visual tokens arrive at the words' scale.
            state[f"visual_norm.0.{part}"] = state[f"question.norm.{part}"]
    for name, _ in model.fusion.named_parameters():
        index, _, rest = name.partition(".")
        ours, _, part = rest.rpartition(".")
        state[f"fusion.{name}"] = take(f"encoder.layer.{index}.{_LAYER_PARTS[ours]}.{part}")
    for name, value in state.items():
        parameter = model.get_parameter(name)
        if parameter.shape != value.shape:
            raise ValueError(f"{name} is {tuple(parameter.shape)} here, {tuple(value.shape)} there")
        parameter.copy_(value)

    # The new dependency module starts near the identity.
    for name, parameter in model.question.layers.named_parameters():
        if ".attention.out." in name or ".feed_forward.2." in name:
            parameter.mul_(0.1)
