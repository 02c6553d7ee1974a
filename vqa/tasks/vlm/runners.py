"""The two ways to put a video's conversations through a model, which give the same results.

`prepare` runs on a loader thread and needs no model. The other methods take what it returned.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from vqa.common.errors import VqaError
from vqa.model.vlm import plain
from vqa.model.vlm.prefix import Prefix, compute_prefix, empty_prefix
from vqa.model.vlm.replies import Exchange, GeneratedReply
from vqa.model.vlm.shared import QUESTIONS_PER_PACK, SharedPrefix
from vqa.stores.features.frames import StoredFrames
from vqa.tasks.vlm.chat import Chat
from vqa.tasks.vlm.prefix_cache import CachedPrefix, PrefixCache
from vqa.tasks.vlm.prompts import Conversation


def _require_room(model: Any, token_count: int) -> None:
    """Refuse a prompt and reply that are longer than the model was made for."""
    limit = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    if limit is not None and token_count > limit:
        raise VqaError(
            f"A prompt with its reply needs {token_count:,} tokens, and this model takes "
            f"{limit:,}. Use fewer frames with --set data.frames=N, or a model with a longer "
            "context."
        )


class PlainInput(NamedTuple):
    frames: StoredFrames | None
    conversations: Sequence[Conversation]


class PlainRunner:
    """Runs the processor and the whole model for each question."""

    def __init__(self, chat: Chat) -> None:
        self.chat = chat

    def prepare(
        self, conversations: Sequence[Conversation], frames: StoredFrames | None
    ) -> PlainInput:
        return PlainInput(frames, conversations)

    def reply_logits(self, model: Any, video: PlainInput) -> Tensor:
        """Return the logits that predict each token of each true reply, in turn."""
        logits = []
        for conversation in video.conversations:
            if conversation.reply is None:
                continue
            inputs = self.chat.model_inputs(conversation.messages, video.frames)
            reply = self.chat.reply_tokens(conversation.reply)
            _require_room(model, inputs["input_ids"].shape[1] + len(reply))
            logits.append(plain.reply_logits(model, inputs, reply))
        return torch.cat(logits)

    def generate(self, model: Any, video: PlainInput, max_length: int) -> list[GeneratedReply]:
        """Write a reply to each conversation."""
        replies = []
        for conversation in video.conversations:
            inputs = self.chat.model_inputs(conversation.messages, video.frames)
            _require_room(model, inputs["input_ids"].shape[1] + max_length)
            replies.append(plain.generate(model, inputs, self.chat.stop_tokens, max_length))
        return replies


class UncachedPrefix(NamedTuple):
    """Frames that the vision tower has yet to read."""

    frames: StoredFrames
    inputs: dict[str, Any]  # the processor's output
    length: int
    lead: str


class SharedInput(NamedTuple):
    prefix: CachedPrefix | UncachedPrefix | None  # None if there are no frames
    exchanges: list[Exchange]  # each without the prefix


class SharedRunner:
    """Runs the vision tower once for each video, and shares its prefix among its questions."""

    def __init__(self, chat: Chat, cache: PrefixCache) -> None:
        self.chat = chat
        self.cache = cache

    def prepare(
        self, conversations: Sequence[Conversation], frames: StoredFrames | None
    ) -> SharedInput:
        """Tokenize the conversations, and find the frames' prefix or else process the frames."""
        prefix: CachedPrefix | UncachedPrefix | None = None
        if frames is not None:
            prefix = self.cache.read(frames)
            if prefix is None:
                inputs, layout = self.chat.prefix_inputs(frames)
                prefix = UncachedPrefix(frames, inputs, layout.length, layout.lead)
        lead = prefix.lead if prefix else ""
        return SharedInput(prefix, self.chat.exchanges_after_prefix(conversations, frames, lead))

    def reply_logits(self, model: Any, video: SharedInput) -> Tensor:
        """Return the logits that predict each token of each true reply, in turn."""
        prefix = self._prefix(model, video.prefix)
        longest = max(len(prompt) + len(reply) for prompt, reply in video.exchanges)
        _require_room(model, prefix.length + longest)
        shared = SharedPrefix(model, prefix)
        starts = range(0, len(video.exchanges), QUESTIONS_PER_PACK)
        packs = [video.exchanges[start : start + QUESTIONS_PER_PACK] for start in starts]
        return torch.cat([shared.reply_logits(pack) for pack in packs])

    def generate(self, model: Any, video: SharedInput, max_length: int) -> list[GeneratedReply]:
        """Write a reply to each conversation."""
        prefix = self._prefix(model, video.prefix)
        prompts = [exchange.prompt for exchange in video.exchanges]
        _require_room(model, prefix.length + max(map(len, prompts)) + max_length)
        return SharedPrefix(model, prefix).generate(prompts, self.chat.stop_tokens, max_length)

    def _prefix(self, model: Any, prepared: CachedPrefix | UncachedPrefix | None) -> Prefix:
        """Return a video's prefix. If it was not in the cache, compute it and add it."""
        if prepared is None:
            return empty_prefix(model)
        if isinstance(prepared, CachedPrefix):
            return prepared.prefix
        if cached := self.cache.read(prepared.frames):  # An earlier batch may have added it since.
            return cached.prefix
        _require_room(model, prepared.length)
        # Without autocast, a prefix is the same whether training or prediction computed it.
        with torch.autocast(model.device.type, enabled=False):
            inputs = plain.on_model_device(model, prepared.inputs)
            prefix = compute_prefix(model, inputs, prepared.length)
        self.cache.write(prepared.frames, CachedPrefix(prefix, prepared.lead))
        return prefix


Runner = PlainRunner | SharedRunner
