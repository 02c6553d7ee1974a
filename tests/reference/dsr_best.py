"""DSR's `best` without shortcuts: one question at a time with its video, and no padding.

The model's constants are written out as numbers, so that a change to one fails the comparison.

Shapes: L tokens, P phrases, A answers, T by h by w cells, d width.
"""

from itertools import combinations

import torch
from torch.nn import functional as F

from tests.reference.dsr import best_cells, encoder_layer, interpolate, points_around, residual


def find_phrases(finder, tokens, governors, frozen_states):
    """Step 1: return the tokens' membership (L, P), each phrase's vector and the question's."""
    encoder = finder.encoder
    length = len(tokens)
    phrase_count = finder.assign.out_features
    embeddings = encoder.words(tokens)
    states = embeddings + finder.project_states(frozen_states) + encoder.positions.weight[:length]
    states = encoder.norm(states)[None]
    token_mask = torch.ones(1, length, dtype=torch.bool)
    for layer in encoder.layers:
        states = encoder_layer(layer, states, token_mask, governors[None])
    states = states[0]

    positions = [index / (length - 1) for index in range(length)]
    centres = [(phrase + 0.5) / phrase_count for phrase in range(phrase_count)]
    prior = [[-8 * (position - centre) ** 2 for centre in centres] for position in positions]
    membership = (finder.assign(states) + states.new_tensor(prior)).softmax(1)
    phrase_sums = [(weights[:, None] * embeddings).sum(0) for weights in membership.T]
    meanings = [total / total.square().mean().sqrt() for total in phrase_sums]
    return membership, meanings, finder.summarise(torch.cat([*meanings, states.mean(0)]))


def compare(phrase_times, appearance_scores, presences):
    """Step 3: return four measurements of each phrase and two of each pair, as one vector."""
    frame_count = len(phrase_times[0])
    frame_times = torch.linspace(-2, 2, frame_count, dtype=phrase_times[0].dtype)
    expected_times = [times @ frame_times for times in phrase_times]
    best_matches = [scores.exp().mean().log() for scores in appearance_scores]
    brevities = [times @ (frame_count * times + 1e-6).log() for times in phrase_times]
    # joint[s, t] is the probability that the first phrase is in frame s and the second in frame t.
    joints = [torch.outer(first, second) for first, second in combinations(phrase_times, 2)]
    orders = [2 * (joint.triu(1).sum() - joint.tril(-1).sum()) for joint in joints]
    overlaps = [(frame_count * joint.trace() + 0.01).log() for joint in joints]
    return torch.stack(expected_times + best_matches + presences + brevities + orders + overlaps)


def choose_points(sampler, question, phrase_scores, phrase_times, positions, cells):
    """Step 4: yield the points and the weights of each query."""
    module = sampler.references
    shape = (module.config.queries, module.config.phrases)
    phrase_weights = module.phrase_weights(question).view(shape)
    after_weights = module.after_weights(question).view(shape)
    during_weights = module.during_weights(question).view(shape)
    position_queries = module.position_queries(question).chunk(module.config.queries)
    cell_norms = cells.detach().norm(dim=-1) + 1e-6
    salience = torch.stack([(frame / frame.log().mean().exp()).log() for frame in cell_norms])

    for query, position_query in enumerate(position_queries):
        scores = positions @ position_query / len(position_query) ** 0.5 + 6 * salience
        for phrase, times in enumerate(phrase_times):
            earlier = torch.stack([times[:t].sum() + times[t] / 2 for t in range(len(times))])
            relation = (
                after_weights[query, phrase] * earlier + during_weights[query, phrase] * times
            )
            scores = scores + phrase_weights[query, phrase] * phrase_scores[phrase]
            scores = scores + 4 * relation[:, None, None]
        references = best_cells(scores, module.config.proposals)
        yield points_around(sampler.offsets, question, query, *references)


def bag_of_words(word_embeddings, answers):
    """Return the unit-length sum (A, d) of each answer's word embeddings, without its padding."""
    sums = [word_embeddings(tokens[tokens != 0]).sum(0) for tokens in answers]
    return F.normalize(torch.stack(sums), dim=1)


def score_answers(model, hidden_state, visual_summary):
    """Step 5: score each answer against the hidden state, and its appearance against the video."""
    scorer = model.scorer
    text_parts = (scorer.texts - scorer.centre).split(list(scorer.text_widths), 1)
    texts = torch.cat([F.normalize(part, dim=1) for part in text_parts], 1)
    word_vectors = bag_of_words(model.phrases.encoder.words, model.answer_tokens)
    answer_vectors = word_vectors + texts @ scorer.to_text.weight + scorer.weight
    appearances = bag_of_words(model.looks, model.answer_tokens)
    return answer_vectors @ hidden_state + scorer.bias + appearances @ visual_summary


def frame_similarity(model, question, pooled_frames, samples):
    """Step 5: return each answer's similarity to the mean frame and to the sampled frames."""
    frames = F.normalize(pooled_frames, dim=1) - model.similarity.centre
    sampled_frames = []
    for points, weights in samples:
        times_only = points * points.new_tensor([1, 0, 0])
        sampled_frames.append(weights @ interpolate(frames[:, None, None], times_only))
    whole_gate, sampled_gate = F.softplus(model.similarity.gates(question))
    video_vector = whole_gate * frames.mean(0) + sampled_gate * torch.stack(sampled_frames).mean(0)
    return 15 * model.scorer.texts[:, -len(video_vector) :] @ video_vector


def answer_question(model, tokens, governors, frozen_states, grids, pooled_frames):
    """Return one question's logits (A,), and the sum of its phrases' appearance vectors (d,)."""
    membership, meanings, question = find_phrases(model.phrases, tokens, governors, frozen_states)
    volume = model.video.project(grids)
    video_mean = volume.mean((0, 1, 2))
    cells = volume - video_mean
    spatial_positions = model.positions.row[:, None] + model.positions.column
    positions = model.positions.time[:, None, None] + spatial_positions

    # Step 2: locate each phrase.
    appearances = [(weights[:, None] * model.looks(tokens)).sum(0) for weights in membership.T]
    appearance_scores = [2 * cells @ appearance for appearance in appearances]
    phrase_scores = [
        scores + positions @ model.locator.position_query(meaning) / len(meaning) ** 0.5
        for scores, meaning in zip(appearance_scores, meanings, strict=True)
    ]
    times = [scores.flatten().softmax(0).view_as(scores).sum((1, 2)) for scores in phrase_scores]
    presences = [video_mean @ appearance for appearance in appearances]

    # Step 3: compare the phrases.
    measures = compare(times, appearance_scores, presences)
    hidden_state = question + model.comparison.embed(measures) * model.comparison.gate(question)
    hidden_state = residual(model.around_feed_forward, hidden_state, model.feed_forward)

    # Step 4: sample the video.
    samples = list(choose_points(model.sampler, question, phrase_scores, times, positions, cells))
    values = cells + spatial_positions - spatial_positions.mean((0, 1))
    sampled = torch.stack([weights @ interpolate(values, points) for points, weights in samples])
    gates = model.read_gates(question).sigmoid()
    visual_summary = gates[0] * video_mean + gates[1:] @ sampled / len(sampled)

    # Step 5: score the answers.
    logits = score_answers(model, hidden_state, visual_summary)
    logits = logits + frame_similarity(model, question, pooled_frames, samples)
    return logits, sum(appearances)


def forward(model, inputs):
    """Answer a batch's questions one at a time, and return the logits and the mention loss."""
    tokens, governors, grids, grouping = inputs.base
    grids = grids.double()
    video_means = model.video.project(grids).mean((1, 2, 3))
    all_logits = []
    mention_losses = []
    for row, video in enumerate(grouping.video):
        is_token = tokens[row] != 0
        logits, appearance = answer_question(
            model,
            tokens[row, is_token],
            governors[row, is_token],
            inputs.states[row, is_token],
            grids[video],
            inputs.pooled[video],
        )
        all_logits.append(logits)
        mention_losses.append(-(video_means @ appearance).log_softmax(0)[video])
    return torch.stack(all_logits), torch.stack(mention_losses).mean()
