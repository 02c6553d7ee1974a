"""The cross-entropy of the true replies. It shows gains that are too small for CIDEr to show."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from vqa.metrics.measurements import Measurements, ScoringInput
from vqa.metrics.resampling import SumsByVideo, bootstrap_interval, paired_test, sum_over_count
from vqa.stores.runs.examples import Example

KEY = "reply_loss"


def _loss_by_video(examples: Iterable[Example], control: str | None = None) -> SumsByVideo:
    """Return each video's summed nats and its number of tokens, for the model or for a control."""
    sums: SumsByVideo = defaultdict(lambda: [0.0, 0.0])
    for example in examples:
        loss = example["reply_loss"]
        nats_and_tokens = sums[example["video"]]
        nats_and_tokens[0] += loss["controls"][control] if control else loss["nats"]
        nats_and_tokens[1] += loss["tokens"]
    return dict(sums)


def _nats_per_token(loss_by_video: SumsByVideo) -> float:
    totals = np.sum(list(loss_by_video.values()), 0)
    return float(sum_over_count(totals))


def score(split: ScoringInput) -> Measurements:
    """Compute the cross-entropy of the true replies in nats per token, from recorded losses.

    The model is also tested against each control, such as itself given another video. The result is
    empty if the model recorded no losses.
    """
    examples = [example for example in split.labelled_examples() if "reply_loss" in example]
    if not examples:
        return Measurements()
    model_loss = _loss_by_video(examples)
    control_losses = {
        control: _loss_by_video(examples, control)
        for control in examples[0]["reply_loss"]["controls"]
    }
    tests = {control: paired_test(model_loss, loss) for control, loss in control_losses.items()}
    return Measurements(
        values={KEY: _nats_per_token(model_loss)},
        intervals={KEY: bootstrap_interval(np.array(list(model_loss.values())))},
        controls={name: {KEY: _nats_per_token(loss)} for name, loss in control_losses.items()},
        other_fields={
            # This digest of the tokenizer tells which runs' losses can be compared.
            "reply_tokens": split.reply_tokens,
            "reply_loss_by_video": model_loss,
            "reply_loss_against": tests,
        },
    )
