"""DETR (Carion et al. 2020) for inference, with RoIAlign features from its last ResNet stage."""

import math
import re
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import box_convert, roi_align

from vqa.extract.networks import resnet
from vqa.extract.networks.detections import Found
from vqa.extract.networks.pixels import IMAGENET, Normalise, resize, upload
from vqa.pretrained.weights import load_all, read_weights
from vqa.stores.features.store import Recipe

WIDTH, HEADS, LAYERS, HIDDEN, QUERIES, CLASSES = 256, 8, 6, 2048, 100, 91
_BACKBONE = "model.backbone.conv_encoder.model."


class _Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (
            nn.Linear(WIDTH, WIDTH) for _ in range(4)
        )

    def forward(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        q, k, v = (
            x.unflatten(-1, (HEADS, -1)).transpose(1, 2)
            for x in (self.q_proj(query), self.k_proj(key), self.v_proj(value))
        )
        mixed = functional.scaled_dot_product_attention(q, k, v)
        return self.out_proj(mixed.transpose(1, 2).flatten(2))


class _Layer(nn.Module):
    """Parts are named as in the published checkpoint."""

    def __init__(self, *, decoder: bool) -> None:
        super().__init__()
        self.self_attn, self.self_attn_layer_norm = _Attention(), nn.LayerNorm(WIDTH)
        if decoder:
            self.encoder_attn, self.encoder_attn_layer_norm = _Attention(), nn.LayerNorm(WIDTH)
        self.fc1, self.fc2 = nn.Linear(WIDTH, HIDDEN), nn.Linear(HIDDEN, WIDTH)
        self.final_layer_norm = nn.LayerNorm(WIDTH)

    def forward(self, x: Tensor, at: Tensor, image: tuple[Tensor, Tensor] | None = None) -> Tensor:
        x = self.self_attn_layer_norm(x + self.self_attn(x + at, x + at, x))
        if image is not None:
            x = self.encoder_attn_layer_norm(x + self.encoder_attn(x + at, *image))
        return self.final_layer_norm(x + self.fc2(self.fc1(x).relu_()))


def _sine_positions(height: int, width: int, device: torch.device) -> Tensor:
    periods = 10_000 ** (torch.arange(WIDTH // 4, device=device) / (WIDTH // 4))

    def axis(cells: int) -> Tensor:
        angles = torch.arange(1, cells + 1, device=device)[:, None] * 2 * math.pi / cells / periods
        return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)

    rows, columns = torch.broadcast_tensors(axis(height)[:, None], axis(width)[None])
    return torch.cat([rows, columns], -1).flatten(0, 1)


class _Head(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.input_projection = nn.Conv2d(2048, WIDTH, 1)
        self.query_position_embeddings = nn.Embedding(QUERIES, WIDTH)
        self.encoder = nn.ModuleList(_Layer(decoder=False) for _ in range(LAYERS))
        self.decoder = nn.ModuleList(_Layer(decoder=True) for _ in range(LAYERS))
        self.layernorm = nn.LayerNorm(WIDTH)
        self.class_labels_classifier = nn.Linear(WIDTH, CLASSES + 1)
        self.bbox_predictor = nn.ModuleList(nn.Linear(WIDTH, out) for out in (WIDTH, WIDTH, 4))

    def forward(self, maps: Tensor) -> Tensor:
        image = self.input_projection(maps).flatten(2).transpose(1, 2)
        at = _sine_positions(maps.shape[2], maps.shape[3], maps.device)
        for layer in self.encoder:
            image = layer(image, at)
        queries = self.query_position_embeddings.weight.expand(len(maps), -1, -1)
        x = torch.zeros_like(queries)
        for layer in self.decoder:
            x = layer(x, queries, (image + at, image))
        return self.layernorm(x)

    def predict(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """Class logits and corners, in fp32: bf16 would move a box by pixels."""
        first, second, last = self.bbox_predictor
        centres = last(second(first(states).relu()).relu()).sigmoid()
        return self.class_labels_classifier(states), box_convert(centres, "cxcywh", "xyxy")


class Detr:
    def __init__(self, recipe: Recipe, weights: Path, device: torch.device, precision: str) -> None:
        self.recipe, self.device, self.dtype = recipe, device, resnet.DTYPES[precision]
        state = read_weights(weights)
        self.head = _Head().eval()
        renamed = {
            re.sub(r"^model\.(decoder\.(?=layernorm))?|layers\.", "", key): value
            for key, value in state.items()
        }
        load_all(self.head, renamed, weights, "DETR with a ResNet-50")
        self.head.to(device)
        backbone = {key.removeprefix(_BACKBONE): value for key, value in state.items()}
        self.backbone = resnet.load_resnet50(backbone, weights).to(device, self.dtype)
        self.normalise = Normalise(*IMAGENET).to(device)

    @torch.inference_mode()
    def __call__(self, pixels: np.ndarray) -> list[Found]:
        height, width = pixels.shape[1:3]
        scale = min(1.0, self.recipe["size"] / min(height, width))
        size = max(1, round(height * scale)), max(1, round(width * scale))
        budget = 64 * 480 * 640 if self.device.type == "cuda" else 5 * 240 * 320
        parts = upload(pixels, self.device).split(max(1, budget // (size[0] * size[1])))
        return [found for part in parts for found in self._detect(resize(part, size))]

    def _detect(self, levels: Tensor) -> list[Found]:
        maps = self.backbone(self.normalise(levels, self.dtype))
        with torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32):
            states = self.head(maps)
        logits, corners = self.head.predict(states.float())
        scores, labels = logits.softmax(-1)[..., :-1].max(-1)
        scores, best = scores.topk(self.recipe["objects"])
        labels = labels.gather(1, best)
        corners = corners.gather(1, best[..., None].expand(-1, -1, 4)).clamp(0, 1)
        cells = corners * corners.new_tensor([levels.shape[3], levels.shape[2]] * 2) / 32
        pooled = roi_align(maps.float(), list(cells), 3, sampling_ratio=2, aligned=True)
        features = pooled.mean((2, 3)).unflatten(0, best.shape)
        kept = (scores >= self.recipe["min_score"]).sum(1).tolist()
        return [
            Found(corners[i, :n], labels[i, :n], scores[i, :n], features[i, :n])
            for i, n in enumerate(kept)
        ]
