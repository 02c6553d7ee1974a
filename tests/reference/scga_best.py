"""The video's part in SCGA's `best` without shortcuts: one dialogue, and one token at a time.

The model's constants are written out as numbers, so that a change to one fails the comparison.
"""

import torch
from torch.nn import functional as F

from vqa.model.scga.resolvers import QUESTION


def ridge(x, y):
    """Return the weights of a ridge regression of y on x, with a penalty of 3."""
    return x.T @ torch.linalg.solve(x @ x.T + 3 * torch.eye(len(x), dtype=x.dtype), y)


def prior_weights(x, y):
    """Return each word's ridge weights, shrunk unless they predict left-out videos well."""
    predictions = []
    for left_out in range(len(x)):
        others = torch.arange(len(x)) != left_out
        predictions.append(x[left_out] @ ridge(x[others], y[others]))
    predictions = torch.stack(predictions)
    correlation = (predictions * y).sum(0) / predictions.norm(dim=0) / y.norm(dim=0)
    z_score = (correlation * len(x) ** 0.5).relu()
    return ridge(x, y) * z_score**2 / (z_score**2 + 16)


def log_ratio(prior, feature):
    """Return the log ratio of each word's predicted frequency for one feature to its usual one."""
    normalised = F.normalize((feature - prior.mean) * prior.scale, dim=0)
    predicted_frequency = prior.frequency + normalised @ prior.weight
    return (predicted_frequency.clamp(min=0) + 0.02).log() - (prior.frequency + 0.02).log()


def node_weights(reader, token_state, keys, head_count):
    """Return one reply token's weight on each node: the mean of its heads' gated attention."""
    gates = reader.gates(token_state)
    head_queries = reader.query(token_state).chunk(head_count)
    weights = []
    for gate, query, head_keys in zip(gates, head_queries, keys.chunk(head_count, 1), strict=True):
        cosines = F.cosine_similarity(head_keys - head_keys.mean(0), query[None])
        weights.append(gate * (4 * cosines).softmax(0))
    return torch.stack(weights).mean(0)


def added_logits(bridge, text, encoder_states, videos, decoder_states):
    """Return the logits (reply tokens, reply words) that the video adds for one dialogue.

    The dialogue must have no padding, and its video no empty slots.
    """
    features = videos.features[0].to(encoder_states.dtype)
    objects = bridge.resolvers.objects(videos.features, videos.boxes_xywh)[0]
    prior_affinity = torch.stack([log_ratio(bridge.prior, feature) for feature in features])
    affinity = prior_affinity + 0.05 * bridge.looks(objects)
    in_prompt = torch.isin(bridge.words, text.ids)
    naming_strength = prior_affinity[:, in_prompt].amax(1).clamp(min=0)
    marked_objects = objects + naming_strength[:, None] * bridge.mark
    resolved = bridge.resolvers.resolve(text, encoder_states, marked_objects[None], videos)

    question = resolved.words[text.turns == QUESTION].mean(0)
    keys = bridge.reader.key(resolved.nodes[0])
    similarity = bridge.likeness(text.mentions, videos.features, videos.video)
    token_mask = torch.ones_like(text.ids, dtype=torch.bool)
    vote = bridge.lookup(text.ids, token_mask, resolved.nodes, resolved.valid, similarity)[0]
    prior_logits = log_ratio(bridge.prior, features.mean(0)).masked_fill(in_prompt, 0)

    logits = []
    for position, decoder_state in enumerate(decoder_states):
        token_state = bridge.reader.states(decoder_state) + question
        weights = node_weights(bridge.reader, token_state, keys, bridge.config.heads)
        graph_logits = weights @ affinity
        if position == 0:
            graph_logits = graph_logits + vote
        logits.append(bridge.graph_weight * graph_logits + bridge.prior_weight * prior_logits)
    return torch.stack(logits)


def next_token_logits(speaker, batch, reply_so_far):
    """Return the logits at the start of a reply and after each of its tokens, video included.

    The language model's part comes from T5's ordinary forward pass.
    """
    language = speaker.language
    encoder_states = batch.states.float()
    output = language(
        encoder_outputs=(encoder_states,),
        decoder_input_ids=torch.tensor([[language.config.decoder_start_token_id, *reply_so_far]]),
        output_hidden_states=True,
    )
    # T5 scales its last states on their way to an output layer that shares the embeddings.
    scale = language.model_dim**-0.5 if language.config.scale_decoder_outputs else 1
    decoder_states = scale * output.decoder_hidden_states[-1][0]
    added = added_logits(speaker.bridge, batch.text, encoder_states, batch.videos, decoder_states)
    return output.logits[0].index_add(1, speaker.bridge.words, added)
