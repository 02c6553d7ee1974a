"""Trying a model on made-up frames, before any real ones are read."""

import io
from typing import Any

import numpy as np
import torch
from PIL import Image

from vqa.common.errors import VqaError, is_out_of_memory
from vqa.model.vlm.shared import require_plain_attention
from vqa.pretrained.hub import summarise_error
from vqa.stores.features.frames import StoredFrames
from vqa.tasks.vlm.prompts import Conversation
from vqa.tasks.vlm.runners import PlainRunner, SharedRunner

_FRAME_SIDE = 112
# The trial compares the second conversation, which must not be changed by the first.
_CONVERSATIONS = (
    Conversation(["What is the dog doing in the garden?"], reply="digging"),
    Conversation(["What colour is it?"], reply="dark green"),
)
# The largest error of the shortcut's logits, relative to their size, that is only rounding.
_TOLERANCES = {torch.float32: 1e-3, torch.bfloat16: 5e-2}


def trial_frames(count: int) -> StoredFrames:
    """Return frames of seeded noise, one a second."""
    generator = np.random.default_rng(0)
    files = []
    for pixels in generator.integers(256, size=(count, _FRAME_SIDE, _FRAME_SIDE, 3), dtype="uint8"):
        file = io.BytesIO()
        Image.fromarray(pixels).save(file, format="JPEG")
        files.append(file.getvalue())
    return StoredFrames.from_files(files, np.arange(count, dtype=float), np.array([0.0, count]))


@torch.no_grad()
def plain_logits(
    name: str, model: Any, runner: PlainRunner, frames: StoredFrames | None
) -> torch.Tensor:
    """Run the model plainly on one conversation. Refuse it, by its `name`, if that fails."""
    try:
        return runner.reply_logits(model, runner.prepare(_CONVERSATIONS[1:], frames)).float()
    except VqaError:
        raise
    except Exception as error:
        if is_out_of_memory(error):
            raise
        shown = "text alone" if frames is None else f"{len(frames.seconds)} frames"
        raise VqaError(
            f"{name} cannot answer a question from {shown} ({summarise_error(error, 300)}). "
            "Choose another model, or another number of frames with --set data.frames=N."
        ) from error


@torch.no_grad()
def why_not_shared(
    model: Any, runner: SharedRunner, frames: StoredFrames | None, expected: torch.Tensor
) -> str | None:
    """Return why the model cannot share a prefix, or None if that gives the `expected` logits."""
    try:
        require_plain_attention(model)
        video = runner.prepare(_CONVERSATIONS, frames)
        logits = runner.reply_logits(model, video)[-len(expected) :].float()
        _, reply = runner.generate(model, video, max_length=1)
    except Exception as error:  # Whatever goes wrong here, the plain way has already worked.
        if is_out_of_memory(error) or isinstance(error, VqaError):
            raise
        return summarise_error(error, 200)
    allowed = _TOLERANCES[model.dtype]
    logits_agree = (logits - expected).norm() <= allowed * expected.norm()
    expected_score = expected[0].log_softmax(-1)[reply.tokens[0]]
    scores_agree = abs(reply.log_probability - expected_score) <= allowed * expected.abs().max()
    return None if logits_agree and scores_agree else "that would change its output"
