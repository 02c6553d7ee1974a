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
from vqa.tasks.scga.lengths import separate_long_rows
from vqa.tasks.scga.prompts import Prompt

CPU_CHUNK_SIZE = 12  # texts in one forward pass on a CPU
MAX_SHARED_LENGTH = 512  # A row with a longer prompt or reply is run by itself.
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

    def parts(self) -> Iterator["LanguageBatch"]:
        """Yield the rows in order, each long one alone and the short ones between them together."""
        prompt_lengths = [len(prompt.ids) for prompt in self.prompts]
        lengths = list(map(max, prompt_lengths, self.target_lengths))
        slices = separate_long_rows(lengths, MAX_SHARED_LENGTH)
        if len(slices) == 1:
            yield self
        else:
            yield from map(self._take, slices)

    def _take(self, rows: slice) -> "LanguageBatch":
        """Return these rows as a batch, with no more padding than they need."""
        prompts = self.prompts[rows]
        length = max(len(prompt.ids) for prompt in prompts)
        max_turns = max(len(prompt.history) for prompt in prompts)
        return LanguageBatch(
            text=self.text.take(rows, length, max_turns),
            states=None if self.states is None else self.states[rows, :length],
            videos=None if self.videos is None else self.videos.take(rows),
            targets=self.targets[rows],
            target_lengths=self.target_lengths[rows],
            prompts=prompts,
        )


class Search(NamedTuple):
    """The options of a beam search."""

    beam: int
    max_length: int
    length_penalty: float
    # Old runs stop once `beam` replies have ended, even if a likelier one is still being written.
    stops_early: bool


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
        elif isinstance(getattr(module, "dropout", None), float):  # Some layers keep only a rate.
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


@contextmanager
def _running(device: torch.device) -> Iterator[None]:
    """Enter the context of every forward pass of the language model.

    It turns fp16 autocast off, because T5's activations exceed fp16's range. bf16 stays on.
    """
    dtype = torch.get_autocast_dtype(device.type)
    keeps_autocast = torch.is_autocast_enabled(device.type) and dtype != torch.float16
    with (
        torch.autocast(device.type, dtype, enabled=keeps_autocast),
        pretrained.without_cudnn_attention(),
    ):
        yield


def _attention_mask(language: Any, token_mask: Tensor) -> Tensor:
    """Give a mask (N, S) the shape in which `transformers` uses it without waiting for the GPU.

    For SDPA, the library would read a mask of two dimensions to see whether it hides anything.
    """
    if language.config._attn_implementation == "sdpa":
        return token_mask[:, None, None]
    return token_mask


def _chunk_size(batch_tensor: Tensor) -> int:
    """Return how many rows to run at once: a few on a CPU, to skip padding, and all on a GPU."""
    return CPU_CHUNK_SIZE if batch_tensor.device.type == "cpu" else len(batch_tensor)


def encoder_states(language: Any, batch: LanguageBatch) -> Tensor:
    """Return the prompts' states (N, S, E): the cached ones, or else by running the encoder."""
    if batch.states is not None:
        return batch.states.to(language.dtype)
    token_mask = batch.text.turns != PADDING
    if token_mask.device.type == "cpu":
        return _run_encoder_in_chunks(language, batch.text.ids, token_mask)
    return _run_encoder(language, batch.text.ids, token_mask)


def _run_encoder(language: Any, ids: Tensor, token_mask: Tensor) -> Tensor:
    """Encode padded prompts (N, S) into states (N, S, E)."""
    mask = _attention_mask(language, token_mask)
    with _running(ids.device):
        return language.get_encoder()(input_ids=ids, attention_mask=mask).last_hidden_state


def _run_encoder_in_chunks(language: Any, ids: Tensor, token_mask: Tensor) -> Tensor:
    """Encode prompts of similar length together, which saves a CPU most of the padding."""
    lengths = token_mask.sum(1)
    order = lengths.argsort(stable=True)
    chunks = []
    for rows in order.split(CPU_CHUNK_SIZE):
        longest = int(lengths[rows].max())
        states = _run_encoder(language, ids[rows, :longest], token_mask[rows, :longest])
        chunks.append(functional.pad(states, (0, 0, 0, ids.shape[1] - longest)))
    return torch.cat(chunks)[order.argsort()]  # back in the batch's order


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
        token_mask = batch.text.turns[rows, :prompt_length] != PADDING
        with _running(states.device):
            logits = language(
                encoder_outputs=(states[rows, :prompt_length],),
                attention_mask=_attention_mask(language, token_mask),
                decoder_input_ids=previous_tokens,
                use_cache=False,
            ).logits
        yield DecodedChunk(rows, logits=at_least_fp32(logits), targets=targets)


def generate(
    language: Any,
    text: PromptBatch,
    states: Tensor,
    options: Search,
    adjust_scores: ScoreAdjuster,
) -> list[list[int]]:
    """Return the tokens of each prompt's reply, by beam search over the adjusted scores."""
    from transformers.modeling_outputs import BaseModelOutput

    with hub.silence_transformers(), _running(states.device):
        replies = language.generate(
            encoder_outputs=BaseModelOutput(last_hidden_state=states),
            attention_mask=text.turns != PADDING,
            num_beams=options.beam,
            max_new_tokens=options.max_length,
            min_length=0,
            min_new_tokens=1,
            no_repeat_ngram_size=0,
            length_penalty=options.length_penalty,
            early_stopping=options.stops_early and options.beam > 1,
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
