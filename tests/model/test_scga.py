"""Tests the paper's SCGA model and its beam search."""

import math
from dataclasses import replace
from itertools import product

import pytest
import torch

from tests.helpers import assert_same_gradients
from tests.reference import scga as literal
from tests.reference.inputs import FIRST_ORDINARY_WORD, scga_answers, scga_batch
from vqa.model.scga.beam import beam_search
from vqa.model.scga.config import END, PAD, START, ScgaConfig
from vqa.model.scga.encoders import HistorySelector
from vqa.model.scga.graph import neighbourhoods, video_edges
from vqa.model.scga.model import Scga, VideoGraphs
from vqa.model.scga.scoring import multi_label_loss

SHAPE = (3, 2, 6)  # frames, objects a frame, channels
WORDS = 8
CONFIG = ScgaConfig(
    width=16, heads=2, hidden=24, decoder_layers=2, dropout=0, encoder_dropout=0, hops=(1, 3)
)


def build(**changes):
    """Build a tiny SCGA in float64."""
    return Scga(replace(CONFIG, **changes), WORDS, SHAPE).double()


def logits_of(model, inputs, previous, packing):
    """Pack the padded previous words, and return the vocabulary's and the pointer's logits."""
    return model(inputs, previous.flatten()[packing.places], packing)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(
    "changes",
    [{}, {"gat": "v2", "history_score": "literal", "tie_embeddings": True, "visual_gate": True}],
)
def test_equals_the_literal_equations(changes, training):
    model = build(**changes).train(training)
    inputs = scga_batch(3, 3, SHAPE, WORDS)
    inputs.videos.valid[2] = inputs.videos.edges[2] = False  # A video without objects.
    previous, targets, packing = scga_answers(inputs, WORDS)
    torch.manual_seed(1)
    question = inputs.question[packing.places // packing.length]
    fast = multi_label_loss(
        *logits_of(model, inputs, previous, packing), question, targets.flatten()[packing.places]
    )
    torch.manual_seed(1)
    slow = literal.loss(model, inputs, previous, targets)
    torch.testing.assert_close(fast, slow)
    torch.manual_seed(1)
    torch.testing.assert_close(
        literal.loss(model, inputs, previous, targets, split_score=True), slow
    )
    if training:
        assert_same_gradients(model, fast, slow)


def score_every_answer(model, inputs, max_length, penalty):
    """Return the score of every answer of up to `max_length` words to a single question."""
    sources = literal.encode(model, inputs)
    question = inputs.question[0].tolist()
    words = range(FIRST_ORDINARY_WORD, WORDS + 1)  # The last is the question's unknown word.
    next_word = {}
    for length in range(max_length + 1):
        for prefix in product(words, repeat=length):
            (next_word[prefix],) = literal.next_word_log_probabilities(
                model, sources, question, [[START, *prefix]]
            )
    scores = {}
    for answer in next_word:
        if answer:
            steps = [next_word[answer[:index]][word] for index, word in enumerate((*answer, END))]
            scores[answer] = sum(steps) + penalty * len(answer)
    return scores


@pytest.mark.slow
@torch.no_grad()
@pytest.mark.parametrize("penalty", [0.0, 2.5])
def test_cached_beam_equals_exhaustive_search(penalty):
    model = build().eval()
    inputs = scga_batch(3, 2, SHAPE, WORDS, last_turns=1)
    answers = beam_search(model, inputs, 64, 3, penalty)
    for row in range(3):
        scores = score_every_answer(model, literal.single_question(inputs, row), 3, penalty)
        best = max(scores, key=scores.get)
        assert tuple(word for word in answers.words[row].tolist() if word != PAD) == best
        torch.testing.assert_close(answers.scores[row], scores[best])


@pytest.mark.slow
@pytest.mark.parametrize("normalise", [False, True])
@pytest.mark.parametrize("penalty", [1.0, 2.0])
def test_a_narrow_batched_beam_equals_one_dialogue_at_a_time(penalty, normalise):
    model = build(normalise_length=normalise).eval()
    inputs = scga_batch(6, 3, SHAPE, WORDS, last_turns=1)
    answers = beam_search(model, inputs, 2, 7, penalty)
    for row, words in enumerate(answers.words.tolist()):
        expected = literal.beam_search(model, literal.single_question(inputs, row), 2, 7, penalty)
        assert [word for word in words if word != PAD] == expected.words
        assert answers.scores[row] == pytest.approx(expected.score)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("resolver", [True, False])
def test_nothing_leaks_from_later_turns_or_later_words(training, resolver):
    model = build(textual_resolver=resolver).train(training)
    inputs = scga_batch(1, 3, SHAPE, WORDS)
    previous, _, packing = scga_answers(inputs, WORDS)

    def logits(inputs, previous):
        torch.manual_seed(1)
        return packing.unpack(logits_of(model, inputs, previous, packing)[0])

    history = inputs.history.clone()
    history[:, 2] = FIRST_ORDINARY_WORD  # Only the third question may see the third turn.
    changed_answer = previous.clone()
    changed_answer[:, 2] = END
    base = logits(inputs, previous)
    torch.testing.assert_close(logits(inputs._replace(history=history), previous)[:2], base[:2])
    torch.testing.assert_close(logits(inputs, changed_answer)[:, :2], base[:, :2])
    assert not torch.allclose(logits(inputs, changed_answer)[:, 2], base[:, 2])


@pytest.mark.parametrize(("form", "question_matters"), [("literal", False), ("interaction", True)])
def test_the_question_cancels_in_the_literal_history_score(form, question_matters):
    selector = HistorySelector(replace(CONFIG, history_score=form))
    history = torch.randn(1, 4, 16).expand(2, -1, -1)
    first, second = selector.score_turns(torch.randn(2, 16), history, torch.tensor([4, 4])).softmax(
        1
    )
    assert torch.allclose(first, second, atol=1e-6) != question_matters


@pytest.mark.parametrize("has_positions", [False, True])
def test_reversing_the_video_matters_only_with_position_embeddings(has_positions):
    model = build(position_embeddings=has_positions).eval()
    inputs = scga_batch(1, 1, SHAPE, WORDS)
    previous, _, packing = scga_answers(inputs, WORDS)
    features, boxes, valid, edges, video, _ = inputs.videos
    backwards = VideoGraphs(features.flip(1), boxes.flip(1), valid.flip(1), edges.flip(1, 2), video)
    logits, _ = logits_of(model, inputs, previous, packing)
    backwards_logits, _ = logits_of(model, inputs._replace(videos=backwards), previous, packing)
    assert torch.allclose(logits, backwards_logits) != has_positions


def test_graph_by_hand():
    # Frame 0: a (class 1) and b near it. Frame 1: a barely moved, and c of a's class but far.
    # Frame 2: another class in a's place, and an empty slot.
    centres = torch.tensor(
        [[[0.2, 0.2], [0.5, 0.2]], [[0.3, 0.2], [0.9, 0.9]], [[0.3, 0.2], [0.3, 0.2]]]
    )
    sides = torch.full((3, 2, 2), 0.1)
    sides[0, 0], sides[0, 1] = 0.4, 0.02  # By their corners, a and b would be far apart.
    boxes = torch.cat([centres - sides / 2, sides], -1)
    edges = video_edges(boxes, torch.tensor([[1, 2], [1, 1], [3, -1]]), 0.4, 0.2)

    def neighbours(matrix):
        return [row.nonzero()[:, 0].tolist() for row in matrix]

    assert neighbours(edges) == [[0, 1, 2], [0, 1], [0, 2], [3], [4], []]
    one_hop, two_hops = neighbourhoods(edges[None], (1, 2))[0]
    assert one_hop.equal(edges)
    assert neighbours(two_hops) == [[0, 1, 2]] * 3 + [[3], [4], []]


def test_a_node_without_neighbours_gets_no_message():
    nodes = torch.randn(1, 2, 16).double()
    edges = torch.tensor([[True, True], [False, False]])
    updated, _ = build().gn_gat(nodes, nodes, edges)
    assert (updated == nodes).all(-1).tolist() == [[False, True]]


def test_without_the_resolver_the_decoder_reads_the_previous_turn():
    model = build(textual_resolver=False).eval()
    inputs = scga_batch(2, 3, SHAPE, WORDS)
    key = model.resolve(inputs).sources[0].states
    torch.testing.assert_close(key, model.text(inputs.history).flatten(0, 1))


def test_initialisation_keeps_scales_and_favours_recent_turns():
    model = build(width=128)
    assert model.textual.project.weight.std().item() == pytest.approx((2 / 128) ** 0.5, rel=0.05)
    assert model.text.words.weight.std().item() == pytest.approx(128**-0.5, rel=0.1)
    alike = torch.ones(1, 4, 128, dtype=torch.float64)
    assert (model.selector.score_turns(alike[:, 0], alike, torch.tensor([4])).diff() > 0.2).all()
    biases = (model.head.bias, model.head.pointer_bias)
    assert [bias.mean().item() for bias in biases] == pytest.approx([-math.log(WORDS)] * 2)
