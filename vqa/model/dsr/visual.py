"""The visual tokens of each question: DSR's own, or those of a baseline in Tables 3 to 5.

Shapes: V videos, N questions, c clips (1 but for ClipBERT), n tokens, d width.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from vqa.model.dsr.config import DsrConfig
from vqa.model.dsr.diversity import diversity_loss
from vqa.model.dsr.sampler import ConditionalSampler
from vqa.model.dsr.sampling import Grouping, Samples
from vqa.model.dsr.volume import GridEncoder


class Visual(NamedTuple):
    tokens: Tensor  # (N, c, n, d)
    diversity: Tensor | None = None
    samples: list[Samples] | None = None


def _evenly(count: int, among: int, device: torch.device) -> Tensor:
    return (2 * torch.arange(count, device=device) + 1) * among // (2 * count)


class VisualTokens(nn.Module):
    def __init__(self, config: DsrConfig, grid_shape: tuple[int, ...]) -> None:
        super().__init__()
        self.config, self.encoder = config, GridEncoder(config, grid_shape)
        sides = self.encoder.sides
        self.sampler = ConditionalSampler(config, sides) if config.samples_points else None

    def forward(self, grids: Tensor, context: Tensor, grouping: Grouping) -> Visual:
        config = self.config
        if config.sampling != "deformable":
            baselines = {"random": self._cells, "dense": self._frames, "sparse": self._clips}
            return Visual(baselines[config.sampling](grids).index_select(0, grouping.video))
        volume = self.encoder(grids)
        tokens, diversity, samples = [], None, None
        if config.tokens != "local":
            tokens.append(volume.mean((2, 3)).index_select(0, grouping.video))  # X_g
        if self.sampler is not None:
            local, samples = self.sampler(context, volume, grouping)
            tokens.append(local)
            if config.regulariser != "none":
                diversity = diversity_loss(config, local, volume, grouping.video)
        return Visual(torch.cat(tokens, 1)[:, None], diversity, samples)

    def _cells(self, grids: Tensor) -> Tensor:
        cells = self.encoder(grids).flatten(1, 3)
        count = min(self.config.random_cells, cells.shape[1])
        if self.training:
            chosen = torch.rand(cells.shape[:2], device=cells.device).topk(count).indices
        else:
            chosen = _evenly(count, cells.shape[1], cells.device)[None]
        return cells.take_along_dim(chosen[..., None], 1)[:, None]

    def _frames(self, grids: Tensor) -> Tensor:
        frames = _evenly(self.config.dense_frames, grids.shape[1], grids.device)
        return self.encoder(grids[:, frames], frames).flatten(1, 3)[:, None]

    def _clips(self, grids: Tensor) -> Tensor:
        """ClipBERT: each clip is the mean of two consecutive frames."""
        videos, frames = grids.shape[:2]
        clips, starts, device = self.config.sparse_clips, max(1, frames - 1), grids.device
        if self.training:
            first = torch.randint(starts, (videos, clips), device=device)
        else:
            first = _evenly(clips, starts, device).expand(videos, -1)
        pairs = torch.stack([first, (first + 1).clamp(max=frames - 1)], -1).flatten(1)
        volume = self.encoder(grids[torch.arange(videos, device=device)[:, None], pairs])
        return volume.unflatten(1, (clips, 2)).mean(2).flatten(2, 3)
