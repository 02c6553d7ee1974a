"""Timestamped vectors from a `transformers` audio encoder, computed a window of sound at a time."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vqa.extract.extractors.sound import OPTION, SoundRecipe, unsupported_encoder
from vqa.extract.networks.packed import pack
from vqa.extract.networks.precision import DTYPES, autocast
from vqa.media.tracks import Audio
from vqa.pretrained import models as pretrained
from vqa.stores.features.kinds import Sound

_AST = "audio-spectrogram-transformer"
_AST_FRAME_SECONDS = 0.01
_AST_CLASS_TOKENS = 2
_SHORTEST_WINDOW_SECONDS = 0.1  # The convolutions of a model such as wav2vec2 need some length.
# Other models may read their layers' weights directly, as WavLM does, and so cannot be packed.
_PACKABLE = ("whisper", "wav2vec2", "hubert", _AST)


class _Timing(NamedTuple):
    """How much sound a model reads at once, and how far apart its hidden states are."""

    window_seconds: float
    state_seconds: float


class AudioEncoder:
    """The encoder of a `transformers` audio model, with its feature extractor."""

    def __init__(
        self, recipe: SoundRecipe, folder: Path, device: torch.device, precision: str
    ) -> None:
        """Load the encoder, and refuse one that does not give a sequence of states in time."""
        self.recipe = recipe
        self.device = device
        self.dtype = DTYPES[precision]
        self.feature_extractor = pretrained.from_local_folder(
            "AutoFeatureExtractor", folder, OPTION
        )
        model = pretrained.load_model("AutoModel", folder, OPTION)
        self.config = model.config
        self.encoder = model.get_encoder() if self.config.is_encoder_decoder else model
        if device.type == "cpu" and recipe.encoder in _PACKABLE:
            pack(self.encoder, self.dtype)
        self.encoder.to(device)
        try:
            states = self._hidden_states(self._silence(seconds=1))
            self.channels = states.shape[1]
            self.timing = self._find_timing(states_in_a_second=len(states))
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, ValueError, TypeError, AttributeError) as error:
            reason = "it gives no sequence of hidden states in time"
            raise unsupported_encoder(recipe.sources["weights"], reason) from error

    def __call__(self, sounds: Sequence[Audio]) -> list[Sound]:
        return [self._encode(audio) for audio in sounds]

    def _encode(self, audio: Audio) -> Sound:
        """Return the vectors of one video or span. Without a sound track there are none."""
        if not audio.has_track:
            return Sound(np.empty((0, self.channels), np.float16), seconds=np.empty(0))
        start, end = audio.interval
        window_seconds = self.timing.window_seconds
        # A last window is left out if it would hold only an instant of sound.
        later_starts = np.arange(
            start + window_seconds, end - _SHORTEST_WINDOW_SECONDS, window_seconds
        )
        windows = [self._encode_window(audio, window) for window in [start, *later_starts]]
        return Sound(
            features=np.concatenate([window.features for window in windows]),
            seconds=np.concatenate([window.seconds for window in windows]),
        )

    def _encode_window(self, audio: Audio, start: float) -> Sound:
        """Encode the window that begins at `start`, and average its states over each step."""
        samples = audio.read(start, start + self.timing.window_seconds)
        duration = len(samples) / audio.sample_rate
        missing = round(_SHORTEST_WINDOW_SECONDS * audio.sample_rate) - len(samples)
        states = self._hidden_states(np.pad(samples, (0, max(0, missing))))

        # States that lie after the end of the sound describe padding, and are dropped.
        state_middles = (np.arange(len(states)) + 0.5) * self.timing.state_seconds
        count = max(1, int(np.searchsorted(state_middles, duration)))
        step_of_state = state_middles[:count] // self.recipe.step_seconds
        steps, first_states, sizes = np.unique(step_of_state, return_index=True, return_counts=True)
        sums = np.add.reduceat(states[:count].float().cpu().numpy(), first_states)

        step_starts = steps * self.recipe.step_seconds
        step_ends = np.minimum(step_starts + self.recipe.step_seconds, duration)
        return Sound(
            features=(sums / sizes[:, None]).astype(np.float16),
            seconds=(start + (step_starts + step_ends) / 2).round(4),
        )

    @torch.inference_mode()
    def _hidden_states(self, samples: np.ndarray) -> Tensor:
        """Return the last hidden states (time, channels) of a window, with those of any padding."""
        inputs = self.feature_extractor(
            samples, sampling_rate=self.recipe.sample_rate, return_tensors="pt"
        )
        # One window alone needs no attention mask.
        model_input = inputs[self.feature_extractor.model_input_names[0]].to(self.device)
        with autocast(self.device, self.dtype):
            (states,) = self.encoder(model_input).last_hidden_state
        if states.ndim != 2:
            raise ValueError(f"the hidden states have the shape {states.shape}")
        if self.recipe.encoder == _AST:
            return self._average_over_frequency(states)
        return states

    def _average_over_frequency(self, tokens: Tensor) -> Tensor:
        """Turn AST's tokens, which are patches of a spectrogram, into a state for each time."""
        config = self.config
        bands = (config.num_mel_bins - config.patch_size) // config.frequency_stride + 1
        return tokens[_AST_CLASS_TOKENS:].unflatten(0, (bands, -1)).mean(0)

    def _find_timing(self, states_in_a_second: int) -> _Timing:
        """Work out the window and the rate of states, given how many a second of sound gave."""
        if self.recipe.encoder == _AST:
            state_seconds = self.config.time_stride * _AST_FRAME_SECONDS
            longest_window = states_in_a_second * state_seconds  # It pads any sound to this.
            return _Timing(min(self.recipe.window_seconds, longest_window), state_seconds)
        if padded_length := getattr(self.feature_extractor, "n_samples", None):  # Whisper's
            window_seconds = padded_length / self.recipe.sample_rate
            return _Timing(window_seconds, state_seconds=window_seconds / states_in_a_second)
        # Any other model must take sound of any length, and give more states for more of it.
        added_seconds = 8  # a whole number of states at all the usual rates
        longer = self._hidden_states(self._silence(seconds=1 + added_seconds))
        if len(longer) <= states_in_a_second:
            raise ValueError("the number of states does not grow with the sound's length")
        state_seconds = added_seconds / (len(longer) - states_in_a_second)
        return _Timing(self.recipe.window_seconds, state_seconds)

    def _silence(self, seconds: int) -> np.ndarray:
        return np.zeros(seconds * self.recipe.sample_rate, np.float32)
