"""A backbone that is trained together with the model that reads its grids.

Shapes: N frames of S by S pixels, h by w cells, C channels.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils.checkpoint import checkpoint

from vqa.model.backbones.grids import maps_to_grids
from vqa.model.backbones.pixels import Normalise

# The pixels that go through the network at a time, by device.
CHUNK_PIXELS = {"cpu": 4 * 224**2, "cuda": 64 * 224**2}


class FrameProfile(NamedTuple):
    """What one frame yields, and what it costs."""

    grid_shape: tuple[int, ...]  # (h, w, C)
    activation_bytes: int  # that the backward pass needs, in fp32


class TrainableBackbone(nn.Module):
    """Computes frames' grids. Its batch norms and its first stages are frozen."""

    def __init__(
        self,
        network: nn.Module,
        stages: Sequence[Sequence[Tensor]],  # the network's parameters, from its input on
        frozen_stages: int,
        normalise: Normalise,
        max_cells: int | None,
    ) -> None:
        super().__init__()
        self.network = network.eval()
        self.normalise = normalise
        self.max_cells = max_cells
        self.stage_count = len(stages)
        self.frozen_stages = min(frozen_stages, len(stages))
        # The most frames whose activations are kept for the backward pass. None keeps all.
        self.max_kept_frames: int | None = None
        for stage in stages[:frozen_stages]:
            for parameter in stage:
                parameter.requires_grad_(False)
        for module in network.modules():
            if isinstance(module, _BatchNorm):
                module.requires_grad_(False)

    def train(self, mode: bool = True) -> Self:
        """Leave the network in evaluation mode, so that no frame's grid depends on the others."""
        self.training = mode
        return self

    def forward(self, frames: Tensor) -> Tensor:
        """Map uint8 frames (N, 3, S, S) to grids (N, h, w, C).

        Frames go through the network in chunks. With more than `max_kept_frames`, no activations
        are kept. They are computed again in the backward pass, a chunk at a time (gradient
        checkpointing), which gives the same gradient.
        """
        chunk_size = max(1, CHUNK_PIXELS[frames.device.type] // frames[0, 0].numel())
        fits = self.max_kept_frames is None or len(frames) <= self.max_kept_frames
        encode = self._encode if fits or not torch.is_grad_enabled() else self._encode_checkpointed
        return torch.cat([encode(chunk) for chunk in frames.split(chunk_size)])

    def _encode_checkpointed(self, frames: Tensor) -> Tensor:
        """Encode frames without keeping their activations.

        The checkpoint is reentrant. The other kind builds a graph whose small nodes fragment a
        CPU's heap, so that memory still grows with the number of frames.
        """
        # A reentrant checkpoint joins the backward pass only if one of its inputs needs a gradient.
        anchor = torch.ones((), device=frames.device, requires_grad=True)
        return checkpoint(
            lambda chunk, _: self._encode(chunk),
            frames,
            anchor,
            use_reentrant=True,
            preserve_rng_state=False,  # The network draws no random numbers.
        )

    def _encode(self, frames: Tensor) -> Tensor:
        images = self.normalise(frames, self.normalise.mean.dtype)
        return maps_to_grids(self.network(images), self.max_cells)

    @torch.enable_grad()
    def profile(self, size: int) -> FrameProfile:
        """Run one frame of `size` px through the network, which must still be on the CPU."""
        bytes_by_address = {}

        def record(tensor: Tensor) -> Tensor:
            storage = tensor.untyped_storage()
            bytes_by_address[storage.data_ptr()] = storage.nbytes()
            return tensor.detach()

        with torch.autograd.graph.saved_tensors_hooks(record, lambda tensor: tensor):
            (grid,) = self._encode(torch.zeros(1, 3, size, size, dtype=torch.uint8))
        for parameter in self.parameters():  # All frames share these.
            bytes_by_address.pop(parameter.untyped_storage().data_ptr(), None)
        return FrameProfile(tuple(grid.shape), sum(bytes_by_address.values()))
