"""`vqa extract` against a plain script, and against decoding and the network alone."""

import multiprocessing
import tempfile
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from benchmarks import data
from benchmarks.timing import Row, median_seconds, time_call
from vqa import extract_features
from vqa.common.hardware import best_precision
from vqa.common.process import keep_freed_memory, usable_core_count
from vqa.extract.extractors.grids import GridExtractor
from vqa.extract.recipes import RecipeOptions
from vqa.media.frames import Frames
from vqa.media.sampling import DecodeSettings
from vqa.media.whole_videos import decode_whole_video
from vqa.model.backbones.resnet import ResNet50
from vqa.pretrained.hub import silence_transformers

SIGLIP = "google/siglip-base-patch16-224"


class Workload(NamedTuple):
    label: str
    backbone: str | None  # None is ResNet-50.
    frames: int


def grids(device: torch.device) -> Iterator[Row]:
    return _compare(Workload("Grids", backbone=None, frames=32), device)


def siglip(device: torch.device) -> Iterator[Row]:
    return _compare(Workload("SigLIP, 4 frames", backbone=SIGLIP, frames=4), device)


def _compare(workload: Workload, device: torch.device) -> Iterator[Row]:
    """Time `vqa extract` against a plain script. On a CPU, add rows for the bare work and fp32."""
    precision = best_precision(device.type)
    processes = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as scratch:
        video = data.write_charades_like_video(Path(scratch, "video.mp4"))
        with processes.Pool(1) as pool:  # This keeps decord out of the present process.
            plain = pool.apply(_time_plain_script, (video, workload, device))
        videos_at_once = 16 if device.type == "cuda" else usable_core_count()
        ours = _time_vqa_extract(video, workload, videos_at_once, "auto")
        yield Row(f"{workload.label}, {precision}, store included", ours, plain, "s a video")
        if device.type == "cuda":
            return

        with processes.Pool(usable_core_count()) as pool:
            seconds_per_core = pool.starmap(
                _time_bare_work, [(video, workload)] * usable_core_count()
            )
        bare = float(np.mean(seconds_per_core)) / usable_core_count()
        yield Row("  against decoding and the bare network", ours, bare, "s a video")
        if precision != "fp32":
            in_fp32 = _time_vqa_extract(video, workload, usable_core_count(), "fp32")
            yield Row(f"{workload.label}, fp32, store included", in_fp32, plain, "s a video")


def _plain_network(backbone: str | None, device: torch.device) -> Callable[[Tensor], Tensor]:
    """Return an unoptimised fp32 network that maps frames (N, H, W, 3) to features."""
    if backbone is None:
        resnet = ResNet50().to(device).eval()
        return lambda frames: resnet((frames.permute(0, 3, 1, 2) / 255 - 0.45) / 0.225)
    from transformers import AutoImageProcessor, AutoModel

    with silence_transformers():
        processor = AutoImageProcessor.from_pretrained(backbone)
        model = AutoModel.from_pretrained(backbone).vision_model.to(device)
    return lambda frames: model(**processor(images=frames, return_tensors="pt")).last_hidden_state


def _time_plain_script(video: Path, workload: Workload, device: torch.device) -> float:
    """Return the seconds that the usual script takes for a video: decord, a network, `np.save`."""
    import decord

    network = _plain_network(workload.backbone, device)

    @torch.inference_mode()
    def extract_video() -> None:
        reader = decord.VideoReader(str(video), width=224, height=224)
        midpoints = (np.arange(workload.frames) + 0.5) * len(reader) / workload.frames
        frames = torch.from_numpy(reader.get_batch(midpoints.astype(int)).asnumpy()).to(device)
        del reader  # An idle reader goes on decoding.
        features = torch.cat([network(batch) for batch in frames.split(8)])
        np.save(video.with_suffix(".npy"), features.half().cpu().numpy())

    return median_seconds(extract_video, rounds=9)[0]


def _time_bare_work(video: Path, workload: Workload, repeats: int = 8) -> float:
    """Return the seconds that one core takes to decode a video and run our network, and no more."""
    torch.set_num_threads(1)
    keep_freed_memory()
    extractor = GridExtractor()
    spec = extractor.resolve(RecipeOptions(backbone=workload.backbone), None)
    network = extractor.load_network(spec, torch.device("cpu"), best_precision("cpu"))

    def extract_video() -> None:
        sampled = decode_whole_video(video, [workload.frames], DecodeSettings())
        network([Frames(sampled.pixels, np.array(sampled.seconds), sampled.interval)])

    extract_video()  # Warms up.
    return sum(time_call(extract_video) for _ in range(repeats)) / repeats


def _time_vqa_extract(
    video: Path, workload: Workload, videos_at_once: int, precision: str
) -> float:
    """Return the seconds that each further video adds to `vqa extract`.

    Copies of the video reach the store in rounds of `videos_at_once`. The first round includes
    start-up and the last has idle workers, so only the rounds between them are timed.
    """
    folder = video.parent
    round_count = 12 if precision == "auto" else 7
    videos = data.link_copies(video, folder / precision, round_count * videos_at_once)
    store = folder / f"{precision}.zarr"
    with (folder / "log").open("w") as log, redirect_stdout(log), redirect_stderr(log):
        extract_features(
            videos,
            store=store,
            features="grids",
            precision=precision,
            backbone=workload.backbone,
            grid_frames=workload.frames,
        )
    write_times = np.sort([path.stat().st_mtime for path in store.glob("grids/*/zarr.json")])
    round_times = write_times.reshape(round_count, videos_at_once).mean(1)
    seconds_per_round = np.diff(round_times[1:-1]).mean()
    return float(seconds_per_round) / videos_at_once
