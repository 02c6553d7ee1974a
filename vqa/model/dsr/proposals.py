"""Reference points that the question proposes, with Eq. 2's offsets and weights around each.

This is ours, and not in the paper. Interpolation gives a point no gradient towards a place that
is far away, so a learned reference point seldom finds what the question names.

Shapes: N questions, Q queries, M heads, R proposals, K points around each, T by h by w cells.
"""

import torch
from torch import Tensor, nn

from vqa.model.dsr.sampling import Samples
from vqa.model.layers import precise

OFFSET_UNIT = 1 / 8  # of an axis, so that offsets learn equally fast on any size of volume
INITIAL_REACH = 1 / 6  # of the video's length


def propose(scores: Tensor, count: int, *, explore: bool) -> Samples:
    """The best cells of `scores` (N, Q, M, T, h, w), weighted by the softmax of their scores.

    If `explore` is set, the cells are instead drawn from the softmax of all scores, so that a cell
    that scores badly at first can still be tried and get a gradient.
    """
    _, rows, columns = scores.shape[-3:]
    scores = precise(scores.flatten(-3))
    ranking = scores.detach()
    if explore:  # The largest values under Gumbel noise are a draw without replacement.
        ranking = ranking - torch.rand_like(ranking).clamp_(min=1e-9).log_().neg_().log_()
    cells = ranking.topk(min(count, ranking.shape[-1])).indices
    points = torch.stack([cells // (rows * columns), cells // columns % rows, cells % columns], -1)
    return Samples(points.to(scores.dtype), scores.gather(-1, cells).softmax(-1))


def _initial_offsets(points: int) -> Tensor:
    """(K, 3): the reference point itself, then the same place later and earlier, in turns."""
    steps = torch.tensor([(k + 1) // 2 * (1 if k % 2 else -1) for k in range(points)])
    offsets = torch.zeros(points, 3)
    offsets[:, 0] = steps / max(1, points // 2) * INITIAL_REACH / OFFSET_UNIT
    return offsets


class Offsets(nn.Module):
    """Eq. 2's offsets and weights, which come from the query alone."""

    unit: Tensor

    def __init__(self, width: int, heads: int, points: int, sides: tuple[int, ...]) -> None:
        super().__init__()
        self.heads, self.points = heads, points
        self.offsets = nn.Linear(width, heads * points * 3)  # W^dp
        self.weights = nn.Linear(width, heads * points)  # W^A
        # An axis of one cell gets no offset, which could only lead out of the volume.
        self.register_buffer("unit", OFFSET_UNIT * (torch.tensor(sides) - 1), persistent=False)
        with torch.no_grad():
            self.offsets.weight.zero_()
            self.offsets.bias.copy_(_initial_offsets(points).repeat(heads, 1).flatten())
            self.weights.weight.zero_()
            self.weights.bias.copy_(torch.eye(points)[0].repeat(heads))

    def forward(self, queries: Tensor, references: Samples) -> Samples:
        """Queries (N, Q, d) and R reference points a head -> R * K points a head."""
        # bf16 resolves only an eighth of a frame near the end of the volume.
        with torch.autocast(queries.device.type, enabled=False):
            queries, shape = precise(queries), (self.heads, 1, self.points)
            offsets = self.offsets(queries).unflatten(-1, (*shape, 3)) * self.unit
            weights = self.weights(queries).unflatten(-1, shape).softmax(-1)
        points = references.points[..., None, :] + offsets
        return Samples(points.flatten(3, 4), (references.weights[..., None] * weights).flatten(3))
