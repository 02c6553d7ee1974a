"""DSR without shortcuts: a video for each question, `grid_sample`, and every layer for every token.

Shapes: N questions, L tokens, Q queries, M heads, K points, T by h by w cells, d width.
"""

from functools import partial

import torch
from torch.nn import functional as F


def apply_dropout(x, dropout):
    """Apply torch's dropout with the probability and the mode of our `Dropout` module."""
    return F.dropout(x, dropout.probability, dropout.training)


def residual(wrapper, x, sublayer):
    """Wrap a sublayer in a skip connection, with the layer norm before it or after the sum."""
    if wrapper.pre_norm:
        return x + apply_dropout(sublayer(wrapper.norm(x)), wrapper.dropout)
    return wrapper.norm(x + apply_dropout(sublayer(x), wrapper.dropout))


def split_heads(x, head_width):
    """Reshape (N, L, d) to (N, heads, L, head_width)."""
    return x.unflatten(-1, (-1, head_width)).transpose(1, 2)


def self_attention(module, x, token_mask=None, governors=None):
    """Compute multi-head self-attention. In dependency attention, the first head is the parse."""
    queries = split_heads(module.query(x), module.head_width)
    keys = split_heads(module.key(x), module.head_width)
    values = split_heads(module.value(x), module.head_width)
    scores = queries @ keys.mT / module.head_width**0.5
    if token_mask is not None:
        scores = scores.masked_fill(~token_mask[:, None, None], -torch.inf)
    weights = apply_dropout(scores.softmax(-1), module.dropout)
    if module.FORCED_HEADS:  # Eq. 6 to 9
        parse_weights = F.one_hot(governors, x.shape[1]).to(weights.dtype)
        weights = torch.cat([parse_weights[:, None], weights], 1)
    return module.out((weights @ values).transpose(1, 2).flatten(2))


def encoder_layer(layer, x, token_mask, governors=None):
    """Apply a transformer layer's self-attention and feed-forward block to every token."""
    attention = partial(self_attention, layer.attention, token_mask=token_mask, governors=governors)
    x = residual(layer.around_attention, x, attention)
    return residual(layer.around_feed_forward, x, layer.feed_forward)


def dense_map(encoder, grids):
    """Encode grids as the feature map X (N, T, h, w, d), with its 3-D position embeddings."""
    frames = grids.flatten(0, 1).permute(0, 3, 1, 2).to(encoder.conv.weight.dtype)
    feature_maps = encoder.conv(frames)
    if encoder.pool_size > 1:
        feature_maps = F.max_pool2d(feature_maps, 2)
    volume = encoder.norm(feature_maps.relu().permute(0, 2, 3, 1)).unflatten(0, grids.shape[:2])
    return volume + encoder.row + encoder.column + encoder.time[:, None, None]


def to_grid_sample_coordinates(points, sides):
    """Convert (time, row, column) in cells to `grid_sample`'s (x, y, z), each from -1 to 1."""
    return (2 * (points + 0.5) / points.new_tensor(sides) - 1).flip(-1)


def deformable_attention(module, queries, reference_points, volume):
    """Eq. 2: sum_m W_m sum_k A_mqk W'_m X(p_q + dp_mqk)."""
    question_count, *sides, _ = volume.shape
    shape = (module.heads, module.points)
    points = reference_points[:, None, None] + module.offsets(queries).unflatten(-1, (*shape, 3))
    weights = module.weights(queries).unflatten(-1, shape).softmax(-1)
    values = module.value(volume).unflatten(-1, (module.heads, -1))

    # `grid_sample` treats each head of each question as one item of its batch.
    values = values.permute(0, 4, 5, 1, 2, 3).flatten(0, 1)  # (N * M, d/M, T, h, w)
    grid = to_grid_sample_coordinates(points, sides).transpose(1, 2).flatten(0, 1)
    weights = weights.transpose(1, 2).flatten(0, 1)  # (N * M, Q, K)
    sampled = F.grid_sample(values, grid[:, None], align_corners=False)[:, :, 0]
    head_sums = (sampled * weights[:, None]).sum(-1)  # (N * M, d/M, Q)
    return module.out(head_sums.reshape(question_count, -1, queries.shape[1]).mT)


def interpolate(volume, points):
    """Return X(p): the values (n, c) of one volume (T, h, w, c) at points (n, 3)."""
    grid = to_grid_sample_coordinates(points, volume.shape[:3])
    channels_first = volume.permute(3, 0, 1, 2)
    sampled = F.grid_sample(channels_first[None], grid[None, None, None], align_corners=False)
    return sampled[0, :, 0, 0].T


def best_cells(scores, count):
    """Return the coordinates of the best cells of `scores` (T, h, w), and their scores' softmax."""
    coordinates = torch.cartesian_prod(*map(torch.arange, scores.shape))
    best = scores.flatten().argsort(descending=True)[:count]
    return coordinates[best].to(scores.dtype), scores.flatten()[best].softmax(0)


def points_around(module, query, head, reference_points, reference_weights):
    """Return Eq. 2's points and weights for one query and one head, around each reference point."""
    offsets = module.offsets(query).view(module.heads, module.points, 3)[head] * module.unit
    offset_weights = module.weights(query).view(module.heads, module.points)[head].softmax(0)
    points = torch.cat([reference + offsets for reference in reference_points])
    weights = torch.cat([weight * offset_weights for weight in reference_weights])
    return points, weights


def proposing_head(module, query, video, head):
    """Return one head's weighted sum of one video, around the cells that best match the query."""
    head_query = module.query(query).chunk(module.heads, -1)[head]
    keys = module.key(video).chunk(module.heads, -1)[head]
    values = module.value(video).chunk(module.heads, -1)[head]
    references = best_cells(keys @ head_query / len(head_query) ** 0.5, module.config.proposals)
    points, weights = points_around(module.offsets, query, head, *references)
    return weights @ interpolate(values, points)


def proposing_attention(module, queries, volume):
    """Compute Eq. 2 around proposed points, for one question, query and head at a time."""
    tokens = []
    for question_queries, video in zip(queries, volume, strict=True):
        for query in question_queries:
            heads = [proposing_head(module, query, video, head) for head in range(module.heads)]
            tokens.append(torch.cat(heads))
    return module.out(torch.stack(tokens).view_as(queries))


def sampled_tokens(sampler, question_context, volume):
    """Run the conditional sampler of section 3.2, and return its tokens (N, Q, d)."""
    if sampler.reference is None:
        sample = partial(proposing_attention, volume=volume)
    else:
        reference_points = sampler.reference.sigmoid() * sampler.sides - 0.5
        sample = partial(deformable_attention, reference_points=reference_points, volume=volume)

    queries = sampler.queries + question_context[:, None]
    for layer in sampler.layers:
        first, second, third = layer.residuals
        queries = residual(first, queries, partial(self_attention, layer.among_queries))
        queries = residual(second, queries, partial(sample, layer.deformable))
        queries = residual(third, queries, layer.feed_forward)
    return queries


def diversity(config, tokens, volume, video_index):
    """Compute the regulariser that the config names (Eq. 3, 4 or 5) on tokens (N, Q, d)."""
    unit_tokens = F.normalize(tokens, dim=-1)
    question_count, token_count, width = tokens.shape
    if config.regulariser == "so":  # Eq. 3
        difference = unit_tokens @ unit_tokens.mT - torch.eye(token_count, device=tokens.device)
        return torch.linalg.matrix_norm(difference).square().mean()
    if config.regulariser == "mcr":  # Eq. 4
        scale = width / (token_count * config.mcr_epsilon_squared)
        identity = torch.eye(width, device=tokens.device)
        return -0.5 * torch.logdet(identity + scale * unit_tokens.mT @ unit_tokens).mean()

    # Eq. 5. The volume has a copy of a video for each question, so take the first copy of each.
    videos = video_index.tolist()
    first_copies = [videos.index(video) for video in range(max(videos) + 1)]
    video_means = volume.mean((1, 2, 3))[first_copies]
    similarity = F.cosine_similarity(tokens.mean(1)[:, None], video_means, -1)
    exponentials = (similarity / config.temperature).exp()
    positives = exponentials[range(question_count), video_index]
    return -(positives / exponentials.sum(1)).log().mean()


def encode_question(encoder, tokens, token_mask, governors):
    """Embed the tokens, and run the dependency attention module of section 3.3."""
    states = encoder.words(tokens) + encoder.positions.weight[: tokens.shape[1]]
    states = apply_dropout(encoder.norm(states), encoder.dropout)
    for layer in encoder.layers:
        states = encoder_layer(layer, states, token_mask, governors)
    return states


def question_context(model, tokens, word_states, token_mask):
    """Return the mean state (N, d), plus the standardised sum of word embeddings if that is on."""
    context = (word_states * token_mask[..., None]).sum(1) / token_mask.sum(1, keepdim=True)
    if not model.config.words_in_context:
        return context
    summed = (model.question.words(tokens) * token_mask[..., None]).sum(1)
    centred = summed - summed.mean(1, keepdim=True)
    return context + centred / centred.std(1, correction=0, keepdim=True)


def forward(model, inputs):
    """Run the whole model of Figure 2, and return its logits and its diversity loss."""
    token_mask = inputs.tokens != 0
    video_index = inputs.grouping.video
    word_states = encode_question(model.question, inputs.tokens, token_mask, inputs.governors)

    volume = dense_map(model.visual.encoder, inputs.grids[video_index])
    context = question_context(model, inputs.tokens, word_states, token_mask)
    local_tokens = sampled_tokens(model.visual.sampler, context, volume)
    global_tokens = volume.mean((2, 3))
    norm, dropout = model.visual_norm
    visual_tokens = torch.cat([global_tokens, local_tokens], 1)
    visual_tokens = apply_dropout(norm(visual_tokens + model.visual_type), dropout)

    states = torch.cat([word_states, visual_tokens], 1)
    mask = F.pad(token_mask, (0, visual_tokens.shape[1]), value=True)
    for layer in model.fusion:
        states = encoder_layer(layer, states, mask)
    cls_state = model.final_norm(states)[:, 0]
    if model.config.head_reads_samples:
        cls_state = cls_state + visual_tokens[:, global_tokens.shape[1] :].mean(1)
    return model.head(cls_state), diversity(model.config, local_tokens, volume, video_index)
