"""Graph attention (Eq. 8 and 9) and the spatio-temporal video graph (Eq. 13 and 14).

Shapes: N graphs, I nodes updated, J nodes attended to, K heads, T frames, O objects, d width.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from vqa.model.layers import Dropout, join_heads, split_heads
from vqa.model.scga.config import ScgaConfig

SLOPE = 0.2


class GraphAttention(nn.Module):
    def __init__(self, config: ScgaConfig, *, gated: bool = False) -> None:
        super().__init__()
        self.head_width, self.v2 = config.width // config.heads, config.gat == "v2"
        self.project = nn.Linear(config.width, config.width, bias=False)  # W^k, stacked
        # With torch's smaller default, one word of a turn fades out on its way through two graphs.
        nn.init.xavier_uniform_(self.project.weight, nn.init.calculate_gain("relu"))
        halves = 1 if self.v2 else 2
        self.a = nn.Parameter(
            torch.randn(halves, config.heads, self.head_width) / self.head_width**0.5
        )
        self.project_target = nn.Linear(config.width, config.width) if self.v2 else None
        self.dropout, self.gated = Dropout(config.encoder_dropout), gated

    def _scores(self, targets: Tensor, messages: Tensor) -> Tensor:
        if self.project_target is not None:
            asking = split_heads(self.project_target(targets), self.head_width)
            pairs = functional.leaky_relu(asking[:, :, :, None] + messages[:, :, None], SLOPE)
            return torch.einsum("nkijw,kw->nkij", pairs, self.a[0])
        # a . [W v_i || W v_j] is the sum of two scalars, and the first needs no W v_i.
        folded = torch.einsum(
            "kw,kwd->kd", self.a[0], self.project.weight.unflatten(0, self.a.shape[1:])
        )
        of_target = functional.linear(targets, folded).transpose(1, 2)
        of_source = torch.einsum("nkjw,kw->nkj", messages, self.a[1])
        return functional.leaky_relu(of_target[..., None] + of_source[:, :, None], SLOPE)

    def forward(self, targets: Tensor, sources: Tensor, edges: Tensor) -> tuple[Tensor, Tensor]:
        """V* + V for the targets (N, I, d), and the attention. `edges` fits (N, K, I, J)."""
        messages = split_heads(self.project(sources), self.head_width)
        scores = self._scores(targets, messages)
        attention = scores.masked_fill(~edges, torch.finfo(scores.dtype).min).softmax(-1)
        # A node without neighbours gets no message.
        update = (attention @ messages) * edges.any(-1, keepdim=True)
        update = self.dropout(functional.elu(join_heads(update)))
        return targets + (update * (1 + targets) if self.gated else update), attention


def video_edges(boxes_xywh: Tensor, labels: Tensor, spatial: float, temporal: float) -> Tensor:
    """Eq. 13: boxes (..., T, O, 4) -> (..., T * O, T * O).

    A label of -1 marks an empty slot, which has no edges.
    """
    frames, objects = labels.shape[-2:]
    centres = (boxes_xywh[..., :2] + boxes_xywh[..., 2:] / 2).flatten(-3, -2)
    distance = (centres[..., None, :] - centres[..., None, :, :]).abs().amax(-1)
    frame = torch.arange(frames * objects, device=boxes_xywh.device) // objects
    apart = (frame[:, None] - frame).abs()
    row, column = labels.flatten(-2)[..., None], labels.flatten(-2)[..., None, :]
    within = (apart == 0) & (distance < spatial)
    across = (apart == 1) & (distance < temporal) & (row == column)
    return (within | across) & (row >= 0) & (column >= 0)


def neighbourhoods(edges: Tensor, hops: tuple[int, ...]) -> Tensor:
    """Eq. 14 for each head's distance: (V, n, n) -> (V, K, n, n)."""
    reach = [edges]
    while len(reach) < max(hops):
        reach.append(reach[-1].float() @ edges.float() > 0)
    return torch.stack([reach[distance - 1] for distance in hops], 1)
