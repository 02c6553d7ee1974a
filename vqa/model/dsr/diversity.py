"""Regularisers that keep the sampled tokens (N, Q, d) apart. Each is a mean over questions."""

import torch
from torch import Tensor
from torch.nn import functional

from vqa.model.dsr.config import DsrConfig
from vqa.model.layers import precise


def _gram(tokens: Tensor) -> tuple[Tensor, Tensor]:
    unit = functional.normalize(tokens, dim=-1)
    return unit @ unit.mT, torch.eye(tokens.shape[1], device=tokens.device, dtype=tokens.dtype)


def soft_orthogonality(tokens: Tensor) -> Tensor:
    """Eq. 3"""
    gram, identity = _gram(tokens)
    return (gram - identity).square().sum((1, 2)).mean()


def maximal_coding_rate(tokens: Tensor, epsilon_squared: float) -> Tensor:
    """Eq. 4. Half a log-determinant is the sum of the logs of the Cholesky diagonal."""
    gram, identity = _gram(tokens)
    scale = tokens.shape[2] / (tokens.shape[1] * epsilon_squared)
    factor, _ = torch.linalg.cholesky_ex(identity + scale * gram)  # `_ex` does not wait for a GPU.
    return -factor.diagonal(dim1=1, dim2=2).log().sum(1).mean()


def contrastive(tokens: Tensor, volume: Tensor, video: Tensor, temperature: float) -> Tensor:
    """Eq. 5, as cross-entropy over the batch's distinct videos."""
    anchors = functional.normalize(tokens.mean(1), dim=-1)
    videos = functional.normalize(precise(volume.mean((1, 2, 3))), dim=-1)
    return functional.cross_entropy(anchors @ videos.T / temperature, video)


def diversity_loss(config: DsrConfig, tokens: Tensor, volume: Tensor, video: Tensor) -> Tensor:
    with torch.autocast(tokens.device.type, enabled=False):
        tokens = precise(tokens)
        if config.regulariser == "so":
            return soft_orthogonality(tokens)
        if config.regulariser == "mcr":
            return maximal_coding_rate(tokens, config.mcr_epsilon_squared)
        return contrastive(tokens, volume, video, config.temperature)
