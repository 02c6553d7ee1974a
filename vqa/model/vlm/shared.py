"""The fast way to run a model: a video's prefix once, and its questions packed into one sequence.

P is the number of tokens in the prefix, and N that of the questions.
"""

import inspect
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from vqa.model.vlm.prefix import Prefix
from vqa.model.vlm.replies import Exchange, GeneratedReply
from vqa.model.vlm.tree import TokenTree

QUESTIONS_PER_PACK = 48  # Attention within a pack grows with the square of its length.


def require_plain_attention(model: Any) -> None:
    """Raise ValueError unless every layer of the language model attends to all earlier tokens.

    Others would go wrong only in long prompts, which a trial on a short one cannot show.
    """
    config = model.config.get_text_config()
    layer_types = getattr(config, "layer_types", None)
    if layer_types is None:
        has_window = getattr(config, "sliding_window", None) is not None
        layer_types = ["sliding_attention" if has_window else "full_attention"]
    if other_types := sorted(set(layer_types) - {"full_attention"}):
        raise ValueError(f"it has layers of {other_types[0].replace('_', ' ')}")
    if (getattr(config, "rope_parameters", None) or {}).get("rope_type") == "longrope":
        raise ValueError("its positions depend on the length of the whole sequence")


def _additive_mask(visible: Tensor, dtype: torch.dtype) -> Tensor:
    """Turn a (queries, keys) mask of what is visible into the form that attention layers add."""
    mask = torch.zeros(visible.shape, dtype=dtype, device=visible.device)
    return mask.masked_fill_(~visible, torch.finfo(dtype).min)[None, None]


class SharedPrefix:
    """Runs the language model of `model` on texts that all follow the same prefix."""

    def __init__(self, model: Any, prefix: Prefix) -> None:
        self.decoder = model.get_decoder()
        self.embed = model.get_input_embeddings()
        self.head = model.get_output_embeddings()
        self.config = model.config
        self.device = self.embed.weight.device
        self.prefix = prefix.to(self.device)

    def reply_logits(self, exchanges: Sequence[Exchange]) -> Tensor:
        """Return the logits (tokens, vocabulary) that predict each token of each reply, in turn.

        The prefix and the questions go through the model in one pass, which has gradients.
        """
        prefix = self.prefix
        tree = TokenTree()
        predicting_nodes = []
        for exchange in exchanges:
            nodes = tree.add(exchange.prompt + exchange.reply[:-1])
            # The prompt's last token predicts the reply's first.
            first = len(exchange.prompt) - 1
            predicting_nodes += nodes[first : first + len(exchange.reply)]
        # The prefix is causal, and is visible to all nodes. The nodes see only their ancestors.
        length = prefix.length + len(tree.tokens)
        visible = torch.ones(length, length, dtype=torch.bool, device=self.device).tril_()
        visible[prefix.length :, prefix.length :] = tree.visibility().to(self.device)
        text_embeddings = self.embed(self._tensor(tree.tokens))[None]
        embeddings = torch.cat([prefix.embeddings.to(text_embeddings.dtype), text_embeddings], 1)
        text_positions = self._positions(self._tensor(tree.depths))
        padding = (0, len(tree.tokens))
        states = self.decoder(
            inputs_embeds=embeddings,
            position_ids=torch.cat([prefix.positions[..., :-1], text_positions], -1),
            attention_mask=_additive_mask(visible, embeddings.dtype),
            use_cache=False,
            **{name: functional.pad(mask, padding) for name, mask in prefix.token_masks.items()},
            **prefix.feature_lists,
        ).last_hidden_state[0]
        return self.head(states[prefix.length + self._tensor(predicting_nodes)])

    def generate(
        self, prompts: Sequence[list[int]], stop_tokens: Collection[int], max_length: int
    ) -> list[GeneratedReply]:
        """Decode a reply to each prompt greedily, of at most `max_length` tokens."""
        cache = self._cache_with_prefix()
        replies = []
        for start in range(0, len(prompts), QUESTIONS_PER_PACK):
            pack = prompts[start : start + QUESTIONS_PER_PACK]
            replies += self._generate_pack(cache, pack, stop_tokens, max_length)
            cache.crop(self.prefix.length - cache.get_seq_length())  # It drops that many tokens.
        return replies

    def _cache_with_prefix(self) -> Any:
        """Return a key-value cache that holds the prefix."""
        from transformers import DynamicCache

        prefix = self.prefix
        cache = DynamicCache(config=self.config)
        if prefix.length:
            self._run_with_cache(
                cache,
                inputs_embeds=prefix.embeddings.to(self.embed.weight.dtype),
                position_ids=prefix.positions[..., :-1],
                **prefix.token_masks,
                **prefix.feature_lists,
            )
        return cache

    def _generate_pack(
        self, cache: Any, prompts: Sequence[list[int]], stop_tokens: Collection[int], limit: int
    ) -> list[GeneratedReply]:
        """Decode all replies side by side. Each step adds a token for each unfinished one."""
        tree = TokenTree()
        last_nodes = self._tensor([tree.add(prompt)[-1] for prompt in prompts])
        visible = tree.visibility().to(self.device)
        depths = self._tensor(tree.depths)
        states = self._extend(cache, self._tensor(tree.tokens), depths, visible)
        # From here on, each of these has a row for each unfinished reply.
        states, depths, visible = states[last_nodes], depths[last_nodes], visible[last_nodes]
        unfinished = list(range(len(prompts)))
        reply_tokens: list[list[int]] = [[] for _ in prompts]
        log_probabilities = [0.0] * len(prompts)
        while True:
            scores, tokens = self.head(states).float().log_softmax(-1).max(-1)
            going_on = []
            for row, (token, score) in enumerate(torch.stack([tokens, scores], 1).tolist()):
                reply = unfinished[row]
                reply_tokens[reply].append(int(token))
                log_probabilities[reply] += score
                if token not in stop_tokens and len(reply_tokens[reply]) < limit:
                    going_on.append(row)
            if not going_on:
                return list(map(GeneratedReply, reply_tokens, log_probabilities))
            unfinished = [unfinished[row] for row in going_on]
            rows = self._tensor(going_on)
            # A new token sees what the one before it saw, and itself.
            itself = torch.eye(len(rows), dtype=torch.bool, device=self.device)
            visible = torch.cat([visible[rows], itself], 1)
            depths = depths[rows] + 1
            states = self._extend(cache, tokens[rows], depths, visible)

    def _extend(self, cache: Any, tokens: Tensor, depths: Tensor, visible: Tensor) -> Tensor:
        """Add tokens to the cache, and return their hidden states.

        Each sees the prefix, and those of the later tokens that its row of `visible` marks.
        """
        embeddings = self.embed(tokens)[None]
        with_prefix = functional.pad(visible, (self.prefix.length, 0), value=True)
        return self._run_with_cache(
            cache,
            inputs_embeds=embeddings,
            position_ids=self._positions(depths),
            attention_mask=_additive_mask(with_prefix, embeddings.dtype),
        )

    def _run_with_cache(self, cache: Any, **arguments: Any) -> Tensor:
        """Run the language model, adding to the cache, and return its states (tokens, width)."""
        # transformers renamed this argument within version 5.
        is_renamed = "cache" in inspect.signature(self.decoder.forward).parameters
        arguments["cache" if is_renamed else "past_key_values"] = cache
        return self.decoder(**arguments, use_cache=True).last_hidden_state[0]

    def _positions(self, depths: Tensor) -> Tensor:
        """Return the position ids of text tokens that lie this many tokens after the prefix."""
        return self.prefix.positions[..., -1:] + depths

    def _tensor(self, integers: Sequence[int]) -> Tensor:
        return torch.tensor(integers, device=self.device)
