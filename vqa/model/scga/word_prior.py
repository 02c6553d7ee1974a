"""Predicts which words a dialogue about a video will use. This is ours, and not in the paper.

It is a ridge regression from a video's mean feature to the words of its dialogues, solved before
training. Gradient descent sees three videos a step, and finds little of so weak a signal.

Shapes: V videos, n nodes, C stored channels, W reply words.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from vqa.model.features import standardising_scale, std_mean_without_nan
from vqa.model.layers import at_least_fp32, masked_mean

RIDGE_PENALTY = 3.0  # for features of unit length
SMOOTHING = 0.02  # added to a word's frequency, so that rare words move little
HALF_TRUST_Z_SCORE = 4.0  # A word that is predicted this well keeps half of its weights.


def _reliability(predictions: Tensor, targets: Tensor) -> Tensor:
    """Return each word's z-score (W,) for how well its predictions (V, W) agree with its targets.

    A negative score becomes 0.
    """
    correlation = functional.cosine_similarity(predictions, targets, dim=0)
    return (correlation * len(targets) ** 0.5).relu()


class WordPrior(nn.Module):
    """A ridge regression from a video's features to how often its dialogues use each word."""

    mean: Tensor  # (C,)
    scale: Tensor  # (C,)
    frequency: Tensor  # (W,): the fraction of training videos whose dialogues use each word
    weight: Tensor  # (C, W)

    def __init__(self, channels: int, word_count: int, *, has_gaps: bool = False) -> None:
        super().__init__()
        self.has_gaps = has_gaps  # Channels of sound are NaN where there is none.
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("scale", torch.ones(channels))
        self.register_buffer("frequency", torch.zeros(word_count))
        self.register_buffer("weight", torch.zeros(channels, word_count))

    def mean_feature(self, features: Tensor, valid: Tensor) -> Tensor:
        """Average the valid nodes (..., n, C). A channel of sound skips the nodes that lack it."""
        features = at_least_fp32(features)
        if self.has_gaps:
            return features.masked_fill(~valid[..., None], torch.nan).nanmean(-2)
        return masked_mean(features, valid)

    def _normalise(self, features: Tensor) -> Tensor:
        """Standardise each channel of the features (..., C), and scale them to unit length."""
        standardised = (features - self.mean) * self.scale
        if self.has_gaps:  # A missing channel then has no part in the regression.
            standardised = standardised.nan_to_num(0)
        return functional.normalize(standardised, dim=-1)

    def fit(self, video_features: Tensor, uses_word: Tensor) -> None:
        """Regress whether a video's dialogues use each word (V, W) on its mean feature (V, C)."""
        std, mean = std_mean_without_nan(video_features, correction=0)
        self.mean.copy_(mean)
        self.scale.copy_(standardising_scale(std))
        self.frequency.copy_(uses_word.mean(0))

        x = self._normalise(video_features)
        y = uses_word - self.frequency
        penalty = RIDGE_PENALTY * torch.eye(x.shape[1], dtype=x.dtype)
        pseudo_inverse = torch.linalg.solve(x.T @ x + penalty, x.T)
        weight = pseudo_inverse @ y

        # Most words have nothing to do with the picture, and their weights are noise. So a word's
        # weights shrink unless they predict videos that are left out of the fit, one at a time.
        leverage = (x * pseudo_inverse.T).sum(1, keepdim=True)
        leave_one_out_predictions = (x @ weight - leverage * y) / (1 - leverage)
        z_score = _reliability(leave_one_out_predictions, y)
        self.weight.copy_(weight * z_score**2 / (z_score**2 + HALF_TRUST_Z_SCORE**2))

    def forward(self, features: Tensor) -> Tensor:
        """Return the log ratio (..., W) of each word's predicted frequency to its usual one.

        `features` (..., C) are a video's mean feature, or the feature of one node.
        """
        with torch.autocast(features.device.type, enabled=False):
            change = self._normalise(features.to(self.mean.dtype)) @ self.weight
        predicted_frequency = (self.frequency + change).relu()
        return ((predicted_frequency + SMOOTHING) / (self.frequency + SMOOTHING)).log()
