"""The cross-entropy of the true replies. It shows gains that are too small for CIDEr to see."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from vqa.metrics.accuracy import Example
from vqa.metrics.resampling import interval, paired_test, ratio

ByVideo = dict[str, list[float]]  # each video's summed nats, and its tokens


def _by_video(examples: Iterable[Example], control: str | None = None) -> ByVideo:
    sums: ByVideo = defaultdict(lambda: [0.0, 0.0])
    for example in examples:
        loss = example["reply_loss"]
        sums[example["video"]][0] += loss["controls"][control] if control else loss["nats"]
        sums[example["video"]][1] += loss["tokens"]
    return dict(sums)


def _mean(sums: ByVideo) -> float:
    return float(ratio(np.sum(list(sums.values()), 0)))


def add_reply_loss(scores: dict[str, Any], examples: Iterable[Example]) -> None:
    """Extends a split's scores, if its examples hold their losses."""
    if not (scored := [example for example in examples if "reply_loss" in example]):
        return
    own = _by_video(scored)
    scores["metrics"]["reply_loss"] = _mean(own)
    scores["intervals"]["reply_loss"] = interval(np.array(list(own.values())))
    scores["reply_loss_by_video"], scores["reply_loss_against"] = own, {}
    for control in scored[0]["reply_loss"]["controls"]:
        other = _by_video(scored, control)
        scores["controls"][control]["reply_loss"] = _mean(other)
        scores["reply_loss_against"][control] = paired_test(own, other)
