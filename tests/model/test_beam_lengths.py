"""How the beam search compares replies of different lengths, on fixed tables of probabilities."""

from types import SimpleNamespace

import pytest
import torch

from vqa.model.scga import beam
from vqa.model.scga.config import END, PAD, START
from vqa.tasks.table import TASKS

THE, DOG, RUNS, VERY = range(5, 9)
# The probability of each next word, by the last one. "very" is unlikely, but then repeats.
SURE_REPLY = {
    START: {THE: 0.998, VERY: 0.002},
    THE: {DOG: 1.0},
    DOG: {RUNS: 1.0},
    RUNS: {END: 1.0},
    VERY: {VERY: 0.999, END: 0.001},
}
# "very" alone is likelier than "the dog runs", but less likely for each word.
SHORT_OR_LONG = SURE_REPLY | {START: {THE: 0.45, VERY: 0.55}, VERY: {END: 0.9, VERY: 0.1}}


def search(monkeypatch, table, settings, max_length):
    """Return the reply that these settings find if the decoder follows the table."""
    probabilities = torch.zeros(VERY + 1, VERY + 1)
    for last_word, row in table.items():
        probabilities[last_word, list(row)] = torch.tensor(list(row.values()))
    decoder = SimpleNamespace(
        next_word_log_probabilities=lambda last_words, _: probabilities[last_words].log(),
        reorder_beams=lambda _: None,
    )
    monkeypatch.setattr(beam, "IncrementalDecoder", lambda *_: decoder)
    model = SimpleNamespace(config=settings.model)
    inputs = SimpleNamespace(question=torch.zeros(1, 1))
    options = settings.eval
    found = beam.beam_search(model, inputs, options.beam, max_length, options.length_penalty)
    return [word for word in found.words[0].tolist() if word != PAD]


@pytest.mark.parametrize("max_length", [30, 4000])
@pytest.mark.parametrize("changes", [{}, {"length_penalty": 3.0}, {"beam": 1}])
def test_a_loop_never_beats_a_sure_reply(monkeypatch, changes, max_length):
    settings = TASKS["scga"].settings("small", changes)
    assert search(monkeypatch, SURE_REPLY, settings, max_length) == [THE, DOG, RUNS]


def test_replies_are_compared_by_their_probability_for_each_word(monkeypatch):
    spec = TASKS["scga"]
    assert search(monkeypatch, SHORT_OR_LONG, spec.settings("small"), 30) == [THE, DOG, RUNS]
    unnormalised = spec.settings("small", {"length_penalty": 0})
    assert search(monkeypatch, SHORT_OR_LONG, unnormalised, 30) == [VERY]


def test_a_reply_that_is_too_long_is_written_up_to_the_limit(monkeypatch):
    assert search(monkeypatch, SURE_REPLY, TASKS["scga"].settings("small"), 2) == [THE, DOG]


def test_old_runs_and_the_paper_keep_their_bonus_for_each_word(monkeypatch):
    spec = TASKS["scga"]
    for settings in (spec.settings_at("small", 2), spec.settings("paper")):
        assert search(monkeypatch, SURE_REPLY, settings, 30) == [VERY] * 30
