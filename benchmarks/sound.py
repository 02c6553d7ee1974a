"""`vqa extract --features sound` against a plain script, and its memory on an hour of sound."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
import torch
import transformers

from benchmarks.motion import time_vqa_extract
from benchmarks.timing import Row, median_seconds, run_vqa
from tests import audio_models
from tests.media.films import Stretch, tone, write_film
from vqa.common.hardware import best_precision
from vqa.pretrained.hub import silence_transformers

WHISPER = "openai/whisper-tiny"
RATE = 16_000


def sound(device: torch.device) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        noise = np.random.default_rng(0).normal(0, 0.1, 30 * 48_000)
        video = write_film(Path(scratch, "video.mp4"), 30, [Stretch(0, noise)], layout="stereo")
        plain = _time_plain_script(video, device)
        for precision in dict.fromkeys(["fp32", best_precision(device.type)]):
            ours = time_vqa_extract(video, precision, features="sound", audio_encoder=WHISPER)
            yield Row(f"Sound, {precision}, store included", ours, plain, "s a video")


def sound_memory(device: torch.device) -> Iterator[Row]:
    """Compare the peak memory on an hour of sound with that on a minute.

    The encoder is a tiny one, beside which any growth in the rest of vqa stands out.
    """
    gigabytes = {}
    with tempfile.TemporaryDirectory() as scratch:
        with silence_transformers():
            encoder = audio_models.whisper(Path(scratch, "encoder"))
        for minutes in (1, 60):
            stretches = [Stretch(60 * minute, tone(60, rate=RATE)) for minute in range(minutes)]
            path = Path(scratch, f"{minutes}.mkv")
            write_film(path, 60 * minutes, stretches, fps=1, codec="pcm_s16le", rate=RATE)
            gigabytes[minutes] = run_vqa(
                *("extract", "--videos", path, "--store", path.with_suffix(".zarr")),
                *("--features", "sound", "--audio-encoder", encoder, "--device", device.type),
            ).gigabytes
    yield Row("Memory on an hour of sound, against a minute", gigabytes[60], gigabytes[1], "GB")


def _time_plain_script(video: Path, device: torch.device) -> float:
    """Return the seconds that the usual script takes: PyAV, the encoder in fp32, and `np.save`."""
    with silence_transformers():
        feature_extractor = transformers.AutoFeatureExtractor.from_pretrained(WHISPER)
        encoder = transformers.AutoModel.from_pretrained(WHISPER).encoder.to(device)

    @torch.inference_mode()
    def extract_video() -> None:
        resampler = av.AudioResampler("flt", "mono", RATE)
        with av.open(str(video)) as file:
            frames = [part for frame in file.decode(audio=0) for part in resampler.resample(frame)]
        samples = np.concatenate([frame.to_ndarray()[0] for frame in frames])
        inputs = feature_extractor(samples, sampling_rate=RATE, return_tensors="pt").to(device)
        states = encoder(**inputs).last_hidden_state
        np.save(video.with_suffix(".npy"), states.half().cpu().numpy())

    return median_seconds(extract_video, rounds=9)[0]
