"""DSR's confidence, evidence and attention, and the picture of them."""

from pathlib import Path

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from matplotlib.text import Text

from vqa.datasets.records import Question
from vqa.media.frames import Frames
from vqa.model.dsr.model import DsrOutput
from vqa.model.dsr.sampling import Samples
from vqa.stores.runs.folders import RunFolder
from vqa.tasks.base import Answer
from vqa.tasks.drawing import whole_percentages
from vqa.tasks.dsr.evidence import Timeline, describe_choices, sampled_points
from vqa.tasks.dsr.figure import draw_dsr
from vqa.tasks.evidence import evidence_span, step_spans

NO_SPANS = np.empty((0, 2))


def seconds_long(count, start=0):
    """Return the spans of `count` steps of one second each."""
    return start + np.arange(count)[:, None] + np.array([0.0, 1.0])


def samples_at(steps_by_sequence):
    """Give each sequence one point, in the only cell of a time step."""
    points = torch.tensor([[step, 0.0, 0.0] for step in steps_by_sequence]).reshape(-1, 1, 1, 1, 3)
    return Samples(points, torch.ones(points.shape[:-1]))


@pytest.mark.parametrize(
    ("weights", "expected"),
    [
        ([0, 0, 1, 0, 0], (2, 3)),
        ([0.05, 0.6, 0.25, 0.05, 0.05], (1, 3)),
        ([0.45, 0.1, 0.45, 0, 0], (0, 3)),
        ([0.3, 0, 0, 0, 0.7], (4, 5)),
        ([0.2] * 5, (0, 5)),
        ([0] * 5, None),
    ],
)
def test_the_evidence_is_the_run_of_steps_that_most_exceeds_an_even_spread(weights, expected):
    assert evidence_span(np.array(weights, np.float32), seconds_long(5)) == expected


@pytest.mark.parametrize(
    ("seconds", "span", "expected"),
    [
        ([0.5, 1.5, 2.5], (None, None), [[0, 1], [1, 2], [2, 3]]),
        ([0, 1], (None, None), [[0, 0.5], [0.5, 1.5]]),
        ([60.4, 61.4], (60, 61.5), [[60, 60.9], [60.9, 61.5]]),
        ([1, 1, 3, 3], (None, None), [[0, 2], [0, 2], [2, 4], [2, 4]]),
        ([4], (None, None), [[0, 8]]),
        ([4], (3, None), [[3, 5]]),
        ([4.5], (3.9, 4.1), [[3.9, 4.1]]),
        ([np.nan] * 2, (1, 2), [[np.nan] * 2] * 2),
    ],
)
def test_a_step_reaches_halfway_to_its_neighbours_within_the_span(seconds, span, expected):
    record = Question("id", "video", "?", start=span[0], end=span[1])
    np.testing.assert_allclose(step_spans(np.array(seconds, float), record), expected)


def test_unknown_times_give_no_evidence():
    assert evidence_span(np.ones(2), np.full((2, 2), np.nan)) is None


def test_a_point_outside_the_video_weighs_only_what_it_read():
    points = torch.tensor([[0.25, 0, 0], [3, 0, 1.5], [9, 0, 0]]).reshape(1, 1, 1, 3, 3)
    sampled = sampled_points(Samples(points, torch.ones(1, 1, 1, 3)), grid_sides=(4, 1, 2))
    np.testing.assert_allclose(sampled.weights[0, 0], [2 / 3, 1 / 3, 0])
    np.testing.assert_allclose(sampled.step_weights[0], [1 / 2, 1 / 6, 0, 1 / 3])
    np.testing.assert_allclose(sampled.points[0, 0, 1], [7 / 8, 1 / 2, 3 / 4])


def test_with_a_sequence_for_each_option_the_evidence_is_the_chosen_ones():
    output = DsrOutput(torch.zeros(5, 1), diversity=None, samples=[samples_at([0, 1, 2, 3, 0])])
    logits = torch.tensor([[1, 1, 2], [3, 1, 0]]).log()
    options = torch.tensor([[0, 1, 2], [3, 4, -1]])
    timelines = [Timeline(seconds_long(4, start), NO_SPANS, []) for start in (0, 10)]
    first, second = describe_choices(output, logits, options, timelines, grid_sides=(4, 1, 1))
    assert (first.number, first.confidence, first.evidence) == (2, pytest.approx(0.5), (2, 3))
    assert (second.number, second.confidence, second.evidence) == (0, pytest.approx(0.75), (13, 14))


@pytest.mark.slow
def test_a_run_gives_each_answer_a_confidence_and_evidence_unless_it_is_blind(toy):
    for blind in (False, True):
        run = RunFolder(toy.train("dsr", Path(f"run-{blind}"), dataset="choice", blind=blind))
        for example in run.lines(run.examples_file("test")):
            assert 0 < example["confidence"] <= 1
            if blind:
                assert example.get("evidence") is None
            else:
                start, end = example["evidence"]
                assert 0 <= start < end <= 3.5


def test_whole_percentages_add_up_to_100():
    assert whole_percentages(np.ones(3)).tolist() == [34, 33, 33]
    assert whole_percentages(np.array([0.996, 0.004, 0])).tolist() == [100, 0, 0]


@pytest.mark.slow
@pytest.mark.parametrize(("steps", "size"), [(32, (9, 16)), (3, (16, 9))])
def test_the_picture_marks_the_evidence_and_no_labels_overprint(steps, size, monkeypatch):
    spans = seconds_long(steps, start=3600)
    timeline = Timeline(spans, spans[:2], ["$a$ line", "another " * 40])
    output = DsrOutput(torch.zeros(1, 2), None, [samples_at([2])], line_weights=torch.ones(1, 2))
    (chosen,) = describe_choices(output, output.logits, None, [timeline], (steps, 1, 1))
    answer = Answer("a", {"a " * 30: 0.5, "b " * 30: 0.5}, 0.5, chosen.evidence, chosen.attention)
    frames = Frames(np.zeros((steps, *size, 3), np.uint8), spans.mean(1), (3600, 3600 + steps))
    figures, drawn = [], []
    save, draw = Figure.savefig, Text.draw

    def savefig(figure, *arguments, **options):
        save(figure, *arguments, **options)
        figures.append(figure)
        monkeypatch.setattr(Text, "draw", lambda *given: drawn.append(given[0]) or draw(*given))
        figure.draw_without_rendering()

    monkeypatch.setattr(Figure, "savefig", savefig)
    draw_dsr(Path("a.png"), "why " * 60, answer, None, frames, timeline)
    (figure,) = figures
    frame_axes = [axes for axes in figure.axes if axes.images]
    assert [axes.get_title() for axes in frame_axes if axes.patches] == ["3602.5 s: 100%"]
    boxes = [text.get_window_extent() for text in drawn if text.get_visible() and text.get_text()]
    assert len(boxes) > len(frame_axes)
    assert all(box.count_overlaps(boxes) == 1 and box.x1 <= figure.bbox.x1 for box in boxes)
