"""Adapts and runs the `transformers` sequence-to-sequence model that writes SCGA's replies.

Shapes: N prompts, S tokens of a prompt, L tokens of a reply, E the language model's width.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from vqa.model.layers import at_least_fp32
from vqa.model.scga.config import ScgaConfig
from vqa.model.scga.model import VideoGraphs
from vqa.model.scga.resolvers import PADDING, PromptBatch
from vqa.pretrained import hub
from vqa.pretrained import models as pretrained
from vqa.tasks.scga.prompts import Prompt
from vqa.tasks.settings import EvalSettings

CPU_CHUNK_SIZE = 12  # texts in one forward pass on a CPU
IGNORED = -100  # the target at padding, which torch's losses skip

# Maps each beam's tokens so far, and the scores of its next token, to new scores.
ScoreAdjuster = Callable[[Tensor, Tensor], Tensor]


class LanguageBatch(NamedTuple):
    text: PromptBatch
    states: Tensor | None  # (N, S, E) from a frozen encoder; None if the encoder learns
    videos: VideoGraphs | None  # None for a blind model
    targets: Tensor  # (N, L), padded with IGNORED
    target_lengths: list[int]
    prompts: list[Prompt]


class DecodedChunk(NamedTuple):
    """The decoder's output for some consecutive rows of a batch."""

    rows: slice
    logits: Tensor  # (rows, L, vocabulary)
    targets: Tensor  # (rows, L)


def adapt(language: Any, config: ScgaConfig, *, encoder_is_cached: bool) -> None:
    """Prepare the model for fine-tuning: freeze what must not learn, and set its dropout."""
    language.requires_grad_(config.language_rate > 0)
    if encoder_is_cached:
        _remove_layers(language.get_encoder())
    language.get_input_embeddings().requires_grad_(False)
    language.get_output_embeddings().requires_grad_(False)
    for module in list(language.modules()):
        if isinstance(module, nn.Dropout):
            module.p = config.dropout
        elif isinstance(getattr(module, "dropout", None), float):
            module.dropout = config.dropout
        if type(getattr(module, "act", None)).__name__ == "NewGELUActivation":
            module.act = nn.GELU("tanh")  # The same function, as one operator in place of eight.
    language._reorder_cache = _reorder_self_attention_cache  # Beam search calls this hook.


def _remove_layers(encoder: nn.Module) -> None:
    """Drop the layers of an encoder that will never run, and freeze what remains of it."""
    for name, child in list(encoder.named_children()):
        if isinstance(child, nn.ModuleList):
            setattr(encoder, name, nn.ModuleList())
    encoder.requires_grad_(False)


def _reorder_self_attention_cache(cache: Any, beam_indices: Tensor) -> Any:
    """Reorder the beams' self-attention cache only.

    A dialogue's beams all read the same prompt, so their cross-attention caches are equal.
    """
    cache.self_attention_cache.reorder_cache(beam_indices)
    return cache


def _chunk_size(batch_tensor: Tensor) -> int:
    """Return how many rows to run at once: a few on a CPU, to skip padding, and all on a GPU."""
    return CPU_CHUNK_SIZE if batch_tensor.device.type == "cpu" else len(batch_tensor)


def encoder_states(language: Any, batch: LanguageBatch) -> Tensor:
    """Return the prompts' states (N, S, E): the cached ones, or else by running the encoder."""
    if batch.states is not None:
        return batch.states.to(language.dtype)
    return _run_encoder(language, batch.text.ids, [len(prompt.ids) for prompt in batch.prompts])


def _run_encoder(language: Any, ids: Tensor, lengths: list[int]) -> Tensor:
    """Encode padded prompts (N, S) into states (N, S, E), in chunks of similar length."""
    size = _chunk_size(ids)
    sorted_lengths, order = torch.tensor(lengths).sort(stable=True)
    chunks = []
    for rows, chunk_lengths in zip(order.split(size), sorted_lengths.split(size), strict=True):
        longest = int(chunk_lengths[-1])
        mask = (torch.arange(longest) < chunk_lengths[:, None]).to(ids.device)
        with pretrained.without_cudnn_attention():
            output = language.get_encoder()(input_ids=ids[rows, :longest], attention_mask=mask)
        chunks.append(functional.pad(output.last_hidden_state, (0, 0, 0, ids.shape[1] - longest)))
    return torch.cat(chunks)[order.argsort()]


def teacher_forced(language: Any, batch: LanguageBatch, states: Tensor) -> Iterator[DecodedChunk]:
    """Run the decoder on the true replies, a chunk of rows at a time, without excess padding."""
    start_token = language.config.decoder_start_token_id
    size = _chunk_size(states)
    for start in range(0, len(states), size):
        rows = slice(start, start + size)
        prompt_length = max(len(prompt.ids) for prompt in batch.prompts[rows])
        targets = batch.targets[rows, : max(batch.target_lengths[rows])]
        # The decoder reads the targets shifted right. relu turns IGNORED into a valid token.
        previous_tokens = functional.pad(targets[:, :-1].relu(), (1, 0), value=start_token)
        with pretrained.without_cudnn_attention():
            logits = language(
                encoder_outputs=(states[rows, :prompt_length],),
                attention_mask=batch.text.turns[rows, :prompt_length] != PADDING,
                decoder_input_ids=previous_tokens,
                use_cache=False,
            ).logits
        yield DecodedChunk(rows, at_least_fp32(logits), targets)


def generate(
    language: Any,
    text: PromptBatch,
    states: Tensor,
    options: EvalSettings,
    adjust_scores: ScoreAdjuster,
) -> list[list[int]]:
    """Return the tokens of each prompt's reply, by beam search over the adjusted scores."""
    from transformers.modeling_outputs import BaseModelOutput

    with hub.silence_transformers(), pretrained.without_cudnn_attention():
        replies = language.generate(
            encoder_outputs=BaseModelOutput(last_hidden_state=states),
            attention_mask=text.turns != PADDING,
            num_beams=options.beam,
            max_new_tokens=options.max_length,
            min_length=0,
            min_new_tokens=1,
            no_repeat_ngram_size=0,
            length_penalty=options.length_penalty,
            early_stopping=options.beam > 1,
            do_sample=False,
            logits_processor=[adjust_scores],
        )
    return replies.tolist()


class DecoderRecording:
    """Holds the states (N, L, E) from which the decoder computed its latest logits."""

    states: Tensor


@contextmanager
def recording_decoder(language: Any) -> Iterator[DecoderRecording]:
    """Yield a recording that each forward pass of the decoder updates, until the block ends."""
    recording = DecoderRecording()

    def record_input(_: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        recording.states = inputs[0]

    with language.get_output_embeddings().register_forward_pre_hook(record_input):
        yield recording
