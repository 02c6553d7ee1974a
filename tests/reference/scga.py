"""SCGA without shortcuts: a copy of the history and video for each question, and padded answers.

A source is a pair of states and mask that the decoder attends to. With `split_score`, graph
attention computes Eq. 8's score as two scalars, as most GAT code does, and not for each pair.
"""

from functools import partial
from typing import NamedTuple

import torch
from torch.nn import functional as F

from tests.reference.dsr import apply_dropout, split_heads
from vqa.model.scga.beam import LOOKAHEAD, NEVER_GENERATED
from vqa.model.scga.config import END, PAD, START, UNKNOWN


class Hypothesis(NamedTuple):
    score: float
    words: list[int]  # without START


def pre_norm_residual(wrapper, x, sublayer):
    return x + apply_dropout(sublayer(wrapper.norm(x)), wrapper.dropout)


def masked_mean(x, mask):
    return (x * mask[..., None]).sum(-2) / mask.sum(-1, keepdim=True).clamp(min=1)


def embed(encoder, word_ids):
    """Eq. 1 and 2: normalise the sum of the word and position embeddings."""
    known_ids = torch.where(word_ids < encoder.words.num_embeddings, word_ids, UNKNOWN)
    embeddings = encoder.words(known_ids) * encoder.scale + encoder.positions[: word_ids.shape[-1]]
    return apply_dropout(encoder.norm(embeddings), encoder.dropout)


def choose_turn(selector, question_mean, history, history_mask, visible_turns):
    """Eq. 3 to 6: return the states and the mask of the turn chosen for each question."""
    h = masked_mean(history, history_mask)
    q = question_mean[:, None].expand_as(h)
    if selector.is_literal:  # Eq. 3
        e = selector.f_e(torch.cat([q, h], -1))
    else:
        e = selector.f_e(torch.cat([q, h, q * h], -1)).tanh()
    turn_count = h.shape[1]
    turns_ago = visible_turns[:, None] - torch.arange(turn_count, device=h.device)
    scores = selector.f_s(torch.cat([e, turns_ago[..., None]], -1))[..., 0]  # Eq. 4
    scores = scores.masked_fill(turns_ago < 1, -torch.inf)

    if selector.training:  # Eq. 5, with a straight-through gradient
        gumbel_noise = -torch.empty_like(scores).exponential_().log()
        soft_choice = ((scores + gumbel_noise) / selector.temperature).softmax(-1)
        choice = F.one_hot(soft_choice.argmax(1), turn_count) - soft_choice.detach() + soft_choice
    else:
        choice = F.one_hot(scores.argmax(1), turn_count)
    key_history = (choice[..., None, None] * history * history_mask[..., None]).sum(1)  # Eq. 6
    return key_history, history_mask[torch.arange(len(scores)), choice.argmax(1)]


def edge_scores(module, targets, messages, split_score):
    """Return Eq. 8's logit for each head, target node and projected source node."""
    project = module.project_target if module.is_v2 else module.project
    v_i = split_heads(project(targets), module.head_width)
    v_j = messages
    if module.is_v2:
        pairs = F.leaky_relu(v_i[:, :, :, None] + v_j[:, :, None], 0.2)
        return (pairs * module.a[0, :, None, None]).sum(-1)
    if split_score:
        target_scores = v_i @ module.a[0, ..., None]
        source_scores = v_j @ module.a[1, ..., None]
        return F.leaky_relu(target_scores + source_scores.mT, 0.2)
    pairs = torch.cat(torch.broadcast_tensors(v_i[:, :, :, None], v_j[:, :, None]), -1)
    whole_a = torch.cat([module.a[0], module.a[1]], -1)
    return F.leaky_relu(torch.einsum("nkijw,kw->nkij", pairs, whole_a), 0.2)


def graph_attention(module, targets, sources, edges, *, split_score=False):
    """Eq. 8 to 10: add to each target node the messages of its neighbours among the sources."""
    messages = split_heads(module.project(sources), module.head_width)
    scores = edge_scores(module, targets, messages, split_score)
    alpha = scores.masked_fill(~edges, -1e30).softmax(-1) * edges
    update = apply_dropout(F.elu((alpha @ messages).transpose(1, 2).flatten(2)), module.dropout)
    if module.gated:
        return targets + update + targets * update
    return targets + update


def encode(model, inputs, *, split_score=False):
    """Eq. 1 to 15: return the three sources, which are the key history, question and video."""
    attend = partial(graph_attention, split_score=split_score)
    history_ids = inputs.history[inputs.dialogue]
    question = embed(model.text, inputs.question)
    question_mask = inputs.question != PAD
    history = embed(model.text, history_ids)
    question_mean = masked_mean(question, question_mask)
    key_history, key_mask = choose_turn(
        model.selector, question_mean, history, history_ids != PAD, inputs.visible_turns
    )
    question = attend(model.textual, question, key_history, key_mask[:, None, None])  # Eq. 7 to 10

    videos = inputs.videos
    features = videos.features[videos.video].to(question.dtype)
    objects = model.objects.norm(model.objects.project(features))
    objects = attend(model.visual, objects, question, question_mask[:, None, None])  # Eq. 11, 12
    edges = videos.edges[videos.video].float()
    reachable = {n: torch.matrix_power(edges, n) > 0 for n in set(model.config.hops)}  # Eq. 14
    edges_by_head = torch.stack([reachable[n] for n in model.config.hops], 1)
    objects = attend(model.gn_gat, objects, objects, edges_by_head)  # Eq. 15
    object_mask = videos.valid[videos.video]
    return [(key_history, key_mask), (question, question_mask), (objects, object_mask)]


def attention(module, x, *, mask, source=None):
    """Compute multi-head attention from x to a source, or to x itself if there is none."""
    keys, values = module.key_value(x if source is None else source).chunk(2, -1)
    keys = split_heads(keys, module.head_width)
    values = split_heads(values, module.head_width)
    queries = split_heads(module.query(x), module.head_width)
    scores = queries @ keys.mT / module.head_width**0.5
    weights = scores.masked_fill(~mask, -1e30).softmax(-1) * mask
    return module.out((weights @ values).transpose(1, 2).flatten(2))


def decode(model, sources, previous_words):
    """Eq. 16 to 19: return the decoder's state z after each of the previous words."""
    z = embed(model.text, previous_words)
    causal_mask = torch.ones(z.shape[1], z.shape[1], dtype=torch.bool, device=z.device).tril()
    for layer in model.layers:
        first, *middle, last = layer.residuals
        z = pre_norm_residual(first, z, partial(attention, layer.answer, mask=causal_mask))
        for wrapper, module, (states, mask) in zip(middle, layer.sources, sources, strict=True):
            attend_to_source = partial(attention, module, source=states, mask=mask[:, None, None])
            z = pre_norm_residual(wrapper, z, attend_to_source)
        z = pre_norm_residual(last, z, layer.feed_forward)
    return z


def output_logits(model, sources, z):
    """Eq. 20 and 21: return the vocabulary's logits followed by the pointer's, in one tensor."""
    head = model.head
    question, question_mask = sources[1]
    z = head.norm(z)
    output_weight = model.text.words.weight if head.g_voc is None else head.g_voc.weight
    word_logits = z @ output_weight.T + head.bias
    pointer_logits = head.g_z(z) @ head.g_q(question).mT / z.shape[-1] ** 0.5 + head.pointer_bias
    return torch.cat([word_logits, pointer_logits.masked_fill(~question_mask[:, None], -1e4)], -1)


def loss(model, inputs, previous_words, targets, *, split_score=False):
    """Return the binary cross-entropy, where every logit of the target word is a positive."""
    sources = encode(model, inputs, split_score=split_score)
    logits = output_logits(model, sources, decode(model, sources, previous_words))
    vocabulary = torch.arange(len(model.head.bias), device=logits.device).expand(len(logits), -1)
    word_of_logit = torch.cat([vocabulary, inputs.question], 1)
    labels = (word_of_logit[:, None] == targets[..., None]).to(logits.dtype)
    losses = F.binary_cross_entropy_with_logits(logits, labels, reduction="none")
    return losses.sum(-1)[targets != PAD].mean()


def next_word_log_probabilities(model, sources, question, prefixes):
    """Score every next word after each prefix of one dialogue's answer, without any cache."""
    sources = [
        (states.expand(len(prefixes), -1, -1), mask.expand(len(prefixes), -1))
        for states, mask in sources
    ]
    z = decode(model, sources, torch.tensor(prefixes, device=model.head.bias.device))
    scores = F.logsigmoid(output_logits(model, sources, z[:, -1:])[:, 0])
    vocabulary_size = len(model.head.bias)
    word_scores = F.pad(scores[:, :vocabulary_size], (0, len(question)), value=-torch.inf)
    for position, word in enumerate(question):
        copy_score = scores[:, vocabulary_size + position]
        word_scores[:, word] = torch.maximum(word_scores[:, word], copy_score)
    return word_scores.log_softmax(-1)


def single_question(inputs, row):
    """Return the batch with only the question in this row."""
    rows = slice(row, row + 1)
    return inputs._replace(
        question=inputs.question[rows],
        dialogue=inputs.dialogue[rows],
        visible_turns=inputs.visible_turns[rows],
        videos=inputs.videos._replace(video=inputs.videos.video[rows]),
    )


def extend_beams(beams, log_probabilities, beam_size, word_bonus):
    """Add each likely next word to each hypothesis, and return the best results, best first."""
    log_probabilities[:, [*NEVER_GENERATED, END]] = -torch.inf
    top = log_probabilities.topk(min(beam_size, log_probabilities.shape[1]))
    extended = []
    for beam, scores, words in zip(beams, top.values.tolist(), top.indices.tolist(), strict=True):
        for score, word in zip(scores, words, strict=True):
            extended.append(Hypothesis(beam.score + score + word_bonus, [*beam.words, word]))
    return sorted(extended, reverse=True)[:beam_size]


@torch.no_grad()
def beam_search(model, inputs, beam_size, max_length, length_penalty):
    """Search for the best answer to a single question, without any cache."""
    sources = encode(model, inputs, split_score=True)
    question = inputs.question[0].tolist()
    beams = [Hypothesis(0.0, [])]
    best = Hypothesis(-torch.inf, [])
    word_bonus, exponent = length_penalty, 0
    if model.config.normalise_length:
        word_bonus, exponent = 0, length_penalty
    for length in range(max_length + 1):
        prefixes = [[START, *beam.words] for beam in beams]
        log_probabilities = next_word_log_probabilities(model, sources, question, prefixes)
        if length == max_length and model.config.normalise_length:
            log_probabilities[:, END] = 0
        if length > 0:
            for beam, end_score in zip(beams, log_probabilities[:, END].tolist(), strict=True):
                score = (beam.score + end_score) / (length + 1) ** exponent
                best = max(best, Hypothesis(score, beam.words))
        beams = extend_beams(beams, log_probabilities, beam_size, word_bonus)
        bonus_to_come = max(word_bonus, 0) * (max_length - length - 1)
        length_in_reach = min(length + 1 + LOOKAHEAD, max_length)
        if beams[0].score / (length_in_reach + 1) ** exponent + bonus_to_come <= best.score:
            break
    return best
