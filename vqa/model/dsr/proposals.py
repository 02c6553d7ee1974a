"""Reference points that the question proposes, with Eq. 2's offsets and weights around each.

This is ours, and not in the paper. Interpolation gives a point no gradient towards a place that
is far away, so a learned reference point seldom finds what the question names.

Shapes: N questions, Q queries, M heads, R proposals, K points around each, T by h by w cells,
d width.
"""

import torch
from torch import Tensor, nn

from vqa.model.dsr.sampling import Samples
from vqa.model.layers import at_least_fp32

OFFSET_UNIT = 1 / 8  # of an axis, so that offsets learn equally fast on any size of volume
INITIAL_REACH = 1 / 6  # of the video's length


def propose(scores: Tensor, count: int, *, explore: bool) -> Samples:
    """Return the `count` best cells by `scores` (N, Q, M, T, h, w), weighted by their softmax.

    If `explore` is set, the cells are instead drawn from the softmax of all scores, so that a cell
    that scores badly at first can still be tried and get a gradient.
    """
    _, rows, columns = scores.shape[-3:]
    scores = at_least_fp32(scores.flatten(-3))
    ranking = scores.detach()
    if explore:  # Taking the largest values after Gumbel noise is a draw without replacement.
        uniform = torch.rand_like(ranking).clamp_(min=1e-9)
        minus_gumbel_noise = uniform.log_().neg_().log_()
        ranking = ranking - minus_gumbel_noise
    best_cells = ranking.topk(min(count, ranking.shape[-1])).indices
    frame = best_cells // (rows * columns)
    row = best_cells // columns % rows
    column = best_cells % columns
    points = torch.stack([frame, row, column], -1).to(scores.dtype)
    return Samples(points, weights=scores.gather(-1, best_cells).softmax(-1))


def _initial_offsets(point_count: int) -> Tensor:
    """Return offsets (K, 3) that move only in time, by 0, +1, -1, +2, -2, ... equal steps."""
    steps = [0]
    for distance in range(1, point_count):
        steps += [distance, -distance]
    longest_step = max(1, point_count // 2)
    offsets = torch.zeros(point_count, 3)
    offsets[:, 0] = torch.tensor(steps[:point_count]) / longest_step * INITIAL_REACH / OFFSET_UNIT
    return offsets


class Offsets(nn.Module):
    """Predicts Eq. 2's offsets and weights from the query, to spread points around references."""

    unit: Tensor  # (3,): the length in cells of an offset of 1 along each axis

    def __init__(self, width: int, heads: int, points: int, sides: tuple[int, ...]) -> None:
        """Build the layers that predict each head's offsets and weights from a query."""
        super().__init__()
        self.heads = heads
        self.points = points
        self.offsets = nn.Linear(width, heads * points * 3)  # W^dp
        self.weights = nn.Linear(width, heads * points)  # W^A
        # An axis of one cell gets no offset, which could only lead out of the volume.
        self.register_buffer("unit", OFFSET_UNIT * (torch.tensor(sides) - 1), persistent=False)
        with torch.no_grad():  # Every query starts with the same offsets, and favours the first.
            self.offsets.weight.zero_()
            self.offsets.bias.copy_(_initial_offsets(points).repeat(heads, 1).flatten())
            self.weights.weight.zero_()
            self.weights.bias.copy_(torch.eye(points)[0].repeat(heads))

    def forward(self, queries: Tensor, references: Samples) -> Samples:
        """Replace each of a head's R reference points by K weighted points around it.

        It takes queries (N, Q, d), and returns points (N, Q, M, R * K, 3) and their weights.
        """
        shape = (self.heads, 1, self.points)  # All reference points of a head share its offsets.
        # Coordinates need fp32: bf16 resolves only an eighth of a frame near the end of a video.
        with torch.autocast(queries.device.type, enabled=False):
            queries = at_least_fp32(queries)
            offsets = self.offsets(queries).unflatten(-1, (*shape, 3)) * self.unit
            offset_weights = self.weights(queries).unflatten(-1, shape).softmax(-1)
        points = references.points[..., None, :] + offsets
        weights = references.weights[..., None] * offset_weights
        return Samples(points.flatten(3, 4), weights.flatten(3))
