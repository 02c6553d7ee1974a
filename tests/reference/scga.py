"""SCGA literally: each question with its own copy of history and video, and padded answers."""

import torch
from torch.nn import functional as F

from tests.reference.dsr import drop
from vqa.model.scga.beam import NEVER_GENERATED
from vqa.model.scga.config import END, PAD, START, UNKNOWN


def residual(wrapper, x, sublayer):
    return x + drop(sublayer(wrapper.norm(x)), wrapper.dropout)


def heads(x, width):
    return x.unflatten(-1, (-1, width)).transpose(1, 2)


def embed(text, words):
    """Eq. 1 and 2"""
    known = torch.where(words < text.words.num_embeddings, words, UNKNOWN)
    x = text.words(known) * text.scale + text.positions[: words.shape[-1]]
    return drop(text.norm(x), text.dropout)


def mean(x, mask):
    return (x * mask[..., None]).sum(-2) / mask.sum(-1, keepdim=True).clamp(min=1)


def choose_turn(selector, question, history, said, visible):
    """Eq. 3 to 6"""
    h = mean(history, said)
    q = question[:, None].expand_as(h)
    e = (
        selector.f_e(torch.cat([q, h], -1))
        if selector.is_literal
        else selector.f_e(torch.cat([q, h, q * h], -1)).tanh()
    )
    distance = visible[:, None] - torch.arange(h.shape[1], device=h.device)
    s = selector.f_s(torch.cat([e, distance[..., None]], -1))[..., 0].masked_fill(
        distance < 1, -torch.inf
    )
    if selector.training:
        soft = ((s - torch.empty_like(s).exponential_().log()) / selector.temperature).softmax(-1)
        choice = F.one_hot(soft.argmax(1), s.shape[1]) - soft.detach() + soft
    else:
        choice = F.one_hot(s.argmax(1), s.shape[1])
    chosen = (choice[..., None, None] * history * said[..., None]).sum(1)
    return chosen, said[torch.arange(len(s)), choice.argmax(1)]


def graph_attention(module, targets, sources, edges, *, pairs=True):
    """Eq. 8 to 10. Without `pairs`, the score is split as most GAT code does."""
    j = heads(module.project(sources), module.head_width)
    i = heads(
        (module.project_target if module.is_v2 else module.project)(targets), module.head_width
    )
    if module.is_v2:
        scores = (
            F.leaky_relu(i[:, :, :, None] + j[:, :, None], 0.2) * module.a[0, :, None, None]
        ).sum(-1)
    elif pairs:
        joined = torch.cat(torch.broadcast_tensors(i[:, :, :, None], j[:, :, None]), -1)
        scores = F.leaky_relu(
            torch.einsum("nkijw,kw->nkij", joined, torch.cat([*module.a], -1)), 0.2
        )
    else:
        scores = F.leaky_relu(i @ module.a[0, ..., None] + (j @ module.a[1, ..., None]).mT, 0.2)
    alpha = scores.masked_fill(~edges, -1e30).softmax(-1) * edges
    message = drop(F.elu((alpha @ j).transpose(1, 2).flatten(2)), module.dropout)
    return targets + message + targets * message if module.gated else targets + message


def encode(model, inputs, *, pairs=True):
    words = inputs.history[inputs.dialogue]
    question, asked = embed(model.text, inputs.question), inputs.question != PAD
    history = embed(model.text, words)
    key, said = choose_turn(
        model.selector, mean(question, asked), history, words != PAD, inputs.visible
    )
    question = graph_attention(model.textual, question, key, said[:, None, None], pairs=pairs)
    features, _, valid, edges = (part[inputs.videos.video] for part in inputs.videos[:4])
    objects = model.objects.norm(model.objects.project(features.to(question.dtype)))
    objects = graph_attention(model.visual, objects, question, asked[:, None, None], pairs=pairs)
    powers = {n: torch.matrix_power(edges.float(), n) > 0 for n in set(model.config.hops)}  # Eq. 14
    near = torch.stack([powers[n] for n in model.config.hops], 1)
    objects = graph_attention(model.gn_gat, objects, objects, near, pairs=pairs)
    return [(key, said), (question, asked), (objects, valid)]


def attention(module, x, source, mask):
    keys, values = (heads(y, module.head_width) for y in module.key_value(source).chunk(2, -1))
    scores = heads(module.query(x), module.head_width) @ keys.mT / module.head_width**0.5
    weights = scores.masked_fill(~mask, -1e30).softmax(-1) * mask
    return module.out((weights @ values).transpose(1, 2).flatten(2))


def decode(model, sources, previous):
    """Eq. 16 to 19"""
    z = embed(model.text, previous)
    causal = torch.ones(z.shape[1], z.shape[1], dtype=torch.bool, device=z.device).tril()
    for layer in model.layers:
        first, *guided, last = layer.residuals
        z = residual(first, z, lambda y, at=layer: attention(at.answer, y, y, causal))
        for wrapper, module, (states, mask) in zip(guided, layer.sources, sources, strict=True):
            z = residual(
                wrapper,
                z,
                lambda y, a=module, s=states, m=mask: attention(a, y, s, m[:, None, None]),
            )
        z = residual(last, z, layer.feed_forward)
    return z


def slots(model, sources, z):
    """Eq. 20 and 21: the vocabulary's logits, then the pointer's."""
    head, (question, asked) = model.head, sources[1]
    z = head.norm(z)
    table = model.text.words.weight if head.g_voc is None else head.g_voc.weight
    pointer = head.g_z(z) @ head.g_q(question).mT / z.shape[-1] ** 0.5 + head.pointer_bias
    return torch.cat([z @ table.T + head.bias, pointer.masked_fill(~asked[:, None], -1e4)], -1)


def loss(model, inputs, previous, targets, *, pairs=True):
    sources = encode(model, inputs, pairs=pairs)
    logits = slots(model, sources, decode(model, sources, previous))
    vocabulary = torch.arange(len(model.head.bias), device=logits.device).expand(len(logits), -1)
    wanted = torch.cat([vocabulary, inputs.question], 1)[:, None] == targets[..., None]
    each = F.binary_cross_entropy_with_logits(logits, wanted.to(logits.dtype), reduction="none")
    return each.sum(-1)[targets != PAD].mean()


def next_word(model, sources, question, prefixes):
    """Log probabilities after each of one dialogue's prefixes, computed from the start."""
    sources = [
        (states.expand(len(prefixes), -1, -1), mask.expand(len(prefixes), -1))
        for states, mask in sources
    ]
    z = decode(model, sources, torch.tensor(prefixes, device=sources[0][0].device))
    chances = F.logsigmoid(slots(model, sources, z[:, -1:])[:, 0])
    known = len(model.head.bias)
    words = F.pad(chances[:, :known], (0, len(question)), value=-torch.inf)
    for place, word in enumerate(question):
        words[:, word] = torch.maximum(words[:, word], chances[:, known + place])
    return words.log_softmax(-1)


def one_dialogue(inputs, row):
    videos = inputs.videos._replace(video=inputs.videos.video[row : row + 1])
    parts = {
        name: getattr(inputs, name)[row : row + 1] for name in ("question", "dialogue", "visible")
    }
    return inputs._replace(**parts, videos=videos)


@torch.no_grad()
def beam_search(model, inputs, beams, max_length, penalty):
    """For one dialogue, with no cache: the best answer and its score."""
    sources, question = encode(model, inputs, pairs=False), inputs.question[0].tolist()
    live, best = [(0.0, [START])], (-torch.inf, [])
    for length in range(max_length + 1):
        chances = next_word(model, sources, question, [words for _, words in live])
        if length:
            ends = chances[:, END].tolist()
            best = max(
                best, *((s + end, words[1:]) for (s, words), end in zip(live, ends, strict=True))
            )
        chances[:, [*NEVER_GENERATED, END]] = -torch.inf
        gains, choices = (x.tolist() for x in chances.topk(min(beams, chances.shape[1])))
        longer = [
            (score + gain + penalty, [*words, word])
            for (score, words), *row in zip(live, gains, choices, strict=True)
            for gain, word in zip(*row, strict=True)
        ]
        live = sorted(longer, reverse=True)[:beams]
        if live[0][0] + max(penalty, 0) * (max_length - length - 1) <= best[0]:
            break
    return best[1], best[0]
