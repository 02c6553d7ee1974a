"""`vqa extract` against a plain script, and against the arithmetic alone."""

import multiprocessing
import tempfile
from collections.abc import Iterator
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np
import torch
import torchvision

from benchmarks import data
from benchmarks.timing import Row, once, race
from vqa import extract_features
from vqa.extract.networks.grids import GridNetwork
from vqa.extract.recipes import RecipeOptions, grid_recipe
from vqa.extract.video import decoder
from vqa.extract.video.sampling import Rules
from vqa.hardware import best_precision, cores, keep_freed_memory


def _plain_script(video: Path, device: torch.device, count: int) -> float:
    import decord

    network = (
        torch.nn.Sequential(*list(torchvision.models.resnet50().children())[:-2]).to(device).eval()
    )

    @torch.inference_mode()
    def one() -> None:
        reader = decord.VideoReader(str(video), width=224, height=224)
        picks = ((np.arange(32) + 0.5) * len(reader) / 32).astype(int)
        frames = torch.from_numpy(reader.get_batch(picks).asnumpy()).to(device)
        del reader
        images = (frames.permute(0, 3, 1, 2) / 255 - 0.45) / 0.225
        grids = torch.cat([network(part) for part in images.split(8)])
        np.save(video.with_suffix(".npy"), grids.half().cpu().numpy())

    return race(one, rounds=count)[0]


def _bare(video: Path, count: int) -> float:
    """Decoding and the network, on one core, with no dask, checks of content or store."""
    torch.set_num_threads(1)
    keep_freed_memory()
    spec = grid_recipe(RecipeOptions(), {})
    network = GridNetwork.load(
        spec.recipe, spec.weights, torch.device("cpu"), best_precision("cpu")
    )

    def one() -> None:
        network([decoder.decode(video, [32], Rules()).pixels])

    one()
    return once(lambda: [one() for _ in range(count)]) / count


def _extra_video(video: Path, folder: Path, workers: int, precision: str) -> float:
    """From when each video reached the store, leaving out the start and the last, idle round."""
    each, store = 12 if precision == "auto" else 7, folder / f"{precision}.zarr"
    videos = data.copies(video, folder / precision, each * workers)
    with (folder / "log").open("w") as log, redirect_stdout(log), redirect_stderr(log):
        extract_features(videos, store=store, features="grids", precision=precision)
    written = np.sort([path.stat().st_mtime for path in store.glob("grids/*/zarr.json")])
    rounds = written.reshape(each, workers).mean(1)
    return float(rounds[-2] - rounds[1]) / (each - 3) / workers


def grids(device: torch.device) -> Iterator[Row]:
    best, gpu = best_precision(device.type), device.type == "cuda"
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        video = data.charades_like(folder / "video.mp4")
        with multiprocessing.get_context("spawn").Pool(1) as pool:  # decord stays out of here.
            plain = pool.apply(_plain_script, (video, device, 9))
        ours = _extra_video(video, folder, 16 if gpu else cores(), "auto")
        yield Row(f"Grids, {best}, store included", ours, plain, "s a video")
        if gpu:
            return
        with multiprocessing.get_context("spawn").Pool(cores()) as pool:
            limit = np.mean(pool.starmap(_bare, [(video, 8)] * cores())) / cores()
        yield Row("  against decoding and the bare network", ours, float(limit), "s a video")
        if best != "fp32":
            yield Row(
                "Grids, fp32, store included",
                _extra_video(video, folder, cores(), "fp32"),
                plain,
                "s a video",
            )
