"""DSR's `best` literally: one question at a time with its own video, and no padding."""

from itertools import combinations

import torch
from torch.nn import functional as F

from tests.reference.dsr import best_cells, encoder_layer, interpolate, points_around, residual


def find_phrases(finder, tokens, governors, states):
    """Each token's share in each phrase (L, P), the phrases' meanings, and the question."""
    text, length, count = finder.encoder, len(tokens), finder.assign.out_features
    embeddings = text.words(tokens)
    x = text.norm(embeddings + finder.project_states(states) + text.positions.weight[:length])[None]
    for layer in text.layers:
        x = encoder_layer(layer, x, torch.ones(1, length, dtype=torch.bool), governors[None])
    prior = [
        [-8 * (at / (length - 1) - (phrase + 0.5) / count) ** 2 for phrase in range(count)]
        for at in range(length)
    ]
    shares = (finder.assign(x[0]) + x.new_tensor(prior)).softmax(1)
    sums = [(share[:, None] * embeddings).sum(0) for share in shares.T]
    meanings = [one / one.square().mean().sqrt() for one in sums]
    return shares, meanings, finder.summarise(torch.cat([*meanings, x[0].mean(0)]))


def compare(times, appearances, presences):
    frames = len(times[0])
    clock = torch.linspace(-2, 2, frames, dtype=times[0].dtype)
    pairs = list(combinations(times, 2))
    joint = [torch.outer(first, second) for first, second in pairs]
    return torch.stack(
        [
            *(time @ clock for time in times),
            *(scores.exp().mean().log() for scores in appearances),
            *presences,
            *(time @ (frames * time + 1e-6).log() for time in times),
            *(2 * (both.triu(1).sum() - both.tril(-1).sum()) for both in joint),
            *((frames * both.trace() + 0.01).log() for both in joint),
        ]
    )


def sample(sampler, question, scores, times, positions, cells):
    """For each query, its points and their weights."""
    module = sampler.references
    queries, phrases = module.config.queries, module.config.phrases
    by_phrase, after, during = (
        layer(question).view(queries, phrases)
        for layer in (module.phrase_weights, module.after_weights, module.during_weights)
    )
    size = cells.detach().norm(dim=-1) + 1e-6
    salience = torch.stack([(frame / frame.log().mean().exp()).log() for frame in size])
    for query, wanted in enumerate(module.position_queries(question).chunk(queries)):
        total = positions @ wanted / len(wanted) ** 0.5 + 6 * salience
        for phrase, time in enumerate(times):
            earlier = torch.stack([time[:t].sum() + time[t] / 2 for t in range(len(time))])
            relation = after[query, phrase] * earlier + during[query, phrase] * time
            total = total + by_phrase[query, phrase] * scores[phrase] + 4 * relation[:, None, None]
        references = best_cells(total, module.config.proposals)
        yield points_around(sampler.offsets, question, query, *references)


def spelled(table, answers):
    return torch.stack([F.normalize(table(row[row != 0]).sum(0), dim=0) for row in answers])


def one_question(model, tokens, governors, states, grids, pooled):
    """Its logits, and what all of its phrases together look like."""
    shares, meanings, question = find_phrases(model.phrases, tokens, governors, states)
    cells = model.video.project(grids)
    whole = cells.mean((0, 1, 2))
    place = model.positions.row[:, None] + model.positions.column
    positions = model.positions.time[:, None, None] + place

    looks = [(share[:, None] * model.looks(tokens)).sum(0) for share in shares.T]
    appearances = [2 * (cells - whole) @ look for look in looks]
    scores = [
        appearance + positions @ model.locator.position_query(meaning) / len(meaning) ** 0.5
        for appearance, meaning in zip(appearances, meanings, strict=True)
    ]
    times = [one.flatten().softmax(0).view_as(one).sum((1, 2)) for one in scores]

    measured = compare(times, appearances, [whole @ look for look in looks])
    hidden = question + model.comparison.embed(measured) * model.comparison.gate(question)
    hidden = residual(model.around_feed_forward, hidden, model.feed_forward)

    samples = list(sample(model.sampler, question, scores, times, positions, cells - whole))
    values = cells - whole + place - place.mean((0, 1))
    gates = model.read_gates(question).sigmoid()
    read = torch.stack([weights @ interpolate(values, points) for points, weights in samples])
    seen = gates[0] * whole + gates[1:] @ read / len(read)

    scorer, answers = model.scorer, model.answer_tokens
    parts = (scorer.texts - scorer.centre).split(list(scorer.text_widths), 1)
    texts = torch.cat([F.normalize(part, dim=1) for part in parts], 1)
    vectors = spelled(model.phrases.encoder.words, answers) + texts @ scorer.to_text.weight
    logits = (vectors + scorer.weight) @ hidden + scorer.bias + spelled(model.looks, answers) @ seen

    frames = F.normalize(pooled, dim=1) - model.similarity.centre
    at_points = [
        weights @ interpolate(frames[:, None, None], points * points.new_tensor([1, 0, 0]))
        for points, weights in samples
    ]
    whole_gate, sampled_gate = F.softplus(model.similarity.gates(question))
    shown = whole_gate * frames.mean(0) + sampled_gate * torch.stack(at_points).mean(0)
    return logits + 15 * scorer.texts[:, -len(shown) :] @ shown, sum(looks)


def forward(model, inputs):
    """Logits and the mention loss."""
    tokens, governors, grids, grouping = inputs.base
    grids = grids.double()
    wholes = model.video.project(grids).mean((1, 2, 3))
    logits, losses = [], []
    for row, video in enumerate(grouping.video):
        text = (part[row, tokens[row] != 0] for part in (tokens, governors, inputs.states))
        scores, look = one_question(model, *text, grids[video], inputs.pooled[video])
        logits.append(scores)
        losses.append(-(wholes @ look).log_softmax(0)[video])
    return torch.stack(logits), torch.stack(losses).mean()
