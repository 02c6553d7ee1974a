"""The visual tokens of each question: DSR's, or those of a baseline in Tables 3 to 5.

Shapes: V videos, N questions, T by h by w cells, C stored channels, c clips (1 except in the
ClipBERT baseline), n tokens, d width. `grids` are the stored features (V, T, h, w, C).
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from vqa.model.dsr.config import DsrConfig
from vqa.model.dsr.diversity import diversity_loss
from vqa.model.dsr.sampler import ConditionalSampler
from vqa.model.dsr.sampling import Grouping, Samples
from vqa.model.dsr.volume import GridEncoder


class VisualOutput(NamedTuple):
    tokens: Tensor  # (N, c, n, d)
    diversity: Tensor | None = None  # the regulariser of Eq. 3, 4 or 5
    samples: list[Samples] | None = None  # the points of each layer of the sampler


def _evenly_spaced_indices(count: int, length: int, device: torch.device) -> Tensor:
    """Cut `range(length)` into `count` equal parts, and return the middle index of each."""
    return (2 * torch.arange(count, device=device) + 1) * length // (2 * count)


class VisualTokens(nn.Module):
    """Turns stored grids into the visual tokens that the cross-modal transformer reads."""

    def __init__(
        self, config: DsrConfig, grid_shape: tuple[int, ...], has_gaps: bool = False
    ) -> None:
        super().__init__()
        self.config = config
        self.encoder = GridEncoder(config, grid_shape, has_gaps)
        sides = self.encoder.sides
        self.sampler = ConditionalSampler(config, sides) if config.samples_points else None

    def forward(self, grids: Tensor, question_context: Tensor, grouping: Grouping) -> VisualOutput:
        """Return each question's visual tokens, by the method that `config.sampling` names."""
        if self.config.sampling == "deformable":
            return self._global_and_local_tokens(grids, question_context, grouping)
        baselines = {
            "random": self._random_cells,
            "dense": self._dense_frames,
            "sparse": self._sparse_clips,
        }
        tokens_by_video = baselines[self.config.sampling](grids)
        return VisualOutput(tokens_by_video.index_select(0, grouping.video))

    def _global_and_local_tokens(
        self, grids: Tensor, question_context: Tensor, grouping: Grouping
    ) -> VisualOutput:
        """Section 3.2: return each frame's mean X_g, followed by the sampler's local tokens."""
        volume = self.encoder(grids)
        token_groups = []
        diversity = samples = None
        if self.config.tokens != "local":
            global_tokens = volume.mean((2, 3)).index_select(0, grouping.video)
            token_groups.append(global_tokens)
        if self.sampler is not None:
            local_tokens, samples = self.sampler(question_context, volume, grouping)
            token_groups.append(local_tokens)
            if self.config.regulariser != "none":
                diversity = diversity_loss(self.config, local_tokens, volume, grouping.video)
        single_clip = torch.cat(token_groups, 1)[:, None]
        return VisualOutput(single_clip, diversity, samples)

    def _random_cells(self, grids: Tensor) -> Tensor:
        """Return some cells (V, 1, n, d): random ones in training, and else evenly spaced ones."""
        cells = self.encoder(grids).flatten(1, 3)
        count = min(self.config.random_cells, cells.shape[1])
        if self.training:
            indices = torch.rand(cells.shape[:2], device=cells.device).topk(count).indices
        else:
            indices = _evenly_spaced_indices(count, cells.shape[1], cells.device)[None]
        return cells.take_along_dim(indices[..., None], 1)[:, None]

    def _dense_frames(self, grids: Tensor) -> Tensor:
        """Return every cell (V, 1, n, d) of a few evenly spaced frames."""
        frames = _evenly_spaced_indices(self.config.dense_frames, grids.shape[1], grids.device)
        return self.encoder(grids[:, frames], frames).flatten(1, 3)[:, None]

    def _sparse_clips(self, grids: Tensor) -> Tensor:
        """Return ClipBERT's clips (V, c, h * w, d), each the mean of two consecutive frames.

        The clips start at random frames in training, and at evenly spaced ones otherwise.
        """
        video_count, frame_count = grids.shape[:2]
        clip_count = self.config.sparse_clips
        start_count = max(1, frame_count - 1)
        device = grids.device
        if self.training:
            first = torch.randint(start_count, (video_count, clip_count), device=device)
        else:
            first = _evenly_spaced_indices(clip_count, start_count, device).expand(video_count, -1)
        second = (first + 1).clamp(max=frame_count - 1)
        frame_indices = torch.stack([first, second], -1).flatten(1)  # (V, 2c)
        video_indices = torch.arange(video_count, device=device)[:, None]
        volume = self.encoder(grids[video_indices, frame_indices])
        return volume.unflatten(1, (clip_count, 2)).mean(2).flatten(2, 3)
