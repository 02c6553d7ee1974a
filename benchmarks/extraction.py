"""`vqa extract` against a plain script, and against the arithmetic alone."""

import multiprocessing
import tempfile
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision
from torch import Tensor

from benchmarks import data
from benchmarks.timing import Row, once, race
from vqa import extract_features
from vqa.common.hardware import best_precision, cores, keep_freed_memory
from vqa.extract.networks.loaded import Networks
from vqa.extract.recipes import RecipeOptions, grid_recipe
from vqa.media import decoder
from vqa.media.sampling import Rules
from vqa.pretrained.hub import quietly

SIGLIP = "google/siglip-base-patch16-224"


def _plain_network(backbone: str | None, device: torch.device) -> Callable[[Tensor], Tensor]:
    """From frames (N, H, W, 3) to features, in fp32."""
    if backbone is None:
        layers = list(torchvision.models.resnet50().children())[:-2]
        network = torch.nn.Sequential(*layers).to(device).eval()
        return lambda frames: network((frames.permute(0, 3, 1, 2) / 255 - 0.45) / 0.225)
    from transformers import AutoImageProcessor, AutoModel

    with quietly():
        processor = AutoImageProcessor.from_pretrained(backbone)
        model = AutoModel.from_pretrained(backbone).vision_model.to(device)
    return lambda frames: model(**processor(images=frames, return_tensors="pt")).last_hidden_state


def _plain_script(video: Path, device: torch.device, recipe: dict[str, Any], count: int) -> float:
    import decord

    network, wanted = _plain_network(recipe["backbone"], device), recipe["grid_frames"]

    @torch.inference_mode()
    def one() -> None:
        reader = decord.VideoReader(str(video), width=224, height=224)
        picks = ((np.arange(wanted) + 0.5) * len(reader) / wanted).astype(int)
        frames = torch.from_numpy(reader.get_batch(picks).asnumpy()).to(device)
        del reader
        grids = torch.cat(list(map(network, frames.split(8))))
        np.save(video.with_suffix(".npy"), grids.half().cpu().numpy())

    return race(one, rounds=count)[0]


def _bare(video: Path, recipe: dict[str, Any], count: int) -> float:
    """Decoding and the network, on one core, with no dask, checks of content or store."""
    torch.set_num_threads(1)
    keep_freed_memory()
    specs = {"grids": grid_recipe(RecipeOptions(**recipe), {})}
    network = Networks(specs, "auto", torch.device("cpu")).networks["grids"]

    def one() -> None:
        network([decoder.decode(video, [recipe["grid_frames"]], Rules()).pixels])

    one()
    return once(lambda: [one() for _ in range(count)]) / count


def _extra_video(video: Path, recipe: dict[str, Any], workers: int, precision: str) -> float:
    """From when each video reached the store, leaving out the start and the last, idle round."""
    folder = video.parent
    each, store = 12 if precision == "auto" else 7, folder / f"{precision}.zarr"
    videos = data.copies(video, folder / precision, each * workers)
    with (folder / "log").open("w") as log, redirect_stdout(log), redirect_stderr(log):
        extract_features(videos, store=store, features="grids", precision=precision, **recipe)
    written = np.sort([path.stat().st_mtime for path in store.glob("grids/*/zarr.json")])
    rounds = written.reshape(each, workers).mean(1)
    return float(rounds[-2] - rounds[1]) / (each - 3) / workers


def _rows(name: str, device: torch.device, **recipe: Any) -> Iterator[Row]:
    best, gpu = best_precision(device.type), device.type == "cuda"
    with tempfile.TemporaryDirectory() as scratch:
        video = data.charades_like(Path(scratch, "video.mp4"))
        with multiprocessing.get_context("spawn").Pool(1) as pool:  # decord stays out of here.
            plain = pool.apply(_plain_script, (video, device, recipe, 9))
        ours = _extra_video(video, recipe, 16 if gpu else cores(), "auto")
        yield Row(f"{name}, {best}, store included", ours, plain, "s a video")
        if gpu:
            return
        with multiprocessing.get_context("spawn").Pool(cores()) as pool:
            limit = np.mean(pool.starmap(_bare, [(video, recipe, 8)] * cores())) / cores()
        yield Row("  against decoding and the bare network", ours, float(limit), "s a video")
        if best != "fp32":
            exact = _extra_video(video, recipe, cores(), "fp32")
            yield Row(f"{name}, fp32, store included", exact, plain, "s a video")


def grids(device: torch.device) -> Iterator[Row]:
    return _rows("Grids", device, backbone=None, grid_frames=32)


def siglip(device: torch.device) -> Iterator[Row]:
    return _rows("SigLIP, 4 frames", device, backbone=SIGLIP, grid_frames=4)
