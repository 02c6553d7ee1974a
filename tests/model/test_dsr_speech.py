"""The layers with which DSR's `best` reads speech, on random inputs."""

import torch
from torch.nn.utils.rnn import pad_sequence

from tests.helpers import jostled
from tests.model.test_best_models import BEST, batch
from tests.model.test_dsr import SHAPE
from tests.reference import dsr_speech
from vqa.model.dsr.answers import Widths
from vqa.model.dsr.best import PhraseDsr
from vqa.model.dsr.chunks import run_in_chunks
from vqa.model.dsr.speech import SpeechInput

PIECE_COUNT = 6


def build():
    answers = torch.tensor([[5, 0], [6, 7], [8, 0], [9, 9]])
    model = PhraseDsr(BEST, 20, answers, SHAPE, Widths(7, 5, 5), reads_speech=True)
    model.scorer.texts.normal_()
    model.scorer.centre.normal_()
    return jostled(model.double())


def batch_with_speech(questions_per_video, line_lengths_by_video):
    """Return a random batch, in which each video has lines of these numbers of tokens."""
    inputs = batch(questions_per_video)
    lengths = [torch.tensor(lengths, dtype=torch.long) for lengths in line_lengths_by_video]
    is_line = pad_sequence(lengths, batch_first=True) > 0
    lines = pad_sequence(list(map(torch.repeat_interleave, lengths)), True, padding_value=-1)
    is_token = lines >= 0
    speech = SpeechInput(
        tokens=torch.randint(1, 20, lines.shape) * is_token,
        states=torch.randn(*lines.shape, 7).double() * is_token[..., None],
        pieces=torch.randint(PIECE_COUNT, lines.shape) * is_token,
        lines=lines.relu(),
        line_times=torch.randn(is_line.shape).double() * is_line,
        line_frames=torch.rand(*is_line.shape, SHAPE[0]).double() * is_line[..., None],
        question_pieces=torch.randint(PIECE_COUNT, inputs.tokens.shape) * (inputs.tokens > 0),
        answer_pieces=torch.tensor([[1, -1], [2, 3], [0, -1], [4, 0]]),
        piece_count=PIECE_COUNT,
    )
    return inputs._replace(speech=speech)


def test_reading_speech_equals_its_literal_twin():
    model = build()
    calls = []
    model.speech.register_forward_hook(lambda _, *call: calls.append(call))
    model(batch_with_speech([2, 1, 2], [[3, 1, 4, 2], [1], [5, 2]]))
    ((arguments, fast),) = calls
    literal_loss = 0
    for row in range(5):
        logits, line_weights, frame_scores = dsr_speech.read_speech(model.speech, *arguments, row)
        found = (
            fast.logits[row],
            fast.line_weights[row, : len(line_weights)],
            fast.frame_scores[row],
        )
        torch.testing.assert_close(found, (logits, line_weights, frame_scores))
        literal_loss = literal_loss + logits.sin().sum() + frame_scores.sin().sum()
    parameters = list(model.speech.parameters())
    fast_loss = fast.logits.sin().sum() + fast.frame_scores.sin().sum()
    torch.testing.assert_close(
        torch.autograd.grad(fast_loss, parameters, retain_graph=True),
        torch.autograd.grad(literal_loss, parameters),
    )


def test_a_video_without_speech_is_answered_from_its_other_features_alone():
    model = build().eval()
    inputs = batch_with_speech([1, 1], [[], [2, 3]])
    output = model(inputs)
    without_speech = model(inputs._replace(speech=None))
    torch.testing.assert_close(output.logits[0], without_speech.logits[0])
    assert not torch.allclose(output.logits[1], without_speech.logits[1])
    assert output.line_weights.sum(1).round(decimals=9).tolist() == [0, 1]
    output.logits.sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.speech.parameters())


def test_chunks_of_questions_hear_the_same_speech(monkeypatch):
    model = build().eval()
    inputs = batch_with_speech([3, 2], [[3, 1], [2, 2, 4]])
    whole = model(inputs)
    monkeypatch.setattr("vqa.model.dsr.chunks.COST_PER_QUESTION", 4)  # two questions a chunk
    chunked = run_in_chunks(model, inputs, batch_size=1)
    for name in ("logits", "line_weights", "speech_advantage"):
        torch.testing.assert_close(getattr(chunked, name), getattr(whole, name))


def test_speech_is_read_in_fp32_under_bf16():
    model = build().float()
    with torch.autocast("cpu", torch.bfloat16):
        output = model(batch_with_speech([2, 1], [[3, 1], [4]]))
    output.logits.sum().backward()
    assert output.line_weights.dtype == torch.float32 and output.logits.isfinite().all()
