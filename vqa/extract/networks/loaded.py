"""The networks that one process has loaded, which its decoding threads take turns to use."""

import threading
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import torch

from vqa.common.errors import VideoError
from vqa.common.hardware import best_precision
from vqa.datasets.records import Span
from vqa.extract import inputs
from vqa.extract.extractors.base import FeatureSpecs
from vqa.extract.inputs import DecodedClip, Input, InputRequest
from vqa.media.frames import DEADLINE_SECONDS
from vqa.media.sampling import EmptySpan
from vqa.stores.features.kinds import Features, arrays_of


class _WaitingClip(NamedTuple):
    clip_input: Input
    features: Future[Features]


class Networks:
    """Decodes videos for some feature sets, and computes their features. It is thread-safe."""

    def __init__(self, specs: FeatureSpecs, precision: str, device: torch.device) -> None:
        """Load the network of each feature set in `specs` onto the device."""
        self.specs = specs
        self.device = device
        self.precision = best_precision(device.type) if precision == "auto" else precision
        self.networks = {
            name: spec.extractor.load_network(spec, device, self.precision)
            for name, spec in specs.items()
        }
        self._device_lock = threading.Lock()
        self._waiting_clips = {name: deque[_WaitingClip]() for name in specs}

    def __call__(self, inputs_by_set: Mapping[str, Input]) -> dict[str, Features]:
        """Compute one clip's features for each feature set that has an input."""
        features_by_set = {}
        for name, clip_input in inputs_by_set.items():
            if self.device.type == "cuda" and self.specs[name].extractor.batches_clips:
                features = self._compute_in_shared_batch(name, clip_input)
            else:
                with self._exclusive_device():
                    (features,) = self.networks[name]([clip_input])
            _require_finite(name, features)
            features_by_set[name] = features
        return features_by_set

    def group_by_decoding_pass(self, set_names: Sequence[str]) -> list[list[str]]:
        """Group the feature sets so that one decoding of a video can serve each group."""
        return inputs.group_by_decoding_pass(self._input_requests(set_names))

    def decode_clips(
        self, path: Path, set_names: Sequence[str], spans: Sequence[Span] | None, deadline: float
    ) -> Iterator[tuple[int, DecodedClip | EmptySpan]]:
        """Decode a video once, and yield each span's index with the inputs of the named sets.

        Without spans, the whole video has index 0. `deadline` is the most seconds that decoding one
        clip may take.
        """
        return inputs.decode_clips(path, self._input_requests(set_names), spans, deadline)

    def decode(
        self, path: Path, span: Span | None = None, deadline: float = DEADLINE_SECONDS
    ) -> dict[str, Input]:
        """Decode a video, or one time span of it, and return each feature set's input by name.

        Raise a VideoError if the span is outside the video, or if the video needs a way of decoding
        that is newer than one of the sets. `deadline` is the most seconds that decoding one clip
        may take.
        """
        spans = [span] if span else None
        inputs_by_set: dict[str, Input] = {}
        for set_names in self.group_by_decoding_pass(list(self.specs)):
            decoded_by_index = dict(self.decode_clips(path, set_names, spans, deadline))
            decoded = decoded_by_index[0]  # There is only one clip.
            if isinstance(decoded, EmptySpan):
                raise VideoError(decoded.reason)
            for name in set_names:
                lacking_rules = self.specs[name].recipe.lacking_rules
                if reason := inputs.why_refused(name, lacking_rules, decoded):
                    raise VideoError(reason)
            inputs_by_set |= decoded.inputs
        return inputs_by_set

    def _input_requests(self, set_names: Sequence[str]) -> dict[str, InputRequest]:
        return {name: self.specs[name].input_request() for name in set_names}

    def _compute_in_shared_batch(self, set_name: str, clip_input: Input) -> Features:
        """Compute a clip's features in one batch with the clips that other threads have waiting.

        Whichever thread gets the device first computes all the waiting clips.
        """
        waiting = self._waiting_clips[set_name]
        this_clip = _WaitingClip(clip_input, features=Future())
        waiting.append(this_clip)
        with self._exclusive_device():
            batch = [waiting.popleft() for _ in range(len(waiting))]
            if batch:  # It is empty if another thread has already computed this clip.
                self._compute_batch(set_name, batch)
        return this_clip.features.result()

    def _compute_batch(self, set_name: str, batch: list[_WaitingClip]) -> None:
        """Run the network, and hand each clip's features, or the error, to its waiting thread."""
        try:
            outputs = self.networks[set_name]([clip.clip_input for clip in batch])
            results = list(zip(batch, outputs, strict=True))
        except Exception as error:
            for clip in batch:
                clip.features.set_exception(error)
        else:
            for clip, features in results:
                clip.features.set_result(features)

    @contextmanager
    def _exclusive_device(self) -> Iterator[None]:
        """Keep other threads off the device, and turn TensorFloat-32 off if fp32 was asked for."""
        with self._device_lock:
            allowed_before = torch.backends.cudnn.allow_tf32
            torch.backends.cudnn.allow_tf32 = self.precision != "fp32"
            try:
                yield
            finally:
                torch.backends.cudnn.allow_tf32 = allowed_before


def _require_finite(set_name: str, features: Features) -> None:
    """Refuse features that hold an infinity or a NaN, as values too large for float16 become."""
    for array_name, array in arrays_of(features).items():
        # An unknown time is NaN. torch checks float16 much faster than NumPy does.
        if array_name != "seconds" and not torch.from_numpy(array).isfinite().all():
            raise VideoError(f"its {set_name} do not fit float16. Check the network's weights.")
