"""Which words a dialogue about this video is likely to use. This is ours, and not in the paper.

It is a ridge regression from a video's mean feature to the words of its dialogues, solved before
training. Gradient descent sees three videos a step, and finds little of so weak a signal.

Shapes: V videos, C stored channels, W reply words.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

RIDGE = 3.0  # for features of unit length
SMOOTHING = 0.02  # added to a word's share of the videos, so that rare words move little
HALF_TRUST = 4.0  # the z-score at which a word's regression counts by half


class WordPrior(nn.Module):
    mean: Tensor
    scale: Tensor
    frequency: Tensor
    weight: Tensor

    def __init__(self, channels: int, words: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("scale", torch.ones(channels))
        self.register_buffer("frequency", torch.zeros(words))
        self.register_buffer("weight", torch.zeros(channels, words))

    def _normalised(self, videos: Tensor) -> Tensor:
        return functional.normalize((videos - self.mean) * self.scale, dim=-1)

    def fit(self, videos: Tensor, uses: Tensor) -> None:
        """From each video's mean feature (V, C), and whether its dialogues use each word (V, W)."""
        spread, mean = torch.std_mean(videos, 0, correction=0)
        self.mean.copy_(mean)
        self.scale.copy_(1 / (spread + 0.3 * spread.mean() + 1e-6))
        self.frequency.copy_(uses.mean(0))
        x, y = self._normalised(videos), uses - self.frequency
        solver = torch.linalg.solve(x.T @ x + RIDGE * torch.eye(x.shape[1], dtype=x.dtype), x.T)
        weight = solver @ y

        # Most words have nothing to do with the picture, and their weights are noise. So a word
        # counts by how well it is predicted for each video when that video is left out.
        leverage = (x * solver.T).sum(1, keepdim=True)
        left_out = (x @ weight - leverage * y) / (1 - leverage)
        z_score = (functional.cosine_similarity(left_out, y, dim=0) * len(x) ** 0.5).relu()
        self.weight.copy_(weight * z_score**2 / (z_score**2 + HALF_TRUST**2))

    def forward(self, features: Tensor) -> Tensor:
        """A video's mean or one node (..., C) -> the log of how much likelier each word is."""
        with torch.autocast(features.device.type, enabled=False):
            change = self._normalised(features.to(self.mean.dtype)) @ self.weight
        return (((self.frequency + change).relu() + SMOOTHING) / (self.frequency + SMOOTHING)).log()
