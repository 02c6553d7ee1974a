"""The video in SCGA's `best`, literally: one dialogue, and logits over the whole vocabulary."""

import torch
from torch.nn import functional as F

from vqa.model.scga.resolvers import QUESTION


def ridge(x, y):
    return x.T @ torch.linalg.solve(x @ x.T + 3 * torch.eye(len(x), dtype=x.dtype), y)


def prior_weights(x, y):
    """Each word's ridge weights, times the trust earned when one video at a time is left out."""
    others = ~torch.eye(len(x), dtype=torch.bool)
    left_out = torch.stack(
        [one @ ridge(x[rest], y[rest]) for one, rest in zip(x, others, strict=True)]
    )
    z_score = ((left_out * y).sum(0) / left_out.norm(dim=0) / y.norm(dim=0) * len(x) ** 0.5).relu()
    return ridge(x, y) * z_score**2 / (z_score**2 + 16)


def log_ratio(prior, feature):
    expected = (
        prior.frequency + F.normalize((feature - prior.mean) * prior.scale, dim=0) @ prior.weight
    )
    return (expected.clamp(min=0) + 0.02).log() - (prior.frequency + 0.02).log()


def added_logits(bridge, text, states, videos, decoder_states):
    """For one dialogue without padding, whose nodes are all valid: (L, reply words)."""
    features = videos.features[0].to(states.dtype)
    objects = bridge.resolvers.objects(videos.features, videos.boxes_xywh)[0]
    by_prior = torch.stack([log_ratio(bridge.prior, one) for one in features])
    affinity = by_prior + 0.05 * bridge.looks(objects)
    in_prompt = torch.isin(bridge.words, text.ids)
    named = by_prior[:, in_prompt].amax(1).clamp(min=0)
    marked = objects + named[:, None] * bridge.mark
    resolved = bridge.resolvers.resolve(text, states, marked[None], videos)
    reader, heads = bridge.reader, bridge.config.heads
    question, keys = resolved.words[text.turns == QUESTION].mean(0), reader.key(resolved.nodes[0])
    likeness = bridge.likeness(text.mentions, videos.features, videos.video)
    vote = bridge.lookup(text.ids, text.ids >= 0, resolved.nodes, resolved.valid, likeness)[0]
    prior = log_ratio(bridge.prior, features.mean(0)).masked_fill(in_prompt, 0)

    rows = []
    for position, state in enumerate(decoder_states):
        token = reader.states(state) + question
        graph = vote if position == 0 else 0
        each_head = reader.gates(token), reader.query(token).chunk(heads), keys.chunk(heads, 1)
        for gate, q, k in zip(*each_head, strict=True):
            graph = (
                graph
                + gate
                * (4 * F.cosine_similarity(k - k.mean(0), q[None])).softmax(0)
                @ affinity
                / heads
            )
        rows.append(bridge.graph_weight * graph + bridge.prior_weight * prior)
    return torch.stack(rows)


def next_token_logits(speaker, batch, written):
    """The logits before and after each token written so far, by T5's own forward pass."""
    language, states = speaker.language, batch.states.float()
    previous = torch.tensor([[language.config.decoder_start_token_id, *written]])
    given = {"encoder_outputs": (states,), "decoder_input_ids": previous}
    output = language(**given, output_hidden_states=True)
    # T5 scales its last states on their way to an output layer that shares the embeddings.
    scale = language.model_dim**-0.5 if language.config.scale_decoder_outputs else 1
    decoder_states = scale * output.decoder_hidden_states[-1][0]
    added = added_logits(speaker.bridge, batch.text, states, batch.videos, decoder_states)
    return output.logits[0].index_add(1, speaker.bridge.words, added)
