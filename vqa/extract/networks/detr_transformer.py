"""DETR's encoder, decoder and prediction heads, for inference.

`transformers` has the same network, and a test compares the two. It is not used here because it is
slower: importing and building it adds about 1.5 s to each worker and each `vqa ask`, and on a CPU
its transformer takes 8% longer.

Shapes: N frames, L cells of the feature map, Q object queries, D the model's width.
"""

import math
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import box_convert

from vqa.pretrained.weights import load_all_weights

WIDTH = 256
HEADS = 8
LAYERS = 6
FEED_FORWARD_WIDTH = 2048
RESNET_CHANNELS = 2048
QUERIES = 100
CLASSES = 91  # COCO's labels


class _MultiHeadAttention(nn.Module):
    def __init__(self) -> None:
        """Create the query, key, value and output projections, named as in DETR's checkpoint."""
        super().__init__()
        self.q_proj = nn.Linear(WIDTH, WIDTH)
        self.k_proj = nn.Linear(WIDTH, WIDTH)
        self.v_proj = nn.Linear(WIDTH, WIDTH)
        self.out_proj = nn.Linear(WIDTH, WIDTH)

    def forward(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Apply multi-head attention. The inputs and the result are (frames, length, width)."""
        attended = functional.scaled_dot_product_attention(
            _split_heads(self.q_proj(query)),
            _split_heads(self.k_proj(key)),
            _split_heads(self.v_proj(value)),
        )
        return self.out_proj(attended.transpose(1, 2).flatten(2))


def _split_heads(states: Tensor) -> Tensor:
    """Reshape (N, length, D) to (N, heads, length, D / heads)."""
    return states.unflatten(-1, (HEADS, -1)).transpose(1, 2)


class _Layer(nn.Module):
    """An encoder layer, or with cross-attention a decoder layer. Names are the checkpoint's."""

    def __init__(self, *, cross_attention: bool) -> None:
        """Build one of DETR's encoder layers, or with `cross_attention` a decoder layer."""
        super().__init__()
        self.self_attn = _MultiHeadAttention()
        self.self_attn_layer_norm = nn.LayerNorm(WIDTH)
        if cross_attention:
            self.encoder_attn = _MultiHeadAttention()
            self.encoder_attn_layer_norm = nn.LayerNorm(WIDTH)
        self.fc1 = nn.Linear(WIDTH, FEED_FORWARD_WIDTH)
        self.fc2 = nn.Linear(FEED_FORWARD_WIDTH, WIDTH)
        self.final_layer_norm = nn.LayerNorm(WIDTH)

    def forward(
        self,
        states: Tensor,
        positions: Tensor,
        image_keys: Tensor | None = None,
        image_values: Tensor | None = None,
    ) -> Tensor:
        """Apply self-attention, attention to the image in a decoder layer, and the MLP.

        DETR adds `positions` to queries and keys, but never to values.
        """
        positioned = states + positions
        states = self.self_attn_layer_norm(states + self.self_attn(positioned, positioned, states))
        if image_keys is not None:
            from_image = self.encoder_attn(states + positions, image_keys, image_values)
            states = self.encoder_attn_layer_norm(states + from_image)
        return self.final_layer_norm(states + self.fc2(self.fc1(states).relu_()))


def _sine_positions(height: int, width: int, device: torch.device) -> Tensor:
    """Return DETR's sine position encoding of a feature map, as (height * width, channels).

    Half of the channels encode a cell's row, and half its column.
    """
    # Each frequency takes four channels: a sine and a cosine, for each of the two axes.
    frequency_count = WIDTH // 4
    periods = 10_000 ** (torch.arange(frequency_count, device=device) / frequency_count)

    def encode_axis(cells: int) -> Tensor:
        angles = torch.arange(1, cells + 1, device=device)[:, None] * 2 * math.pi / cells / periods
        return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)

    rows, columns = torch.broadcast_tensors(encode_axis(height)[:, None], encode_axis(width)[None])
    return torch.cat([rows, columns], -1).flatten(0, 1)


class DetrTransformer(nn.Module):
    """All of DETR that comes after its ResNet."""

    def __init__(self) -> None:
        """Build DETR's encoder, decoder, and class and box heads, with untrained weights."""
        super().__init__()
        self.input_projection = nn.Conv2d(RESNET_CHANNELS, WIDTH, 1)
        self.query_position_embeddings = nn.Embedding(QUERIES, WIDTH)
        self.encoder = nn.ModuleList(_Layer(cross_attention=False) for _ in range(LAYERS))
        self.decoder = nn.ModuleList(_Layer(cross_attention=True) for _ in range(LAYERS))
        self.layernorm = nn.LayerNorm(WIDTH)
        self.class_labels_classifier = nn.Linear(WIDTH, CLASSES + 1)
        self.bbox_predictor = nn.ModuleList(nn.Linear(WIDTH, out) for out in (WIDTH, WIDTH, 4))

    def forward(self, maps: Tensor) -> Tensor:
        """Turn the ResNet's maps (N, C, h, w) into the object queries' final states (N, Q, D)."""
        frames, _, height, width = maps.shape
        image = self.input_projection(maps).flatten(2).transpose(1, 2)
        image_positions = _sine_positions(height, width, maps.device)
        for layer in self.encoder:
            image = layer(image, image_positions)

        query_positions = self.query_position_embeddings.weight.expand(frames, -1, -1)
        queries = torch.zeros_like(query_positions)
        image_keys = image + image_positions
        for layer in self.decoder:
            queries = layer(queries, query_positions, image_keys, image)
        return self.layernorm(queries)

    def predict(self, query_states: Tensor) -> tuple[Tensor, Tensor]:
        """Return each query's class logits, and its box's corners as shares of the frame."""
        first, second, last = self.bbox_predictor
        hidden = second(first(query_states).relu()).relu()
        corners = box_convert(last(hidden).sigmoid(), "cxcywh", "xyxy")
        return self.class_labels_classifier(query_states), corners


def load_detr_transformer(checkpoint: Mapping[str, Tensor], path: Path) -> DetrTransformer:
    """Build the transformer from the hub's DETR checkpoint. `path` names its file in errors."""
    weights = {}
    # Rename the keys to this module's: "model.encoder.layers.0.fc1" becomes "encoder.0.fc1".
    for key, tensor in checkpoint.items():
        name = key.removeprefix("model.").replace("layers.", "")
        weights[name.replace("decoder.layernorm", "layernorm")] = tensor
    transformer = DetrTransformer().eval()
    load_all_weights(transformer, weights, path, "DETR with a ResNet-50")
    return transformer
