"""The regularisers that keep a question's sampled tokens different from each other (Eq. 3 to 5).

Each takes the tokens (N, Q, d), and returns the mean loss over the questions.

Shapes: V videos, N questions, Q queries, T by h by w cells, d width.
"""

import torch
from torch import Tensor
from torch.nn import functional

from vqa.model.dsr.config import DsrConfig
from vqa.model.layers import at_least_fp32


def _cosine_similarities(tokens: Tensor) -> Tensor:
    """Return the cosine similarity (N, Q, Q) of every two tokens of a question."""
    unit_tokens = functional.normalize(tokens, dim=-1)
    return unit_tokens @ unit_tokens.mT


def soft_orthogonality(tokens: Tensor) -> Tensor:
    """Eq. 3: the squared distance between the tokens' Gram matrix and the identity."""
    gram = _cosine_similarities(tokens)
    identity = torch.eye(tokens.shape[1], device=tokens.device, dtype=tokens.dtype)
    return (gram - identity).square().sum((1, 2)).mean()


def maximal_coding_rate(tokens: Tensor, epsilon_squared: float) -> Tensor:
    """Eq. 4: minus the tokens' coding rate, -1/2 log det(I + d / (Q epsilon^2) * Gram matrix)."""
    _, token_count, width = tokens.shape
    gram = _cosine_similarities(tokens)
    identity = torch.eye(token_count, device=tokens.device, dtype=tokens.dtype)
    scale = width / (token_count * epsilon_squared)
    # Half a log-determinant is the sum of the logs of the Cholesky factor's diagonal.
    # Unlike `cholesky`, `cholesky_ex` does not wait for the GPU to check for errors.
    cholesky_factor, _ = torch.linalg.cholesky_ex(identity + scale * gram)
    return -cholesky_factor.diagonal(dim1=1, dim2=2).log().sum(1).mean()


def contrastive(tokens: Tensor, volume: Tensor, video_index: Tensor, temperature: float) -> Tensor:
    """Eq. 5: the cross-entropy of picking a question's video from the mean of its tokens.

    `volume` (V, T, h, w, d) holds the batch's videos, and `video_index` (N,) the right choices.
    """
    token_means = functional.normalize(tokens.mean(1), dim=-1)
    video_means = functional.normalize(at_least_fp32(volume.mean((1, 2, 3))), dim=-1)
    return functional.cross_entropy(token_means @ video_means.T / temperature, video_index)


def diversity_loss(
    config: DsrConfig, tokens: Tensor, volume: Tensor, video_index: Tensor
) -> Tensor:
    """Compute the regulariser that the config names, in fp32 even under autocast."""
    with torch.autocast(tokens.device.type, enabled=False):
        tokens = at_least_fp32(tokens)
        if config.regulariser == "so":
            return soft_orthogonality(tokens)
        if config.regulariser == "mcr":
            return maximal_coding_rate(tokens, config.mcr_epsilon_squared)
        return contrastive(tokens, volume, video_index, config.temperature)
