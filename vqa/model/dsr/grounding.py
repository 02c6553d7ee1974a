"""What the backbone's own text tower says of the frames. This is ours, and not in the paper.

Which answers a frame looks like is not learned, so it holds on footage unlike the training's.

Shapes: N sequences, T frames, L tokens, A answers, d width, E the question encoder's width.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from vqa.model.layers import masked_mean

FRAME_SCALE = 50  # Cosines between a picture and texts differ by a few hundredths.
WORD_SCALE = 10


def frames_in_words(cosines: Tensor, texts: Tensor, offered: Tensor | None) -> Tensor:
    """The answers' `texts` (A, C), weighted for each frame by `cosines` (N, T, A) -> (N, T, C)."""
    if offered is not None:  # Other questions' options must not matter.
        own = (offered[..., None] == torch.arange(len(texts), device=texts.device)).any(1)
        cosines = cosines.masked_fill(~own[:, None], -torch.inf)
    return (FRAME_SCALE * cosines).softmax(-1) @ texts


class WordGrounding(nn.Module):
    """Tells each word of the question whether the video shows it, when, and for how long.

    Attention can find that out too, but takes many times the steps to learn how.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Linear(3, width, bias=False)
        nn.init.normal_(self.project.weight)

    def forward(self, states: Tensor, mask: Tensor, frames: Tensor) -> Tensor:
        """(N, L, E), (N, L) and the frames in words (N, T, E) -> (N, L, d)"""
        # A state is mostly its sentence's; what is left is the word's.
        words = functional.normalize(states - masked_mean(states, mask)[:, None], dim=-1)
        match = words @ frames.transpose(1, 2)
        times = torch.linspace(-1, 1, frames.shape[1], device=frames.device, dtype=match.dtype)
        when = (WORD_SCALE * match).softmax(-1) @ times
        return self.project(torch.stack([when, 2 * match.amax(-1), 2 * match.mean(-1)], -1))
