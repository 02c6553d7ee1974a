"""Whisper's greedy decoding of one window of sound, with the evidence for each token.

Shapes: L tokens, F frames of the encoder, and V entries of the vocabulary.
"""

from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from vqa.common.errors import VqaError
from vqa.extract.networks.packed import pack
from vqa.extract.networks.precision import DTYPES, autocast
from vqa.pretrained import models as pretrained

_OPTION = "--transcriber"
_PROMPT_TOKENS = ("<|startoftranscript|>", "<|translate|>", "<|transcribe|>", "<|notimestamps|>")
_LOOP_REPEATS = 3  # Whisper is in a loop once it has written the same tokens this many times,
_LOOP_TOKENS = 12  # and the repeats are at least this long together.
_SILENCE_STRIDE = 10  # Silence is the same throughout, so every tenth frame stands for it.


class Decoding(NamedTuple):
    """What Whisper writes for one window."""

    no_speech_probability: float
    token_ids: list[int]
    log_probabilities: np.ndarray  # (L,)
    log_probabilities_in_silence: np.ndarray  # (L,): of the same tokens, had there been no sound
    attention: np.ndarray  # (L, F): where the model listened for each token


class Whisper:
    """A Whisper model, with its feature extractor and its tokenizer."""

    def __init__(self, folder: Path, device: torch.device, precision: str) -> None:
        """Load the model, and find the special tokens that prompt it."""
        self.device = device
        self.dtype = DTYPES[precision]
        self.processor = pretrained.from_local_folder("WhisperProcessor", folder, _OPTION)
        vocabulary = self.processor.tokenizer.get_vocab()
        if not vocabulary.keys() >= set(_PROMPT_TOKENS):
            raise VqaError(f"{folder} does not have Whisper's tokenizer. Check {_OPTION}.")
        self._start, translate, self._transcribe, self._no_timestamps = (
            vocabulary[token] for token in _PROMPT_TOKENS
        )
        self._languages = range(self._start + 1, translate)
        self._no_speech = self._no_timestamps - 1  # Its name differs between versions.
        self._end = self.processor.tokenizer.eos_token_id

        self.model = pretrained.load_model("WhisperForConditionalGeneration", folder, _OPTION)
        self._settings = self.model.generation_config
        if device.type == "cpu":
            pack(self.model, self.dtype)  # Swap in linear layers that are faster on a CPU.
        self.model.to(device)

    def text_of(self, token_ids: list[int]) -> str:
        return self.processor.tokenizer.decode(token_ids, clean_up_tokenization_spaces=False)

    @torch.inference_mode()
    def decode(self, samples: np.ndarray, *, max_no_speech: float) -> Decoding | None:
        """Transcribe up to 30 s of sound at 16 kHz, in the language that Whisper detects.

        Return None if it writes nothing, or if its probability of no speech is too high.
        """
        with autocast(self.device, self.dtype):
            decoder = _Decoder(self.model, self._encode(samples))
            (first_logits,) = decoder.read([self._start])
            no_speech_probability = float(first_logits.softmax(-1)[self._no_speech])
            if no_speech_probability > max_no_speech:
                return None
            prompt = self._prompt(first_logits)
            token_ids, log_probabilities, attention = self._write(decoder, prompt[1:])
            if not token_ids:
                return None
            return Decoding(
                no_speech_probability=no_speech_probability,
                token_ids=token_ids,
                log_probabilities=np.array(log_probabilities),
                log_probabilities_in_silence=self._score_in_silence(prompt, token_ids),
                attention=torch.stack(attention).cpu().numpy(),
            )

    def _encode(self, samples: np.ndarray) -> Tensor:
        """Return the encoder's states (1, F, channels) for sound that is padded to a window."""
        extractor = self.processor.feature_extractor
        inputs = extractor(samples, sampling_rate=extractor.sampling_rate, return_tensors="pt")
        self.model.set_attn_implementation("sdpa")
        states = self.model.model.encoder(inputs.input_features.to(self.device)).last_hidden_state
        self.model.set_attn_implementation("eager")  # Only this gives the decoder's attention.
        return states

    def _prompt(self, first_logits: Tensor) -> list[int]:
        """Return the tokens that ask for a transcript in the likeliest language."""
        if not getattr(self._settings, "is_multilingual", True):
            return [self._start, self._no_timestamps]
        language = self._languages[int(first_logits[self._languages].argmax())]
        return [self._start, language, self._transcribe, self._no_timestamps]

    def _write(
        self, decoder: "_Decoder", unread_prompt: list[int]
    ) -> tuple[list[int], list[float], list[Tensor]]:
        """Return the greedy tokens, with their log probabilities and their attention.

        If Whisper falls into a loop, it is stopped, and only the loop's first round is kept.
        """
        token_ids: list[int] = []
        log_probabilities = []
        attention = []
        repeated_count = 0
        unread = unread_prompt
        while len(token_ids) < self.model.config.max_target_positions // 2 and not repeated_count:
            scores = decoder.read(unread)[-1].log_softmax(-1)
            token_id = self._best_allowed_token(scores, is_first=not token_ids)
            if token_id == self._end:
                break
            token_ids.append(token_id)
            log_probabilities.append(float(scores[token_id]))
            attention.append(decoder.attention)
            repeated_count = count_looped_tokens(token_ids)
            unread = [token_id]
        kept = slice(len(token_ids) - repeated_count)
        return token_ids[kept], log_probabilities[kept], attention[kept]

    def _best_allowed_token(self, scores: Tensor, *, is_first: bool) -> int:
        """Return the likeliest token of text, or the end. Symbols such as ♪ are not allowed."""
        allowed_scores = scores.clone()
        allowed_scores[self._end + 1 :] = -torch.inf  # All of these are special tokens.
        allowed_scores[self._settings.suppress_tokens or []] = -torch.inf
        if is_first:
            allowed_scores[self._settings.begin_suppress_tokens or []] = -torch.inf
        return int(allowed_scores.argmax())

    @cached_property
    def _silence_states(self) -> Tensor:
        silence = np.zeros(self.processor.feature_extractor.n_samples, np.float32)
        return self._encode(silence)[:, ::_SILENCE_STRIDE]

    def _score_in_silence(self, prompt: list[int], token_ids: list[int]) -> np.ndarray:
        """Return the log probabilities that the tokens have if the model hears nothing."""
        logits = _Decoder(self.model, self._silence_states).read([*prompt, *token_ids[:-1]])
        scores = logits[-len(token_ids) :].log_softmax(-1)
        return scores[range(len(token_ids)), token_ids].cpu().numpy()


class _Decoder:
    """Whisper's decoder at work on one window. It remembers the tokens that it has read."""

    attention: Tensor  # (F,): where the alignment heads listened for the token after the last

    def __init__(self, model: Any, encoder_states: Tensor) -> None:
        self._model = model
        self._encoder_states = encoder_states
        self._cache = None
        self._heads = _alignment_heads(model)

    def read(self, token_ids: list[int]) -> Tensor:
        """Read further tokens, and return the logits (L, V) of the token after each."""
        inputs = torch.tensor([token_ids], device=self._encoder_states.device)
        # The cache goes in and out by position, as its name differs between library versions.
        output = self._model.model.decoder(
            inputs, None, self._encoder_states, self._cache, use_cache=True, output_attentions=True
        )
        self._cache = output[1]
        weights = [output.cross_attentions[layer][0, head, -1] for layer, head in self._heads]
        self.attention = torch.stack(weights).float().mean(0)
        return self._model.proj_out(output.last_hidden_state[0]).float()


def _alignment_heads(model: Any) -> list[tuple[int, int]]:
    """Return the layer and index of the heads that follow the words, or else all later heads."""
    if listed_heads := getattr(model.generation_config, "alignment_heads", None):
        return listed_heads
    layers = range(model.config.decoder_layers // 2, model.config.decoder_layers)
    heads = range(model.config.decoder_attention_heads)
    return [(layer, head) for layer in layers for head in heads]


def count_looped_tokens(token_ids: list[int]) -> int:
    """Return how many of the last tokens only repeat the first round of a loop, or else 0."""
    for period in range(1, len(token_ids) // _LOOP_REPEATS + 1):
        repeats = max(_LOOP_REPEATS, _LOOP_TOKENS // period)
        if token_ids[-period * repeats :] == token_ids[-period:] * repeats:
            return period * (repeats - 1)
    return 0
