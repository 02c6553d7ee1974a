"""Graph attention (Eq. 8 and 9) and the spatio-temporal video graph (Eq. 13 and 14).

Shapes: N graphs, I target nodes (which are updated), J source nodes (which are attended to),
K heads, V videos, T frames, O objects a frame, n = T * O objects, d width.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from vqa.model.layers import Dropout, join_heads, split_heads
from vqa.model.scga.config import ScgaConfig

LEAKY_RELU_SLOPE = 0.2


class GraphAttention(nn.Module):
    """Multi-head graph attention with a residual connection, as in the paper or as in GATv2."""

    def __init__(self, config: ScgaConfig, *, gated: bool = False) -> None:
        """Build the projections and the attention vector of a multi-head graph attention layer.

        If `gated`, a node's update is multiplied by (1 + the node) before it is added.
        """
        super().__init__()
        self.head_width = config.width // config.heads
        self.is_v2 = config.gat == "v2"
        self.project = nn.Linear(config.width, config.width, bias=False)  # W^k of all heads
        # With torch's smaller default, one word of a turn fades out on its way through two graphs.
        nn.init.xavier_uniform_(self.project.weight, nn.init.calculate_gain("relu"))
        # `a` is Eq. 8's attention vector: a[0] is the target's half, and a[1] the source's.
        # GATv2 adds the two nodes instead of concatenating them, and so has only a[0].
        halves = 1 if self.is_v2 else 2
        self.a = nn.Parameter(
            torch.randn(halves, config.heads, self.head_width) / self.head_width**0.5
        )
        self.project_target = nn.Linear(config.width, config.width) if self.is_v2 else None
        self.dropout = Dropout(config.encoder_dropout)
        self.gated = gated

    def forward(self, targets: Tensor, sources: Tensor, edges: Tensor) -> tuple[Tensor, Tensor]:
        """Eq. 8 and 9: update the targets (N, I, d) from their neighbours in sources (N, J, d).

        `edges` broadcasts to (N, K, I, J), for K heads. Returns the new targets and the attention.
        """
        messages = split_heads(self.project(sources), self.head_width)  # W^k v_j
        scores = self._edge_scores(targets, messages)
        attention = scores.masked_fill(~edges, torch.finfo(scores.dtype).min).softmax(-1)  # Eq. 8
        has_neighbours = edges.any(-1, keepdim=True)
        head_updates = (attention @ messages) * has_neighbours
        update = self.dropout(functional.elu(join_heads(head_updates)))  # Eq. 9
        if self.gated:
            # Not in the paper: the product lets a node's update depend on how well it matches.
            update = update * (1 + targets)
        return targets + update, attention

    def _edge_scores(self, targets: Tensor, messages: Tensor) -> Tensor:
        """Return Eq. 8's logit (N, K, I, J) for each target and each message (N, K, J, d/K)."""
        if self.project_target is not None:  # GATv2: a . LeakyReLU(W_target v_i + W v_j)
            queries = split_heads(self.project_target(targets), self.head_width)
            pairs = queries[:, :, :, None] + messages[:, :, None]
            pairs = functional.leaky_relu(pairs, LEAKY_RELU_SLOPE)
            return torch.einsum("nkijw,kw->nkij", pairs, self.a[0])
        # The paper's a . [W v_i || W v_j] is a target's score plus a source's score. The target's
        # is computed as (a[0] W) v_i, which is cheaper than projecting the targets.
        head_projections = self.project.weight.unflatten(0, self.a.shape[1:])
        target_weight = torch.einsum("kw,kwd->kd", self.a[0], head_projections)
        target_scores = functional.linear(targets, target_weight).transpose(1, 2)
        source_scores = torch.einsum("nkjw,kw->nkj", messages, self.a[1])
        scores = target_scores[..., None] + source_scores[:, :, None]
        return functional.leaky_relu(scores, LEAKY_RELU_SLOPE)


def video_edges(
    boxes_xywh: Tensor, labels: Tensor, spatial_threshold: float, temporal_threshold: float
) -> Tensor:
    """Eq. 13: return the adjacency matrix (..., n, n) of objects with boxes (..., T, O, 4).

    An edge joins nearby objects of one frame, or nearby objects with the same label (..., T, O) in
    consecutive frames. A label of -1 marks an empty slot, which has no edges.
    """
    frame_count, objects_per_frame = labels.shape[-2:]
    centres = (boxes_xywh[..., :2] + boxes_xywh[..., 2:] / 2).flatten(-3, -2)
    # The distance between two centres is the larger of their gaps in x and in y.
    distance = (centres[..., None, :] - centres[..., None, :, :]).abs().amax(-1)
    object_indices = torch.arange(frame_count * objects_per_frame, device=boxes_xywh.device)
    frame = object_indices // objects_per_frame
    frames_apart = (frame[:, None] - frame).abs()
    row_labels = labels.flatten(-2)[..., None]
    column_labels = labels.flatten(-2)[..., None, :]
    same_label = row_labels == column_labels

    spatial_edges = (frames_apart == 0) & (distance < spatial_threshold)
    temporal_edges = (frames_apart == 1) & (distance < temporal_threshold) & same_label
    return (spatial_edges | temporal_edges) & (row_labels >= 0) & (column_labels >= 0)


def neighbourhoods(edges: Tensor, hops: tuple[int, ...]) -> Tensor:
    """Eq. 14: for each head k, mark the nodes within `hops[k]` edges of each node (V, K, n, n)."""
    reachable = {1: edges}  # Every node has an edge to itself, so longer paths include shorter.
    for distance in range(2, max(hops) + 1):
        reachable[distance] = reachable[distance - 1].float() @ edges.float() > 0
    return torch.stack([reachable[distance] for distance in hops], 1)
