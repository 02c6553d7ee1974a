"""Step 3 of `best`: compare the phrases by whether and when they were found.

Shapes: N questions, P phrases, T frames, d width.
"""

import torch
from torch import Tensor, nn

from vqa.model.dsr.locating import Locations


class Comparison(nn.Module):
    """Turns a few measurements into a vector. The question says how much each part counts."""

    pairs: Tensor

    def __init__(self, width: int, phrases: int) -> None:
        super().__init__()
        self.register_buffer("pairs", torch.triu_indices(phrases, phrases, 1), persistent=False)
        self.embed = nn.Linear(4 * phrases + 2 * self.pairs.shape[1], width, bias=False)
        self.gate = nn.Linear(width, width)
        nn.init.normal_(self.embed.weight, std=0.5)
        nn.init.ones_(self.gate.bias)

    def measure(self, locations: Locations) -> Tensor:
        """Four numbers for each phrase and two for each pair, all near 0 if nothing was found."""
        times = locations.times
        frames = times.shape[-1]
        clock = torch.linspace(-2, 2, frames, device=times.device, dtype=times.dtype)
        expected_time = (times * clock).sum(-1)
        brevity = (times * (times * frames + 1e-6).log()).sum(-1)  # KL divergence from uniform

        first, second = self.pairs
        first_is_earlier = (locations.elapsed[:, first] * times[:, second]).sum(-1)
        order = 4 * (first_is_earlier - 0.5)
        overlap = ((times[:, first] * times[:, second]).sum(-1) * frames + 0.01).log()
        return torch.cat(
            [expected_time, locations.best_match, locations.presence, brevity, order, overlap], 1
        )

    def forward(self, question: Tensor, locations: Locations) -> Tensor:
        """The question (N, d) and where its phrases were found -> (N, d)"""
        return self.embed(self.measure(locations)) * self.gate(question)
