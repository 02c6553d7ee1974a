"""Step 3 of `best`: compare the phrases by whether and when they were found.

Shapes: N questions, P phrases, T frames, d width.
"""

import torch
from torch import Tensor, nn

from vqa.model.dsr.locating import Locations

MEASURES_PER_PHRASE = 4
MEASURES_PER_PAIR = 2


class Comparison(nn.Module):
    """Measures whether and when each phrase occurs in the video, and embeds the measurements."""

    pairs: Tensor  # (2, pairs): the indices of every two different phrases

    def __init__(self, width: int, phrase_count: int) -> None:
        """Build the layers that embed the measurements of each phrase and each pair of phrases."""
        super().__init__()
        pairs = torch.triu_indices(phrase_count, phrase_count, 1)
        self.register_buffer("pairs", pairs, persistent=False)
        measure_count = MEASURES_PER_PHRASE * phrase_count + MEASURES_PER_PAIR * pairs.shape[1]
        self.embed = nn.Linear(measure_count, width, bias=False)
        self.gate = nn.Linear(width, width)
        nn.init.normal_(self.embed.weight, std=0.5)
        nn.init.ones_(self.gate.bias)

    def measure(self, locations: Locations) -> Tensor:
        """Describe each phrase by four numbers and each pair of phrases by two: (N, 4P + 2 pairs).

        A phrase has its expected time, best match, presence and brevity. A pair has its order and
        overlap in time. All are scaled to about unit size, and are near 0 if nothing was found.
        """
        times = locations.times  # (N, P, T): each phrase's distribution over the frames
        frame_count = times.shape[-1]
        frame_times = torch.linspace(-2, 2, frame_count, device=times.device, dtype=times.dtype)
        expected_time = (times * frame_times).sum(-1)
        brevity = (times * (times * frame_count + 1e-6).log()).sum(-1)  # KL divergence from uniform

        first, second = self.pairs
        first_is_earlier = (locations.probability_earlier[:, first] * times[:, second]).sum(-1)
        order = 4 * (first_is_earlier - 0.5)  # from -2 to 2
        in_same_frame = (times[:, first] * times[:, second]).sum(-1)
        overlap = (in_same_frame * frame_count + 0.01).log()  # the log of its ratio to chance
        return torch.cat(
            [expected_time, locations.best_match, locations.presence, brevity, order, overlap], 1
        )

    def forward(self, question: Tensor, locations: Locations) -> Tensor:
        """Embed the measurements as vectors (N, d), gated by the question (N, d)."""
        return self.embed(self.measure(locations)) * self.gate(question)
