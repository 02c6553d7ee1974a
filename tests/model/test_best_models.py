"""Compares the parts of both presets `best` with their literal versions in tests/reference."""

from dataclasses import replace

import pytest
import torch

from tests.helpers import assert_same_gradients, jostled
from tests.model.test_dsr import CONFIG, SHAPE
from tests.reference import dsr_best, scga_best
from tests.reference.inputs import dsr_batch
from vqa.model.dsr.answers import Widths
from vqa.model.dsr.best import PhraseDsr, PhraseInput
from vqa.model.scga.word_prior import WordPrior

BEST = replace(
    CONFIG,
    architecture="phrases",
    reference_points="question",
    exploration=False,
    regulariser="none",
    answer_embeddings=True,
    similarity=True,
)


def build(**changes):
    """Build a tiny `best` model in float64, with random weights and buffers."""
    answers = torch.tensor([[5, 0], [6, 7], [8, 0], [9, 9]])
    model = PhraseDsr(replace(BEST, **changes), 20, answers, SHAPE, Widths(7, 5, 5))
    for buffer in (model.scorer.texts, model.scorer.centre, model.similarity.centre):
        buffer.normal_()
    return jostled(model.double())


def batch(questions_per_video):
    """Return a random batch with frozen question states and pooled frames."""
    base = dsr_batch(questions_per_video, SHAPE, 20)
    states = torch.randn(*base.tokens.shape, 7, dtype=torch.float64)
    pooled = torch.randn(len(questions_per_video), SHAPE[0], 5, dtype=torch.float64)
    return PhraseInput(base, states, pooled, None)


@pytest.mark.parametrize("phrases", [1, 3])
def test_dsr_best_equals_its_literal_twin(phrases):
    model = build(phrases=phrases)
    inputs = batch([3, 1, 2])
    fast = model(inputs)
    logits, mention_loss = dsr_best.forward(model, inputs)
    torch.testing.assert_close((fast.logits, fast.mention_loss), (logits, mention_loss))
    assert_same_gradients(
        model, fast.logits.sin().sum() + fast.mention_loss, logits.sin().sum() + mention_loss
    )


def test_dsr_best_projects_a_video_once_however_many_questions_it_has():
    model = build()
    videos_projected = []

    def count_videos(module, arguments, output):
        videos_projected.append(len(output))

    model.video.project.register_forward_hook(count_videos)
    model(batch([9, 4]))
    assert videos_projected == [2]


def test_dsr_best_in_bf16_keeps_its_points_in_fp32():
    model = build().float().eval()
    inputs = batch([3, 1])
    with torch.autocast("cpu", torch.bfloat16):
        output = model(inputs)
    (output.logits.sum() + output.mention_loss).backward()
    assert output.samples[0].points.dtype == output.logits.dtype == torch.float32
    assert output.logits.isfinite().all()


def test_the_word_prior_equals_refitting_without_each_video_and_ignores_other_words():
    videos = torch.randn(60, 6, dtype=torch.float64)
    shown = videos[:, 0] > 0.5  # The first word follows a feature, and the second is random.
    unrelated = torch.rand(60) > 0.5
    uses = torch.stack([shown, unrelated], 1).double()
    prior = WordPrior(6, 2).double()
    prior.fit(videos, uses)
    x = torch.nn.functional.normalize((videos - prior.mean) * prior.scale, dim=1)
    torch.testing.assert_close(prior.weight, scga_best.prior_weights(x, uses - uses.mean(0)))
    log_ratios = prior(videos)
    assert log_ratios[shown, 0].mean() > 0.3 and log_ratios[~shown, 0].mean() < -0.3
    assert log_ratios[:, 1].abs().max() < 0.1
