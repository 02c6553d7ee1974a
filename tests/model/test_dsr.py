"""Tests the paper's DSR model, and the layers that both models share."""

from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

from tests.helpers import assert_same_gradients, jostled
from tests.reference import dsr as literal
from tests.reference.inputs import dsr_batch
from vqa.model import layers
from vqa.model.dsr.bert import load_bert
from vqa.model.dsr.buckets import logits_by_length
from vqa.model.dsr.config import DsrConfig
from vqa.model.dsr.diversity import maximal_coding_rate, soft_orthogonality
from vqa.model.dsr.model import Dsr, DsrInput
from vqa.model.dsr.proposals import propose
from vqa.model.dsr.sampling import Grouping, Samples, trilinear_sum
from vqa.model.features import FeatureInput
from vqa.model.products import FastCpuProducts
from vqa.pretrained.hub import BERT, pretrained_file

SHAPE = (5, 3, 4, 6)  # Three different sides show a swapped axis.
CONFIG = DsrConfig(
    width=16,
    heads=2,
    hidden=24,
    fusion_layers=2,
    dropout=0,
    attention_dropout=0,
    queries=3,
    sampler_layers=2,
    sampler_heads=2,
    sampler_hidden=24,
    points=3,
)


def build(shape=SHAPE, **changes):
    """Build a tiny DSR in float64, with 20 words and 7 answers."""
    return Dsr(replace(CONFIG, **changes), 20, 7, shape).double()


@pytest.mark.parametrize(
    ("shape", "changes"),
    [
        (SHAPE, {}),
        (SHAPE, {"regulariser": "mcr", "pre_norm": True, "grid_kernel": 1}),
        ((2, 14, 14, 6), {"regulariser": "contrastive", "dependency": False}),
        (SHAPE, {"reference_points": "question", "head_reads_samples": True, "exploration": False}),
    ],
)
def test_equals_the_literal_equations(shape, changes):
    model = jostled(build(shape, **changes))
    inputs = dsr_batch([3, 1, 2], shape, 20)
    fast = model(inputs)
    logits, diversity = literal.forward(model, inputs)
    torch.testing.assert_close((fast.logits, fast.diversity), (logits, diversity))
    assert_same_gradients(
        model, fast.logits.sin().sum() + fast.diversity, logits.sin().sum() + diversity
    )


@pytest.mark.parametrize("sampling", ["deformable", "random", "dense", "sparse"])
def test_padding_and_batching_change_no_answer(sampling):
    model = build(sampling=sampling).eval()
    inputs = dsr_batch([3, 1, 2], SHAPE, 20)
    together = model(inputs).logits
    for row, video in enumerate(inputs.grouping.video):
        length = int((inputs.tokens[row] != 0).sum())
        alone = DsrInput(
            inputs.tokens[row, :length][None],
            inputs.governors[row, :length][None],
            inputs.grids[video][None],
            Grouping(torch.tensor([0]), 1),
        )
        torch.testing.assert_close(model(alone).logits[0], together[row])


def test_evaluating_by_length_changes_no_answer(monkeypatch):
    model = build()
    inputs = dsr_batch([3, 1, 3], SHAPE, 20)
    whole = model(inputs).logits
    monkeypatch.setattr("vqa.model.dsr.buckets.CACHED_ACTIVATIONS", 700)  # a few rows a chunk
    torch.testing.assert_close(logits_by_length(model.eval(), inputs), whole)


@pytest.mark.parametrize("bias", [True, False])
def test_products_as_convolutions_equal_linear_layers(bias):
    layer = torch.nn.Linear(512, 640, bias)
    x = torch.randn(70, 4, 512).transpose(0, 1)
    with FastCpuProducts():
        fast = layer(x)
    torch.testing.assert_close(fast, layer(x), rtol=1e-4, atol=1e-4)


def test_sampled_positions_depend_on_the_question():
    points = build()(dsr_batch([2], SHAPE, 20)).samples[0].points
    assert (points[0] - points[1]).abs().max() > 0.05


@torch.no_grad()
def test_order_of_frames_is_known_through_the_time_embedding():
    """The sampler is off, because its points at fixed times would also reveal the order."""
    model = build(tokens="global")
    inputs = dsr_batch([2], SHAPE, 20)
    backwards = inputs._replace(grids=inputs.grids.flip(1))
    time_embeddings = model.visual.encoder.time
    torch.testing.assert_close(time_embeddings.float(), layers.sinusoids(5, 16, 5))
    assert not torch.allclose(model(backwards).logits, model(inputs).logits)
    time_embeddings.zero_()
    torch.testing.assert_close(model(backwards).logits, model(inputs).logits)


def test_the_parse_matters():
    model = build()
    inputs = dsr_batch([2], SHAPE, 20)
    other_parse = inputs._replace(governors=torch.zeros_like(inputs.governors))
    assert not torch.allclose(model(other_parse).logits, model(inputs).logits)


@pytest.mark.parametrize(
    ("changes", "frames"),
    [
        ({"sampling": "dense", "dense_frames": 4}, [2, 6, 10, 14]),
        ({"sampling": "sparse", "sparse_clips": 2}, [3, 4, 11, 12]),
    ],
)
def test_the_baselines_frames_are_spread_over_the_video(changes, frames):
    shape = 16, *SHAPE[1:]
    model = build(shape, **changes).eval()
    inputs = dsr_batch([1], shape, 20)
    grids = inputs.grids.double().requires_grad_()
    model(inputs._replace(grids=grids)).logits.sum().backward()
    frame_has_gradient = grids.grad[0].flatten(1).any(1)
    assert frame_has_gradient.nonzero()[:, 0].tolist() == frames


@torch.no_grad()
def test_initialisation_spreads_the_points_and_leaves_the_words_nearly_alone():
    model = build(width=64, queries=4)
    inputs = dsr_batch([3], SHAPE, 20)
    reference_times = model.visual.sampler.reference.sigmoid()[:, 0]
    assert reference_times.tolist() == pytest.approx([1 / 8, 3 / 8, 5 / 8, 7 / 8])
    words = torch.randn(*inputs.tokens.shape, 64, dtype=torch.float64)
    word_states = model.question.contextualise(words, inputs.tokens != 0, inputs.governors)
    assert torch.cosine_similarity(word_states, words, -1).min() > 0.8
    for layer in model.question.layers:  # Only a pre-norm layer lets its input's scale through.
        assert layer(10 * words, inputs.tokens != 0, inputs.governors).std() > 9


@pytest.mark.parametrize("masked", [True, False])
def test_buckets_change_no_result_and_are_few(masked):
    q, k, v = (torch.randn(3, 2, n, 4, dtype=torch.float64, requires_grad=True) for n in (5, 7, 7))
    mask = (torch.arange(7) < torch.tensor([[7], [2], [4]]))[:, None, None] if masked else None
    bucketed = layers.attend_in_buckets(q, k, v, mask, 0.0)
    plain = layers.attend(q, k, v, mask)
    torch.testing.assert_close(bucketed, plain)
    torch.testing.assert_close(
        torch.autograd.grad(bucketed.sin().sum(), (q, k, v)),
        torch.autograd.grad(plain.sin().sum(), (q, k, v)),
    )
    assert sorted(set(map(layers.round_up_to_bucket, range(2, 513)))) == [
        32,
        64,
        96,
        128,
        192,
        256,
        384,
        512,
    ]


def test_trilinear_sampling_by_hand():
    values = torch.arange(24.0).view(1, 2, 3, 4, 1, 1)
    points = torch.tensor([[1, 2, 3], [0.5, 1, 0.5], [1, 2, 3.5], [-1, 0, 0]]).view(1, 4, 1, 1, 3)
    sampled = trilinear_sum(
        values, Samples(points, torch.ones(1, 4, 1, 1)), Grouping(torch.tensor([0]), 1)
    )
    assert sampled.flatten().tolist() == [23, 10.5, 11.5, 0]


def test_the_best_cells_are_proposed_and_exploring_draws_cells_by_their_softmax():
    scores = torch.full((2000, 1, 1, 2, 3, 4), -30.0)
    scores[..., 1, 2, 3] = torch.tensor(3.0).log()  # three times as likely as the next cell
    scores[..., 0, 1, 2] = 0
    best = propose(scores, 2, explore=False)
    assert best.points[0, 0, 0].tolist() == [[1, 2, 3], [0, 1, 2]]
    assert best.weights[0].flatten().tolist() == pytest.approx([0.75, 0.25])
    drawn = propose(scores, 1, explore=True)
    assert drawn.points[..., 0].mean() == pytest.approx(0.75, abs=0.03)


@torch.no_grad()
def test_questions_have_unlike_contexts_from_the_start():
    def context_correlation(words_in_context):
        model = Dsr(replace(CONFIG, width=64, words_in_context=words_in_context), 1000, 7, SHAPE)
        inputs = dsr_batch([40], SHAPE, 1000, (8, 8))
        mask = inputs.tokens != 0
        words = model.question(inputs.tokens, mask, inputs.governors)
        return torch.corrcoef(model.question_context(inputs.tokens, words, mask)).mean()

    assert context_correlation(True) < 0.5 * context_correlation(False)


def test_regularisers_prefer_diverse_tokens_at_any_scale():
    diverse = 1000 * torch.eye(3, 8)[None]
    same = torch.ones(1, 3, 8)
    assert [float(soft_orthogonality(x)) for x in (diverse, same)] == pytest.approx(
        [0, 6], abs=1e-4
    )
    assert maximal_coding_rate(diverse, 0.5) < maximal_coding_rate(same, 0.5)


def test_fast_dropout_drops_its_share_and_keeps_the_mean():
    dropout = layers.Dropout(0.3)
    ones = torch.ones(333, 301)
    dropped = dropout(ones)
    assert [(dropped == 0).float().mean(), dropped.mean()] == pytest.approx([0.3, 1], abs=0.01)
    assert dropout.eval()(ones).equal(ones)


def test_feature_input_standardises_and_drops_whole_channels():
    layer = FeatureInput(40, 0.5, standardise=True, power=0.5)
    weight = torch.ones(1)
    stored = (9 * torch.randn(3, 50, 40) + 5).half()
    original = stored.clone()
    layer.fit(stored.flatten(0, 1))
    dropped = layer(stored, weight)
    plain = layer.eval()(stored, weight)
    assert plain.mean((0, 1)).abs().max() < 1e-4 and stored.equal(original)
    kept_channels = dropped.ne(0).any(1, keepdim=True)
    torch.testing.assert_close(dropped, 2 * plain * kept_channels)
    assert 0.3 < kept_channels.float().mean() < 0.7


def test_bf16_is_close_to_fp32():
    model = build().float().eval()
    inputs = dsr_batch([3, 1], SHAPE, 20)
    exact = model(inputs)
    with torch.autocast("cpu", torch.bfloat16):
        rounded = model(inputs)
    assert rounded.samples[0].points.dtype == rounded.diversity.dtype == torch.float32
    torch.testing.assert_close(rounded.logits.float(), exact.logits, atol=0.03, rtol=0)


@pytest.mark.slow
@torch.no_grad()
def test_bert_weights_give_what_transformers_gives():
    transformers = pytest.importorskip("transformers")
    model = Dsr(DsrConfig(text_layers=0, dependency=False), 30522, 2, None).eval()
    load_bert(model, load_file(pretrained_file(BERT, "model.safetensors", "")))
    tokens = torch.tensor(
        [[101, 2054, 2003, 2002, 2725, 1029, 102], [101, 2339, 1029, 102, 0, 0, 0]]
    )
    expected = transformers.BertModel.from_pretrained(BERT).eval()(tokens, tokens != 0)
    cls_state = model.fuse(model.question(tokens, tokens != 0, tokens), tokens != 0)
    torch.testing.assert_close(cls_state, expected.last_hidden_state[:, 0], atol=1e-4, rtol=0)
    with pytest.raises(ValueError, match="here"):
        load_bert(build(), load_file(pretrained_file(BERT, "model.safetensors", "")))
