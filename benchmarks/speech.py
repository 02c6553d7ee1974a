"""`vqa extract --features speech` against a plain script that calls Whisper's `generate`."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
import torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor

from benchmarks.motion import time_vqa_extract
from benchmarks.timing import Row, median_seconds
from tests.media.films import Stretch, tone, write_film
from vqa.common.hardware import best_precision
from vqa.pretrained.hub import silence_transformers

WHISPER = "openai/whisper-tiny"
RATE = 16_000


def speech(device: torch.device) -> Iterator[Row]:
    """Time the video that VQA_SPOKEN_VIDEO names, or else a made-up one with a tune."""
    with tempfile.TemporaryDirectory() as scratch:
        if spoken_video := os.environ.get("VQA_SPOKEN_VIDEO"):
            label, video = "Speech", Path(spoken_video).absolute()
        else:
            label, video = "Speech of a tune", _write_tune(Path(scratch, "tune.mkv"))
        plain = _time_plain_script(video, Path(scratch, "lines.txt"), device)
        for precision in dict.fromkeys(["fp32", best_precision(device.type)]):
            ours = time_vqa_extract(video, precision, features="speech", transcriber=WHISPER)
            yield Row(f"{label}, {precision}, store included", ours, plain, "s a video")


def _write_tune(path: Path) -> Path:
    pitches = 220 * 2 ** (np.random.default_rng(0).integers(0, 12, 50) / 12)
    fading = np.linspace(1, 0, round(0.4 * RATE), dtype=np.float32)
    samples = np.concatenate([tone(0.4, hertz, RATE) * fading for hertz in pitches])
    return write_film(
        path, len(samples) / RATE, [Stretch(0, samples)], codec="pcm_s16le", rate=RATE
    )


def _time_plain_script(video: Path, out: Path, device: torch.device) -> float:
    """Return the seconds that the usual script takes: PyAV, `generate` in fp32, and a text file."""
    with silence_transformers():
        processor = WhisperProcessor.from_pretrained(WHISPER)
        model = WhisperForConditionalGeneration.from_pretrained(WHISPER).to(device)

    def transcribe_video() -> None:
        resampler = av.AudioResampler("flt", "mono", RATE)
        with av.open(str(video)) as file:
            frames = [part for frame in file.decode(audio=0) for part in resampler.resample(frame)]
        samples = np.concatenate([frame.to_ndarray()[0] for frame in frames])
        is_long = len(samples) > processor.feature_extractor.n_samples
        inputs = processor(samples, sampling_rate=RATE, truncation=not is_long, return_tensors="pt")
        token_ids = model.generate(**inputs.to(device), return_timestamps=True)
        out.write_text(processor.tokenizer.decode(token_ids[0], decode_with_timestamps=True))

    with silence_transformers():
        return median_seconds(transcribe_video)[0]
