"""A generated reply, with its confidence, its attention and the evidence that follows from that.

Shapes: N replies, T frames, O objects a frame, n = T * O objects.
"""

import math
from typing import NamedTuple

import numpy as np
from torch import Tensor

from vqa.metrics.prediction import Prediction, ReplyLoss
from vqa.model.scga.model import VideoGraphs
from vqa.tasks.base import Answer
from vqa.tasks.evidence import evidence_span

Attention = dict[str, np.ndarray]


class Reply(NamedTuple):
    text: str
    reached_limit: bool  # whether it was cut off at the length limit
    loss: ReplyLoss  # the model's cross-entropy on this very reply
    attention: Attention

    def prediction(self) -> Prediction:
        """Describe the reply. Its confidence is the geometric mean of its tokens' probabilities."""
        return Prediction(
            self.text,
            confidence=min(1.0, math.exp(-self.loss.nats / self.loss.tokens)),
            evidence=self._evidence(),
            reached_limit=self.reached_limit,
        )

    def answer(self) -> Answer:
        """Describe the reply for `vqa ask`."""
        prediction = self.prediction()
        return Answer(
            self.text,
            probabilities={},
            confidence=prediction.confidence,
            evidence=prediction.evidence,
            attention=self.attention,
        )

    def _evidence(self) -> tuple[float, float] | None:
        """Return the span of the frames whose objects got more than an even share of attention."""
        if "object_weights" not in self.attention:
            return None
        weights, valid = self.attention["object_weights"], self.attention["valid"]
        # A frame must not stand out merely because it has many objects.
        even_shares = valid.sum(1) / max(1, valid.sum())
        excess = weights.sum(1) - even_shares
        return evidence_span(excess + 1 / len(excess), self.attention["step_spans"])


def attention_by_reply(
    turns: Tensor, object_weights: Tensor | None, videos: VideoGraphs | None
) -> list[Attention]:
    """Return each reply's arrays by name, as `Answer.attention` has them.

    `turns` (N,) are the chosen turns of history. `object_weights` (N, n) may have any scale, and
    are brought to a sum of 1. A reply that gives no object any weight gets even weights.
    """
    attentions = [{"turn": np.array(turn)} for turn in turns.tolist()]
    if object_weights is None or videos is None or videos.step_spans is None:
        return attentions
    valid = videos.valid[videos.video]
    weights = object_weights.detach().double() * valid
    weights = weights.where(weights.sum(1, keepdim=True) > 0, valid)
    weights = weights / weights.sum(1, keepdim=True).clamp(min=1e-300)
    by_frame = (videos.step_spans.shape[1], -1)
    tensors = {
        "object_weights": weights.unflatten(1, by_frame),
        "valid": valid.unflatten(1, by_frame),
        "boxes": videos.boxes_xywh[videos.video].unflatten(1, by_frame),
        "step_spans": videos.step_spans[videos.video],
    }
    for name, tensor in tensors.items():
        for attention, array in zip(attentions, tensor.cpu().numpy(), strict=True):
            attention[name] = array
    return attentions
