"""The map from a model's raw confidence to the probability that its answer is right."""

import math

from pydantic import BaseModel

from vqa.stores.features.attributes import RecordKind

_MARGIN = 1e-7  # A confidence is kept this far from 0 and 1, whose log-odds are infinite.


def log_odds(probability: float) -> float:
    clipped = min(max(probability, _MARGIN), 1 - _MARGIN)
    return math.log(clipped / (1 - clipped))


class Calibration(BaseModel):
    """A run's calibration.json: sigmoid(slope * log-odds of the raw confidence + intercept)."""

    slope: float  # It is positive, so answers keep their order of confidence.
    intercept: float
    records: RecordKind  # It says nothing about the other kind of record.
    examples: int  # the number of validation records that it was fitted on

    def apply(self, raw_confidence: float) -> float:
        logit = self.slope * log_odds(raw_confidence) + self.intercept
        return (1 + math.tanh(logit / 2)) / 2  # the sigmoid, in a form that cannot overflow
