"""How DSR's `best` reads speech, without shortcuts: one question, line and token at a time.

The model's constants are written out as numbers, so that a change to one fails the comparison.
"""

import math

import torch
from torch.nn import functional as F


def _cue_at(cues, index):
    """Return the cues of one place, which are zeros beyond either end."""
    return cues[index] if 0 <= index < len(cues) else torch.zeros_like(cues[0])


def _weigh_neighbours(weights, cues, index, offsets):
    return weights @ torch.cat([_cue_at(cues, index + offset) for offset in offsets])


def read_speech(reader, query, speech, words, answers, row):
    """Return one question's logits (A,), line weights (M,) and frame scores (T,)."""
    attention, scorer = reader.attention, reader.scorer
    video = query.grouping.video[row]
    question = query.phrases.question[row]
    is_spoken = speech.tokens[video] != 0
    pieces = speech.pieces[video, is_spoken].tolist()
    lines = speech.lines[video, is_spoken]
    states = speech.states[video, is_spoken]
    is_asked = query.tokens[row] != 0
    question_states = query.states[row, is_asked]

    def embed(tokens, frozen_states):
        return attention.norm(words(tokens) + attention.project_states(frozen_states))

    # Each token gets the weight of the question's words that it repeats, over its own count.
    importance = attention.importance(embed(query.tokens[row, is_asked], question_states)).sigmoid()
    word_weights = query.phrases.membership[row][:, is_asked] * importance[:, 0]
    question_pieces = speech.question_pieces[row, is_asked]
    mentions = torch.stack(
        [
            word_weights[:, (question_pieces == piece) & (piece != 0)].sum(1) / pieces.count(piece)
            for piece in pieces
        ]
    )

    line_cues = []
    for line in range(lines.max() + 1):
        frames = speech.line_frames[video, line]
        similarity = F.cosine_similarity(question_states.mean(0), states[lines == line].mean(0), 0)
        during = query.locations.times[row] @ frames
        after = query.locations.probability_earlier[row] @ frames / max(1, frames.sum())
        time = speech.line_times[video, line]
        said = mentions[lines == line].sum(0)
        line_cues.append(torch.cat([said, similarity[None], time[None], during, after]))

    spoken_words = embed(speech.tokens[video, is_spoken], states)
    word_cues = mentions.sum(1, keepdim=True)
    scores = spoken_words @ attention.word_query(question) / len(question) ** 0.5
    for index, line in enumerate(lines):
        by_line = _weigh_neighbours(
            attention.line_cue_weights(question), line_cues, line, (0, -1, 1)
        )
        by_words = _weigh_neighbours(
            attention.word_cue_weights(question), word_cues, index, (0, -1, 1, -2, 2)
        )
        scores[index] += 2 * math.log1p(len(pieces)) * (by_line + by_words)
    weights = scores.softmax(0)
    line_weights = torch.stack([weights[lines == line].sum() for line in range(len(line_cues))])

    presence = mentions.sum(0) / (word_weights.sum(1) + 1e-6)
    times = speech.line_times[video, lines] @ mentions / (mentions.sum(0) + 0.01)
    hidden = scorer.embed_measures(torch.cat([presence, times])) * scorer.measure_gate(question)
    logits = answers.words @ (hidden + scorer.project_summary(weights @ spoken_words))
    word_gate, meaning_gate = 4 * F.softplus(scorer.match_gates(question))
    for answer, answer_pieces in enumerate(speech.answer_pieces):
        matches = [
            (weights[(torch.tensor(pieces) == piece) & (piece != 0)].sum() * len(pieces)).log1p()
            for piece in answer_pieces[answer_pieces >= 0]
        ]
        meaning = F.cosine_similarity(
            weights @ states - answers.centre, answers.states[answer] - answers.centre, 0
        )
        logits[answer] += word_gate * torch.stack(matches).mean() + meaning_gate * meaning

    during = line_weights @ speech.line_frames[video, : len(line_weights)]
    earlier = torch.stack([during[:t].sum() + during[t] / 2 for t in range(len(during))])
    during_weight, after_weight = reader.frames.relation_weights(question)
    frame_scores = 4 * (during_weight * during + after_weight * earlier / max(1, during.sum()))
    return logits, line_weights, frame_scores
