"""Where DSR looked for each answer that it chose: its attention as arrays, and the evidence span.

Shapes: N questions, Q queries, n points a query, T by h by w cells, M lines of speech, C a
question's candidates, which are its options or all answers.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from torch import Tensor

from vqa.datasets.records import Question
from vqa.model.dsr.model import DsrOutput
from vqa.model.dsr.sampling import Samples, interpolation_weights
from vqa.model.layers import masked_mean
from vqa.stores.features.kinds import Grids, Objects
from vqa.stores.features.speech import Line
from vqa.tasks.evidence import clip_to_record, evidence_span, step_spans

Attention = dict[str, np.ndarray]


@dataclass(frozen=True)
class Timeline:
    """When each part of a clip's input occurs, in seconds of the whole video."""

    step_spans: np.ndarray  # (T, 2): each time step's start and end; NaN if they are unknown
    line_spans: np.ndarray  # (M, 2)
    line_texts: list[str]


def question_timelines(
    records: Sequence[Question],
    features: Mapping[str, Grids | Objects],
    speech: Mapping[str, list[Line]],
) -> list[Timeline]:
    """Return the timeline of each record's clip. `features` and `speech` may be empty."""
    record_by_clip = {record.clip: record for record in records}
    timelines = {}
    for clip, record in record_by_clip.items():
        lines = speech.get(clip, [])
        line_spans = np.array([(line.start, line.end) for line in lines]).reshape(-1, 2)
        timelines[clip] = Timeline(
            step_spans=step_spans(features[clip].seconds, record) if features else np.empty((0, 2)),
            line_spans=clip_to_record(line_spans, record),
            line_texts=[line.text for line in lines],
        )
    return [timelines[record.clip] for record in records]


class SampledPoints(NamedTuple):
    """The points that the sampler read. A question's weights add up to 1."""

    points: np.ndarray  # (N, Q, n, 3): time, row and column, each as a fraction of its axis
    weights: np.ndarray  # (N, Q, n)
    step_weights: np.ndarray  # (N, T): the points' weights, shared between the nearest time steps


def sampled_points(samples: Samples, grid_sides: tuple[int, ...]) -> SampledPoints:
    """Describe what the sampler read from a volume whose sides are (T, h, w).

    Interpolation pads the volume with zeros. So a point outside it is moved to the nearest cell,
    and keeps only the part of its weight with which it read that cell.
    """
    points = samples.points.detach().flatten(2, 3).float()
    sides = points.new_tensor(grid_sides)
    inside = points.relu().minimum(sides - 1)
    share_read = (1 - (points - inside).abs()).relu().prod(-1)
    weights = samples.weights.detach().flatten(2).float() * share_read
    weights = weights / weights.sum((1, 2), keepdim=True).clamp(min=1e-30)
    point_to_step = interpolation_weights(inside[..., 0], grid_sides[0])  # (N, Q, n, T)
    step_weights = (weights[..., None] * point_to_step).sum((1, 2))
    return SampledPoints(
        points=((inside + 0.5) / sides).cpu().numpy(),
        weights=weights.cpu().numpy(),
        step_weights=step_weights.cpu().numpy(),
    )


def _attention_by_question(
    timelines: Sequence[Timeline], sampled: SampledPoints | None, line_weights: Tensor | None
) -> list[Attention]:
    """Return each question's arrays by name, as `Answer.attention` has them."""
    weights_of_lines = None if line_weights is None else line_weights.detach().cpu().numpy()
    attentions = []
    for row, timeline in enumerate(timelines):
        attention = {}
        if sampled is not None:
            attention["points"] = sampled.points[row]
            attention["weights"] = sampled.weights[row]
            attention["step_weights"] = sampled.step_weights[row]
            attention["step_spans"] = timeline.step_spans
        if weights_of_lines is not None:
            attention["line_weights"] = weights_of_lines[row, : len(timeline.line_spans)]
            attention["line_spans"] = timeline.line_spans
        attentions.append(attention)
    return attentions


def _evidence_of(attention: Attention, *, rests_on_speech: bool) -> tuple[float, float] | None:
    """Return the span of the sampled time steps, or that of the lines that the model attended to.

    If there are both, `rests_on_speech` chooses.
    """
    from_steps = from_lines = None
    if "step_weights" in attention:
        from_steps = evidence_span(attention["step_weights"], attention["step_spans"])
    if "line_weights" in attention:
        from_lines = evidence_span(attention["line_weights"], attention["line_spans"])
    if rests_on_speech:
        return from_lines or from_steps
    return from_steps or from_lines


def _rests_on_speech(output: DsrOutput, logits: Tensor, options: Tensor | None) -> list[bool]:
    """Whether the speech, more than the other features, set each choice apart from the rest."""
    advantage = output.speech_advantage
    if advantage is None:
        return [False] * len(logits)
    if options is not None:
        advantage = advantage.gather(1, options.relu())
    mean_advantage = masked_mean(advantage[..., None], mask=logits.isfinite())
    chosen_advantage = advantage.gather(1, logits.argmax(1, keepdim=True))
    return (chosen_advantage > mean_advantage)[:, 0].tolist()


class ChosenAnswer(NamedTuple):
    number: int  # among the question's candidates
    probabilities: np.ndarray  # (C,)
    evidence: tuple[float, float] | None
    attention: Attention

    @property
    def confidence(self) -> float:
        return float(self.probabilities[self.number])


def describe_choices(
    output: DsrOutput,
    logits: Tensor,  # (N, C)
    options: Tensor | None,  # (N, C): where each option's logit is in `output`
    timelines: Sequence[Timeline],
    grid_sides: tuple[int, ...],
) -> list[ChosenAnswer]:
    """Choose each question's likeliest candidate, and say where the model looked for it."""
    numbers = logits.argmax(1)
    sampled = None
    if output.samples:
        points, weights = output.samples[-1]
        has_sequence_per_option = len(points) > len(logits)
        if options is not None and has_sequence_per_option:
            rows = options.gather(1, numbers[:, None])[:, 0]
            points, weights = points[rows], weights[rows]
        sampled = sampled_points(Samples(points, weights), grid_sides)
    attentions = _attention_by_question(timelines, sampled, output.line_weights)
    rests_on_speech = _rests_on_speech(output, logits, options)
    probabilities = logits.detach().softmax(1).cpu().numpy()
    return [
        ChosenAnswer(
            number=number,
            probabilities=probabilities[row],
            evidence=_evidence_of(attentions[row], rests_on_speech=rests_on_speech[row]),
            attention=attentions[row],
        )
        for row, number in enumerate(numbers.tolist())
    ]
