"""DSR literally: a video for each question, `grid_sample`, and every layer for every token."""

import torch
from torch.nn import functional as F


def drop(x, module):
    return F.dropout(x, module.probability, module.training)


def residual(wrapper, x, sublayer):
    if wrapper.pre_norm:
        return x + drop(sublayer(wrapper.norm(x)), wrapper.dropout)
    return wrapper.norm(x + drop(sublayer(x), wrapper.dropout))


def self_attention(module, x, mask=None, governors=None):
    def heads(y):
        return y.unflatten(-1, (-1, module.head_width)).transpose(1, 2)

    q, k, v = heads(module.query(x)), heads(module.key(x)), heads(module.value(x))
    scores = q @ k.mT / module.head_width**0.5
    if mask is not None:
        scores = scores.masked_fill(~mask[:, None, None], -torch.inf)
    weights = drop(scores.softmax(-1), module.dropout)
    if module.FORCED_HEADS:  # Eq. 6 to 9, with the parse as the first head's attention
        parse = F.one_hot(governors, x.shape[1]).to(weights.dtype)
        weights = torch.cat([parse[:, None], weights], 1)
    return module.out((weights @ v).transpose(1, 2).flatten(2))


def encoder_layer(layer, x, mask, governors=None):
    x = residual(
        layer.around_attention, x, lambda y: self_attention(layer.attention, y, mask, governors)
    )
    return residual(layer.around_feed_forward, x, layer.feed_forward)


def dense_map(encoder, grids):
    x = encoder.conv(grids.flatten(0, 1).permute(0, 3, 1, 2).to(encoder.conv.weight.dtype))
    x = F.max_pool2d(x, 2) if encoder.pool_size > 1 else x
    x = encoder.norm(x.relu().permute(0, 2, 3, 1)).unflatten(0, grids.shape[:2])
    return x + encoder.row + encoder.column + encoder.time[:, None, None]


def deformable_attention(module, z, reference, volume):
    """Eq. 2: sum_m W_m sum_k A_mqk W'_m X(p_q + dp_mqk)."""
    count, *sides, _ = volume.shape
    shape = module.heads, module.points
    points = reference[:, None, None] + module.offsets(z).unflatten(-1, (*shape, 3))
    weights = module.weights(z).unflatten(-1, shape).softmax(-1)
    values = module.value(volume).unflatten(-1, (module.heads, -1)).permute(0, 4, 5, 1, 2, 3)
    grid = (2 * (points + 0.5) / points.new_tensor(sides) - 1).flip(-1).transpose(1, 2)
    taken = F.grid_sample(values.flatten(0, 1), grid.flatten(0, 1)[:, None], align_corners=False)
    mixed = (taken[:, :, 0] * weights.transpose(1, 2).flatten(0, 1)[:, None]).sum(-1)
    return module.out(mixed.reshape(count, -1, z.shape[1]).mT)


def interpolate(volume, points):
    """X(p): one volume (T, h, w, c) at points (n, 3) -> (n, c)"""
    grid = (2 * (points + 0.5) / points.new_tensor(volume.shape[:3]) - 1).flip(-1)
    taken = F.grid_sample(
        volume.permute(3, 0, 1, 2)[None], grid[None, None, None], align_corners=False
    )
    return taken[0, :, 0, 0].T


def best_cells(scores, count):
    """The coordinates of the best cells of (T, h, w), and the softmax of their scores."""
    cells = torch.cartesian_prod(*map(torch.arange, scores.shape))
    best = scores.flatten().argsort(descending=True)[:count]
    return cells[best].to(scores.dtype), scores.flatten()[best].softmax(0)


def points_around(module, z, head, references, shares):
    """Eq. 2's points and weights for one query z and one head, around each reference point."""
    offsets = module.offsets(z).view(module.heads, module.points, 3)[head] * module.unit
    weights = module.weights(z).view(module.heads, module.points)[head].softmax(0)
    points = torch.cat([reference + offsets for reference in references])
    return points, torch.cat([share * weights for share in shares])


def proposing_attention(module, z, volume):
    """Eq. 2 around proposed points, one question, query and head at a time."""

    def one_head(query, video, head):
        q, k, v = (
            layer(x).chunk(module.heads, -1)[head]
            for layer, x in ((module.query, query), (module.key, video), (module.value, video))
        )
        references = best_cells(k @ q / len(q) ** 0.5, module.config.proposals)
        points, weights = points_around(module.offsets, query, head, *references)
        return weights @ interpolate(v, points)

    tokens = [
        torch.cat([one_head(query, video, head) for head in range(module.heads)])
        for queries, video in zip(z, volume, strict=True)
        for query in queries
    ]
    return module.out(torch.stack(tokens).view_as(z))


def sampled_tokens(sampler, context, volume):
    def sample(module, z):
        if sampler.reference is None:
            return proposing_attention(module, z, volume)
        reference = sampler.reference.sigmoid() * sampler.sides - 0.5
        return deformable_attention(module, z, reference, volume)

    z = sampler.queries + context[:, None]
    for layer in sampler.layers:
        first, second, third = layer.residuals
        z = residual(first, z, lambda y, at=layer: self_attention(at.among_queries, y))
        z = residual(second, z, lambda y, at=layer: sample(at.deformable, y))
        z = residual(third, z, layer.feed_forward)
    return z


def diversity(config, tokens, volume, video):
    unit = F.normalize(tokens, dim=-1)
    count, width = tokens.shape[1:]
    if config.regulariser == "so":  # Eq. 3
        apart = unit @ unit.mT - torch.eye(count, device=tokens.device)
        return torch.linalg.matrix_norm(apart).square().mean()
    if config.regulariser == "mcr":  # Eq. 4
        scale = width / (count * config.mcr_epsilon_squared)
        return (
            -0.5
            * torch.logdet(torch.eye(width, device=tokens.device) + scale * unit.mT @ unit).mean()
        )
    firsts = [video.tolist().index(one) for one in range(int(video.max()) + 1)]  # Eq. 5
    similar = F.cosine_similarity(tokens.mean(1)[:, None], volume.mean((1, 2, 3))[firsts], -1)
    chances = (similar / config.temperature).exp()
    return -(chances[range(len(video)), video] / chances.sum(1)).log().mean()


def forward(model, inputs):
    """Logits and the diversity loss."""
    text, mask, video = model.question, inputs.tokens != 0, inputs.grouping.video
    x = text.words(inputs.tokens) + text.positions.weight[: mask.shape[1]]
    x = drop(text.norm(x), text.dropout)
    for layer in text.layers:
        x = encoder_layer(layer, x, mask, inputs.governors)
    volume = dense_map(model.visual.encoder, inputs.grids[video])
    context = (x * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
    if model.config.words_in_context:
        summed = (text.words(inputs.tokens) * mask[..., None]).sum(1)
        centred = summed - summed.mean(1, keepdim=True)
        context = context + centred / centred.std(1, correction=0, keepdim=True)
    local = sampled_tokens(model.visual.sampler, context, volume)
    norm, dropout = model.visual_norm
    seen = drop(norm(torch.cat([volume.mean((2, 3)), local], 1) + model.visual_type), dropout)
    x, mask = torch.cat([x, seen], 1), F.pad(mask, (0, seen.shape[1]), value=True)
    for layer in model.fusion:
        x = encoder_layer(layer, x, mask)
    hidden = model.final_norm(x)[:, 0]
    if model.config.head_reads_samples:
        hidden = hidden + seen[:, volume.shape[1] :].mean(1)
    return model.head(hidden), diversity(model.config, local, volume, video)
